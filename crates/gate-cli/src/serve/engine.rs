//! One policy's monitor, with what makes it quick under load: open runs, and shared commits.

use std::path::Path;
use std::sync::{Arc, mpsc};

use gate_core::StateError;
use gate_core::policy::{Pace, StoreSettings};
use gate_runtime::approvals::Queue;
use gate_runtime::store::{Database, Kind};
use gate_runtime::{Monitor, Run, RunError, compile, read_policy};
use quick_cache::sync::Cache;
use tokio::sync::oneshot;

use crate::Failure;

const CACHED_RUNS: usize = 2_000;
const MAX_GROUP: usize = 128;

/// It does its work, and gives what to do once that has been committed, or has failed to be.
type Job = Box<dyn FnOnce() -> Box<dyn FnOnce(&Result<(), StateError>)> + Send>;
type Runs = Cache<(String, String), Arc<Run>>;

pub struct Engine {
    pub monitor: Monitor,
    pub queue: Arc<Queue>,
    /// A stale one is harmless: its next commit fails, and it then reads the store again.
    runs: Arc<Runs>,
    jobs: mpsc::Sender<Job>,
}

impl Engine {
    pub fn load(policy: &Path) -> Result<Arc<Self>, Failure> {
        let mut policy = compile(&read_policy(policy)?)?;
        policy.store.iter_mut().for_each(|store| store.pace = Pace::Busy);
        let monitor = Monitor::open(policy.into())?;
        let queue = monitor.queue().filter(|_| monitor.is_durable()).cloned();
        let queue = queue.ok_or_else(|| Failure::Input("the server needs a `store` in the policy".into()))?;
        let ((jobs, waiting), runs) = (mpsc::channel::<Job>(), Arc::new(Cache::new(CACHED_RUNS)));
        let (database, cached) = (queue.database.clone(), runs.clone());
        std::thread::Builder::new()
            .name("gate-commits".into())
            .spawn(move || commit_groups(&waiting, &database, &cached))?;
        Ok(Arc::new(Self { monitor, queue, runs, jobs }))
    }

    pub fn connect_again(&self) -> Result<Database, StateError> {
        let settings = self.monitor.policy().store.clone().unwrap_or_default();
        Database::open(&StoreSettings { pace: Pace::Steady, ..settings }, false)
    }

    pub fn console_url(&self) -> Option<&str> {
        self.monitor.policy().approvals.console_url.as_deref()
    }

    /// Slow work gets a handle of its own. Sharing one with the grouping thread, each could hold the lock that the other
    /// waits for: the handle's and the database's.
    pub fn run(&self, owner: &str, id: &str, is_slow: bool) -> Result<Option<Arc<Run>>, RunError> {
        let key = (owner.to_owned(), id.to_owned());
        if let Some(run) = self.runs.get(&key).filter(|_| !is_slow) {
            return Ok(Some(run));
        }
        let run = tokio::task::block_in_place(|| self.monitor.kept_run(&run_name(owner, id)))?.map(Arc::new);
        run.iter().filter(|_| !is_slow).for_each(|run| self.runs.insert(key.clone(), run.clone()));
        Ok(run)
    }

    /// Quick work on SQLite shares one transaction with whatever else is waiting. It returns once that is committed.
    pub async fn commit<T: Send + 'static>(
        &self,
        is_slow: bool,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, StateError> {
        let lost = || StateError("the request was lost inside the server".into());
        if is_slow || self.queue.database.kind == Kind::Postgres {
            return tokio::task::spawn_blocking(work).await.map_err(|_| lost());
        }
        let (sender, done) = oneshot::channel();
        let job: Job = Box::new(|| {
            let output = work();
            Box::new(|committed| _ = sender.send(committed.clone().map(|()| output)))
        });
        self.jobs.send(job).map_err(|_| lost())?;
        done.await.map_err(|_| lost())?
    }
}

/// A run belongs to the name on the token that opened it.
pub fn run_name<'a>(owner: &'a str, id: &'a str) -> [&'a str; 3] {
    ["api", owner, id]
}

fn commit_groups(waiting: &mpsc::Receiver<Job>, database: &Database, runs: &Runs) {
    while let Ok(first) = waiting.recv() {
        let (mut jobs, mut done) = ([first].into_iter().chain(waiting.try_iter()).take(MAX_GROUP), Vec::new());
        let guarded = |job: Job| std::panic::catch_unwind(std::panic::AssertUnwindSafe(job)).ok();
        let committed = database.in_one_commit(&mut || done.extend(jobs.by_ref().filter_map(guarded)));
        if committed.is_err() {
            runs.clear();
        }
        done.into_iter().for_each(|finish| finish(&committed));
    }
}
