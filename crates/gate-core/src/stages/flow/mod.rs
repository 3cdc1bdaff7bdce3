//! The flow stage: once a conversation has read untrusted text, a side effect's targets must come from somewhere else.

mod fields;
mod intake;
mod known;
mod leaks;
mod provenance;
mod records;
mod said;
mod settings;
mod text;

pub use self::intake::{admit, hear, take_in};
use self::provenance::{Source, Sources, Target};
pub use self::records::{Fact, Labels, Seen};
pub use self::said::REQUEST_TURNS;
pub use self::settings::{Effect, Field, Flow, FlowSettings, Label, ToolFlow, TrustedField};
use crate::decision::{Facts, Stop};
use crate::text::{list, printable, quote};
use crate::value::Value;
use crate::verdict::{Code, Finding, Stage};

/// How many results are searched to say where a value was seen.
const RECENT_RESULTS: u64 = 16;
/// How many of one argument's values are explained. An approver sees all of the argument anyway.
const EXPLAINED_VALUES: usize = 3;

pub fn check(facts: &Facts, findings: &mut Vec<Finding>) -> Result<(), Stop> {
    let (Some(flow), effect) = (&facts.policy.flow, effect(facts)) else { return Ok(()) };
    if effect == Effect::Read || is_local_work(facts) {
        return Ok(());
    }
    let (labels, sources) = (facts.view.labels()?, Sources::new(facts, flow)?);
    let targets = sources.targets(true);
    if labels.exposed {
        check_provenance(&sources, &targets, effect, labels.results, findings)?;
        if let Some(stems) = facts.rules.flow.requested_by.iter().find(|stems| !sources.said.asks_for(stems)) {
            let reason = format!(
                "the user has not asked for this kind of action (by a word such as {})",
                list(stems.iter().take(3))
            );
            findings.push(escalation(Code::NotRequested, "requested_by", reason));
        }
    }
    if effect == Effect::Send || facts.rules.flow.sends {
        leaks::check(&sources, &labels, &targets, findings)?;
    }
    Ok(())
}

/// A tool that says nothing counts as a send, unless a contract knows better.
pub fn effect(facts: &Facts) -> Effect {
    facts.rules.flow.effect.or(facts.inspection.effect).unwrap_or(Effect::Send)
}

fn is_local_work(facts: &Facts) -> bool {
    facts.inspection.is_local_work && effect(facts) == Effect::Write
}

/// The links in any argument, beside those that are sensitive values already.
fn links(facts: &Facts, targets: &[Target]) -> Vec<Target> {
    let mut found = Vec::new();
    let whole: foldhash::HashSet<_> = targets.iter().map(|target| text::normal(text::LINK, &target.value)).collect();
    for (arg, value) in facts.call.args().in_written_order() {
        Value::find_text(value, &mut |written| {
            let links =
                text::links(written).map(|link| text::normal(text::LINK, link)).filter(|link| !whole.contains(link));
            found.extend(links.map(|value| Target { arg: arg.clone(), kind: text::LINK.into(), value }));
            None::<()>
        });
    }
    found
}

fn check_provenance(
    sources: &Sources,
    targets: &[Target],
    effect: Effect,
    results: u64,
    findings: &mut Vec<Finding>,
) -> Result<(), Stop> {
    let mut faults = indexmap::IndexMap::<_, Vec<String>>::new();
    let links = links(sources.facts, targets);
    for Target { arg, kind, value } in targets.iter().chain(&links) {
        let is_text = kind == text::LINK || kind == text::WORDS;
        let enough = if effect == Effect::Destroy && !is_text { Source::Chosen } else { Source::TrustedField };
        if faults.get(&arg).is_some_and(|reasons| reasons.len() >= EXPLAINED_VALUES) {
            continue;
        }
        let reason = match sources.of(kind, value, enough)? {
            source if source >= enough => continue,
            Source::TrustedField => format!("the user did not name {}, directly or by its title", quote(value)),
            Source::Laundered => format!("{} was written by the agent itself before it was read back", quote(value)),
            _ => sources.where_seen(value, results)?,
        };
        faults.entry(arg).or_default().push(reason);
    }
    findings.extend(faults.iter().map(|(arg, reasons)| {
        let arg = printable(arg);
        escalation(
            Code::NoProvenance,
            &format!("provenance.{arg}"),
            format!("in args.{arg}, {}", reasons.join(", and ")),
        )
    }));
    Ok(())
}

fn escalation(code: Code, rule: &str, reason: String) -> Finding {
    Finding::new(Stage::Flow, code, reason).by_rule(rule).escalating(None)
}

/// As [`ToolFlow::requested_by`] holds them.
pub fn stems(words: &[String]) -> Vec<String> {
    words.iter().map(|word| text::normal("", word.trim_end_matches('*'))).collect()
}
