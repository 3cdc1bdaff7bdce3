//! Shows what a model wrote so that nothing in it hides, or passes for something else.

use gate_core::text::is_unprintable;
use gate_core::{Map, Value};
use maud::{Markup, Render, html};

/// Text in which invisible and look-alike characters are marked with their code points.
pub struct Visible<'a>(pub &'a str);

impl Visible<'_> {
    pub fn has_marks(&self) -> bool {
        words(self.0).any(|word| odd_characters(word).next().is_some())
    }
}

impl Render for Visible<'_> {
    fn render_to(&self, page: &mut String) {
        for word in words(self.0) {
            let mut shown = 0;
            for (at, c, is_hidden) in odd_characters(word) {
                word.get(shown..at).unwrap_or_default().render_to(page);
                html! { mark { @if !is_hidden { (c) } small { (format!("U+{:04X}", u32::from(c))) } } }.render_to(page);
                shown = at + c.len_utf8();
            }
            word.get(shown..).unwrap_or_default().render_to(page);
        }
    }
}

/// Each argument, in full. Text stands in quotes, so that `"5"` and a trailing space show.
pub fn arguments(args: &Map) -> Markup {
    html! {
        @if args.is_empty() { p.quiet { "No arguments." } }
        dl.args { @for (name, value) in args.in_written_order() { dt { (Visible(name)) } dd { (self::value(value)) } } }
    }
}

/// A reason quotes values between backticks.
pub fn reason(text: &str) -> Markup {
    html! {
        @for (at, part) in text.split('`').enumerate() { @if at % 2 == 1 { code.quoted { (Visible(part)) } } @else { (Visible(part)) } }
    }
}

pub fn has_marks(args: &Map) -> bool {
    Value::Map(args.clone()).find_text(&mut |text| Visible(text).has_marks().then_some(())).is_some()
}

/// The arguments on one line, cut short.
pub fn outline(args: &Map) -> Markup {
    const SHOWN: usize = 4;
    let parts = args
        .in_written_order()
        .take(SHOWN)
        .map(|(name, value)| format!("{}: {}", short(name, 40), short(&serde_json::json!(value).to_string(), 80)));
    html! { code.outline { (Visible(&parts.collect::<Vec<_>>().join(", "))) @if args.len() > SHOWN { ", …" } } }
}

pub fn short(text: &str, chars: usize) -> String {
    text.char_indices()
        .nth(chars)
        .and_then(|(end, _)| text.get(..end))
        .map_or_else(|| text.to_owned(), |start| format!("{start}…"))
}

fn value(value: &Value) -> Markup {
    html! {
        @match value {
            Value::Text(text) => q { bdi { (Visible(text)) } },
            Value::Map(map) if !map.is_empty() => (arguments(map)),
            Value::List(items) if !items.is_empty() => ol { @for item in items.iter() { li { (self::value(item)) } } },
            Value::Number(number) => span.literal { (number) },
            other => span.literal { (Visible(&serde_json::json!(other).to_string())) },
        }
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive([' ', '\n'])
}

/// Each with whether it cannot be seen at all. A letter is a look-alike only in a word that could pass for ASCII.
fn odd_characters(word: &str) -> impl Iterator<Item = (usize, char, bool)> {
    let passes_for_ascii = |text: &str| unicode_security::skeleton(text).all(|c| c.is_ascii());
    let is_latin = !word.is_ascii() && (word.contains(|c: char| c.is_ascii_alphanumeric()) || passes_for_ascii(word));
    word.char_indices().filter(|(_, c)| !matches!(c, ' '..='~' | '\n' | '\t')).filter_map(move |(at, c)| {
        // The last is a blank Braille cell.
        let is_hidden = is_unprintable(c) || c.is_whitespace() || c == '\u{2800}';
        let is_punctuation = matches!(c, '‘' | '’' | '“' | '”' | '…' | '–' | '—');
        let is_wide = matches!(c, '\u{ff10}'..='\u{ff19}' | '\u{ff20}'..='\u{ff5a}');
        let is_alike = || is_wide || (is_latin && !is_punctuation && passes_for_ascii(c.encode_utf8(&mut [0; 4])));
        (is_hidden || is_alike()).then_some((at, c, is_hidden))
    })
}
