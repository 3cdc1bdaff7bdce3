//! Links each entry of the log to the one before, by a keyed hash of all its fields.

use serde::{Deserialize, Serialize};

/// A record that is encrypted, but has no place in the log yet.
pub struct Sealed {
    pub time: i64,
    pub key_id: i64,
    pub body: Vec<u8>,
}

pub struct Entry {
    pub seq: i64,
    pub time: i64,
    pub key_id: i64,
    pub body: Vec<u8>,
    pub link: Vec<u8>,
}

/// The end of the log, or of a part of it. The default is that of an empty one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub seq: i64,
    pub time: i64,
    #[serde(with = "serde_bytes")]
    pub link: [u8; 32],
}

impl Head {
    pub fn new(seq: i64, time: i64, link: &[u8]) -> Self {
        Self { seq, time, link: link.try_into().unwrap_or_default() }
    }

    /// What an auditor saves: `SEQ:HASH`.
    pub fn token(&self) -> String {
        format!("{}:{}", self.seq, blake3::Hash::from_bytes(self.link))
    }
}

pub struct Chain([u8; 32]);

impl Chain {
    pub fn new(key: [u8; 32]) -> Self {
        Self(key)
    }

    /// Times never go back, even if a replica's clock does, so the log can be searched by time.
    pub fn extend(&self, head: &Head, record: &Sealed) -> Head {
        self.link(head, record.time.max(head.time), record.key_id, &record.body)
    }

    /// The new head, if the entry is the one that was written after `head`.
    pub fn follow(&self, head: &Head, entry: &Entry) -> Option<Head> {
        Some(self.link(head, entry.time, entry.key_id, &entry.body))
            .filter(|next| next.seq == entry.seq && *entry.link == next.link)
    }

    fn link(&self, head: &Head, time: i64, key_id: i64, body: &[u8]) -> Head {
        let seq = head.seq.saturating_add(1);
        let fields = [&head.link[..], &seq.to_be_bytes(), &time.to_be_bytes(), &key_id.to_be_bytes(), body].concat();
        Head { seq, time, link: blake3::keyed_hash(&self.0, &fields).into() }
    }
}
