//! The audit log: a search, and one conversation in order.

use axum::extract::{Query, State};
use gate_core::RunInfo;
use gate_runtime::tokens::Role;
use maud::{Markup, html};
use tokio::task::block_in_place;

use super::session::Person;
use super::visible::{Visible, arguments, outline, short};
use super::{Page, layout, time};
use crate::serve::activity::{Entry, Found, Search};
use crate::serve::{Server, Shared};

const PAGE: usize = 50;
const DECISIONS: [&str; 7] = ["allow", "block", "escalate", "observed", "approved", "rejected", "expired"];

pub async fn search(State(server): Shared, person: Person, Query(search): Query<Search>) -> Page {
    let Found { entries, before } = find(&server, &person, &search)?;
    let content = html! {
        h1 { "Log" }
        (catching_up(&server))
        form.search role="search" {
            label.wide { "Words" input type="search" name="q" value=(search.q) placeholder="Arguments, requests, reasons"; }
            label { "Decision" select name="decision" {
                option value="" { "any" }
                @for decision in DECISIONS { option value=(decision) selected[decision == search.decision] { (verb(decision)) } }
            } }
            @for (label, name, value) in [("Tool", "tool", &search.tool), ("Rule", "rule", &search.rule), ("Tenant", "tenant", &search.tenant)] {
                label { (label) input name=(name) value=(value); }
            }
            button.primary { "Search" }
        }
        section.card.records {
            @if entries.is_empty() { p.quiet.empty { @if before.is_some() { "Nothing so far." } @else { "No record matches." } } }
            @for entry in &entries { (record(entry, true)) }
        }
        @if before.is_some() { a.more href=(link("/log", &Search { before, ..search.clone() })) { "Older records" } }
    };
    Ok(layout("Log", Some((&person, "Log")), content))
}

pub async fn timeline(State(server): Shared, person: Person, Query(search): Query<Search>) -> Page {
    let Found { entries, before } = find(&server, &person, &search)?;
    let mut asked = None;
    let content = html! {
        p.quiet { "Conversation · " (Visible(&search.tenant)) }
        h1.tool { (Visible(&search.conversation)) }
        (catching_up(&server))
        @if before.is_some() { a.more href=(link("/conversation", &Search { before, ..search.clone() })) { "Earlier" } }
        section.card {
            @if entries.is_empty() { p.quiet.empty { "No record was found." } }
            ol.timeline {
                @for entry in entries.iter().rev() {
                    @if let Some(request) = entry.request.as_ref().filter(|_| asked.replace(&entry.run) != Some(&entry.run)) {
                        li.user { span.quiet { "The user asked" } blockquote { (Visible(request)) } }
                    }
                    li.(style(entry)) { (record(entry, false)) }
                }
            }
        }
    };
    Ok(layout("Conversation", Some((&person, "Log")), content))
}

/// The log knows a conversation by its masked name.
pub fn timeline_of(run: &RunInfo) -> String {
    let conversation =
        run.conversation.as_ref().map_or_else(|| format!("{:016x}", run.id), |name| gate_core::mask::text(name).into());
    link("/conversation", &Search { tenant: run.tenant.to_string(), conversation, ..Search::default() })
}

pub fn link(path: &str, search: &Search) -> String {
    let query = serde_urlencoded::to_string(search).unwrap_or_default();
    format!("{path}?{}", query.split('&').filter(|pair| !pair.ends_with('=')).collect::<Vec<_>>().join("&"))
}

pub fn verb(decision: &str) -> &str {
    match decision {
        "allow" => "allowed",
        "block" => "blocked",
        "escalate" => "escalated",
        "observed" => "would be stopped",
        other => other,
    }
}

pub fn catching_up(server: &Server) -> Markup {
    html! { @if !server.activity.is_caught_up() { p.banner.escalate { "The server is still reading the log, so this is not complete yet." } } }
}

fn find(server: &Server, person: &Person, search: &Search) -> Result<Found, super::Problem> {
    let auditor = person.with(Role::Auditor)?;
    Ok(block_in_place(|| server.activity.search(auditor, search, PAGE))?)
}

fn style(entry: &Entry) -> &'static str {
    match entry.decision.as_str() {
        _ if entry.if_enforced.is_some() => "observed",
        "allow" | "approved" => "allow",
        "block" | "rejected" => "block",
        "escalate" => "escalate",
        _ => "other",
    }
}

fn record(entry: &Entry, has_link: bool) -> Markup {
    let decision = match (entry.kind.as_str(), entry.decision.as_str()) {
        _ if entry.if_enforced.is_some() => verb("observed"),
        ("result", "block") => "withheld",
        (_, decision) => verb(decision),
    };
    let thread = Search { tenant: entry.tenant.to_string(), conversation: entry.thread().into(), ..Search::default() };
    html! {
        details.record {
            summary {
                span { span.pill.(style(entry)) { (decision) } }
                div.what {
                    strong { (Visible(&entry.tool)) } " "
                    @if let Some(approver) = &entry.approver { "by " (Visible(approver)) }
                    @else if let Some(args) = entry.args.as_ref().filter(|_| entry.kind == "decision") { (outline(args)) }
                    @if let Some(reason) = entry.reason.as_ref().filter(|_| entry.kind != "approval") { div.quiet { (super::visible::reason(&short(reason, 160))) } }
                }
                (time(entry.time))
            }
            @if let Some(args) = &entry.args { (arguments(args)) }
            dl.facts {
                @let (rule, tenant) = (entry.cause().map(|rule| rule.as_str()), Some(entry.tenant.as_str()).filter(|it| !it.is_empty()));
                @for (label, text) in [("Reason", entry.reason.as_deref()), ("Rule", rule), ("Note", entry.note.as_deref()), ("The user asked", entry.request.as_deref()), ("Tenant", tenant)] {
                    @if let Some(text) = text { dt { (label) } dd { (Visible(text)) } }
                }
                dt { "Record" } dd { (entry.seq) }
            }
            @if has_link && !entry.thread().is_empty() { a href=(link("/conversation", &thread)) { "The whole conversation" } }
        }
    }
}
