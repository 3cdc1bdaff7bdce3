//! HashiCorp Vault's transit engine, reached through the usual `VAULT_*` variables.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::master::Wrapper;
use crate::http::{Client, post};

pub struct Vault {
    client: Client,
    mount: String,
    name: String,
}

impl Vault {
    pub fn new(key: &str) -> Result<Self, String> {
        let (mount, name) = key.rsplit_once('/').ok_or("write vault://MOUNT/NAME, as in vault://transit/gate")?;
        let address = std::env::var("VAULT_ADDR").map_err(|_| "VAULT_ADDR is not set")?;
        let client = Client::new(std::env::var_os("VAULT_CACERT").as_deref())?;
        Ok(Self { client, mount: format!("{}/v1/{mount}", address.trim_end_matches('/')), name: name.to_owned() })
    }

    fn call(&self, action: &str, body: &Value, answer: &str) -> Result<String, String> {
        // Read each time, since an agent may renew it.
        let from_file = || std::fs::read_to_string(std::env::home_dir()?.join(".vault-token")).ok();
        let token = std::env::var("VAULT_TOKEN").ok().or_else(from_file).ok_or("VAULT_TOKEN is not set")?;
        let mut request = post(&format!("{}/{action}/{}", self.mount, self.name)).header("X-Vault-Token", token.trim());
        if let Ok(namespace) = std::env::var("VAULT_NAMESPACE") {
            request = request.header("X-Vault-Namespace", namespace);
        }
        let reply =
            self.client.json(request.body(body.to_string().into_bytes()).map_err(|error| error.to_string())?)?;
        let found = reply.get("data").and_then(|data| data.get(answer)?.as_str());
        found.map(str::to_owned).ok_or_else(|| format!("Vault's answer has no {answer}"))
    }
}

impl Wrapper for Vault {
    fn wrap(&self, plain: &[u8]) -> Result<Vec<u8>, String> {
        self.call("encrypt", &json!({"plaintext": BASE64_STANDARD.encode(plain)}), "ciphertext").map(String::into_bytes)
    }

    fn unwrap(&self, wrapped: &[u8]) -> Result<Vec<u8>, String> {
        let plain = self.call("decrypt", &json!({"ciphertext": String::from_utf8_lossy(wrapped)}), "plaintext")?;
        BASE64_STANDARD.decode(plain).map_err(|error| error.to_string())
    }
}
