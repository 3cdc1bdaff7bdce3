//! Judges what a client sends. Nothing here knows the transport.

use std::collections::HashMap;
use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use futures_util::future::{AbortHandle, AbortRegistration};
use gate_core::{Call, Decision, Map, Value, Verdict};
use gate_runtime::{Permit, Proposal, Run};
use indexmap::IndexMap;
use parking_lot::Mutex;
use serde_json::json;

use super::asking::{Held, Questions};
use super::catalog::{self, Catalog};
use super::message::{HEADER_MISMATCH, INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, Message, to_json};
use super::upstream::{Body, Reply, Upstream};
use super::{Proxy, headers};

const MAX_OPEN: usize = 10_000;
/// They put text from outside in front of the model.
const UNTRUSTED_METHODS: [&str; 3] = ["resources/read", "prompts/get", "skills/get"];

/// One connection to the server, and what must outlast a single request on it.
pub struct Link {
    pub proxy: Arc<Proxy>,
    pub upstream: Upstream,
    pub catalog: Catalog,
    pub questions: Questions,
    /// Calls that wait for the client's input, by digest and the server's state.
    pub paused: Recent<Running>,
    pub tasks: Recent<Running>,
}

/// One space of request ids: a session, or a single stateless request.
pub struct Relay {
    pub link: Arc<Link>,
    pub run: Arc<Run>,
    pub open: Mutex<HashMap<String, Open>>,
    /// The server may still answer these.
    cancelled: Recent<()>,
}

pub struct Open {
    pub expected: Expected,
    abort: AbortHandle,
}

/// What the response to a request will need.
pub enum Expected {
    Nothing,
    Tools,
    Result(Box<Running>),
    /// The task's id, and where in the response its result would be.
    Task(String, &'static [&'static str]),
}

/// An admitted call. Only a task's outlasts its permit, since its result can be fetched again.
pub struct Running {
    pub run: Arc<Run>,
    pub call: Call,
    pub permit: Option<Permit>,
    /// The digest of the call as the client wrote it, which a retry repeats.
    pub proposed: String,
}

pub enum Step {
    Forward(Message),
    Answer(Box<Reply>),
    Wait(Box<Held>),
    /// The message was for the proxy.
    Done,
}

impl Link {
    pub fn new(proxy: Arc<Proxy>, upstream: Upstream) -> Arc<Self> {
        let (catalog, questions, paused, tasks) = Default::default();
        Arc::new(Self { proxy, upstream, catalog, questions, paused, tasks })
    }

    /// The headers that must repeat parts of this message.
    pub fn mirrored(&self, message: &Message) -> Vec<(String, Option<String>)> {
        let tool = called_tool(message).and_then(|name| self.catalog.get(name));
        headers::mirrored(message, tool.as_ref().map(|tool| &tool.schema))
    }
}

impl Relay {
    pub fn new(link: Arc<Link>, run: Arc<Run>) -> Arc<Self> {
        Arc::new(Self { link, run, open: Mutex::default(), cancelled: Recent::default() })
    }

    /// Notes a request as open. Work that is done under the registration stops if the client cancels it.
    pub fn begin(&self, message: &Message) -> Result<AbortRegistration, Box<Message>> {
        let (abort, registration) = AbortHandle::new_pair();
        let (Some(id), mut open) = (message.request_id(), self.open.lock()) else { return Ok(registration) };
        let refuse = |cause| Err(Message::error(Some(id), INVALID_REQUEST, cause).into());
        // Otherwise one request's result could pass as another's, unchecked.
        if open.contains_key(id) || self.cancelled.0.lock().contains_key(id) {
            return refuse("a request with this id is still open, or was cancelled");
        } else if open.len() >= MAX_OPEN {
            return refuse("too many requests are open");
        }
        open.insert(id.to_owned(), Open { expected: Expected::Nothing, abort });
        Ok(registration)
    }

    /// Whether [`Self::judge`] can do without the server, the network and the model.
    pub fn is_quick(&self, message: &Message) -> bool {
        let is_quick =
            |name| !self.needs_listing(name) && !self.link.proxy.monitor.may_block(&self.link.proxy.qualified(name));
        called_tool(message).is_none_or(is_quick)
    }

