//! The HTTP API. The doc comments on its types become the OpenAPI description's.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::rejection::QueryRejection;
use axum::extract::{DefaultBodyLimit, FromRequest, Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use gate_core::value::{Digest, Exact, MAX_RESULT_BYTES};
use gate_core::{Call, Code, Map, Value, Verdict};
use gate_runtime::approvals::{Answer, Request, Status};
use gate_runtime::tokens::Role;
use gate_runtime::{Keep, Proposal, Returned, Run, RunOptions};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use smol_str::SmolStr;
use tokio::task::block_in_place;

use super::auth::Caller;
use super::engine::{Engine, run_name};
use super::{Refusal, Server, Shared, openapi};

pub const MAX_ID_CHARS: usize = 200;
pub const MAX_WAIT_SECONDS: u64 = 60;
/// Above this, a call takes long enough to hold up the others.
const LARGE_BYTES: usize = 16 << 10;

type Reply<T> = Result<Json<T>, Refusal>;
type Object = serde_json::Map<String, serde_json::Value>;

pub fn routes() -> Router<Arc<Server>> {
    Router::new()
        .route("/v1/runs", post(open_run))
        .route("/v1/runs/{run_id}", delete(end_run))
        .route("/v1/runs/{run_id}/calls", post(decide))
        .route("/v1/runs/{run_id}/calls/{call_id}/result", post(report))
        .route("/v1/runs/{run_id}/approvals/{request_id}", get(wait))
        .route("/v1/approvals", get(pending))
        .route("/v1/approvals/{request_id}", post(answer))
        .route("/openapi.json", get(async |_: Caller| Json(openapi::description())))
        .layer(DefaultBodyLimit::max(MAX_RESULT_BYTES))
}

/// One user request.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRun {
    /// Choose one, so that a retry opens no second run. Random by default.
    run_id: Option<Id>,
    /// What the user asked for, in their own words.
    request: Option<String>,
    /// Runs with the same one share their history.
    conversation: Option<String>,
    /// By default the token's only tenant, or else the policy's.
    tenant_id: Option<String>,
    /// Values that the host vouches for, such as the signed-in user.
    #[schemars(with = "Option<Object>")]
    context: Option<Exact<Map>>,
}

#[derive(Serialize, JsonSchema)]
pub struct OpenRun {
    run_id: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCall {
    /// New for each call of the run. Sending an admitted one again gives the same answer, and charges nothing.
    call_id: Id,
    tool: String,
    #[serde(default)]
    #[schemars(with = "Option<Object>")]
    args: Option<Exact<Map>>,
}

/// How an admitted call ended. Sending it again gives the same answer; another result is refused.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Outcome {
    #[serde(default)]
    #[schemars(with = "serde_json::Value")]
    result: Exact<Value>,
    /// The tool raised an error.
    #[serde(default)]
    failed: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Decision {
    /// Run the tool, or pass its result on, only on `allow`.
    #[schemars(extend("enum" = ["allow", "block", "escalate"]))]
    decision: &'static str,
    /// On an allowed call: the arguments to run the tool with.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Object>")]
    tool_args: Option<Box<RawValue>>,
    /// What to tell the model: a refusal, or a notice about a rewritten call.
    message: Option<String>,
    stage: Option<&'static str>,
    code: Option<&'static str>,
    rule: Option<String>,
    /// On `escalate`: wait for this request, and then send the same call again.
    request_id: Option<String>,
    /// The run takes no more calls.
    ends_run: bool,
}

#[derive(Deserialize)]
struct Waiting {
    #[serde(default)]
    wait: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct ApprovalStatus {
    #[schemars(extend("enum" = ["pending", "approved", "used", "rejected", "expired", "cancelled"]))]
    status: &'static str,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewAnswer {
    approve: bool,
    /// The model is told a rejection's note.
    note: Option<String>,
    /// Vouch for the call's values for the rest of the conversation.
    #[serde(default)]
    remember: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(inline, with = "String", extend("pattern" = format!("^[A-Za-z0-9_:-][A-Za-z0-9_.:-]{{0,{}}}$", MAX_ID_CHARS - 1)))]
pub struct Id(String);

impl TryFrom<String> for Id {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_plain =
            text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.:-".contains(&byte)) && !text.starts_with('.');
        (is_plain && (1..=MAX_ID_CHARS).contains(&text.len()))
            .then_some(Self(text))
            .ok_or("an id is 1 to 200 letters, digits and `_.:-`")
    }
}

/// A JSON body, and its size.
struct Body<T>(T, usize);

impl<T: DeserializeOwned, S: Sync + Send> FromRequest<S> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: axum::extract::Request, state: &S) -> Result<Self, Refusal> {
        let bytes = Bytes::from_request(request, state)
            .await
            .map_err(|error| Refusal::new(error.status(), error.body_text()))?;
        // Serde would take a list for the fields in order.
        if !bytes.trim_ascii_start().starts_with(b"{") {
            return Err(invalid("expected a JSON object"));
        }
        let parse = || serde_json::from_slice(&bytes).map(|body| Self(body, bytes.len())).map_err(invalid);
        if bytes.len() > LARGE_BYTES { block_in_place(parse) } else { parse() }
    }
}

