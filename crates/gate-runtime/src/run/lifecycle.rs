//! The ways in which a run stops.

use std::sync::atomic::Ordering::SeqCst;

use gate_core::state::{Key, Phase, Record};
use gate_core::{Change, StateError};

use super::Run;

impl Run {
    /// Refuses all later calls. Those still running can report their outcome.
    pub fn end(&self, phase: Phase) -> Result<(), StateError> {
        if self.has_ended() {
            return Ok(());
        }
        loop {
            let version = self.close(phase)?;
            let mut change = Change::default();
            change.delete(Key::Run(self.info.id));
            if self.has_parked.load(SeqCst) {
                change.delete(Key::Parked(self.info.id));
            }
            if self.is_unused() || self.records.commit(version, change, None)? {
                return Ok(());
            }
        }
    }

    /// As [`Self::end`], for a run that other handles share: its record stays, and tells them.
    pub fn finish(&self) -> Result<(), StateError> {
        self.transact(|_, state, _| {
            state.phase = if state.phase.is_final() { state.phase } else { Phase::Answering };
            Ok(((), Change::default()))
        })?;
        self.withdraw_requests()
    }

    pub(crate) fn withdraw_requests(&self) -> Result<(), StateError> {
        let Some(queue) = &self.shared.queue else { return Ok(()) };
        for hold in self.history()?.holds()?.iter().filter(|hold| hold.run == self.info.id) {
            queue.get(&hold.request)?.map(|request| queue.cancel(&request.id)).transpose()?;
        }
        Ok(())
    }

    /// Closes this handle, but leaves the run in the store for [`crate::Monitor::resume`].
    pub fn suspend(&self) -> Result<(), StateError> {
        if self.has_ended() { Ok(()) } else { self.close(Phase::Answering).map(drop) }
    }

    /// Keeps what the front end needs to resume the run, encrypted, until the run ends.
    pub fn park(&self, bytes: &[u8]) -> Result<(), StateError> {
        self.has_parked.store(true, SeqCst);
        self.transact(|_, _, _| {
            Ok(((), Change(vec![(Key::Parked(self.info.id), Some(Record::Parked(bytes.to_vec().into())))])))
        })
    }

    /// Returns the version that the run's record was read at. The handle closes even if the store is down.
    fn close(&self, phase: Phase) -> Result<u64, StateError> {
        if let Some(recording) = self.recording.as_ref().filter(|_| !self.has_ended()) {
            // A recording is an aid, and must not change how a run ends.
            let _ = recording.write(&self.info);
        }
        let read = || Ok((self.records.version()?, self.view().run(self.info.id)?));
        let found: Result<_, StateError> = if self.is_unused() { Ok(Default::default()) } else { read() };
        let mut state = found.as_ref().map(|(_, state)| Box::clone(state)).unwrap_or_default();
        if !state.phase.is_final() {
            state.phase = phase;
        }
        *self.ended.lock() = Some(state);
        found.map(|(version, _)| version)
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        // A record left behind only takes space.
        let _ = (!self.is_kept).then(|| self.end(Phase::Answering));
    }
}
