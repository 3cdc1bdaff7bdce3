//! The queue's background work: one thread wakes waiting calls and expires requests, and one serves each channel.

use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use foldhash::HashSet;
use gate_core::policy::StoreSettings;
use parking_lot::Mutex;
use smol_str::SmolStr;

use super::courier::Channel;
use super::{EPOCH, Queue};
use crate::store::backend::Result;
use crate::system;

const POLL_WHILE_WAITING: Duration = Duration::from_millis(20);
const POLL_WHILE_IDLE: Duration = Duration::from_millis(250);
const UPKEEP_EVERY: Duration = Duration::from_secs(600);

type Wake = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Watcher(Mutex<Work>);

#[derive(Default)]
struct Work {
    /// Threads do not survive a `fork`, so they are started again when this differs.
    process: u32,
    watching: Option<Thread>,
    channels: Vec<(Arc<Channel>, Option<Thread>)>,
    waiters: Vec<(SmolStr, Wake)>,
    has_new_waiter: bool,
    retention: Option<Duration>,
    forget_after: Option<Duration>,
    has_new_settings: bool,
}

impl Watcher {
    pub fn nudge(&self) {
        self.0.lock().watching.iter().for_each(Thread::unpark);
    }
}

impl Queue {
    /// Calls `wake` from another thread once the request is no longer pending.
    pub fn watch(self: &Arc<Self>, id: &str, wake: Wake) {
        self.start(|work| {
            work.waiters.push((id.into(), wake));
            work.has_new_waiter = true;
        });
    }

    /// Resolves once the request is no longer pending.
    pub fn answered(self: &Arc<Self>, id: &str) -> impl Future<Output = ()> + Send + use<> {
        let (sender, woken) = tokio::sync::oneshot::channel();
        self.watch(id, Box::new(|| _ = sender.send(())));
        async { _ = woken.await }
    }

    /// Requests made from now on are announced on it, and it delivers what earlier processes left unsent.
    pub fn add_channel(self: &Arc<Self>, channel: Channel) {
        self.start(|work| {
            work.channels.retain(|(known, _)| known.name != channel.name);
            work.channels.push((Arc::new(channel), None));
        });
    }

    /// Starts to prune the log and forget conversations, where the settings ask for it.
    pub fn keep_up(self: &Arc<Self>, settings: &StoreSettings) {
        let (retention, forget_after) = (settings.retention.map(|age| age.0), settings.forget_after.map(|age| age.0));
        if retention.is_some() || forget_after.is_some() {
            self.start(|work| {
                (work.retention, work.forget_after) = (retention, forget_after);
                work.has_new_settings = true;
            });
        }
    }

    pub(super) fn channels_for(self: &Arc<Self>, agent: &str, tenant: &str) -> Vec<String> {
        let mut names = Vec::new();
        self.start(|work| {
            names.extend(work.channels.iter().filter(|(c, _)| c.serves(agent, tenant)).map(|(c, _)| c.name.clone()))
        });
        names
    }

    /// Applies a change, and starts any thread that is not running.
    fn start(self: &Arc<Self>, change: impl FnOnce(&mut Work)) {
        let work = &mut *self.watcher.0.lock();
        if std::mem::replace(&mut work.process, std::process::id()) != work.process {
            work.watching = None;
            work.channels.iter_mut().for_each(|(_, thread)| *thread = None);
            std::mem::take(&mut work.waiters).into_iter().for_each(std::mem::forget);
        }
        change(work);
        for (channel, thread) in work.channels.iter_mut().filter(|(_, thread)| thread.is_none()) {
            let channel = Arc::downgrade(channel);
            *thread = repeat("gate-notices", Arc::downgrade(self), move |queue| {
                Some(channel.upgrade()?.deliver(queue).unwrap_or(Duration::from_secs(1)).min(Duration::from_secs(60)))
            });
        }
        let mut round = Round::default();
        work.watching = work
            .watching
            .take()
            .or_else(|| repeat("gate-approvals", Arc::downgrade(self), move |queue| Some(round.run(queue))));
        work.watching.iter().for_each(Thread::unpark);
    }
}

/// Runs `step` until the queue is dropped. It returns how long to pause, or `None` to stop.
fn repeat(
    name: &str,
    queue: Weak<Queue>,
    mut step: impl FnMut(&Arc<Queue>) -> Option<Duration> + Send + 'static,
) -> Option<Thread> {
    let work = move || {
        while let Some(pause) = queue.upgrade().and_then(|queue| step(&queue)) {
            thread::park_timeout(pause);
        }
    };
    thread::Builder::new().name(name.into()).spawn(work).ok().map(|handle| handle.thread().clone())
}

#[derive(Default)]
struct Round {
    epoch: Option<i64>,
    next_expiry: Option<i64>,
    last_upkeep: Option<Instant>,
    is_forgetting: bool,
}

impl Round {
    /// While the store is down, nothing is woken and nothing approved; the next round tries again.
    fn run(&mut self, queue: &Queue) -> Duration {
        if self.look(queue).is_err() {
            self.epoch = None;
            return POLL_WHILE_IDLE;
        }
        let has_new_settings = std::mem::take(&mut queue.watcher.0.lock().has_new_settings);
        if has_new_settings || self.last_upkeep.is_none_or(|last| last.elapsed() > UPKEEP_EVERY) {
            (self.last_upkeep, self.is_forgetting) = (Some(Instant::now()), true);
            let retention = queue.watcher.0.lock().retention;
            let _ = queue.forget_closed();
            let _ = retention.map(|age| queue.database.prune_log(age));
        }
        let idle = queue.watcher.0.lock().forget_after.filter(|_| self.is_forgetting);
        self.is_forgetting = idle.is_some_and(|idle| queue.database.forget_idle(idle).unwrap_or(false));
        if !self.is_forgetting && queue.watcher.0.lock().waiters.is_empty() {
            POLL_WHILE_IDLE
        } else {
            POLL_WHILE_WAITING
        }
    }

    fn look(&mut self, queue: &Queue) -> Result<()> {
        // Only those who were waiting before the scan can be judged by it.
        let (has_new_waiter, waiting) = {
            let mut work = queue.watcher.0.lock();
            (std::mem::take(&mut work.has_new_waiter), work.waiters.len())
        };
        let (epoch, now) = (queue.database.version(EPOCH)?, system::now());
        if self.epoch.replace(epoch) == Some(epoch) && !has_new_waiter && self.next_expiry.is_none_or(|due| due > now) {
            return Ok(());
        }
        let (pending, overdue): (Vec<_>, Vec<_>) =
            queue.pending_rows(None)?.into_iter().partition(|(_, due)| *due > now);
        overdue.iter().try_for_each(|(id, _)| queue.load(id).map(drop))?;
        self.next_expiry = pending.iter().map(|(_, due)| *due).min();

        let pending: HashSet<_> = pending.iter().map(|(id, _)| id.as_str()).collect();
        let mut work = queue.watcher.0.lock();
        work.channels.iter().filter_map(|(_, thread)| thread.as_ref()).for_each(Thread::unpark);
        let woken: Vec<_> = work.waiters.extract_if(..waiting, |(id, _)| !pending.contains(id.as_str())).collect();
        drop(work);
        woken.into_iter().for_each(|(_, wake)| wake());
        Ok(())
    }
}