async fn open_run(State(server): Shared, caller: Caller, Body(new, _): Body<NewRun>) -> Reply<OpenRun> {
    let (agent, engine) = (caller.with(Role::Agent)?, server.engine());
    let only_tenant = agent.tenants.as_ref().filter(|tenants| tenants.len() == 1).and_then(|tenants| tenants.first());
    let (policy, tenant) = (engine.monitor.policy(), new.tenant_id.as_ref().or(only_tenant).map(SmolStr::from));
    if !agent.sees(tenant.as_ref().unwrap_or(&policy.tenant_id)) {
        return Err(Refusal::new(StatusCode::FORBIDDEN, "this token is not for that tenant"));
    }
    let run_id = new.run_id.map_or_else(gate_runtime::random_id, |id| Ok(id.0))?;
    // Any replica must find the run, so one that names no conversation gets its own.
    let own = || format!("run/{:016x}/{run_id}", Digest::of(&agent.name.as_str().into()).fingerprint());
    let (conversation, request) = (Some(new.conversation.unwrap_or_else(own).into()), new.request.map(Into::into));
    let options = RunOptions {
        request,
        conversation,
        tenant,
        context: new.context.unwrap_or_default().0,
        ..RunOptions::default()
    };
    let run = block_in_place(|| engine.monitor.keep_run(&run_name(&agent.name, &run_id), options.clone()))?;
    let (info, tenant) = (run.info(), options.tenant.as_ref().unwrap_or(&policy.tenant_id));
    if (&info.request, &info.conversation, &info.tenant, &info.context)
        != (&options.request, &options.conversation, tenant, &options.context)
    {
        return Err(Refusal::new(StatusCode::CONFLICT, "this run_id belongs to another run"));
    }
    Ok(Json(OpenRun { run_id }))
}

async fn end_run(State(server): Shared, caller: Caller, Path(run_id): Path<String>) -> Result<StatusCode, Refusal> {
    let engine = server.engine();
    let run = own_run(&engine, caller, &run_id, false)?;
    engine.commit(false, move || run.finish()).await??;
    Ok(StatusCode::NO_CONTENT)
}

async fn decide(
    State(server): Shared,
    caller: Caller,
    Path(run_id): Path<String>,
    Body(new, size): Body<NewCall>,
) -> Reply<Decision> {
    let engine = server.engine();
    let is_slow = size > LARGE_BYTES || engine.monitor.may_block(&new.tool);
    let run = own_run(&engine, caller, &run_id, is_slow)?;
    let (ticket, call) = (ticket(&run, &new.call_id.0), Call::new(&new.tool, new.args.unwrap_or_default().0));
    let inspected = if is_slow { block_in_place(|| run.inspect(&call)) } else { run.inspect(&call) };
    let args = inspected.call().args().clone();
    let work = move || {
        run.decide_with(
            &inspected,
            Proposal { slot: &ticket, keep: Some(Keep::Repeatable(&ticket)), ..Proposal::default() },
        )
        .verdict
    };
    let verdict = engine.commit(is_slow, work).await?;
    server.metrics.count_decision(&verdict);
    let tool_args = verdict.is_allowed().then(|| to_raw_value(&Exact(&args))).transpose().map_err(invalid)?;
    Ok(Json(Decision { tool_args, ..Decision::new(verdict, call.tool())? }))
}

