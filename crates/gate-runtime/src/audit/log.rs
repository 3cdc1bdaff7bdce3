//! Reads, verifies and prunes the log, a page at a time.

use std::ops::ControlFlow;
use std::time::Duration;

use gate_core::StateError;
use serde::Deserialize;

use super::Event;
use super::chain::{Entry, Head};
use crate::store::Database;
use crate::store::backend::Result;
use crate::system;

const PAGE_ENTRIES: usize = 2_000;
/// Pruning holds the write lock, so it goes in steps.
const PRUNE_STEP: i64 = 20_000;
/// The row with the head of the part that was pruned.
const ANCHOR: &str = "anchor";

#[derive(Default)]
pub struct Filter {
    /// Microseconds since 1970.
    pub since: Option<i64>,
    pub until: Option<i64>,
    pub tenant: Option<String>,
    pub tool: Option<String>,
    pub decision: Option<String>,
}

pub struct Record {
    pub seq: i64,
    pub time: i64,
    /// Unmasked. Empty for the store's own records.
    pub tenant: smol_str::SmolStr,
    /// A JSON object.
    pub json: Vec<u8>,
}

pub enum Verified {
    Whole { records: i64, head: Head },
    Broken { seq: i64, cause: &'static str },
}

impl Database {
    /// The numbers of the first and the last record.
    pub fn log_range(&self) -> Result<(i64, i64)> {
        Ok((self.anchor()?.0.seq + 1, self.backend.last_seq()?))
    }

    /// Gives `visit` each record that the filter picks, and `progress` the number reached. A broken chain is an error.
    pub fn read_log<E: From<StateError>>(
        &self,
        filter: &Filter,
        mut progress: impl FnMut(i64),
        mut visit: impl FnMut(Record) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let start = filter.since.map_or_else(|| Ok(self.anchor()?.0), |since| self.head_before(since))?;
        let mut failure = None;
        let walked = self.walk(start, &mut progress, |entry, _| {
            if filter.until.is_some_and(|until| entry.time > until) {
                return Ok(ControlFlow::Break(()));
            }
            let key = self.keys.by_id(entry.key_id)?;
            if filter.tenant.as_ref().is_none_or(|tenant| key.tenant == *tenant) {
                let json = key.cipher.open(&entry.body, b"").ok_or_else(|| broken(entry.seq, "it does not decrypt"))?;
                if filter.picks(&json)
                    && let Err(error) =
                        visit(Record { seq: entry.seq, time: entry.time, tenant: key.tenant.clone(), json })
                {
                    failure = Some(error);
                    return Ok(ControlFlow::Break(()));
                }
            }
            Ok(ControlFlow::Continue(()))
        })?;
        match walked {
            Verified::Broken { seq, cause } => Err(broken(seq, cause).into()),
            Verified::Whole { .. } => failure.map_or(Ok(()), Err),
        }
    }

    /// The next few records, and the number reached. The chain is not checked, and what does not decrypt is passed over.
    pub fn records_after(&self, mut seq: i64, count: usize) -> Result<(Vec<Record>, i64)> {
        let mut records = Vec::new();
        for entry in self.backend.entries(seq, count)? {
            seq = entry.seq;
            // An id that no key has is damage, but a key service that is down must not lose us the record.
            let key = match self.keys.by_id(entry.key_id) {
                Err(_) if !self.keys.exists(entry.key_id)? => continue,
                key => key?,
            };
            let json = key.cipher.open(&entry.body, b"");
            records.extend(json.map(|json| Record { seq, time: entry.time, tenant: key.tenant.clone(), json }));
        }
        Ok((records, seq))
    }

