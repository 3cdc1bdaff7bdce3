//! A policy's text: parsing it, filling in the environment, and finding a place's line.

use std::fmt;
use std::path::PathBuf;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::granit_parser::Parser;
use serde_saphyr::{RenderOptions, SnippetMode, Spanned, UserMessageFormatter};

use super::problem::{Diagnostic, Place, PolicyError, Problem};
use crate::text::quote;
use crate::value::{Map, Value};

pub const MAX_POLICY_BYTES: usize = 16 << 20;
const QUOTE_IT: &str = "put an expression in single quotes if it holds `: ` or starts with `!`";

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A policy as written.
#[derive(Debug)]
pub struct Source {
    pub document: Value,
    /// Where its relative paths start. It should be absolute.
    pub folder: PathBuf,
    /// The name and text of the file, if it came from one.
    file: Option<(String, String)>,
}

impl Source {
    pub fn from_value(document: Value) -> Self {
        Self { document, folder: PathBuf::new(), file: None }
    }

    /// Reads YAML, and so JSON too. `name` is only for messages.
    pub fn parse(name: &str, text: &str) -> Result<Self, PolicyError> {
        let failure = |line, message| Diagnostic { file: Some(name.into()), line, message, ..Diagnostic::default() };
        if text.len() > MAX_POLICY_BYTES {
            return Err(failure(None, format!("the policy is over {} MiB", MAX_POLICY_BYTES >> 20)).into());
        }
        if let Some(line) = first_tag(text) {
            let help = Some(QUOTE_IT.to_owned());
            return Err(Diagnostic { help, ..failure(Some(line), "YAML reads this `!` as a tag".into()) }.into());
        }
        let document = parse_yaml(text).map_err(|error| {
            let mut options = RenderOptions::new(&UserMessageFormatter);
            options.snippets = SnippetMode::Off;
            let line = error.location().map(|location| location.line());
            let written = line.and_then(|line| text.lines().nth(usize::try_from(line).ok()?.checked_sub(1)?));
            let help = match written.unwrap_or_default() {
                _ if text.contains('\u{a0}') => Some("the file has no-break spaces; use plain ones".to_owned()),
                written => written.contains(['(', '!', '?']).then(|| QUOTE_IT.to_owned()),
            };
            Diagnostic { help, ..failure(line, error.render_with_options(options)) }
        })?;
        Ok(Self { document, folder: PathBuf::new(), file: Some((name.to_owned(), text.to_owned())) })
    }

    /// Drops the settings that only a live monitor uses, so that their secrets need not be set.
    pub fn without_services(self) -> Self {
        Self { document: without_services(&self.document), ..self }
    }

    /// The document with each `${NAME}` in its values filled in.
    pub fn expanded(&self, environment: Environment) -> Result<Value, Problem> {
        expand(&self.document, environment)
    }

    pub fn locate(&self, problems: impl IntoIterator<Item = Problem>) -> impl Iterator<Item = Diagnostic> {
        let outline = self.file.as_ref().and_then(|(_, text)| parse_yaml::<Outline>(text).ok());
        problems.into_iter().map(move |Problem { place, message, help }| Diagnostic {
            file: self.file.as_ref().map(|(name, _)| name.clone()),
            line: outline.as_ref().map(|outline| outline.line(&place)),
            path: place.0.join("."),
            message,
            help,
        })
    }
}

pub(super) fn without_services(document: &Value) -> Value {
    let Value::Map(settings) = document else { return document.clone() };
    let kept = settings
        .in_written_order()
        .filter(|(key, _)| !matches!(key.as_str(), "store" | "audit_log_path" | "approvals"));
    Map::new(kept.map(|(key, value)| (key.clone(), value.clone()))).map(Value::Map).unwrap_or_default()
}

/// An unquoted `! args.forced` is a tag and a value. YAML would drop the tag, and so invert the rule.
fn first_tag(text: &str) -> Option<u64> {
    let mut events = Parser::new_from_str(text.trim_start_matches('\u{feff}')).map_while(Result::ok);
    let (_, span) = events.find(|(event, _)| event.tag().is_some())?;
    Some(span.tag_start.unwrap_or(span.start).line() as u64)
}

fn parse_yaml<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, Box<serde_saphyr::Error>> {
    let options = serde_saphyr::options! { strict_booleans: true };
    serde_saphyr::from_str_with_options(text, options).map_err(Box::new)
}

fn expand(value: &Value, environment: Environment) -> Result<Value, Problem> {
    let inside = |step: &dyn fmt::Display, value: &Value| {
        expand(value, environment).map_err(|mut problem| {
            problem.place.0.insert(0, step.to_string());
            problem
        })
    };
    match value {
        Value::Text(text) if text.contains("${") => Ok(expand_text(text, environment)?.as_str().into()),
        Value::List(items) => {
            items.iter().enumerate().map(|(n, item)| inside(&n, item)).collect::<Result<_, _>>().map(Value::List)
        }
        Value::Map(map) => map.try_map(|key, value| inside(key, value)).map(Value::Map),
        other => Ok(other.clone()),
    }
}

/// Fills in each `${NAME}`, as in a policy.
pub fn expand_variables(text: &str, environment: Environment) -> Result<String, String> {
    expand_text(text, environment).map_err(|problem| problem.message)
}

fn expand_text(mut text: &str, environment: Environment) -> Result<String, Problem> {
    let mut out = String::new();
    while let Some((before, after)) = text.split_once("${") {
        out.push_str(before);
        if before.ends_with('$') {
            out.push('{');
            text = after;
            continue;
        }
        let literal = "write `$${` for a literal `${`";
        let (name, rest) =
            after.split_once('}').ok_or_else(|| Problem::new("`${` is not closed").with_help(literal))?;
        let unset = || Problem::new(format!("the environment variable {} is not set", quote(name)));
        out.push_str(&environment(name).ok_or_else(|| unset().with_help(format!("set it, or {literal}")))?);
        text = rest;
    }
    Ok(out + text)
}

/// The document's keys and list items with their lines. It is parsed only when there is something to report.
#[derive(Default)]
struct Outline(Vec<(String, u64, Outline)>);

impl Outline {
    /// The line of the place, or of its nearest parent that exists.
    fn line(&self, place: &Place) -> u64 {
        let (mut outline, mut line) = (self, 1);
        for step in &place.0 {
            let Some((_, at, inner)) = outline.0.iter().find(|(key, ..)| key == step) else { break };
            (outline, line) = (inner, *at);
        }
        line
    }
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! leaves {
    ($($method:ident($($kind:ty)?))*) => {$(
        fn $method<E>(self $(, _: $kind)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for Outline {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a policy")
    }

    leaves! { visit_unit() visit_none() visit_bool(bool) visit_str(&str) }
    leaves! { visit_i64(i64) visit_u64(u64) visit_i128(i128) visit_u128(u128) visit_f64(f64) }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut seq: A) -> Result<Self, A::Error> {
        while let Some(item) = seq.next_element::<Spanned<Self>>()? {
            self.0.push((self.0.len().to_string(), item.referenced.line(), item.value));
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, inner)) = map.next_entry::<Spanned<String>, Self>()? {
            self.0.push((key.value, key.referenced.line(), inner));
        }
        Ok(self)
    }
}
