//! The approval queue. It is the same code in memory and on either store.
//!
//! Each request is one sealed row. A change of status is one commit: the row at its expected version, the index of
//! pending requests, the audit record, and a notice for each channel.

mod courier;
pub(crate) mod hold;
mod lease;
mod messages;
mod request;
mod watcher;

use std::sync::Arc;
use std::time::Duration;

use gate_core::StateError;
use gate_core::mask::{self, Masked};
use gate_core::text::quote;

pub use self::courier::{Channel, Listener};
pub use self::lease::Lease;
pub use self::request::{Request, Status};
use self::watcher::Watcher;
use crate::audit::{Event, Origin};
use crate::store::backend::Result;
use crate::store::{Batch, Database};
use crate::system;

/// Its version goes up with every change, so that one read tells a process whether to look further.
const EPOCH: &str = "approvals";
/// How long a closed request stays, with its unmasked arguments, for a run that resumes late.
const KEPT_WHEN_CLOSED: Duration = Duration::from_secs(7 * 86_400);
const KEPT_IN_MEMORY: Duration = Duration::from_secs(3_600);

pub struct Queue {
    pub database: Arc<Database>,
    watcher: Watcher,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    Reject,
    Approve,
    /// Approve, and vouch for the call's values for the rest of the conversation.
    Remember,
}

impl Answer {
    pub fn new(approve: bool, remember: bool) -> Self {
        match (approve, remember) {
            (false, _) => Self::Reject,
            (true, false) => Self::Approve,
            (true, true) => Self::Remember,
        }
    }
}

/// What became of an attempt to decide a request.
pub enum Answered {
    Now(Request),
    /// Someone else was first, or it had lapsed.
    Already(Request),
}

impl Queue {
    pub fn new(database: Arc<Database>) -> Arc<Self> {
        Arc::new(Self { database, watcher: Watcher::default() })
    }

    /// Oldest first.
    pub fn pending(&self, tenant: Option<&str>) -> Result<Vec<Request>> {
        let rows = self.pending_rows(tenant)?;
        let mut requests = rows.iter().filter_map(|(id, _)| self.get(id).transpose()).collect::<Result<Vec<_>>>()?;
        requests.retain(|request| request.status == Status::Pending);
        requests.sort_by_key(|request| request.created);
        Ok(requests)
    }

    pub fn count_pending(&self) -> Result<usize> {
        let now = system::now();
        Ok(self.pending_rows(None)?.iter().filter(|(_, expires)| *expires > now).count())
    }

    pub fn get(&self, id: &str) -> Result<Option<Request>> {
        Ok(self.load(id)?.map(|(request, _)| request))
    }

    pub fn answer(&self, id: &str, answer: Answer, approver: &str, note: Option<&str>) -> Result<Answered> {
        if approver.trim().is_empty() {
            return Err(StateError("an answer needs the approver's name".into()));
        }
        self.change(id, |request| {
            if request.status != Status::Pending || (answer != Answer::Reject && request.is_approved_by(approver)) {
                return false;
            }
            // Values are vouched for only if every approver says so.
            let is_first = request.approved_by.is_empty();
            request
                .findings
                .iter_mut()
                .for_each(|it| it.remember = answer == Answer::Remember && (is_first || it.remember));
            request.approved_by.extend((answer != Answer::Reject).then(|| approver.to_owned()));
            (request.approver, request.note) = (Some(approver.to_owned()), note.map(str::to_owned));
            if answer == Answer::Reject || request.approved_by.len() >= request.approvers_needed() {
                request.status = if answer == Answer::Reject { Status::Rejected } else { Status::Approved };
                request.expires = system::now() + (request.expires - request.created);
            }
            true
        })
    }

    /// Withdraws a request, or an approval that has not been used.
    pub fn cancel(&self, id: &str) -> Result<Answered> {
        self.change(id, |request| {
            request.status.is_open() && std::mem::replace(&mut request.status, Status::Cancelled).is_open()
        })
    }

    fn change(&self, id: &str, edit: impl Fn(&mut Request) -> bool) -> Result<Answered> {
        loop {
            let (mut request, version) =
                self.load(id)?.ok_or_else(|| StateError(format!("there is no request {}", quote(id))))?;
            if !edit(&mut request) {
                return Ok(Answered::Already(request));
            }
            if self.commit(&request, version)? {
                return Ok(Answered::Now(request));
            }
        }
    }