async fn report(
    State(server): Shared,
    caller: Caller,
    Path((run_id, call_id)): Path<(String, String)>,
    Body(outcome, size): Body<Outcome>,
) -> Reply<Decision> {
    let engine = server.engine();
    let run = own_run(&engine, caller, &run_id, size > LARGE_BYTES)?;
    if outcome.failed && outcome.result.0 != Value::Null {
        return Err(invalid("a call that failed has no `result`"));
    }
    let work = move || {
        let returned = if outcome.failed { Returned::Error } else { Returned::Value(&outcome.result.0) };
        run.redeem(Keep::Repeatable(&ticket(&run, &call_id)), returned, "")
    };
    let (tool, verdict) =
        engine.commit(size > LARGE_BYTES, work).await??.ok_or_else(|| Refusal::missing("admitted call"))?;
    Decision::new(verdict, &tool).map(Json)
}

async fn wait(
    State(server): Shared,
    caller: Caller,
    Path((run_id, request_id)): Path<(String, String)>,
    waiting: Result<Query<Waiting>, QueryRejection>,
) -> Reply<ApprovalStatus> {
    let engine = server.engine();
    let run = own_run(&engine, caller, &run_id, false)?;
    let seconds = waiting.map_err(|error| Refusal::new(error.status(), error.body_text()))?.wait.min(MAX_WAIT_SECONDS);
    let status = || {
        let request =
            block_in_place(|| engine.queue.get(&request_id))?.filter(|request| request.run.id == run.info().id);
        request.map(|request| request.status).ok_or_else(|| Refusal::missing("request"))
    };
    if status()? == Status::Pending && seconds > 0 {
        tokio::select! {
            () = engine.queue.answered(&request_id) => {}
            () = tokio::time::sleep(Duration::from_secs(seconds)) => {}
            () = server.stopping() => {}
        }
    }
    Ok(Json(ApprovalStatus { status: status()?.name() }))
}

async fn pending(State(server): Shared, caller: Caller) -> Reply<Vec<serde_json::Value>> {
    Ok(Json(server.pending(&*caller.with(Role::Approver)?)?.iter().map(Request::to_json).collect()))
}

async fn answer(
    State(server): Shared,
    caller: Caller,
    Path(id): Path<String>,
    Body(new, _): Body<NewAnswer>,
) -> Reply<ApprovalStatus> {
    let request = server.answer(
        &*caller.with(Role::Approver)?,
        &id,
        Answer::new(new.approve, new.remember),
        new.note.as_deref(),
    )?;
    Ok(Json(ApprovalStatus { status: request.status.name() }))
}

impl Decision {
    /// A store that is down is no verdict on the call, and the client should try again.
    fn new(verdict: Verdict, tool: &str) -> Result<Self, Refusal> {
        let finding = verdict.findings.first().filter(|_| !verdict.is_allowed());
        if let Some(finding) = finding.filter(|finding| finding.code == Code::StateUnavailable) {
            return Err(gate_core::StateError(finding.reason.clone()).into());
        }
        Ok(Self {
            decision: verdict.decision().name(),
            tool_args: None,
            message: finding.map(|_| verdict.message(tool)).or(verdict.notice.clone()),
            stage: finding.map(|finding| finding.stage.name()),
            code: finding.map(|finding| finding.code.name()),
            rule: finding.and_then(|finding| Some(finding.rule.as_ref()?.to_string())),
            request_id: verdict.request.as_deref().map(str::to_owned),
            ends_run: verdict.ends_run,
        })
    }
}

fn own_run(engine: &Engine, caller: Caller, run_id: &str, is_slow: bool) -> Result<Arc<Run>, Refusal> {
    let agent = caller.with(Role::Agent)?;
    engine
        .run(&agent.name, run_id, is_slow)?
        .filter(|run| agent.sees(&run.info().tenant))
        .ok_or_else(|| Refusal::missing("run"))
}

fn invalid(cause: impl std::fmt::Display) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, format!("the body is not valid: {cause}"))
}

fn ticket(run: &Run, call_id: &str) -> String {
    format!("{:x}/{call_id}", run.info().id)
}
