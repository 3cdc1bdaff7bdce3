//! Calls whose decision and outcome arrive separately, perhaps in different processes: a hook's, or an HTTP client's.

use gate_core::builtin::Inspection;
use gate_core::mask::Masked;
use gate_core::state::{Key, Record, Ticket, TicketState};
use gate_core::value::Digest;
use gate_core::{Call, Change, Code, Decision, Finding, Shown, Stage, StateError, Verdict};
use smol_str::SmolStr;

use super::Run;
use crate::audit::Event;
use crate::proposal::{Inspected, Keep, Permit, Proposal, Returned};

impl Run {
    /// Records how the call under this name ended, and gives its tool and the verdict. `None` if no such call was admitted. `asked` names whoever the host
    /// asked about it, if it escalated.
    pub fn redeem(
        &self,
        keep: Keep,
        returned: Returned,
        asked: &str,
    ) -> Result<Option<(SmolStr, Verdict)>, StateError> {
        let key = keep.key();
        let result = || match returned {
            Returned::Value(result) | Returned::Mcp(result) => keep.is_repeatable().then(|| Digest::of(result)),
            Returned::Error => None,
        };
        if let Some(Ticket { tool, args, state: TicketState::Asked(shown), .. }) = self.history()?.ticket(&key)? {
            self.admit_late(&Call::new(&tool, args), &shown, keep, asked)?;
        }
        self.calls.fetch_add(1, std::sync::atomic::Ordering::SeqCst);
        self.transact(|version, state, batch| {
            let Some(mut ticket) = self.view().ticket(&key)? else { return Ok((None, Change::default())) };
            let row_limit = match &ticket.state {
                TicketState::Admitted { row_limit } => *row_limit,
                TicketState::Settled { result: first, withheld, notice } => {
                    let verdict = match *first == result() {
                        true => Verdict { notice: notice.clone(), ..settled(withheld.as_ref()) },
                        false => {
                            Verdict { on_result: true, ..misused("another outcome has been reported for this call") }
                        }
                    };
                    return Ok((Some((ticket.tool, verdict)), Change::default()));
                }
                TicketState::Asked(_) => return Ok((None, Change::default())),
            };
            let inspected = Inspected {
                proposed: Call::new(&ticket.tool, std::mem::take(&mut ticket.args)),
                inspection: Inspection { row_limit, ..Inspection::default() },
                rules: self.shared.policy.rules(&ticket.tool),
            };
            let permit = Permit { id: ticket.id, inspected };
            let (verdict, mut change) =
                self.settle(&permit, returned, &mut Default::default(), version, state, batch)?;
            let withheld = verdict.findings.first().filter(|_| !verdict.observed).map(Shown::from);
            ticket.state = TicketState::Settled { result: result(), withheld, notice: verdict.notice.clone() };
            change.0.push((key.clone(), keep.is_repeatable().then(|| Record::Ticket(ticket.into()))));
            Ok((Some((permit.call().tool().clone(), verdict)), change))
        })
    }

    /// The answer to a call that was admitted under this name before.
    pub(super) fn repeated(&self, keep: Option<Keep>, call: &Call) -> Result<Option<Verdict>, StateError> {
        let Some(keep) = keep.filter(|keep| keep.is_repeatable()) else { return Ok(None) };
        Ok(self.view().ticket(&keep.key())?.map(|ticket| match ticket.state {
            _ if ticket.digest != *call.digest() => misused("this id belongs to another call"),
            TicketState::Settled { .. } => misused("the call with this id has already run"),
            _ => Verdict::default(),
        }))
    }

    pub(super) fn keep(keep: Option<Keep>, permit: &Permit, verdict: &Verdict, change: &mut Change) {
        let state = match verdict.decision() {
            Decision::Allow => TicketState::Admitted { row_limit: permit.inspected.inspection.row_limit },
            Decision::Escalate if verdict.request.is_none() => {
                TicketState::Asked(verdict.findings.iter().map(Shown::from).collect())
            }
            _ => return,
        };
        if let (Some(keep), call) = (keep, permit.call()) {
            let (tool, args) = (call.tool().clone(), call.args().clone());
            change.put(
                keep.key(),
                Record::Ticket(
                    Ticket { id: permit.id, digest: *permit.inspected.proposed.digest(), tool, args, state }.into(),
                ),
            );
        }
    }

    /// The call has run, so the person whom the host asked has approved it.
    fn admit_late(&self, call: &Call, shown: &[Shown], keep: Keep, approver: &str) -> Result<(), StateError> {
        if let Some(mut batch) = self.shared.audited().map(|database| database.batch()) {
            let (tool, args, origin) =
                (Some(Masked(call.tool().as_str())), Some(Masked(call.args())), Some(&self.described().0));
            let event = Event {
                kind: "approval",
                decision: "approved",
                approver: Some(approver),
                tool,
                args,
                origin,
                ..Event::default()
            };
            batch.record(Some(&self.info.tenant), &event)?;
            batch.commit()?;
        }
        self.decide_with(
            &self.inspect(call),
            Proposal { approved: Some(shown), keep: Some(keep), ..Proposal::default() },
        );
        Ok(())
    }
}

impl Keep<'_> {
    fn key(self) -> Key {
        let (Self::Once(name) | Self::Repeatable(name)) = self;
        Key::Ticket(name.into())
    }

    fn is_repeatable(self) -> bool {
        matches!(self, Self::Repeatable(_))
    }
}

fn misused(reason: &str) -> Verdict {
    Verdict::refusal(Finding::new(Stage::Guard, Code::InvalidArguments, reason))
}

fn settled(withheld: Option<&Shown>) -> Verdict {
    let finding = |shown: &Shown| Finding {
        rule: shown.rule.clone(),
        ..Finding::new(Stage::Postcondition, Code::PostconditionFailed, &shown.reason)
    };
    Verdict { on_result: true, findings: withheld.map(finding).into_iter().collect(), ..Verdict::default() }
}
