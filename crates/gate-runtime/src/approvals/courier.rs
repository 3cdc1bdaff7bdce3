//! Delivers notices. They wait in the store, so they survive a restart, and one replica sends each. Whatever happens
//! here, no request changes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use gate_core::StateError;
use gate_core::mask::{self, Masked};
use gate_core::policy::Recipient;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::messages::Service;
use super::{Lease, Queue, Request, Status};
use crate::audit::{Event, Origin};
use crate::http::{self, Client};
use crate::store::Batch;
use crate::store::backend::Result;
use crate::system;

/// Pauses grow fourfold from a second up to an hour, which spans about three and a half hours.
const MAX_ATTEMPTS: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(3_600);
/// How often to look again at notices that someone else is sending.
const RECHECK: Duration = Duration::from_secs(1);
/// Requests are served side by side, since a callback may resume a whole run. Each one's notices go in order.
const MAX_SENDERS: usize = 32;

/// Gets each change of a request, masked. An error is recorded, and not retried.
pub type Listener = Box<dyn Fn(&Request) -> std::result::Result<(), String> + Send + Sync>;

pub struct Channel {
    /// The same in every process with the same settings.
    pub(super) name: String,
    agent: SmolStr,
    tenants: Option<Vec<String>>,
    sink: Sink,
    senders: AtomicUsize,
}

enum Sink {
    Service(Box<Service>, Client),
    Callback(Listener),
}

#[derive(Serialize, Deserialize)]
struct Notice {
    request: SmolStr,
    status: Status,
    attempts: u32,
    not_before: i64,
}

/// Why a notice was not delivered, and the least time to wait if it may be tried again.
struct Failure(String, Option<Duration>);

pub(super) fn enqueue(batch: &mut Batch, channel: &str, request: &Request) -> Result<()> {
    let notice = Notice { request: request.id.clone(), status: request.status, attempts: 0, not_before: 0 };
    batch.put(None, format!("notice/{channel}/{:016x}{}{}", system::now(), request.id, request.status.name()), &notice)
}

impl Channel {
    pub fn to_service(queue: &Queue, policy: &gate_core::Policy, recipient: &Recipient) -> Result<Self> {
        let agent = &policy.agent_id;
        let service = Service::new(recipient, policy.approvals.console_url.as_deref()).map_err(StateError)?;
        let name =
            queue.database.keys.hide(&[agent, service.name(), service.target(), &format!("{:?}", recipient.tenants)]);
        let sink = Sink::Service(Box::new(service), Client::new(None).map_err(StateError)?);
        Ok(Self { name, agent: agent.clone(), tenants: recipient.tenants.clone(), sink, senders: 0.into() })
    }

    pub fn to_callback(queue: &Queue, agent: &SmolStr, listener: Listener) -> Self {
        Self {
            name: queue.database.keys.hide(&[agent, "callback"]),
            agent: agent.clone(),
            tenants: None,
            sink: Sink::Callback(listener),
            senders: 0.into(),
        }
    }

    pub(super) fn serves(&self, agent: &str, tenant: &str) -> bool {
        self.agent == agent && self.tenants.as_ref().is_none_or(|tenants| tenants.iter().any(|listed| listed == tenant))
    }

    /// Starts to send what is due, and returns how long to pause.
    pub(super) fn deliver(self: &Arc<Self>, queue: &Arc<Queue>) -> Result<Duration> {
        let (mut pause, mut seen) = (LONGEST_PAUSE, foldhash::HashSet::default());
        for row in queue.database.backend.scan(&format!("notice/{}/", self.name), usize::MAX)? {
            let notice: Notice = queue.database.unseal(&row)?;
            let wait = u64::try_from(notice.not_before - system::now()).map(Duration::from_micros);
            pause = pause.min(wait.unwrap_or(RECHECK));
            if wait.is_err()
                && seen.insert(notice.request.clone())
                && self.senders.load(SeqCst) < MAX_SENDERS
                && let Some(lease) = Lease::take(&queue.database, &[&self.name, &notice.request])?
            {
                self.senders.fetch_add(1, SeqCst);
                let (channel, queue, courier) = (self.clone(), queue.clone(), thread::current());
                let send = move || {
                    let is_done = channel.attempt(&queue, &row.key).is_ok();
                    drop(lease);
                    channel.senders.fetch_sub(1, SeqCst);
                    is_done.then(|| courier.unpark());
                };
                if thread::Builder::new().name("gate-notice".into()).spawn(send).is_err() {
                    self.senders.fetch_sub(1, SeqCst);
                }
            }
        }
        Ok(pause)
    }

    fn attempt(&self, queue: &Queue, row: &str) -> Result<()> {
        // Whoever had the lease before may have dealt with it.
        let found = queue.database.get::<Notice>(row)?.filter(|(notice, _)| notice.not_before <= system::now());
        let Some((mut notice, _)) = found else { return Ok(()) };
        notice.attempts += 1;
        let mut batch = queue.database.batch();
        batch.write(row.to_owned(), None);
        let mut retry = None;
        if let Some(request) = queue.get(&notice.request)?.map(Request::masked)
            && let Some(sent) = self.send(&request, notice.status)
        {
            let (decision, cause) = match sent {
                Ok(()) => ("sent", String::new()),
                Err(Failure(cause, least)) => {
                    let backoff = Duration::from_secs(4u64.saturating_pow(notice.attempts - 1));
                    retry = least
                        .filter(|_| notice.attempts < MAX_ATTEMPTS)
                        .map(|least| least.max(backoff).min(LONGEST_PAUSE));
                    (if retry.is_some() { "retrying" } else { "failed" }, format!(": {cause}"))
                }
            };
            let through = if let Sink::Service(service, _) = &self.sink { service.name() } else { "callback" };
            let event = Event {
                kind: "notice",
                decision,
                tool: Some(Masked(&request.tool)),
                reason: Some(mask::text(&format!("{through}, {}{cause}", notice.status.name())).into()),
                request_id: Some(&request.id),
                origin: Some(&Origin::new(&request.run, &request.agent, &request.policy)),
                ..Event::default()
            };
            batch.record(Some(&request.run.tenant), &event)?;
        }
        if let Some(pause) = retry {
            notice.not_before = system::now() + system::micros(pause);
            batch.put(None, row.to_owned(), &notice)?;
        }
        batch.commit().map(drop)
    }

    /// `None` where there is nothing to say. `status` is the change to report, which the request may have moved past.
    fn send(&self, request: &Request, status: Status) -> Option<std::result::Result<(), Failure>> {
        let (service, client) = match &self.sink {
            Sink::Callback(listener) => {
                return Some(listener(&Request { status, ..request.clone() }).map_err(|cause| Failure(cause, None)));
            }
            Sink::Service(service, client) => (service, client),
        };
        Some(match service.message(request, status)?.and_then(|message| client.send(message)) {
            Ok(reply) if reply.status().is_success() => Ok(()),
            Ok(reply) => {
                let asked =
                    reply.headers().get("Retry-After").and_then(|value| value.to_str().ok()?.trim().parse().ok());
                let least = http::is_passing(reply.status()).then(|| Duration::from_secs(asked.unwrap_or(0)));
                Err(Failure(http::describe(&reply), least))
            }
            Err(cause) => Err(Failure(cause, Some(Duration::ZERO))),
        })
    }
}
