//! Prometheus metrics. They are this process's own, except for the queue and the chain, which are the store's.

use std::time::Instant;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use gate_core::Verdict;
use gate_runtime::tokens::Role;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::auth::Caller;
use super::{Refusal, Shared};

type Durations = Family<[(&'static str, String); 2], Histogram, fn() -> Histogram>;

pub struct Metrics {
    registry: Registry,
    decisions: Family<[(&'static str, &'static str); 2], Counter>,
    requests: Durations,
    pending: Gauge,
    chain_is_broken: Gauge,
    pub policy_is_current: Gauge,
}

impl Metrics {
    pub fn new() -> Self {
        let (decisions, pending, chain_is_broken, policy_is_current) = Default::default();
        let requests = Durations::new_with_constructor(|| Histogram::new(exponential_buckets(1e-4, 4.0, 10)));
        let mut own = Self {
            registry: Registry::with_prefix("gate"),
            decisions,
            requests,
            pending,
            chain_is_broken,
            policy_is_current,
        };
        own.policy_is_current.set(1);
        own.registry.register("decisions", "Calls decided through the API", own.decisions.clone());
        own.registry.register("request_seconds", "Time to answer a request", own.requests.clone());
        own.registry.register("pending_approvals", "Requests that wait for a person", own.pending.clone());
        own.registry.register(
            "chain_is_broken",
            "1 if the audit log failed its last check",
            own.chain_is_broken.clone(),
        );
        own.registry.register("policy_is_current", "0 if the last reload failed", own.policy_is_current.clone());
        own
    }

    pub fn count_decision(&self, verdict: &Verdict) {
        let code = verdict.findings.first().map_or("", |finding| finding.code.name());
        self.decisions.get_or_create(&[("decision", verdict.decision().name()), ("code", code)]).inc();
    }
}

pub async fn observe(State(server): Shared, route: Option<MatchedPath>, request: Request, next: Next) -> Response {
    let start = Instant::now();
    let response = next.run(request).await;
    let labels = [
        ("route", route.as_ref().map_or("", MatchedPath::as_str).into()),
        ("status", response.status().as_str().into()),
    ];
    server.metrics.requests.get_or_create(&labels).observe(start.elapsed().as_secs_f64());
    response
}

pub async fn page(State(server): Shared, caller: Caller) -> Result<Response, Refusal> {
    let (auditor, metrics, mut text) = (caller.with(Role::Auditor)?, &server.metrics, String::new());
    if auditor.tenants.is_some() {
        return Err(Refusal::new(
            StatusCode::FORBIDDEN,
            "metrics count every tenant, so they need a token for all of them",
        ));
    }
    metrics.pending.set(server.engine().queue.count_pending()? as i64);
    metrics.chain_is_broken.set(server.activity.chain().is_some_and(|check| check.fault.is_some()).into());
    prometheus_client::encoding::text::encode(&mut text, &metrics.registry)
        .map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response())
}
