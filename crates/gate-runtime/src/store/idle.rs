//! Forgets stored conversations that nobody has used for a while.
//!
//! Each is listed under a time at or before its last use, so that a commit need not move it and a sweep reads only
//! those that may be due.

use std::time::Duration;

use gate_core::state::{Head, Phase, Record, RunState};

use super::backend::Result;
use super::durable::{HEAD, PARKED, RUNS};
use super::{Batch, Database};
use crate::system;

const LIST: &str = "idle/";
/// So that a backlog does not hold up the other upkeep.
const STEP: usize = 200;

impl Batch<'_> {
    /// Adds one to the conversation's version. That row holds the time of its last use, and is empty while it is not listed.
    pub(super) fn mark_used(&mut self, conversation: &str, is_listed: bool) {
        let now = system::now();
        self.write(conversation.to_owned(), Some(now.to_be_bytes().into()));
        if !is_listed {
            self.list(conversation, now);
        }
    }

    fn list(&mut self, conversation: &str, time: i64) {
        self.write(format!("{LIST}{time:020}/{conversation}"), Some(Vec::new()));
    }
}

impl Database {
    /// Forgets some of the conversations that have been idle for `age`, and says whether more may be left.
    pub(crate) fn forget_idle(&self, age: Duration) -> Result<bool> {
        let (before, mut looked_at) = (system::now() - system::micros(age), 0);
        for listed in self.backend.scan(LIST, STEP)? {
            let name = listed.key.strip_prefix(LIST).and_then(|name| name.split_once('/'));
            let Some((_, conversation)) = name.filter(|(time, _)| time.parse().is_ok_and(|time: i64| time < before))
            else {
                break;
            };
            let (row, mut batch) = (self.backend.get(conversation)?, self.batch());
            batch.expect(conversation, row.as_ref().map_or(0, |row| row.version));
            batch.write(listed.key.clone(), None);
            match row.and_then(|row| row.value.try_into().ok()).map(i64::from_be_bytes) {
                Some(used) if used < before => self.forget(conversation, &mut batch)?,
                Some(used) => batch.list(conversation, used),
                None => {}
            }
            batch.commit()?;
            looked_at += 1;
        }
        Ok(looked_at == STEP)
    }

    /// What is left keeps the conversation from passing for a new one, and its runs from starting afresh.
    fn forget(&self, conversation: &str, batch: &mut Batch) -> Result<()> {
        batch.clear(conversation);
        batch.write(conversation.to_owned(), Some(Vec::new()));
        batch.put(None, format!("{conversation}{HEAD}"), &Record::Head(Head { forgotten: true, ..Head::default() }))?;
        for run in self.backend.scan(&format!("{conversation}{RUNS}"), usize::MAX)? {
            // A run that is parked cannot go on without what was parked. Any other keeps its counters.
            let is_parked = self.version(&run.key.replacen(RUNS, PARKED, 1))? > 0;
            let ended = Record::Run(RunState { phase: Phase::Answering, ..RunState::default() }.into());
            if is_parked { batch.put(None, run.key, &ended)? } else { batch.write(run.key, Some(run.value)) }
        }
        Ok(())
    }
}
