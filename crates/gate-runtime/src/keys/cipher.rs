//! Authenticated encryption.

use chacha20poly1305::XChaCha20Poly1305;
use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use gate_core::StateError;

/// XChaCha20-Poly1305. Its nonces are long enough to be random, so processes need not agree on a counter.
pub struct Cipher(XChaCha20Poly1305);

impl Cipher {
    pub fn new(key: &[u8; 32]) -> Self {
        Self(XChaCha20Poly1305::new(key.into()))
    }

    /// The nonce, then the ciphertext with its tag. `context` is authenticated, but not stored.
    pub fn seal(&self, plain: &[u8], context: &[u8]) -> Result<Vec<u8>, StateError> {
        let nonce = random::<24>()?;
        let sealed = self.0.encrypt(&nonce.into(), Payload { msg: plain, aad: context });
        Ok([&nonce[..], &sealed.map_err(|_| StateError("a record could not be encrypted".into()))?].concat())
    }

    pub fn open(&self, sealed: &[u8], context: &[u8]) -> Option<Vec<u8>> {
        let (nonce, msg) = sealed.split_first_chunk::<24>()?;
        self.0.decrypt(nonce.into(), Payload { msg, aad: context }).ok()
    }
}

pub fn random<const N: usize>() -> Result<[u8; N], StateError> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| StateError(format!("the system gave no random bytes: {error}")))?;
    Ok(bytes)
}
