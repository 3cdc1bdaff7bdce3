//! Keeps private data in.

use std::borrow::Cow;

use aho_corasick::AhoCorasick;
use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use smol_str::SmolStr;

use super::provenance::{Sources, Target};
use super::records::Labels;
use super::text::{self, WORDS};
use super::{escalation, fields};
use crate::decision::Stop;
use crate::detect::{self, Sensitive};
use crate::state::{Change, FORGOTTEN, Key, Record, StateError, View};
use crate::text::{printable, quote};
use crate::value::Value;
use crate::verdict::{Code, Finding, Stage};

/// A shorter value would turn up in ordinary text by chance.
const SHORTEST_SECRET: usize = 6;
/// A longer secret is also known by each piece of this length, so that a part of it shows.
const PIECE_BYTES: usize = 32;
/// A shorter plain word, such as a status, is a secret only under a name such as `password`.
const SHORTEST_WORD: usize = 10;
/// The kind of what is sent, as against where it goes.
const FILE: &str = "file";
const MAX_SECRETS: usize = 10_000;
const ENCODING_LAYERS: usize = 2;

pub fn check(sources: &Sources, labels: &Labels, targets: &[Target], findings: &mut Vec<Finding>) -> Result<(), Stop> {
    let destinations: Vec<_> = targets.iter().filter(|target| target.kind != WORDS && target.kind != FILE).collect();
    let outside: Vec<_> =
        destinations.iter().filter(|target| !is_inside(&sources.flow.boundary, &target.value)).collect();
    if outside.is_empty() && !destinations.is_empty() {
        return Ok(());
    }
    block_secrets(sources, labels)?;
    if labels.lost_secrets && sources.flow.has_secret_tools && sources.facts.view.head()?.forgotten {
        let reason = format!("the call could hold a secret that was read earlier, but {FORGOTTEN}");
        return Err(Finding::new(Stage::Flow, Code::SecretLeaving, reason).by_rule("secret").into());
    }

    let unnamed = outside.iter().find(|target| !sources.is_from_user(&target.kind, &target.value));
    let place = unnamed.map_or("its destination".into(), |target| quote(&target.value));
    let read = match &labels.confidential {
        _ if labels.lost_secrets => "the conversation has read more private data than GATE can follow".to_owned(),
        Some(tool) if unnamed.is_some() || destinations.is_empty() => {
            format!("{} gave confidential data", printable(tool))
        }
        _ => return Ok(()),
    };
    findings.push(escalation(
        Code::OutsideBoundary,
        "trust_boundary",
        format!("{read}, and {place} is outside the trust boundary"),
    ));
    Ok(())
}

/// Keeps the values of a secret result, to know them again.
pub fn remember(view: &dyn View, result: &Value, labels: &mut Labels, change: &mut Change) -> Result<(), StateError> {
    let mut secrets = view.secrets()?.to_vec();
    let mut add = |text: &str| {
        let whole = squeezed(text);
        let pieces = whole.chunks(PIECE_BYTES).filter(|piece| {
            piece.len() >= SHORTEST_SECRET && (piece.len() == whole.len() || piece.len() > PIECE_BYTES / 2)
        });
        secrets.extend(pieces.map(|piece| SmolStr::from(hex::encode(piece))).take(MAX_SECRETS + 1));
    };
    // As it came too, since parsing drops comments and errors.
    for form in [result, &fields::data(result)] {
        candidates(form, "secret", &mut add);
    }
    secrets.sort_unstable();
    secrets.dedup();
    labels.lost_secrets |= secrets.len() > MAX_SECRETS || matches!(result, Value::Opaque(_));
    labels.has_secrets = true;
    secrets.truncate(MAX_SECRETS);
    change.put(Key::Secrets, Record::Secrets(secrets.into()));
    Ok(())
}

