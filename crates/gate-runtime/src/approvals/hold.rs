//! Ties a decision to the queue: finds the call's request, lets the core decide with it, and moves it on in the same commit.

use std::sync::Arc;
use std::time::Duration;

use gate_core::state::{Hold, Key, Record};
use gate_core::{Approval, Change, Code, Decision, Facts, Finding, Shown, Stage, Verdict};
use smol_str::SmolStr;

use super::{Queue, Request, Status};
use crate::keys::random;
use crate::store::Batch;
use crate::store::backend::Result;
use crate::system;

const MAX_HOLDS: usize = 2_000;
const RECENT_CALLS: u64 = 5;

pub struct Asking<'a> {
    pub queue: &'a Arc<Queue>,
    pub facts: &'a Facts<'a>,
    /// Tells equal calls apart.
    pub slot: &'a str,
    /// The request that the caller has been waiting on.
    pub awaited: Option<&'a str>,
    pub time_left: Option<Duration>,
}

impl Asking<'_> {
    pub fn decide(
        &self,
        batch: &mut Batch,
        mut decide: impl FnMut(Approval) -> Result<(Verdict, Change)>,
    ) -> Result<(Verdict, Change)> {
        let mut holds = self.facts.view.holds()?;
        let hold = self.position(&holds).map(|position| holds.remove(position));
        let id = hold.as_ref().map(|hold| hold.request.as_str()).or(self.awaited);
        let found = id
            .map(|id| self.queue.load(id))
            .transpose()?
            .flatten()
            .filter(|(request, _)| self.is_for_this_call(request));
        let request = found.as_ref().map(|(request, _)| request);

        let refusal = id.and_then(|_| self.refusal(request, hold.as_ref()));
        let (mut verdict, mut change) = decide(match (request, &refusal) {
            (_, Some(refusal)) => Approval::Refused(refusal),
            (Some(request), _) if request.status == Status::Approved => Approval::Granted(&request.findings),
            _ => Approval::Available,
        })?;
        let escalates = verdict.decision() == Decision::Escalate;

        let (held_before, mut waived) = (holds.len(), &[][..]);
        if let Some((request, version)) = &found {
            verdict.request = (request.status.is_open() || refusal.is_some()).then(|| request.id.clone());
            match request.status {
                Status::Pending if escalates => holds.push(self.hold(&request.id, false)),
                Status::Pending => {
                    self.queue.save(batch, &Request { status: Status::Cancelled, ..request.clone() }, *version)?
                }
                // It is spent even if the call is now blocked: a person approved it as things stood.
                Status::Approved => {
                    waived = &request.findings;
                    self.queue.save(batch, &Request { status: Status::Used, ..request.clone() }, *version)?;
                }
                Status::Rejected if refusal.is_some() => holds.push(self.hold(&request.id, true)),
                _ => {}
            }
        }
        if escalates && holds.len() == held_before {
            if self.queue.has_room(batch, &self.facts.run.tenant, self.facts.policy.approvals.max_pending)? {
                let request = self.request(&verdict, waived)?;
                self.queue.save(batch, &request, 0)?;
                holds.push(self.hold(verdict.request.insert(request.id), false));
            } else {
                let full =
                    Finding::new(Stage::Approval, Code::ApprovalQueueFull, "too many calls are waiting for approval");
                (verdict, change) = decide(Approval::Refused(&full))?;
            }
        }
        if hold.is_some() || holds.len() != held_before {
            holds.drain(..holds.len().saturating_sub(MAX_HOLDS));
            change.put(Key::Holds, Record::Holds(holds));
        }
        Ok((verdict, change))
    }

    /// The call's own hold or, failing that, an equal call's that was rejected in this run.
    fn position(&self, holds: &[Hold]) -> Option<usize> {
        let is_equal = |hold: &Hold| hold.call == *self.facts.call.digest();
        let own = holds.iter().position(|hold| is_equal(hold) && hold.slot == self.slot);
        own.or_else(|| holds.iter().position(|hold| is_equal(hold) && hold.rejected && hold.run == self.facts.run.id))
    }

    fn is_for_this_call(&self, request: &Request) -> bool {
        let (theirs, ours) = (&request.run, self.facts.run);
        let same_place = theirs.tenant == ours.tenant && theirs.conversation == ours.conversation;
        same_place
            && (ours.conversation.is_some() || theirs.id == ours.id)
            && request.digest == *self.facts.call.digest()
    }

    /// A later run may ask afresh, but first hears of a rejection that nobody has heard of.
    fn refusal(&self, request: Option<&Request>, hold: Option<&Hold>) -> Option<Finding> {
        let is_ours = self.awaited.is_some() || hold.is_some_and(|hold| hold.run == self.facts.run.id);
        let (code, reason) = match request.map_or(Status::Expired, |request| request.status) {
            Status::Rejected if is_ours || hold.is_some_and(|hold| !hold.rejected) => {
                let note = request.and_then(|request| request.note.as_deref()).map(gate_core::text::printable);
                let note = note.map_or(String::new(), |note| format!(": {note}"));
                (Code::ApprovalRejected, format!("a person rejected this call, so do not try it again{note}"))
            }
            Status::Expired if is_ours => (Code::ApprovalExpired, "nobody approved this call in time".into()),
            Status::Cancelled if is_ours => (Code::ApprovalCancelled, "the request for approval was withdrawn".into()),
            _ => return None,
        };
        Some(Finding::new(Stage::Approval, code, reason))
    }

    fn hold(&self, request: &SmolStr, rejected: bool) -> Hold {
        Hold {
            request: request.clone(),
            call: *self.facts.call.digest(),
            slot: self.slot.into(),
            run: self.facts.run.id,
            rejected,
        }
    }

    /// `waived` is shown again, since the new approval must cover it too.
    fn request(&self, verdict: &Verdict, waived: &[Shown]) -> Result<Request> {
        let Facts { policy, run, view, call, .. } = self.facts;
        let length = view.head()?.succeeded;
        let recent =
            (length.saturating_sub(RECENT_CALLS)..length).filter_map(|position| view.past_call(position).transpose());
        let recent = recent.map(|past| past.map(|past| (past.tool, past.args.unwrap_or_default())));
        let patience =
            verdict.findings.iter().filter_map(|finding| finding.expires).max().unwrap_or(policy.approvals.expires.0);
        let created = system::now();
        Ok(Request {
            id: format!("{:016x}", u64::from_le_bytes(random()?)).into(),
            status: Status::Pending,
            agent: policy.agent_id.clone(),
            policy: policy.digest,
            run: (*run).clone(),
            digest: *call.digest(),
            tool: call.tool().clone(),
            args: call.args().clone(),
            findings: waived.iter().cloned().chain(verdict.findings.iter().map(Shown::from)).collect(),
            recent: recent.collect::<Result<_>>()?,
            created,
            expires: created + system::micros(patience),
            time_left: self.time_left,
            approver: None,
            note: None,
            approved_by: Vec::new(),
            channels: self.queue.channels_for(&policy.agent_id, &run.tenant),
        })
    }
}
