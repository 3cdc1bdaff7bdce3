//! The HTTP client for key services and notices.

use std::ffi::OsStr;
use std::sync::Arc;
use std::time::Duration;

use gate_core::text::printable;
use ureq::http::{Request, Response, StatusCode, request};
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

pub const TIMEOUT: Duration = Duration::from_secs(15);

/// It follows no redirect, and keeps no connection that a `fork` could share.
#[derive(Clone, Debug)]
pub struct Client(ureq::Agent);

impl Client {
    /// `authorities` is a PEM file to trust in place of the system's roots.
    pub fn new(authorities: Option<&OsStr>) -> Result<Self, String> {
        let pem = authorities.map(std::fs::read).transpose().map_err(|error| format!("the CA file: {error}"))?;
        let roots = pem.map_or(RootCerts::PlatformVerifier, |pem| {
            let certificates =
                parse_pem(&pem).filter_map(|item| if let Ok(PemItem::Certificate(c)) = item { Some(c) } else { None });
            RootCerts::new_with_certs(&certificates.collect::<Vec<_>>())
        });
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls = TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(provider).build();
        let config =
            ureq::Agent::config_builder().tls_config(tls).timeout_global(Some(TIMEOUT)).http_status_as_error(false);
        Ok(Self(config.max_redirects(0).max_idle_connections(0).build().into()))
    }

    /// No error quotes the URL, which may be a secret.
    pub fn send(&self, request: Request<Vec<u8>>) -> Result<Response<Vec<u8>>, String> {
        let failure = |error| match error {
            ureq::Error::BadUri(_) => "the URL is not valid".to_owned(),
            other => other.to_string(),
        };
        let (head, mut body) = self.0.run(request).map_err(failure)?.into_parts();
        Ok(Response::from_parts(head, body.read_to_vec().map_err(failure)?))
    }

    /// For a request that is safe to repeat: a passing fault is tried again, twice.
    pub fn json(&self, request: Request<Vec<u8>>) -> Result<serde_json::Value, String> {
        let mut reply = self.send(request.clone());
        for pause in [100, 400] {
            let is_throttled = |body: &[u8]| String::from_utf8_lossy(body).contains("ThrottlingException");
            if reply.as_ref().is_ok_and(|reply| !is_passing(reply.status()) && !is_throttled(reply.body())) {
                break;
            }
            std::thread::sleep(Duration::from_millis(pause));
            reply = self.send(request.clone());
        }
        let reply = reply?;
        if !reply.status().is_success() {
            return Err(describe(&reply));
        }
        serde_json::from_slice(reply.body()).map_err(|_| "the answer is not JSON".to_owned())
    }
}

pub fn post(url: &str) -> request::Builder {
    Request::post(url).header("Content-Type", "application/json")
}

/// Whether the same request may succeed later.
pub fn is_passing(status: StatusCode) -> bool {
    status.is_server_error() || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT)
}

pub fn describe(reply: &Response<Vec<u8>>) -> String {
    let body: String = String::from_utf8_lossy(reply.body()).trim().chars().take(200).collect();
    format!("HTTP {} {}", reply.status().as_u16(), printable(&body)).trim_end().to_owned()
}
