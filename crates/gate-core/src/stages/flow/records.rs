//! What a conversation keeps for the flow stage.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::call::CallId;
use crate::state::{Change, Key, Record, StateError, View, read};
use crate::value::Value;

/// Values are spread over this many records, so that a look-up reads one small record and a large result writes no more.
const BUCKETS: u64 = 1_024;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Labels {
    /// How many calls have been admitted.
    pub clock: u64,
    /// The conversation may have read what an outsider wrote.
    pub exposed: bool,
    /// The call that first exposed it, whose own arguments were still chosen freely.
    pub exposed_by: Option<CallId>,
    /// A tool that gave confidential data.
    pub confidential: Option<SmolStr>,
    pub has_secrets: bool,
    /// There were more secret values than are kept.
    pub lost_secrets: bool,
    /// How many results have been kept for explanations.
    pub results: u64,
}

/// A recent result, kept only to say where a value was seen.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Seen {
    pub tool: SmolStr,
    pub step: u64,
    pub result: Value,
}

/// What is known about one value.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fact {
    pub id: Id,
    /// The clock when it first became true.
    pub since: u64,
    /// The conversation made it, or an approver chose to remember it.
    pub is_own: bool,
    pub title: Option<SmolStr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id(u64, u64);

impl Id {
    /// A trusted field gave this normalised value.
    pub fn vouched(kind: &str, value: &str) -> Self {
        let mut bytes = smallvec::SmallVec::<[u8; 128]>::new();
        [kind.as_bytes(), b"\xff", value.as_bytes()].iter().for_each(|part| bytes.extend_from_slice(part));
        let hash = blake3::hash(&bytes).as_bytes().first_chunk().map_or(0, |half| u128::from_le_bytes(*half));
        Self((hash >> 64) as u64, hash as u64 & !1)
    }

    /// The agent wrote it somewhere, after reading untrusted text.
    pub fn written(value: &str) -> Self {
        let Self(high, low) = Self::vouched("", value);
        Self(high, low | 1)
    }

    pub fn is_written(self) -> bool {
        self.1 & 1 == 1
    }

    fn bucket(self) -> Key {
        Key::Facts((self.0 / (u64::MAX / BUCKETS + 1)) as u16)
    }
}

impl dyn View + '_ {
    /// Calls that the stage never saw, under another policy or in a history that is gone, count as untrusted.
    pub(super) fn labels(&self) -> Result<Labels, StateError> {
        let mut labels = read!(self, Key::Labels, Labels).unwrap_or_default();
        let head = self.head()?;
        labels.exposed |= head.forgotten || head.succeeded > labels.clock;
        labels.lost_secrets |= head.forgotten;
        Ok(labels)
    }

    /// The user's messages, oldest first.
    pub fn said(&self) -> Result<Arc<[SmolStr]>, StateError> {
        Ok(read!(self, Key::Said, Said).unwrap_or_default())
    }

    pub(super) fn secrets(&self) -> Result<Arc<[SmolStr]>, StateError> {
        Ok(read!(self, Key::Secrets, Secrets).unwrap_or_default())
    }

    pub(super) fn fact(&self, id: Id) -> Result<Option<Fact>, StateError> {
        let facts = self.facts(&id.bucket())?;
        Ok(facts.binary_search_by_key(&id, |fact| fact.id).ok().and_then(|found| facts.get(found)).cloned())
    }

    /// A fact keeps its earliest time.
    pub(super) fn learn(&self, mut facts: Vec<Fact>, change: &mut Change) -> Result<(), StateError> {
        facts.sort_unstable_by_key(|fact| fact.id);
        for new in facts.chunk_by(|a, b| a.id.bucket() == b.id.bucket()) {
            let Some(key) = new.first().map(|fact| fact.id.bucket()) else { continue };
            let mut all = [&self.facts(&key)?, new].concat();
            all.sort_by_key(|fact| fact.id);
            all.dedup_by(|later, first| {
                if later.id == first.id {
                    first.is_own |= later.is_own;
                    first.title = later.title.take().or(first.title.take());
                }
                later.id == first.id
            });
            change.put(key, Record::Facts(all.into()));
        }
        Ok(())
    }

    fn facts(&self, key: &Key) -> Result<Arc<[Fact]>, StateError> {
        Ok(read!(self, *key, Facts).unwrap_or_default())
    }
}
