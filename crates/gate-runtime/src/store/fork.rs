//! Keeps connections from crossing a `fork`.
//!
//! A child inherits SQLite's belief that it holds locks, but not the locks, and would share PostgreSQL's socket. So a
//! host that forks calls [`before_fork`], which closes every connection, and then [`after_fork`] on both sides.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use super::backend::Backend;

// Atomics, because a lock's queue of waiters would name threads that the child does not have.
static FORKING: AtomicUsize = AtomicUsize::new(0);
static BUSY: AtomicUsize = AtomicUsize::new(0);
static OPEN: Mutex<Vec<Weak<dyn Backend>>> = Mutex::new(Vec::new());

pub fn before_fork() {
    FORKING.fetch_add(1, SeqCst);
    wait_while(&BUSY);
    OPEN.lock().iter().flat_map(|open| open.iter()).filter_map(Weak::upgrade).for_each(|backend| backend.disconnect());
}

pub fn after_fork(in_child: bool) {
    if in_child {
        BUSY.store(0, SeqCst);
        FORKING.store(0, SeqCst);
    } else {
        FORKING.fetch_sub(1, SeqCst);
    }
}

pub(super) fn register(backend: &Arc<dyn Backend>) {
    let _busy = Busy::begin();
    if let Ok(mut open) = OPEN.lock() {
        open.retain(|backend| backend.strong_count() > 0);
        open.push(Arc::downgrade(backend));
    }
}

/// Held while a connection or the model is in use.
pub(crate) struct Busy;

impl Busy {
    pub fn during<T>(work: impl FnOnce() -> T) -> T {
        let _busy = Self::begin();
        work()
    }

    pub fn begin() -> Self {
        loop {
            wait_while(&FORKING);
            BUSY.fetch_add(1, SeqCst);
            let busy = Self;
            if FORKING.load(SeqCst) == 0 {
                return busy;
            }
        }
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        BUSY.fetch_sub(1, SeqCst);
    }
}

fn wait_while(count: &AtomicUsize) {
    while count.load(SeqCst) > 0 {
        std::thread::sleep(Duration::from_micros(200));
    }
}
