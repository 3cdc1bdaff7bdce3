//! What the flow stage learns from users, admitted calls and delivered results.

use super::provenance::{Source, Sources};
use super::records::{Fact, Id, Seen};
use super::settings::{Effect, Field, Label};
use super::text::{self, LINK, WORDS};
use super::{RECENT_RESULTS, effect, fields, leaks};
use crate::decision::{Approval, Facts};
use crate::state::{Change, Key, Record, StateError, View};
use crate::value::{Map, Value};

/// A longer value, or one with several lines, is text and no identifier.
const MAX_IDENTIFIER_BYTES: usize = 200;
const MAX_SAID_BYTES: usize = 1 << 20;
const MAX_KEPT_RESULT_BYTES: usize = 256 << 10;

/// Keeps the user's messages, oldest first. With `exposed`, the model has also read something that GATE has not.
pub fn hear(view: &dyn View, messages: &[&str], exposed: bool) -> Result<Change, StateError> {
    let (mut change, mut said) = (Change::default(), view.said()?.to_vec());
    let messages: Vec<_> = messages.iter().map(|message| text::normal("", &format!(". {message}")).into()).collect();
    if !said.ends_with(&messages) {
        let repeated: foldhash::HashSet<_> = messages.iter().collect();
        said.retain(|earlier| !repeated.contains(earlier));
        said.extend(messages.iter().cloned());
        let newer_bytes =
            said.iter().rev().scan(0, |bytes, message| Some(std::mem::replace(bytes, *bytes + message.len())));
        let kept = newer_bytes.take_while(|bytes| *bytes < MAX_SAID_BYTES).count();
        change.put(Key::Said, Record::Said(said.drain(said.len() - kept..).collect()));
    }
    if exposed
        && let labels = view.labels()?
        && (!labels.exposed || labels.exposed_by.is_some())
    {
        change.put(Key::Labels, Record::Labels(super::Labels { exposed: true, exposed_by: None, ..labels }));
    }
    Ok(change)
}

/// Labels apply now, since a call that fails, or whose outcome is never known, may still have shown its output.
pub fn admit(facts: &Facts, change: &mut Change) -> Result<(), StateError> {
    let Some(flow) = &facts.policy.flow else { return Ok(()) };
    let (mut labels, rules) = (facts.view.labels()?, &facts.rules.flow);
    labels.clock += 1;
    if labels.exposed && effect(facts) != Effect::Read && !super::is_local_work(facts) {
        let (sources, mut learned) = (Sources::new(facts, flow)?, Vec::new());
        let fact = |id, is_own| Fact { id, since: labels.clock, is_own, title: None };
        let mut note = |whole: &str| {
            let tokens = whole
                .split(|c: char| c.is_whitespace() || ",;:=|\"'<>()[]{}".contains(c))
                .map(|token| token.trim_matches(['.', ':', '!', '?']));
            // Plain words are left out: every name in a letter would otherwise lose its standing.
            let marked =
                tokens.filter(|token| token.len() > 5 && token.contains(|c: char| c == '@' || c.is_ascii_digit()));
            let parts = marked
                .chain(text::links_and_addresses(whole))
                .chain([whole])
                .filter(|part| part.len() <= 10 * MAX_IDENTIFIER_BYTES);
            learned.extend(parts.map(|part| fact(Id::written(&text::normal("", part)), false)));
        };
        for (_, value) in facts.call.args().iter() {
            text::scalars(value, &mut |whole| note(&whole));
            text::naming_keys(value, &mut note);
        }
        if matches!(facts.approval, Approval::Granted(shown) if shown.iter().any(|shown| shown.remember)) {
            let targets = sources.targets(true);
            let links = super::links(facts, &targets);
            learned.extend(
                targets.iter().chain(&links).map(|target| fact(Id::vouched(&target.kind, &target.value), true)),
            );
        }
        facts.view.learn(learned, change)?;
    }
    if !labels.exposed && rules.trusted != Some(true) {
        (labels.exposed, labels.exposed_by) = (true, Some(facts.id));
    }
    if rules.label != Label::Public {
        labels.confidential.get_or_insert_with(|| facts.call.tool().clone());
    }
    change.put(Key::Labels, Record::Labels(labels));
    Ok(())
}

/// Trust comes only from here: a result that succeeded and was delivered.
pub fn take_in(facts: &Facts, result: &Value, change: &mut Change) -> Result<(), StateError> {
    let Some(flow) = &facts.policy.flow else { return Ok(()) };
    let (mut labels, rules) = (facts.view.labels()?, &facts.rules.flow);
    if !rules.output.is_empty() {
        let sources = Sources::new(facts, flow)?;
        // Otherwise a hijacked search could fetch whatever record it wants vouched for.
        let mut was_steered = false;
        for target in sources.targets(false).iter().filter(|_| labels.exposed && labels.exposed_by != Some(facts.id)) {
            was_steered |= sources.of(&target.kind, &target.value, Source::TrustedField)? < Source::TrustedField;
        }
        let (data, mut learned) = (fields::data(result), Vec::new());
        for field in rules.output.iter().filter(|field| field.created || !was_steered) {
            fields::select(&data, &field.path, None, &mut |value, record| {
                vouch(&sources, field, value, record, labels.clock, &mut learned)
            });
        }
        facts.view.learn(learned, change)?;
    }
    if rules.label == Label::Secret {
        leaks::remember(facts.view, result, &mut labels, change)?;
    } else if matches!(result, Value::Text(_) | Value::List(_) | Value::Map(_))
        && result.size() <= MAX_KEPT_RESULT_BYTES
    {
        let seen =
            Seen { tool: facts.call.tool().clone(), step: facts.view.head()?.succeeded + 1, result: result.clone() };
        change.put(Key::Seen(labels.results % RECENT_RESULTS), Record::Seen(seen));
        labels.results += 1;
    } else {
        return Ok(());
    }
    change.put(Key::Labels, Record::Labels(labels));
    Ok(())
}

fn vouch(sources: &Sources, field: &Field, value: &Value, record: Option<&Map>, since: u64, learned: &mut Vec<Fact>) {
    let beside = |name: &str| text::scalar(fields::field(record?, name)?);
    let is_identifier = |text: &str| text.len() <= MAX_IDENTIFIER_BYTES && !text.contains(['\n', '\r']);
    let is_trusted = |author: &str| {
        let source = sources.of(&field.kind, &text::normal("", author), Source::TrustedField);
        source.is_ok_and(|source| source >= Source::TrustedField)
    };
    let Some(whole) = text::scalar(value).filter(|_| matches!(value, Value::Text(_) | Value::Number(_))) else {
        return;
    };
    if field.author.as_ref().is_some_and(|name| !beside(name).is_some_and(|author| is_trusted(&author))) {
        return;
    }
    let title = field.title.as_deref().and_then(beside).filter(|title| is_identifier(title)).map(Into::into);
    let mut add = |part: &str| {
        let id = Id::vouched(&field.kind, &text::normal(&field.kind, part));
        learned.push(Fact { id, since, is_own: field.created, title: title.clone() });
    };
    match field.kind.as_str() {
        LINK => text::links(&whole).for_each(add),
        WORDS => text::words(&whole).for_each(add),
        _ if !is_identifier(&whole) => {}
        _ if whole.contains(['<', ',', ';']) => text::addresses(&whole).into_iter().for_each(add),
        _ => add(&whole),
    }
}
