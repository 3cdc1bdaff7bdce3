//! The one immutable type for arguments, results and context. Clones share their contents.

mod digest;
mod exact;
mod json;
mod number;
mod stored;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

pub use digest::Digest;
pub use exact::{BadJson, Exact};
pub use number::{Number, Repr};
use smol_str::SmolStr;

use crate::text::quote;

/// The deepest nesting of lists and maps that GATE reads.
pub const MAX_DEPTH: usize = 128;
/// What each value adds to a size, beside its text.
pub const VALUE_BYTES: usize = 8;
/// The largest arguments of one call, measured by [`Value::size`].
pub const MAX_ARGS_BYTES: usize = 16 << 20;
/// The largest result that rules can read. A larger one is [`Value::Opaque`].
pub const MAX_RESULT_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Number(Number),
    Text(SmolStr),
    Bytes(Arc<[u8]>),
    List(Arc<[Value]>),
    Map(Map),
    /// Something that GATE cannot read, such as a data frame. A rule that looks at it fails.
    Opaque(Arc<Opaque>),
}

impl Value {
    /// `what` describes the thing, never its contents: "a DataFrame".
    pub fn opaque(what: impl Into<String>) -> Self {
        // Random, since a stored identity must not come up again in another process.
        Self::Opaque(Arc::new(Opaque { what: what.into(), identity: RandomState::new().hash_one(()) }))
    }

    /// The value's kind, for messages. It reveals nothing of the contents.
    pub fn kind(&self) -> &str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "a boolean",
            Self::Number(_) => "a number",
            Self::Text(_) => "text",
            Self::Bytes(_) => "bytes",
            Self::List(_) => "a list",
            Self::Map(_) => "a map",
            Self::Opaque(opaque) => &opaque.what,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// A number, or text that spells one.
    pub fn to_number(&self) -> Option<Number> {
        match self {
            Self::Number(number) => Some(number.clone()),
            other => other.as_str()?.parse().ok(),
        }
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        match self {
            Self::Map(map) => map.get(key),
            _ => None,
        }
    }

    /// A list's items; none for anything else.
    pub fn items(&self) -> &[Value] {
        match self {
            Self::List(items) => items,
            _ => &[],
        }
    }

    /// The first answer that `look` gives for some text in the value, keys included.
    pub fn find_text<T>(&self, look: &mut impl FnMut(&str) -> Option<T>) -> Option<T> {
        match self {
            Self::Text(text) => look(text),
            Self::Bytes(bytes) => look(&String::from_utf8_lossy(bytes)),
            Self::List(items) => items.iter().find_map(|item| item.find_text(look)),
            Self::Map(map) => map.iter().find_map(|(key, value)| look(key).or_else(|| value.find_text(look))),
            _ => None,
        }
    }

    /// The bytes of all text, bytes and keys, plus [`VALUE_BYTES`] for each value.
    pub fn size(&self) -> usize {
        VALUE_BYTES
            + match self {
                Self::Text(text) => text.len(),
                Self::Bytes(bytes) => bytes.len(),
                Self::List(items) => items.iter().map(Self::size).sum(),
                Self::Map(map) => map.size(),
                _ => 0,
            }
    }
}

/// Two opaque values are equal only if one is a clone of the other.
#[derive(Debug, PartialEq)]
pub struct Opaque {
    what: String,
    identity: u64,
}

/// Text keys, each once. Equality and digests ignore the order in which they were written.
#[derive(Clone, Debug, Default)]
pub struct Map(Arc<[Entry]>);

#[derive(Debug)]
struct Entry {
    key: SmolStr,
    value: Value,
    position: usize,
}

#[derive(Debug, thiserror::Error)]
#[error("the key {} appears twice", quote(.0))]
pub struct RepeatedKey(SmolStr);

impl Map {
    pub fn new(entries: impl IntoIterator<Item = (SmolStr, Value)>) -> Result<Self, RepeatedKey> {
        let map = Self::sorted(entries);
        let repeated = map.0.array_windows().find(|[a, b]| a.key == b.key).map(|[a, _]| a.key.clone());
        repeated.map_or(Ok(map), |key| Err(RepeatedKey(key)))
    }

    /// For keys that the code names, each once.
    pub fn of(fields: impl IntoIterator<Item = (&'static str, Value)>) -> Self {
        Self::new(fields.into_iter().map(|(key, value)| (key.into(), value))).unwrap_or_default()
    }

    fn sorted(entries: impl IntoIterator<Item = (SmolStr, Value)>) -> Self {
        let entries = entries.into_iter().enumerate();
        let mut entries: Arc<[Entry]> =
            entries.map(|(position, (key, value))| Entry { key, value, position }).collect();
        if let Some(entries) = Arc::get_mut(&mut entries) {
            entries.sort_unstable_by(|a, b| a.key.cmp(&b.key));
        }
        Self(entries)
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        let found = self.0.binary_search_by(|entry| entry.key.as_str().cmp(key)).ok()?;
        self.0.get(found).map(|entry| &entry.value)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn size(&self) -> usize {
        self.iter().map(|(key, value)| key.len() + value.size()).sum()
    }

    /// The entries, sorted by key.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&SmolStr, &Value)> + Clone {
        self.0.iter().map(|entry| (&entry.key, &entry.value))
    }

    pub fn in_written_order(&self) -> impl ExactSizeIterator<Item = (&SmolStr, &Value)> {
        let mut entries: Vec<_> = self.0.iter().collect();
        entries.sort_unstable_by_key(|entry| entry.position);
        entries.into_iter().map(|entry| (&entry.key, &entry.value))
    }

    /// With the key's value replaced, or added.
    pub fn with(&self, key: &str, value: Value) -> Self {
        let entries =
            self.in_written_order().map(|(name, old)| (name.clone(), if name == key { &value } else { old }.clone()));
        let added = self.get(key).is_none().then(|| (key.into(), value.clone()));
        Self::new(entries.chain(added)).unwrap_or_default()
    }

    /// The same keys with other values.
    pub fn try_map<E>(&self, mut change: impl FnMut(&SmolStr, &Value) -> Result<Value, E>) -> Result<Self, E> {
        let entries = self.in_written_order().map(|(key, value)| Ok((key.clone(), change(key, value)?)));
        Ok(Self::sorted(entries.collect::<Result<Vec<_>, E>>()?))
    }
}

impl PartialEq for Map {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Number(number.into())
    }
}

impl From<usize> for Value {
    fn from(count: usize) -> Self {
        i64::try_from(count).unwrap_or(i64::MAX).into()
    }
}

/// NaN and the infinities are opaque, so that no comparison can pass on them.
impl From<f64> for Value {
    fn from(number: f64) -> Self {
        let what = if number.is_nan() { "NaN" } else { "infinity" };
        let opaque = || Self::Opaque(Arc::new(Opaque { what: what.into(), identity: number.to_bits() }));
        Number::from_f64(number).map_or_else(opaque, Self::Number)
    }
}
