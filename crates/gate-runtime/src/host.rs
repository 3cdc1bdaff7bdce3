//! Runs the host's own checks no more often than the commit protocol needs.
//!
//! When a commit loses a race the call is decided again. A host check's answer still stands unless it read the state
//! and someone else has changed that since. Its own changes do not count: a check that calls back into the monitor
//! would otherwise undo its answer for ever.

use std::cell::RefCell;

use gate_core::{Finding, HostCheck};

thread_local! {
    /// What this thread has done, for each host check that it is inside.
    static WATCHES: RefCell<Vec<Watch>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone, Copy, Default)]
struct Watch {
    run: u64,
    read: bool,
    commits: u64,
}

#[derive(Default)]
pub struct Memo<'a> {
    check: Option<HostCheck<'a>>,
    /// The answer, and the only version that it holds for if it depends on the state.
    answer: Option<(Option<Finding>, Option<u64>)>,
}

impl<'a> Memo<'a> {
    pub fn new(check: Option<HostCheck<'a>>) -> Self {
        Self { check, answer: None }
    }

    pub fn ask(&mut self, run: u64, version: u64) -> Option<Finding> {
        let check = self.check.as_mut()?;
        if let Some((answer, holds_for)) = &self.answer
            && holds_for.is_none_or(|holds_for| holds_for == version)
        {
            return answer.clone();
        }
        WATCHES.with_borrow_mut(|watches| watches.push(Watch { run, ..Watch::default() }));
        let answer = check();
        let watch = WATCHES.with_borrow_mut(Vec::pop).unwrap_or_default();
        self.answer = Some((answer.clone(), watch.read.then_some(version + watch.commits)));
        answer
    }
}

pub fn note_read() {
    WATCHES.with_borrow_mut(|watches| watches.iter_mut().for_each(|watch| watch.read = true));
}

pub fn note_commit(run: u64) {
    WATCHES.with_borrow_mut(|watches| watches.iter_mut().filter(|w| w.run == run).for_each(|w| w.commits += 1));
}