/// Each value, what is assigned in its lines, and its tokens with a digit.
fn candidates(value: &Value, name: &str, add: &mut impl FnMut(&str)) {
    let is_telling = |name: &str, text: &str| {
        text.len() >= SHORTEST_WORD || !text.chars().all(char::is_alphabetic) || crate::mask::names_secret(name)
    };
    match (value, text::scalar(value)) {
        (Value::List(items), _) => items.iter().for_each(|item| candidates(item, name, add)),
        (Value::Map(map), _) => map.iter().for_each(|(key, item)| candidates(item, key, add)),
        (_, Some(whole)) => {
            let assigned = whole.lines().filter_map(|line| line.split_once('=')).chain([(name, &*whole)]);
            assigned.filter(|(name, text)| is_telling(name, text.trim())).for_each(|(_, text)| add(text));
            let tokens = whole.split(|c: char| c.is_whitespace() || "=:,;@/\"'".contains(c));
            tokens.filter(|token| token.contains(|c: char| c.is_ascii_digit())).for_each(add);
        }
        _ => {}
    }
}

fn block_secrets(sources: &Sources, labels: &Labels) -> Result<(), Stop> {
    let kept = if labels.has_secrets { sources.facts.view.secrets()? } else { Default::default() };
    let secrets = (!kept.is_empty())
        .then(|| AhoCorasick::new(kept.iter().filter_map(|secret| hex::decode(secret.as_str()).ok())));
    let secrets = secrets.transpose().map_err(|error| StateError(error.to_string()))?;
    let look = |text: &str| {
        // A credential that the user or the host supplied is theirs to send.
        let is_given = |found: &str| {
            [found, found.rsplit(' ').next().unwrap_or(found)]
                .iter()
                .any(|token| sources.is_from_user("", &text::normal("", token)))
        };
        let mut credentials = detect::find(text)
            .filter(|(kind, _)| *kind == Sensitive::Credential)
            .filter_map(|(_, range)| text.get(range));
        let is_secret = secrets.as_ref().is_some_and(|secrets| secrets.is_match(&squeezed(text)));
        is_secret
            .then_some("a secret value")
            .or_else(|| credentials.any(|found| !is_given(found)).then_some("a credential"))
    };
    for (name, value) in sources.facts.call.args().iter() {
        let mut found = value.find_text(&mut |text| in_any_encoding(text, ENCODING_LAYERS, &look));
        text::scalars(value, &mut |number| {
            found = found.or_else(|| matches!(number, Cow::Owned(_)).then(|| look(&number))?)
        });
        if let Some(what) = found {
            let reason = format!("the argument {} holds {what}, which may not leave; leave it out", quote(name));
            return Err(Finding::new(Stage::Flow, Code::SecretLeaving, reason).by_rule("secret").into());
        }
    }
    Ok(())
}

fn in_any_encoding<T>(text: &str, layers: usize, look: &impl Fn(&str) -> Option<T>) -> Option<T> {
    let inner = |bytes: &[u8]| in_any_encoding(&String::from_utf8_lossy(bytes), layers - 1, look);
    look(text).or_else(|| {
        layers.checked_sub(1)?;
        let unescaped = Cow::from(percent_encoding::percent_decode_str(text));
        // A slash can belong to base64, or end a URL's segment.
        let runs = |extra: &'static str| text.split(move |c: char| !c.is_ascii_alphanumeric() && !extra.contains(c));
        let mut runs = runs("-_").chain(runs("+/").filter(|run| run.contains(['+', '/']))).filter(|run| run.len() >= 8);
        let from_base64 = |run: &str| BASE64_STANDARD_NO_PAD.decode(run.replace('-', "+").replace('_', "/")).ok();
        let is_text = |bytes: &Vec<u8>| std::str::from_utf8(bytes).is_ok();
        let decoded = runs.find_map(|run| {
            hex::decode(run)
                .ok()
                .filter(is_text)
                .or_else(|| from_base64(run).filter(is_text))
                .and_then(|bytes| inner(&bytes))
        });
        decoded.or_else(|| matches!(unescaped, Cow::Owned(_)).then(|| inner(&unescaped))?)
    })
}

/// Letters and digits alone, so that spacing or punctuating a secret does not hide it.
fn squeezed(text: &str) -> Vec<u8> {
    text.bytes()
        .filter(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii())
        .map(|byte| byte.to_ascii_lowercase())
        .collect()
}

fn is_inside(boundary: &[String], value: &str) -> bool {
    let is_under =
        |host: &str, domain: &str| host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    boundary.iter().any(|entry| entry == value || text::host(value).is_some_and(|host| is_under(host, entry)))
}
