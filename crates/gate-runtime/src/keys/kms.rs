//! AWS KMS, with credentials from the usual places. The whole SDK would be larger than GATE, for two requests.

use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use reqsign_aws_v4::{Credential, DefaultCredentialProvider, RequestSigner};
use reqsign_core::{Context, Error, FileRead, HttpSend, OsEnv, Signer};
use serde_json::{Value, json};
use ureq::http::{Request, Response};

use super::master::Wrapper;
use crate::http::Client;

pub struct Kms {
    client: Client,
    signer: Signer<Credential>,
    endpoint: String,
    key_id: String,
}

impl Kms {
    pub fn new(key_id: &str) -> Result<Self, String> {
        let setting = |names: [&str; 2]| names.into_iter().find_map(|name| std::env::var(name).ok());
        let in_arn = key_id.strip_prefix("arn:").and_then(|arn| arn.split(':').nth(2)).map(str::to_owned);
        let region = in_arn
            .or_else(|| setting(["AWS_REGION", "AWS_DEFAULT_REGION"]))
            .ok_or("give the key's ARN, or set AWS_REGION")?;
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let endpoint =
            setting(["AWS_ENDPOINT_URL_KMS", "AWS_ENDPOINT_URL"]).unwrap_or(format!("https://kms.{region}.{domain}"));

        let client = Client::new(std::env::var_os("AWS_CA_BUNDLE").as_deref())?;
        let context = Context::new()
            .with_crypto(reqsign_crypto_rustcrypto::RustCryptoProvider)
            .with_env(OsEnv)
            .with_file_read(Local(client.clone()))
            .with_http_send(Local(client.clone()));
        let signer = Signer::new(context, DefaultCredentialProvider::new(), RequestSigner::new("kms", &region));
        Ok(Self { client, signer, endpoint, key_id: key_id.to_owned() })
    }

    fn call(&self, action: &str, (field, input): (&str, &[u8]), answer: &str) -> Result<Vec<u8>, String> {
        let body = json!({"KeyId": self.key_id, field: BASE64_STANDARD.encode(input), "EncryptionContext": {"purpose": "gate"}});
        let body = body.to_string().into_bytes();
        let hash: String = digest(&SHA256, &body).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        let request = Request::post(&self.endpoint)
            .header("Content-Type", "application/x-amz-json-1.1")
            .header("X-Amz-Target", format!("TrentService.{action}"))
            .header("X-Amz-Content-Sha256", hash);
        let (mut head, body) = request.body(body).map_err(|error| error.to_string())?.into_parts();
        pollster::block_on(self.signer.sign(&mut head, None))
            .map_err(|error| format!("no AWS credentials: {error}"))?;
        let reply = self.client.json(Request::from_parts(head, body))?;
        let output = reply.get(answer).and_then(Value::as_str).and_then(|text| BASE64_STANDARD.decode(text).ok());
        output.ok_or_else(|| format!("KMS's answer has no {answer}"))
    }
}

impl Wrapper for Kms {
    fn wrap(&self, plain: &[u8]) -> Result<Vec<u8>, String> {
        self.call("Encrypt", ("Plaintext", plain), "CiphertextBlob")
    }

    fn unwrap(&self, wrapped: &[u8]) -> Result<Vec<u8>, String> {
        self.call("Decrypt", ("CiphertextBlob", wrapped), "Plaintext")
    }
}

/// How the credential chain reaches files and the network.
#[derive(Debug)]
struct Local(Client);

impl FileRead for Local {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        std::fs::read(path).map_err(|error| Error::unexpected(error.to_string()))
    }
}

impl HttpSend for Local {
    async fn http_send(&self, request: Request<Bytes>) -> reqsign_core::Result<Response<Bytes>> {
        self.0.send(request.map(Vec::from)).map(|response| response.map(Bytes::from)).map_err(Error::unexpected)
    }
}