    /// As [`Self::judge`], after fetching the tool's definition if need be. `passed` are the headers for the server.
    pub async fn prepare(&self, message: Message, passed: &HeaderMap, received: Option<&HeaderMap>) -> Step {
        if called_tool(&message).is_some_and(|name| self.needs_listing(name))
            && let Err(mut reply) = self.list_tools(&message, passed).await
        {
            self.close(message.id.as_deref());
            if let Body::One(error) = reply.body {
                reply.body = Body::One(error.with(&["id"], message.id.as_deref()));
            }
            return Step::Answer(reply);
        }
        match self.is_quick(&message) {
            true => self.judge(message, received),
            false => tokio::task::block_in_place(|| self.judge(message, received)),
        }
    }

    /// `received` are the message's HTTP headers, if it came with any.
    pub fn judge(&self, message: Message, received: Option<&HeaderMap>) -> Step {
        let error = |code, cause: &str| self.answer(Message::error(message.id.as_deref(), code, cause));
        if let Some(name) = received.and_then(|received| headers::mismatch(received, self.link.mirrored(&message))) {
            return error(HEADER_MISMATCH, &format!("the {name} header does not match the request's body"));
        }
        let task = |path| Expected::Task(message.param("taskId").map(to_json).unwrap_or_default(), path);
        let expected = match message.method() {
            None if self.link.questions.take_answer(&self.link.proxy, &message) => return Step::Done,
            // As a notification it would have no result to check.
            Some("tools/call") if message.id.is_none() => return Step::Done,
            Some("tools/call") if called_tool(&message).is_none() => {
                return error(INVALID_PARAMS, "a call needs a tool's `name`");
            }
            Some("tools/call") => return self.call(message),
            Some("tools/list") => Expected::Tools,
            Some("tasks/result") => task(&["result"]),
            Some("tasks/get") => task(&["result", "result"]),
            Some("notifications/cancelled") => {
                let id = message.param("requestId").map(to_json).unwrap_or_default();
                if let Some(open) = self.close(Some(&id)) {
                    open.abort.abort();
                    self.cancelled.put(id, ());
                }
                Expected::Nothing
            }
            Some("initialize") => {
                self.link.questions.note_capabilities(message.param("capabilities"));
                Expected::Nothing
            }
            Some(method) if UNTRUSTED_METHODS.contains(&method) => match self.run.hear(&[], true) {
                Err(cause) if self.link.proxy.enforces() => return error(INTERNAL_ERROR, &cause.0),
                _ => Expected::Nothing,
            },
            _ => Expected::Nothing,
        };
        self.forward(message, expected)
    }

    /// Decides a call, or decides it again once its approval request has been answered.
    pub fn decide(&self, run: Arc<Run>, message: Message, slot: String, awaited: Option<&str>) -> Step {
        let (call, proxy) = (self.read_call(&message), &self.link.proxy);
        let proposed = call.digest().to_string();
        let tool = called_tool(&message).and_then(|name| self.link.catalog.get(name));
        let inspected = run.inspect(&catalog::vet(tool.as_deref(), call));
        let decided = run.decide_with(&inspected, Proposal { slot: &slot, awaited, ..Proposal::default() });
        let (call, verdict) = (inspected.call().clone(), decided.verdict);
        if verdict.observed {
            super::log(format_args!("observed, not enforced: {}", verdict.message(call.tool())));
        }
        match (decided.permit, verdict.request.clone().zip(proxy.monitor.queue())) {
            (Some(permit), _) => self.dispatch(message, Running { run, call, permit: Some(permit), proposed }),
            (None, Some((request, queue))) if verdict.decision() == Decision::Escalate => {
                self.hold(Held::new(queue.clone(), request, run, message, slot, call, verdict))
            }
            _ => self.answer(Message::result(message.id.as_deref(), refusal(&verdict, &call, message.is_stateless()))),
        }
    }

    pub fn answer(&self, response: Message) -> Step {
        self.close(response.id.as_deref());
        Step::Answer(Reply::new(StatusCode::OK, Body::One(response)).into())
    }

