//! The canonical digest: BLAKE3 over a version byte and a tagged, length-prefixed encoding.
//!
//! Digests are stored, so a change to the encoding takes a new `VERSION`.

use std::fmt;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Map, Repr, Value};

const VERSION: u8 = 1;
/// Large enough for BLAKE3's widest SIMD path.
const FLUSH_BYTES: usize = 16 << 10;

/// Equal values have equal digests, whatever the order of their keys or the form of their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "serde_bytes")] pub [u8; 32]);

impl Digest {
    pub fn of(value: &Value) -> Self {
        let mut encoder = Encoder::new();
        encoder.value(value);
        encoder.finish()
    }

    /// Of a tool's name with arguments, which must come sorted by key.
    pub fn of_call<'a>(tool: &str, args: impl ExactSizeIterator<Item = (&'a str, &'a Value)>) -> Self {
        let mut encoder = Encoder::new();
        encoder.sized(b'c', tool.as_bytes());
        encoder.entries(args);
        encoder.finish()
    }

    /// A short form, for uses where a collision can only cause a refusal.
    pub fn fingerprint(&self) -> u64 {
        u64::from_le_bytes(self.0.first_chunk().copied().unwrap_or_default())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from_bytes(self.0).fmt(f)
    }
}

/// Most values fit the buffer and are hashed in one call, which costs less than setting up a hasher.
struct Encoder {
    buffer: SmallVec<[u8; 256]>,
    hasher: Option<Box<blake3::Hasher>>,
}

impl Encoder {
    fn new() -> Self {
        Self { buffer: SmallVec::from_slice(&[VERSION]), hasher: None }
    }

    fn value(&mut self, value: &Value) {
        match value {
            Value::Null => self.write(b"n"),
            Value::Bool(true) => self.write(b"t"),
            Value::Bool(false) => self.write(b"f"),
            Value::Number(number) => match number.canonical() {
                Repr::Int(int) => self.tagged(b'i', int.cast_unsigned()),
                Repr::Float(float) => self.tagged(b'r', float.to_bits()),
                Repr::Decimal(decimal) => self.sized(b'd', decimal.to_scientific_notation().as_bytes()),
            },
            Value::Text(text) => self.sized(b's', text.as_bytes()),
            Value::Bytes(bytes) => self.sized(b'b', bytes),
            Value::List(items) => {
                self.tagged(b'l', items.len() as u64);
                items.iter().for_each(|item| self.value(item));
            }
            Value::Map(map) => self.map(map),
            Value::Opaque(opaque) => self.tagged(b'o', opaque.identity),
        }
    }

    fn map(&mut self, map: &Map) {
        self.entries(map.iter().map(|(key, value)| (key.as_str(), value)));
    }

    fn entries<'a>(&mut self, entries: impl ExactSizeIterator<Item = (&'a str, &'a Value)>) {
        self.tagged(b'm', entries.len() as u64);
        for (key, value) in entries {
            self.sized(b's', key.as_bytes());
            self.value(value);
        }
    }

    fn sized(&mut self, tag: u8, bytes: &[u8]) {
        self.tagged(tag, bytes.len() as u64);
        self.write(bytes);
    }

    /// The number is written seven bits at a time, low bits first.
    fn tagged(&mut self, tag: u8, mut number: u64) {
        self.write(&[tag]);
        while number >= 0x80 {
            self.buffer.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.buffer.push(number as u8);
    }

    fn write(&mut self, bytes: &[u8]) {
        if self.buffer.len() + bytes.len() <= FLUSH_BYTES {
            return self.buffer.extend_from_slice(bytes);
        }
        self.hasher.get_or_insert_default().update(&self.buffer).update(bytes);
        self.buffer.clear();
    }

    fn finish(self) -> Digest {
        let hash = match self.hasher {
            Some(mut hasher) => hasher.update(&self.buffer).finalize(),
            None => blake3::hash(&self.buffer),
        };
        Digest(hash.into())
    }
}
