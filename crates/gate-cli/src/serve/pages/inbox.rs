//! The requests that wait for a person.

use axum::extract::{Form, Path, State};
use axum::response::{IntoResponse, Redirect};
use gate_runtime::approvals::{Answer, Request, Status};
use gate_runtime::tokens::Role;
use maud::{Markup, html};
use serde::Deserialize;

use super::session::Person;
use super::visible::{self, Visible, arguments, outline, short};
use super::{Page, layout, log, time};
use crate::serve::Shared;

const LISTED: usize = 100;

#[derive(Deserialize)]
pub struct Answered {
    #[serde(default)]
    secret: String,
    approve: bool,
    note: Option<String>,
    #[serde(default)]
    remember: bool,
}

pub async fn list(State(server): Shared, person: Person) -> Page {
    if !person.identity().has(Role::Approver) {
        return Ok(Redirect::to("/activity").into_response());
    }
    let requests = server.pending(person.identity())?;
    let version: Vec<_> = requests.iter().take(LISTED).map(|it| format!("{}{}", it.id, it.approved_by.len())).collect();
    let content = html! {
        div data-live=(format!("{} {}", requests.len(), version.concat())) {
            h1 { "Inbox" @if !requests.is_empty() { " " span.count { (requests.len()) } } }
            @if requests.is_empty() {
                section.card.empty { h2 { "Nothing is waiting" } p.quiet { "A call that needs a person will appear here by itself." } }
            }
            @for request in requests.iter().take(LISTED) {
                a.card.request #(request.id) href={ "/requests/" (request.id) } {
                    div.spread { h2 { (Visible(&request.tool)) } (time_left(request)) }
                    (outline(&request.args))
                    p { (visible::reason(&short(&request.reason(), 200))) }
                    p.quiet { (Visible(&request.agent)) " · " (Visible(&request.run.tenant)) (progress(request)) }
                }
            }
            @if requests.len() > LISTED { p.quiet { "These " (LISTED) " expire first. The rest follow as you decide." } }
        }
    };
    let title = if requests.is_empty() { "Inbox".to_owned() } else { format!("({}) Inbox", requests.len()) };
    Ok(layout(&title, Some((&person, "Inbox")), content))
}

pub async fn show(State(server): Shared, person: Person, Path(id): Path<String>) -> Page {
    let request = server.request(person.with(Role::Approver)?, &id)?;
    let (run, is_pending) = (&request.run, request.status == Status::Pending);
    let content = html! {
        div data-live=(format!("{} {}", request.status.name(), request.approved_by.len())) {
            @if !is_pending { (outcome(&request)) }
            div.spread {
                div { p.quiet { (Visible(&request.agent)) @if is_pending { " wants to call" } @else { " asked to call" } } h1.tool { (Visible(&request.tool)) } }
                @if is_pending { (time_left(&request)) }
            }
            div.columns {
                div {
                    section.card.why {
                        h2.label { "Why it was held" }
                        @for finding in &request.findings {
                            p { (visible::reason(&finding.reason)) }
                            p.quiet { (finding.stage) @if let Some(rule) = &finding.rule { " · " code { (Visible(rule)) } } }
                        }
                    }
                    section.card {
                        h2.label { "Exact arguments" }
                        @if visible::has_marks(&request.args) { p.banner.escalate { "The marked characters are invisible, or only look like ordinary ones." } }
                        (arguments(&request.args))
                    }
                    @if let Some(asked) = &run.request { section.card { h2.label { "The user asked" } blockquote tabindex="0" { (Visible(asked)) } } }
                }
                aside {
                    @if is_pending { (form(&request, &person)) }
                    section.card {
                        h2.label { "The conversation so far" }
                        @if request.recent.is_empty() { p.quiet { "No call has succeeded before this one." } }
                        ol.timeline { @for (tool, args) in &request.recent { li.allow { strong { (Visible(tool)) } (outline(args)) } } }
                        @if person.identity().has(Role::Auditor) { a href=(log::timeline_of(run)) { "The whole conversation" } }
                    }
                    section.card {
                        h2.label { "Details" }
                        dl.facts {
                            dt { "Tenant" } dd { (Visible(&run.tenant)) }
                            @if let Some(name) = &run.conversation { dt { "Conversation" } dd { (Visible(name)) } }
                            @if !run.context.is_empty() { dt { "Context" } dd { (arguments(&run.context)) } }
                            dt { "Asked" } dd { (time(request.created)) }
                            dt { "Request" } dd { code { (request.id) } }
                        }
                    }
                }
            }
        }
    };
    Ok(layout(&short(&gate_core::text::printable(&request.tool), 60), Some((&person, "Inbox")), content))
}

pub async fn answer(State(server): Shared, person: Person, Path(id): Path<String>, Form(form): Form<Answered>) -> Page {
    person.check_signature(&form.secret)?;
    let request = server.answer(
        person.with(Role::Approver)?,
        &id,
        Answer::new(form.approve, form.remember),
        form.note.as_deref(),
    )?;
    Ok(Redirect::to(&format!("/requests/{}", request.id)).into_response())
}

/// The note is a text area, since Enter in a one-line field would press a button.
fn form(request: &Request, person: &Person) -> Markup {
    let has_approved = request.is_approved_by(&person.identity().name);
    html! {
        form #decide.card.decide method="post" {
            (person.signature())
            @if request.approvers_needed() > 1 {
                p.banner.observed { "This needs " (request.approvers_needed()) " different approvers" (progress(request)) }
            }
            label for="note" { "Note " span.quiet { "(the agent sees it if you reject)" } }
            textarea #note name="note" rows="2" maxlength="1000" {}
            @if request.findings.iter().any(|finding| finding.stage == "flow") {
                label.check { input #remember type="checkbox" name="remember" value="true"; "Trust these values for the rest of this conversation" }
            }
        }
        div.buttons {
            button #reject.danger form="decide" name="approve" value="false" { "Reject" }
            button #approve.primary form="decide" name="approve" value="true" disabled[has_approved] {
                @if has_approved { "You approved" } @else { "Approve" }
            }
        }
    }
}

fn outcome(request: &Request) -> Markup {
    let by = request.approver.as_deref().map_or(String::new(), |name| format!(" by {name}"));
    let (style, text) = match request.status {
        Status::Approved => ("allow", format!("Approved{by}. The agent has not taken it up yet.")),
        Status::Used => ("allow", format!("Approved{by}, and taken up by the agent.")),
        Status::Rejected => ("block", format!("Rejected{by}.")),
        Status::Cancelled => ("other", "Withdrawn. The call did not run.".into()),
        Status::Expired | Status::Pending => ("other", "Expired. The call did not run.".into()),
    };
    html! {
        p.banner.(style) role="status" {
            strong { (text) } @if let Some(note) = &request.note { " “" (Visible(note)) "”" } " " a href="/" { "Back to the inbox" }
        }
    }
}

fn progress(request: &Request) -> Markup {
    html! { @if !request.approved_by.is_empty() { " · approved so far by " (request.approved_by.join(", ")) } }
}

fn time_left(request: &Request) -> Markup {
    let seconds = request.seconds_left() as u64;
    html! { span.pill.escalate data-left=(seconds) { (seconds.div_ceil(60)) " min left" } }
}