    /// A call that is closed without a response stays charged, with an unknown outcome.
    pub fn close(&self, id: Option<&str>) -> Option<Open> {
        self.open.lock().remove(id?)
    }

    pub fn read_call(&self, message: &Message) -> Call {
        let tool = self.link.proxy.qualified(called_tool(message).unwrap_or_default());
        message
            .param("arguments")
            .map_or_else(|| Call::new(&tool, Map::default()), |args| Call::from_value(&tool, args))
    }

    fn call(&self, message: Message) -> Step {
        let state = message.param("requestState").and_then(Value::as_str);
        if state.is_some() || message.param("inputResponses").is_some() {
            let digest = self.read_call(&message).digest().to_string();
            if let Some(running) = self.link.paused.take(&format!("{digest} {}", state.unwrap_or_default())) {
                return self.dispatch(message, running);
            } else if self.link.questions.owns(state) {
                return self.resume(message);
            }
        }
        // Equal calls that wait side by side each need their own approval.
        let slot = format!("{:x} {}", self.run.info().id, message.id.as_deref().unwrap_or_default());
        self.decide(self.run.clone(), message, slot, None)
    }

    fn dispatch(&self, mut message: Message, running: Running) -> Step {
        if running.call.digest().to_string() != running.proposed {
            message = message.with(&["params", "arguments"], Some(&to_json(&Value::Map(running.call.args().clone()))));
        }
        self.forward(message, Expected::Result(running.into()))
    }

    fn forward(&self, message: Message, expected: Expected) -> Step {
        match message.request_id().map(|id| self.open.lock().get_mut(id).map(|open| open.expected = expected)) {
            // It was cancelled meanwhile.
            Some(None) => Step::Done,
            _ => Step::Forward(message),
        }
    }

    fn needs_listing(&self, name: &str) -> bool {
        let proxy = &self.link.proxy;
        !self.link.catalog.is_settled(name) && proxy.monitor.policy().grants(&proxy.qualified(name))
    }

    async fn list_tools(&self, call: &Message, passed: &HeaderMap) -> Result<(), Box<Reply>> {
        let mut params = serde_json::Map::new();
        if let Some(Value::Map(meta)) = call.param("_meta").filter(|_| call.is_stateless()) {
            let envelope = meta.iter().filter(|(key, _)| key.starts_with("io.modelcontextprotocol/"));
            params.insert("_meta".into(), envelope.map(|(key, value)| (key.to_string(), json!(value))).collect());
        }
        let general = passed.iter().filter(|(name, _)| *name != "mcp-name" && !name.as_str().starts_with("mcp-param-"));
        let tools = self
            .link
            .upstream
            .list_tools(params, &general.map(|(name, value)| (name.clone(), value.clone())).collect())
            .await?;
        let learn = |tool| self.link.catalog.learn(&self.link.proxy, tool).map(drop);
        tools.iter().try_for_each(learn).map_err(|cause| Reply::failure(&cause.0).into())
    }
}

/// A tool error, which the model can read.
pub fn refusal(verdict: &Verdict, call: &Call, is_stateless: bool) -> serde_json::Value {
    tool_error(&verdict.message(call.tool()), is_stateless)
}

pub fn tool_error(text: &str, is_stateless: bool) -> serde_json::Value {
    let content = json!([{"type": "text", "text": text}]);
    match is_stateless {
        true => json!({"content": content, "isError": true, "resultType": "complete"}),
        false => json!({"content": content, "isError": true}),
    }
}

fn called_tool(message: &Message) -> Option<&str> {
    message.param("name").filter(|_| message.method() == Some("tools/call"))?.as_str()
}

/// A table that drops its oldest entries, since a client may never come back for them.
pub struct Recent<T>(pub Mutex<IndexMap<String, T>>);

impl<T> Recent<T> {
    pub fn put(&self, key: String, value: T) {
        let mut entries = self.0.lock();
        if entries.len() >= MAX_OPEN {
            entries.drain(..MAX_OPEN / 10);
        }
        entries.insert(key, value);
    }

    pub fn take(&self, key: &str) -> Option<T> {
        self.0.lock().shift_remove(key)
    }
}

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}
