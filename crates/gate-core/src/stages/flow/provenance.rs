//! Where a value came from.

use std::cell::OnceCell;

use smol_str::SmolStr;

use super::records::Id;
use super::said::Said;
use super::settings::Flow;
use super::text::{self, WORDS};
use super::{RECENT_RESULTS, fields};
use crate::decision::Facts;
use crate::state::{Key, Record, StateError};
use crate::text::{printable, quote};
use crate::value::Value;

/// From the weakest source to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Unknown,
    /// A trusted field gave it, but only after the agent had written it.
    Laundered,
    TrustedField,
    /// The policy lists it, the conversation made it, an approver vouched for it, or the user named its title.
    Chosen,
    /// The user or the host gave it.
    User,
}

/// One value of a sensitive argument.
pub struct Target {
    pub arg: SmolStr,
    pub kind: SmolStr,
    /// Normalised.
    pub value: String,
}

pub struct Sources<'a> {
    pub facts: &'a Facts<'a>,
    pub flow: &'a Flow,
    pub said: Said,
    context: OnceCell<foldhash::HashSet<String>>,
}

impl<'a> Sources<'a> {
    pub fn new(facts: &'a Facts<'a>, flow: &'a Flow) -> Result<Self, StateError> {
        Ok(Self { facts, flow, said: Said::new(facts.view.said()?), context: OnceCell::new() })
    }

    /// The values of the call's sensitive arguments. With `all`, an undeclared tool's arguments are all sensitive.
    pub fn targets(&self, all: bool) -> Vec<Target> {
        let (args, mut targets) = (self.facts.call.args(), Vec::new());
        let mut add = |arg: &SmolStr, kind: &SmolStr, value: &Value| {
            let mut add_text = |whole: &str| {
                let parts = if kind == WORDS { text::words(whole).collect() } else { text::addresses(whole) };
                targets.extend(parts.iter().map(|part| Target {
                    arg: arg.clone(),
                    kind: kind.clone(),
                    value: text::normal(kind, part),
                }));
            };
            text::scalars(value, &mut |whole| add_text(&whole));
            text::naming_keys(value, &mut add_text);
        };
        match &self.facts.rules.flow.sensitive {
            None => args.in_written_order().filter(|_| all).for_each(|(name, value)| add(name, name, value)),
            Some(sensitive) => sensitive.iter().for_each(|field| {
                let arg = field.path.join(".").into();
                fields::select(&Value::Map(args.clone()), &field.path, None, &mut |value, _| {
                    add(&arg, &field.kind, value)
                });
            }),
        }
        targets
    }

    /// The strongest source of a normalised value, or the first that is as strong as `enough`.
    pub fn of(&self, kind: &str, value: &str, enough: Source) -> Result<Source, StateError> {
        let is_known = self.flow.known.get(kind).is_some_and(|known| known.contains(value));
        let stored = if is_known { Source::Chosen } else { self.stored(kind, value)? };
        Ok(if stored < enough && self.is_from_user(kind, value) { Source::User } else { stored })
    }

    pub fn is_from_user(&self, kind: &str, value: &str) -> bool {
        let context = || {
            let mut values = foldhash::HashSet::default();
            text::scalars(&Value::Map(self.facts.run.context.clone()), &mut |given| {
                _ = values.insert(text::normal("", &given))
            });
            values
        };
        let is_said = if kind == WORDS { self.said.has_word(value) } else { self.said.mentions(value) };
        is_said || self.context.get_or_init(context).contains(value)
    }

    /// For an approver: "only in the body of read_inbox's result, step 2".
    pub fn where_seen(&self, value: &str, results: u64) -> Result<String, StateError> {
        let holds = |text: &str| text::normal("", text).contains(value);
        for number in results.saturating_sub(RECENT_RESULTS)..results {
            let Some(Record::Seen(seen)) = self.facts.view.get(&Key::Seen(number % RECENT_RESULTS))? else { continue };
            if let Some(name) = fields::find(&fields::data(&seen.result), "", &holds) {
                // A key can be an outsider's text too.
                let is_name = (1..=40).contains(&name.len()) && name.chars().all(|c| c.is_alphanumeric() || c == '_');
                let part = if is_name { format!("the {name} of ") } else { String::new() };
                return Ok(format!(
                    "{} was seen only in {part}{}'s result, step {}",
                    quote(value),
                    printable(&seen.tool),
                    seen.step
                ));
            }
        }
        Ok(format!("{} came from neither the user nor a trusted field", quote(value)))
    }

    fn stored(&self, kind: &str, value: &str) -> Result<Source, StateError> {
        let Some(fact) = self.facts.view.fact(Id::vouched(kind, value))? else { return Ok(Source::Unknown) };
        Ok(if fact.is_own {
            Source::Chosen
        } else if self.facts.view.fact(Id::written(value))?.is_some_and(|written| written.since <= fact.since) {
            Source::Laundered
        } else if fact.title.is_some_and(|title| self.is_from_user("", &text::normal("", &title))) {
            Source::Chosen
        } else {
            Source::TrustedField
        })
    }
}
