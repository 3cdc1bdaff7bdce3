//! Reads `sslmode` and `sslrootcert` from a PostgreSQL URL.

use std::net::IpAddr;
use std::sync::Arc;

use gate_core::StateError;
use postgres::Config;
use postgres::config::{Host, SslMode};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::backend::Result;

pub fn configure(url: &str) -> Result<(Config, MakeRustlsConnect)> {
    // No error quotes the URL, since it may hold a password.
    let invalid = |cause: &dyn std::fmt::Display| StateError(format!("the PostgreSQL URL is not valid: {cause}"));
    let (address, query) = url.split_once('?').unwrap_or((url, ""));
    let (tls, others): (Vec<_>, Vec<_>) =
        query.split('&').partition(|pair| pair.starts_with("sslmode=") || pair.starts_with("sslrootcert="));
    let setting = |name: &str| {
        tls.iter()
            .flat_map(|pair| url::form_urlencoded::parse(pair.as_bytes()))
            .find(|(key, _)| key == name)
            .map(|(_, value)| value)
    };
    let mut config: Config = format!("{address}?{}", others.join("&"))
        .trim_end_matches('?')
        .parse()
        .map_err(|e: postgres::Error| invalid(std::error::Error::source(&e).map_or(&e as _, |cause| cause as _)))?;

    let root = setting("sslrootcert");
    let is_on_this_machine =
        config.get_hosts().iter().all(is_local) && config.get_hostaddrs().iter().all(IpAddr::is_loopback);
    config.ssl_mode(match setting("sslmode").as_deref() {
        Some("disable") => SslMode::Disable,
        Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
        None if root.is_some() || !is_on_this_machine => SslMode::Require,
        None | Some("prefer" | "allow") => SslMode::Prefer,
        Some(_) => return Err(invalid(&"unknown sslmode")),
    });
    let verifies = config.get_ssl_mode() == SslMode::Require;
    let tls = client_config(verifies, root.as_deref().filter(|root| *root != "system"))
        .map_err(|cause| invalid(&format!("sslrootcert: {cause}")))?;
    Ok((config, MakeRustlsConnect::new(tls)))
}

/// Anywhere else, someone on the way could pose as the server, take the password and wind the store back.
fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback()),
        #[cfg(unix)]
        Host::Unix(_) => true,
    }
}

fn client_config(verifies: bool, root: Option<&str>) -> std::result::Result<ClientConfig, Box<dyn std::error::Error>> {
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder = match root {
        _ if !verifies => builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate(algorithms))),
        None => builder.with_platform_verifier()?,
        Some(path) => {
            let mut roots = RootCertStore::empty();
            for certificate in CertificateDer::pem_file_iter(path)? {
                roots.add(certificate?)?;
            }
            builder.with_root_certificates(roots)
        }
    };
    Ok(builder.with_no_client_auth())
}

/// For `sslmode=prefer`, which would accept no TLS at all, so that checking the certificate would prove nothing.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

type Checked<T> = std::result::Result<T, Error>;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Checked<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
