//! Downloads from a Hugging Face hub.

use std::env;
use std::error::Error;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use indicatif::ProgressBar;
use ureq::tls::{RootCerts, TlsConfig};

const MAX_FILE_BYTES: u64 = 2 << 30;

#[derive(PartialEq)]
pub struct Repository {
    name: String,
    revision: String,
    /// Where its files are kept.
    pub folder: PathBuf,
}

impl Repository {
    pub fn new(name: &str, revision: &str) -> Result<Self, String> {
        let is_part = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        if !name.split_once('/').is_some_and(|(owner, model)| [owner, model, revision].into_iter().all(is_part)) {
            return Err("it is neither a folder nor a hub name such as owner/model".into());
        }
        let cache =
            env::var_os("GATE_MODELS").map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("gate/models")));
        let folder = cache.ok_or("there is no cache folder to keep it in; set GATE_MODELS")?.join(name).join(revision);
        Ok(Self { name: name.into(), revision: revision.into(), folder })
    }

    pub fn is_at(&self, name: &str, revision: &str) -> bool {
        self.name == name && self.revision == revision
    }

    /// `None` if the hub has no such file.
    pub fn download(&self, file: &str) -> Result<Option<PathBuf>, String> {
        let path = self.folder.join(file);
        let found = self.fetch(file, &path).map_err(|error| {
            format!("{file} could not be downloaded: {error}. To work offline, put it at {}", path.display())
        })?;
        Ok(found.then_some(path))
    }

    fn fetch(&self, file: &str, path: &Path) -> Result<bool, Box<dyn Error>> {
        if env::var("HF_HUB_OFFLINE").is_ok_and(|set| ["1", "on", "yes", "true"].contains(&&*set.to_lowercase())) {
            return Err("HF_HUB_OFFLINE is set".into());
        }
        let hub = env::var("HF_ENDPOINT").unwrap_or_else(|_| "https://huggingface.co".into());
        let mut request =
            agent().get(format!("{}/{}/resolve/{}/{file}", hub.trim_end_matches('/'), self.name, self.revision));
        if let Ok(token) = env::var("HF_TOKEN") {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let body = match request.call() {
            Err(ureq::Error::StatusCode(404)) => return Ok(false),
            response => response?.into_body(),
        };
        let folder = path.parent().unwrap_or(path);
        std::fs::create_dir_all(folder)?;
        let _ = writeln!(io::stderr(), "gate: downloading {file} of {}", self.name);
        let progress = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
        // Under another name until it is whole, since another process may be loading it.
        let mut partial = tempfile::Builder::new().make_in(folder, |path| std::fs::File::create_new(path))?;
        io::copy(&mut progress.wrap_read(body.into_with_config().limit(MAX_FILE_BYTES).reader()), &mut partial)?;
        progress.finish_and_clear();
        partial.persist(path)?;
        Ok(true)
    }
}

/// The hub redirects large files to another host. The token is not passed on.
fn agent() -> ureq::Agent {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).unversioned_rustls_crypto_provider(provider);
    let config = ureq::Agent::config_builder().tls_config(tls.build()).timeout_connect(Some(Duration::from_secs(30)));
    let config = config.redirect_auth_headers(ureq::config::RedirectAuthHeaders::SameHost);
    config
        .timeout_global(Some(Duration::from_secs(3_600)))
        .timeout_recv_response(Some(Duration::from_secs(300)))
        .build()
        .into()
}