    /// `saved` is a head's token from an earlier check. Only that can show that the newest records were cut off.
    pub fn verify_log(&self, saved: Option<&str>, mut progress: impl FnMut(i64)) -> Result<Verified> {
        let parse = |token: &str| token.split_once(':').filter(|(_, hash)| hash.len() == 64)?.0.parse::<i64>().ok();
        let bad_token = || StateError("a head is SEQ:HASH, as `gate audit verify` prints it".into());
        let saved_seq = saved.map(|token| parse(token).ok_or_else(bad_token)).transpose()?;
        let differs = |head: &Head| Some(head.seq) == saved_seq && Some(&*head.token()) != saved;

        let (start, _) = self.anchor()?;
        if saved_seq.is_some_and(|seq| seq < start.seq) {
            return Err(StateError("the saved head's record has been pruned; check against a newer one".into()));
        }
        let mut fault = differs(&start).then_some((start.seq, "it is not the saved head"));
        let walked = self.walk(start, &mut progress, |entry, head| {
            let opens = self.keys.by_id(entry.key_id)?.cipher.open(&entry.body, b"").is_some();
            fault = fault.or((!opens).then_some((entry.seq, "it does not decrypt")));
            fault = fault.or(differs(head).then_some((entry.seq, "it is not the saved head")));
            Ok(if fault.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        Ok(match (fault, walked) {
            (Some((seq, cause)), _) => Verified::Broken { seq, cause },
            (_, Verified::Whole { head, .. }) if saved_seq.is_some_and(|seq| seq > head.seq) => {
                Verified::Broken { seq: head.seq + 1, cause: "it is missing: the log ends before the saved head" }
            }
            // Pruning always leaves its own record.
            (_, Verified::Whole { head, records: 0 }) if head.seq > 0 => {
                Verified::Broken { seq: head.seq + 1, cause: "it is missing" }
            }
            (_, walked) => walked,
        })
    }

    /// Deletes records older than `age`, and returns how many. It stops at a broken link, so as to destroy no evidence.
    pub fn prune_log(&self, age: Duration) -> Result<i64> {
        let (before, mut pruned) = (system::now() - system::micros(age), 0);
        loop {
            let (start, version) = self.anchor()?;
            let mut last = start;
            let walked = self.walk(start, &mut |_| {}, |entry, head| {
                let goes = entry.time < before && entry.seq <= start.seq + PRUNE_STEP;
                last = if goes { *head } else { last };
                Ok(if goes { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
            })?;
            if let Verified::Broken { seq, cause } = walked {
                return Err(broken(seq, cause));
            }
            if last == start {
                return Ok(pruned);
            }
            let (mut batch, reason) = (self.batch(), format!("records {} to {}", start.seq + 1, last.seq));
            batch.expect(ANCHOR, version);
            batch.put(None, ANCHOR.into(), &last)?;
            batch
                .record(None, &Event { kind: "store", decision: "pruned", reason: Some(reason), ..Event::default() })?;
            batch.prune(last.seq);
            pruned += if batch.commit()? { last.seq - start.seq } else { 0 };
        }
    }

    /// Records work on the store itself, such as a change of keys.
    pub fn record_upkeep(&self, what: &str, detail: &str) -> Result<()> {
        let (mut batch, reason) = (self.batch(), gate_core::mask::text(detail).into());
        batch.record(None, &Event { kind: "store", decision: what, reason: Some(reason), ..Event::default() })?;
        batch.commit().map(drop)
    }

    fn walk(
        &self,
        start: Head,
        progress: &mut dyn FnMut(i64),
        mut visit: impl FnMut(&Entry, &Head) -> Result<ControlFlow<()>>,
    ) -> Result<Verified> {
        let (mut head, mut records, end) = (start, 0, self.backend.last_seq()?);
        // From the very start, so that an entry slipped in before the first one is seen.
        let mut after = if start == self.anchor()?.0 { i64::MIN } else { start.seq };
        loop {
            let page = self.backend.entries(after, PAGE_ENTRIES)?;
            for entry in &page {
                // Another process may have pruned past us.
                if entry.seq > head.seq + 1
                    && let (anchor, _) = self.anchor()?
                    && anchor.seq + 1 == entry.seq
                {
                    head = anchor;
                }
                let Some(next) = self.keys.chain.follow(&head, entry) else {
                    let cause =
                        if entry.seq > head.seq + 1 { "it is missing" } else { "it was changed, added or moved" };
                    return Ok(Verified::Broken { seq: entry.seq.min(head.seq + 1), cause });
                };
                (head, records, after) = (next, records + 1, next.seq);
                if visit(entry, &head)?.is_break() {
                    return Ok(Verified::Whole { records, head });
                }
            }
            progress(head.seq);
            if page.is_empty() || head.seq >= end {
                return Ok(Verified::Whole { records, head });
            }
        }
    }

    fn anchor(&self) -> Result<(Head, i64)> {
        Ok(self.get(ANCHOR)?.unwrap_or_default())
    }

    /// The head as it stood just before `time`, by bisection.
    fn head_before(&self, time: i64) -> Result<Head> {
        let (mut low, mut high) = (self.anchor()?.0, self.backend.last_seq()?);
        while low.seq < high {
            let middle = low.seq + (high - low.seq + 1) / 2;
            match self.backend.entries(middle - 1, 1)?.first() {
                Some(entry) if entry.time < time => low = Head::new(entry.seq, entry.time, &entry.link),
                _ => high = middle - 1,
            }
        }
        Ok(low)
    }
}

impl Filter {
    fn picks(&self, json: &[u8]) -> bool {
        #[derive(Deserialize)]
        struct Fields {
            tool: Option<String>,
            decision: String,
            if_enforced: Option<String>,
        }
        (self.tool.is_none() && self.decision.is_none())
            || serde_json::from_slice(json).is_ok_and(|fields: Fields| {
                let is_decision =
                    |wanted: &String| *wanted == fields.decision || fields.if_enforced.as_ref() == Some(wanted);
                (self.tool.is_none() || self.tool == fields.tool) && self.decision.as_ref().is_none_or(is_decision)
            })
    }
}

impl Record {
    /// The record as one JSON object, with its number and time.
    pub fn line(&self) -> String {
        let fields = String::from_utf8_lossy(self.json.get(1..).unwrap_or_default());
        format!("{{\"seq\":{},\"time\":\"{}\",{fields}", self.seq, system::timestamp(self.time))
    }
}

fn broken(seq: i64, cause: &str) -> StateError {
    StateError(format!("the audit log is broken at record {seq}: {cause}"))
}
