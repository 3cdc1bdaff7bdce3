//! Runs that are kept in the store under a name, for front ends that hold nothing between requests.

use std::time::{Duration, Instant};

use gate_core::state::Phase;
use gate_core::{RunInfo, StateError, View};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::keys::random;
use crate::store::Database;
use crate::{Monitor, Run, RunError, RunOptions, system};

/// What the user said is parked in the conversation instead, so that it is forgotten with it.
#[derive(Serialize, Deserialize)]
struct Kept {
    id: u64,
    tenant: SmolStr,
    conversation: Option<SmolStr>,
    /// Microseconds since 1970.
    deadline: Option<i64>,
}

impl Monitor {
    /// Opens a run under `name`, unless there is one. It needs a conversation, and outlives its handles.
    pub fn keep_run(&self, name: &[&str], options: RunOptions) -> Result<Run, RunError> {
        loop {
            if let Some(run) = self.kept_run(name)? {
                return Ok(run);
            }
            let (database, row) = self.row_of(name)?;
            let (run, mut batch) = (self.run(options.clone())?, database.batch());
            let RunInfo { id, tenant, conversation, request, context } = run.info().clone();
            run.park(&rmp_serde::to_vec(&(request, context)).map_err(unreadable)?)?;
            let deadline = run.time_left().map(|left| system::now() + system::micros(left));
            batch.expect(&row, 0);
            batch.put(Some(&run.info().tenant), row, &Kept { id, tenant, conversation, deadline })?;
            if batch.commit()? {
                return Ok(run.kept());
            }
        }
    }

    pub fn kept_run(&self, name: &[&str]) -> Result<Option<Run>, RunError> {
        let (database, row) = self.row_of(name)?;
        let Some((Kept { id, tenant, conversation, deadline }, _)) = database.get(&row)? else { return Ok(None) };
        let mut info = RunInfo { id, tenant, conversation, ..RunInfo::default() };
        let records = self.records(&info)?;
        let view: &dyn View = &*records;
        match view.parked(id)? {
            Some(parked) => (info.request, info.context) = rmp_serde::from_slice(&parked).map_err(unreadable)?,
            // It was forgotten, and its record refuses every call.
            None if view.run(id)?.phase.is_final() => {}
            // Another process has just ended it.
            None if database.get(&row)?.is_none_or(|(now, _): (Kept, _)| now.id != id) => return self.kept_run(name),
            None => return Err(unreadable("the run is not in its conversation").into()),
        }
        let left = deadline.map(|deadline| Duration::from_micros((deadline - system::now()).try_into().unwrap_or(0)));
        Ok(Some(self.start(info, left.map(|left| Instant::now() + left), u64::from_le_bytes(random()?))?.kept()))
    }

    /// Ends the run under `name`, if there is one, and frees the name.
    pub fn end_kept_run(&self, name: &[&str]) -> Result<(), RunError> {
        let (Some(run), (database, row)) = (self.kept_run(name)?, self.row_of(name)?) else { return Ok(()) };
        let mut batch = database.batch();
        batch.write(row, None);
        batch.commit()?;
        Ok(run.resumed().end(Phase::Answering)?)
    }

    fn row_of(&self, name: &[&str]) -> Result<(&Database, String), StateError> {
        let database = self.shared.audited().ok_or_else(|| StateError("the policy needs a `store`".into()))?;
        Ok((database, format!("kept/{}", database.keys.hide(name))))
    }
}

fn unreadable(cause: impl std::fmt::Display) -> StateError {
    StateError(format!("a stored run is damaged: {cause}"))
}
