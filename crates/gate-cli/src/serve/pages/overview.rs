//! What the policy has been doing.

use axum::extract::{Form, Query, State};
use axum::response::{IntoResponse, Redirect};
use gate_runtime::tokens::Role;
use maud::{Markup, html};
use serde::Deserialize;

use super::log::{catching_up, link, verb};
use super::session::{Person, Signed};
use super::visible::Visible;
use super::{Page, layout, number, time};
use crate::serve::Shared;
use crate::serve::activity::{Check, Counts, HOUR, Search, Summary};

/// Each one's name, columns, and hours in a column.
const PERIODS: [(&str, usize, i64); 3] = [("24 hours", 24, 1), ("7 days", 28, 6), ("30 days", 30, 24)];
const SHOWN_RULES: usize = 8;

#[derive(Deserialize)]
pub struct Period {
    #[serde(default)]
    period: usize,
}

pub async fn show(State(server): Shared, person: Person, Query(Period { period }): Query<Period>) -> Page {
    let [first, ..] = PERIODS;
    let (chosen, columns, hours_each) = PERIODS.get(period).copied().unwrap_or(first);
    let auditor = person.with(Role::Auditor)?;
    let summary = server.activity.summary(auditor.tenants.as_deref(), columns, hours_each);
    let stopped =
        |counts: &Counts| Counts { escalated: counts.escalated, blocked: counts.blocked, ..Counts::default() };
    let observed = |counts: &Counts| Counts { observed: counts.observed, ..Counts::default() };
    let content = html! {
        div.spread {
            h1 { "Activity" }
            nav.periods aria-label="Period" {
                @for (at, (name, ..)) in PERIODS.iter().enumerate() { a href={ "/activity?period=" (at) } aria-current=[(*name == chosen).then_some("true")] { (name) } }
            }
        }
        (catching_up(&server))
        (chain(server.activity.chain(), &person))
        div.tiles {
            @for (decision, count) in summary.all.named() {
                a.card.tile.(decision) href=(link("/log", &Search { decision: decision.into(), ..Search::default() })) { span.sentence { (verb(decision)) } strong { (number(count)) } }
            }
        }
        section.card { h2.label { "Decisions over time" } (chart(&summary, hours_each)) }
        div.halves {
            section.card { h2.label { "Rules that refuse or escalate most" } (rules(&summary, stopped, "", "No rule has stopped a call.")) }
            section.card { h2.label { "What observe mode would have stopped" } (rules(&summary, observed, "observed", "Nothing. Calls appear here under mode: observe.")) }
        }
    };
    Ok(layout("Activity", Some((&person, "Activity")), content))
}

pub async fn verify(State(server): Shared, person: Person, Form(form): Form<Signed>) -> Page {
    person.check_signature(&form.secret).and(person.with(Role::Auditor))?;
    server.activity.verify_now();
    Ok(Redirect::to("/activity").into_response())
}

fn chain(check: Option<Check>, person: &Person) -> Markup {
    let style = check.as_ref().map_or("other", |check| if check.fault.is_some() { "block" } else { "allow" });
    html! {
        form.banner.spread.(style) method="post" action="/verify" data-live=(check.as_ref().map_or(0, |check| check.time)) {
            span role="status" {
                @match check {
                    None => "Checking the audit log…",
                    Some(Check { fault: Some(fault), .. }) => { strong { "The audit log does not verify. " } "At " (fault) "." },
                    Some(Check { time: checked, records, .. }) => {
                        strong { "The audit log verifies. " }
                        // The count is every tenant's.
                        @if person.identity().tenants.is_none() { (number(records.unsigned_abs())) " records, checked " } @else { "Checked " }
                        (time(checked))
                    },
                }
            }
            (person.signature()) button #verify.plain { "Check now" }
        }
    }
}

fn chart(summary: &Summary, hours_each: i64) -> Markup {
    let tallest = summary.columns.iter().map(|(_, counts)| counts.total()).max().unwrap_or(0).max(1);
    let (start, end) =
        (summary.columns.first().map_or(0, |it| it.0), summary.columns.last().map_or(0, |it| it.0 + hours_each * HOUR));
    let label = |at: i64| jiff::Timestamp::from_microsecond(at).unwrap_or_default().strftime("%b %-d, %H:%M UTC");
    html! {
        p.quiet.scale { (number(tallest)) @if hours_each == 1 { " an hour" } @else { " in " (hours_each) " hours" } }
        svg.chart viewBox={ "0 0 " (summary.columns.len()) " 100" } preserveAspectRatio="none" role="img" aria-label={ "Over this period: " (describe(summary.all)) } {
            @for (at, (start, counts)) in summary.columns.iter().enumerate() {
                g {
                    title { (label(*start)) ": " (describe(*counts)) }
                    @for (decision, from, size) in stacked(*counts, tallest) {
                        rect.(decision) x={ (at) ".12" } width="0.76" y=(format!("{:.2}", 100.0 - from - size)) height=(format!("{size:.2}")) {}
                    }
                }
            }
        }
        div.spread.quiet.axis { (time(start)) (time(end)) }
    }
}

fn rules(summary: &Summary, part: impl Fn(&Counts) -> Counts, decision: &str, if_none: &str) -> Markup {
    let mut rules: Vec<_> =
        summary.by_rule.iter().map(|(rule, counts)| (rule, part(counts))).filter(|(_, it)| it.total() > 0).collect();
    rules.sort_by_key(|(_, counts)| std::cmp::Reverse(counts.total()));
    let longest = rules.first().map_or(1, |(_, counts)| counts.total());
    html! {
        @if rules.is_empty() { p.quiet { (if_none) } }
        @for (rule, counts) in rules.iter().take(SHOWN_RULES) {
            a.rule href=(link("/log", &Search { rule: rule.to_string(), decision: decision.into(), ..Search::default() })) {
                span.spread { code { (Visible(rule)) } span.quiet { (describe(*counts)) } }
                svg viewBox="0 0 100 1" preserveAspectRatio="none" aria-hidden="true" {
                    @for (decision, from, size) in stacked(*counts, longest) { rect.(decision) x=(format!("{from:.2}")) width=(format!("{size:.2}")) height="1" {} }
                }
            }
        }
    }
}

/// Each part's start and size, in percent. A rare refusal still shows.
fn stacked(counts: Counts, whole: u64) -> impl Iterator<Item = (&'static str, f64, f64)> {
    counts.named().into_iter().filter(|(_, count)| *count > 0).scan(0.0, move |from, (decision, count)| {
        let size = (count as f64 * 97.0 / whole as f64).max(1.0);
        Some((decision, std::mem::replace(from, *from + size), size))
    })
}

fn describe(counts: Counts) -> String {
    let parts = counts.named().into_iter().filter(|(_, count)| *count > 0);
    gate_core::text::list(parts.map(|(decision, count)| format!("{} {}", number(count), verb(decision))))
}