    /// Whoever first sees that a request is overdue records that it has expired.
    pub(crate) fn load(&self, id: &str) -> Result<Option<(Request, i64)>> {
        if !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(None);
        }
        loop {
            match self.database.get::<Request>(&format!("request/{id}"))? {
                Some((request, version)) if request.status.is_open() && request.expires <= system::now() => {
                    self.commit(&Request { status: Status::Expired, ..request }, version)?;
                }
                found => return Ok(found),
            }
        }
    }

    fn commit(&self, request: &Request, version: i64) -> Result<bool> {
        let mut batch = self.database.batch();
        self.save(&mut batch, request, version)?;
        batch.commit().inspect(|_| self.watcher.nudge())
    }

    /// Adds a new status to the batch.
    pub(crate) fn save(&self, batch: &mut Batch, request: &Request, version: i64) -> Result<()> {
        let (id, tenant, status) = (&request.id, request.run.tenant.as_str(), request.status);
        let row = format!("request/{id}");
        batch.expect(&row, version);
        batch.put(Some(tenant), row, request)?;
        let due = |time: i64| time.to_be_bytes().to_vec();
        batch.write(
            format!("{}{id}", self.pending_prefix(Some(tenant))),
            (status == Status::Pending).then(|| due(request.expires)),
        );
        if status != Status::Pending {
            let kept = if self.database.is_durable() { KEPT_WHEN_CLOSED } else { KEPT_IN_MEMORY };
            let last_use = if status == Status::Approved { request.expires } else { system::now() };
            batch.write(format!("closed/{id}"), Some(due(last_use + system::micros(kept))));
        }
        batch.write(EPOCH.into(), Some(Vec::new()));
        if status == Status::Used {
            return Ok(());
        }
        let is_endorsed = status == Status::Pending && !request.approved_by.is_empty();
        request
            .channels
            .iter()
            .filter(|_| !is_endorsed)
            .try_for_each(|channel| courier::enqueue(batch, channel, request))?;

        let answered = is_endorsed || matches!(status, Status::Approved | Status::Rejected);
        let event = Event {
            kind: "approval",
            decision: if is_endorsed { "endorsed" } else { status.name() },
            tool: Some(Masked(&request.tool)),
            args: Some(Masked(&request.args)),
            reason: Some(mask::text(&request.reason()).into()),
            request_id: Some(id),
            approver: request.approver.as_deref().filter(|_| answered),
            note: request.note.as_deref().filter(|_| answered).map(Masked),
            origin: Some(&Origin::new(&request.run, &request.agent, &request.policy)),
            ..Event::default()
        };
        batch.record(Some(tenant), &event)
    }

    /// Whether the tenant may have another request. The batch then fails if someone else takes the place first.
    pub(crate) fn has_room(&self, batch: &mut Batch, tenant: &str, limit: u64) -> Result<bool> {
        let guard = format!("asking/{}", self.database.keys.hide(&[tenant]));
        batch.expect(&guard, self.database.version(&guard)?);
        batch.write(guard, Some(Vec::new()));
        let now = system::now();
        Ok((self.pending_rows(Some(tenant))?.iter().filter(|(_, expires)| *expires > now).count() as u64) < limit)
    }

    /// Each pending request's id, and when it expires.
    fn pending_rows(&self, tenant: Option<&str>) -> Result<Vec<(String, i64)>> {
        self.due_times(&self.pending_prefix(tenant))
    }

    fn due_times(&self, prefix: &str) -> Result<Vec<(String, i64)>> {
        let rows = self.database.backend.scan(prefix, usize::MAX)?.into_iter();
        let due = |value: &[u8]| value.first_chunk().map_or(0, |time| i64::from_be_bytes(*time));
        Ok(rows.map(|row| (row.key.rsplit('/').next().unwrap_or_default().to_owned(), due(&row.value))).collect())
    }

    fn pending_prefix(&self, tenant: Option<&str>) -> String {
        tenant.map_or("pending/".into(), |tenant| format!("pending/{}/", self.database.keys.hide(&[tenant])))
    }

    fn forget_closed(&self) -> Result<()> {
        let now = system::now();
        let old: Vec<_> = self.due_times("closed/")?.into_iter().filter(|(_, due)| *due <= now).collect();
        old.chunks(200).try_for_each(|chunk| {
            let mut batch = self.database.batch();
            chunk
                .iter()
                .flat_map(|(id, _)| [format!("closed/{id}"), format!("request/{id}")])
                .for_each(|row| batch.write(row, None));
            batch.commit().map(drop)
        })
    }
}
