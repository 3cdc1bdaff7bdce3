//! An audit record as the console reads it, and the terms that it can be found by.

use std::hash::{BuildHasher, Hash};

use gate_core::{Map, Value};
use gate_runtime::audit::Record;
use gate_runtime::tokens::Identity;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Entry {
    #[serde(skip)]
    pub seq: i64,
    #[serde(skip)]
    pub time: i64,
    /// Unmasked, from the key that sealed the record. Empty for the store's own.
    #[serde(skip)]
    pub tenant: SmolStr,
    pub kind: SmolStr,
    pub decision: SmolStr,
    pub if_enforced: Option<SmolStr>,
    pub tool: SmolStr,
    pub args: Option<Map>,
    pub code: Option<SmolStr>,
    pub rule: Option<SmolStr>,
    pub reason: Option<String>,
    pub request: Option<String>,
    pub request_id: Option<SmolStr>,
    pub approver: Option<String>,
    pub note: Option<String>,
    pub conversation: Option<String>,
    pub run: SmolStr,
}

/// An empty field picks everything.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Search {
    /// Whole words, all of which must be there.
    pub q: String,
    /// Also `observed`, for what enforcing would have stopped.
    pub decision: String,
    pub tool: String,
    pub rule: String,
    pub tenant: String,
    pub conversation: String,
    pub before: Option<i64>,
}

/// A record must have one term of each group.
pub struct Query(pub Vec<Vec<u64>>);

impl Entry {
    /// A result that was simply delivered, and the opening of a request, say nothing that their calls do not.
    pub fn read(record: &Record) -> Option<Self> {
        let entry: Self = serde_json::from_slice(&record.json).ok()?;
        let is_plain_result = entry.kind == "result" && entry.decision == "allow" && entry.if_enforced.is_none();
        (!is_plain_result && entry.decision != "pending").then(|| Self {
            seq: record.seq,
            time: record.time,
            tenant: record.tenant.clone(),
            ..entry
        })
    }

    /// The rule that objected or, where none has a name, the code.
    pub fn cause(&self) -> Option<&SmolStr> {
        self.rule.as_ref().or(self.code.as_ref())
    }

    /// A run with no conversation is one by itself.
    pub fn thread(&self) -> &str {
        self.conversation.as_deref().unwrap_or(&self.run)
    }

    pub fn terms(&self, mut visit: impl FnMut(u64)) {
        let decision = if self.if_enforced.is_some() { "observed" } else { &self.decision };
        let fields =
            [("decision", decision), ("tool", &self.tool), ("tenant", &self.tenant), ("conversation", self.thread())];
        fields.into_iter().chain(self.cause().map(|rule| ("rule", rule.as_str()))).for_each(|field| visit(term(field)));
        let texts = [&self.reason, &self.request, &self.approver, &self.note, &self.conversation]
            .into_iter()
            .flatten()
            .map(String::as_str);
        let names =
            [&self.rule, &self.code, &self.request_id].into_iter().flatten().chain([&self.tool]).map(SmolStr::as_str);
        texts.chain(names).flat_map(words).for_each(&mut visit);
        self.args.iter().flat_map(Map::iter).for_each(|(_, value)| value_words(value, &mut visit));
    }
}

impl Search {
    pub fn query(&self, viewer: &Identity) -> Query {
        let fields = [
            ("decision", &self.decision),
            ("tool", &self.tool),
            ("rule", &self.rule),
            ("tenant", &self.tenant),
            ("conversation", &self.conversation),
        ];
        let fields =
            fields.into_iter().filter(|(_, text)| !text.is_empty()).map(|(name, text)| term((name, text.as_str())));
        let own = viewer
            .tenants
            .as_ref()
            .map(|tenants| tenants.iter().map(|tenant| term(("tenant", tenant.as_str()))).collect());
        Query(fields.chain(words(&self.q).take(32)).map(|term| vec![term]).chain(own).collect())
    }
}

impl Query {
    pub fn matches(&self, entry: &Entry) -> bool {
        let mut missing: Vec<_> = self.0.iter().collect();
        if !missing.is_empty() {
            entry.terms(|term| missing.retain(|group| !group.contains(&term)));
        }
        missing.is_empty()
    }
}

fn value_words(value: &Value, visit: &mut impl FnMut(u64)) {
    match value {
        Value::Text(text) => words(text).for_each(visit),
        Value::Number(number) => words(&number.to_string()).for_each(visit),
        Value::List(items) => items.iter().for_each(|item| value_words(item, visit)),
        Value::Map(map) => map.iter().for_each(|(_, item)| value_words(item, visit)),
        _ => {}
    }
}

fn words(text: &str) -> impl Iterator<Item = u64> {
    let lower = |word: &str| word.chars().flat_map(char::to_lowercase).collect::<SmolStr>();
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(move |word| term(lower(word)))
}

fn term(what: impl Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(what)
}
