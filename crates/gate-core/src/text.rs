//! Wording shared by messages.

use std::fmt::Write;

use icu_properties::CodePointSetData;
use icu_properties::props::DefaultIgnorableCodePoint;

const QUOTED_CHARS: usize = 80;

/// Quotes text that a model or a user wrote: short, and with nothing that a terminal would act on.
pub fn quote(text: &str) -> String {
    let mut chars = text.chars();
    let shown: String = chars.by_ref().take(QUOTED_CHARS).collect();
    let more = if chars.next().is_some() { "..." } else { "" };
    format!("`{}{more}`", printable(&shown))
}

/// Escapes control and invisible characters.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unprintable(c) {
            let _ = write!(out, "{}", c.escape_default());
        } else {
            out.push(c);
        }
    }
    out
}

pub fn is_unprintable(c: char) -> bool {
    let is_ignorable = || CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(c);
    c.is_control()
        || (!c.is_ascii() && (matches!(c, '\u{2028}' | '\u{2029}' | '\u{fff9}'..='\u{fffb}') || is_ignorable()))
}

/// Lists a few of the names.
pub fn list<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 20;
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(SHOWN).map(|name| name.as_ref().to_owned()).collect();
    match names.count() {
        _ if shown.is_empty() => "none".to_owned(),
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The name that `given` is most likely a misspelling of.
pub fn closest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let given: String = given.chars().take(QUOTED_CHARS).flat_map(char::to_lowercase).collect();
    let score = |name: &str| {
        let name = name.to_lowercase();
        let cut_short = given.len() >= 4 && name.contains(&given);
        strsim::normalized_damerau_levenshtein(&given, &name).max(if cut_short { 0.6 } else { 0.0 })
    };
    let scored = known.into_iter().map(|name| (score(name), name));
    scored.filter(|(score, _)| *score >= 0.6).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// Names the closest match, or else the choices.
pub fn suggest<'a>(given: &str, known: impl IntoIterator<Item = &'a str> + Clone) -> String {
    match closest(given, known.clone()) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("expected one of: {}", list(known)),
    }
}

/// Whether a word is in a list that is written as one string, with spaces between.
pub fn listed(list: &str, word: &str) -> bool {
    list.as_bytes().split(|byte| *byte == b' ').any(|entry| !entry.is_empty() && entry == word.as_bytes())
}
