//! A call that waits for a person: in the queue and, where the policy allows, at the client's own prompt.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use gate_core::text::printable;
use gate_core::{Call, Value, Verdict};
use gate_runtime::Run;
use gate_runtime::approvals::{Answer, Queue};
use serde_json::json;
use smol_str::SmolStr;

use super::message::{CAPABILITIES_KEY, INVALID_PARAMS, Message};
use super::relay::{Recent, Relay, Step};
use super::{Proxy, log, random_id};

const HEARTBEAT: Duration = Duration::from_secs(10);
const INPUT_KEY: &str = "gate_approval";
const APPROVER: &str = "the MCP client's user";
/// A prompt cannot show more, and nobody should approve what they cannot see.
const MAX_SHOWN_BYTES: usize = 8 << 10;

/// Dropping it withdraws the request, as when the client cancels or goes away.
pub struct Held {
    queue: Arc<Queue>,
    request: SmolStr,
    run: Arc<Run>,
    message: Message,
    slot: String,
    call: Call,
    verdict: Verdict,
}

/// What the proxy has asked a client. Each is known by a random token, which works once.
pub struct Questions {
    prefix: String,
    can_ask: AtomicBool,
    /// In a session: the approval request behind each of our JSON-RPC requests.
    sent: Recent<SmolStr>,
    /// With no session: the call behind each `requestState`.
    returned: Recent<Held>,
}

impl Held {
    pub fn new(
        queue: Arc<Queue>,
        request: SmolStr,
        run: Arc<Run>,
        message: Message,
        slot: String,
        call: Call,
        verdict: Verdict,
    ) -> Self {
        Self { queue, request, run, message, slot, call, verdict }
    }

    fn question(&self) -> Option<serde_json::Value> {
        let args =
            Some(printable(&json!(self.call.args()).to_string())).filter(|args| args.len() <= MAX_SHOWN_BYTES)?;
        let text = format!(
            "GATE is holding a call of {}: {}\n\nArguments: {args}",
            printable(self.call.tool()),
            self.verdict.reason()
        );
        let schema = json!({"approve": {"type": "boolean", "title": "Run this call", "default": false}});
        Some(
            json!({"message": text, "requestedSchema": {"type": "object", "properties": schema, "required": ["approve"]}}),
        )
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        // One that is left behind expires.
        let _ = self.queue.cancel(&self.request);
    }
}

impl Relay {
    pub fn hold(&self, held: Held) -> Step {
        log(format_args!("request {} waits for approval: {}", held.request, held.call.tool()));
        let can_ask = held.message.is_stateless() && takes_forms(held.message.meta(CAPABILITIES_KEY));
        let Some(question) = held.question().filter(|_| can_ask && self.may_ask_client(&held)) else {
            return Step::Wait(held.into());
        };
        let (id, token) = (held.message.id.clone(), self.link.questions.token());
        self.link.questions.returned.put(token.clone(), held);
        let inputs = json!({INPUT_KEY: {"method": "elicitation/create", "params": question}});
        self.answer(Message::result(
            id.as_deref(),
            json!({"resultType": "input_required", "inputRequests": inputs, "requestState": token}),
        ))
    }

    /// A stateless client's retry, with its user's answer.
    pub fn resume(&self, retry: Message) -> Step {
        let token = retry.param("requestState").and_then(Value::as_str).unwrap_or_default();
        let held = self.link.questions.returned.take(token);
        let Some(held) = held.filter(|held| self.read_call(&held.message).digest() == self.read_call(&retry).digest())
        else {
            let cause = "this requestState has been used, or belongs to another call";
            return self.answer(Message::error(retry.id.as_deref(), INVALID_PARAMS, cause));
        };
        record_answer(&held.queue, &held.request, retry.at(&["params", "inputResponses", INPUT_KEY]));
        let retry = retry.with(&["params", "requestState"], None).with(&["params", "inputResponses"], None);
        self.decide(held.run.clone(), retry, held.slot.clone(), Some(&held.request))
    }

    /// Waits until the call is no longer held. `say` sends a message to the client.
    pub async fn wait(&self, mut step: Step, say: impl Fn(Message)) -> Step {
        let mut beats = 0;
        while let Step::Wait(held) = step {
            let questions = &self.link.questions;
            let can_ask = !held.message.is_stateless() && questions.can_ask.load(Relaxed) && self.may_ask_client(&held);
            let asked = held.question().filter(|_| can_ask).map(|question| {
                let token = questions.token();
                questions.sent.put(token.clone(), held.request.clone());
                say(Message::of(
                    &json!({"jsonrpc": "2.0", "id": token, "method": "elicitation/create", "params": question}),
                ));
                token
            });
            let mut closed = std::pin::pin!(held.queue.answered(&held.request));
            loop {
                if let Some(token) = held.message.meta("progressToken") {
                    // Progress must rise, and the server's own may follow.
                    beats += 1;
                    let text = format!("Waiting for a person to approve request {}", held.request);
                    let params = json!({"progressToken": token, "progress": f64::from(beats) * 1e-6, "message": text});
                    say(Message::of(&json!({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})));
                }
                if tokio::time::timeout(HEARTBEAT, &mut closed).await.is_ok() {
                    break;
                }
            }
            if let Some(token) = asked.filter(|token| questions.sent.take(token).is_some()) {
                say(Message::of(
                    &json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": token}}),
                ));
            }
            let again = || self.decide(held.run.clone(), held.message.clone(), held.slot.clone(), Some(&held.request));
            step = tokio::task::block_in_place(again);
        }
        step
    }

    fn may_ask_client(&self, held: &Held) -> bool {
        let policy = self.link.proxy.monitor.policy();
        policy.approvals.ask_client && !policy.rules(held.call.tool()).may_need_several_approvers()
    }
}

impl Questions {
    pub fn note_capabilities(&self, capabilities: Option<&Value>) {
        self.can_ask.store(takes_forms(capabilities), Relaxed);
    }

    pub fn owns(&self, token: Option<&str>) -> bool {
        token.is_some_and(|token| token.starts_with(&self.prefix))
    }

    /// Whether the response is to one of our questions, and so not for the server.
    pub fn take_answer(&self, proxy: &Proxy, response: &Message) -> bool {
        let token = response.at(&["id"]).and_then(Value::as_str);
        // After an error the request goes on waiting in the queue.
        if let Some((request, queue)) = token.and_then(|token| self.sent.take(token)).zip(proxy.monitor.queue())
            && let Some(answer) = response.at(&["result"])
        {
            record_answer(queue, &request, Some(answer));
        }
        self.owns(token)
    }

    fn token(&self) -> String {
        format!("{}{}", self.prefix, random_id())
    }
}

impl Default for Questions {
    fn default() -> Self {
        Self {
            prefix: format!("gate-{}-", random_id()),
            can_ask: false.into(),
            sent: Recent::default(),
            returned: Recent::default(),
        }
    }
}

/// Anything but a clear yes is a no.
fn record_answer(queue: &Queue, request: &str, answer: Option<&Value>) {
    let is_accepted = answer.and_then(|answer| answer.get("action")?.as_str()) == Some("accept");
    let approves =
        is_accepted && answer.and_then(|answer| answer.get("content")?.get("approve")) == Some(&Value::Bool(true));
    queue.answer(request, Answer::new(approves, false), APPROVER, None).err().into_iter().for_each(log);
}

/// An empty `elicitation` means forms.
fn takes_forms(capabilities: Option<&Value>) -> bool {
    matches!(capabilities.and_then(|it| it.get("elicitation")), Some(Value::Map(modes)) if modes.is_empty() || modes.get("form").is_some())
}
