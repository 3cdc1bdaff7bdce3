//! Finds the values in text, and puts them in a form that can be compared.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use crate::value::Value;

/// The kind of URLs. A trusted field of this kind vouches for the links in its text.
pub const LINK: &str = "link";
/// The kind of composed text, such as a title. Each word needs provenance, and a trusted field vouches for each of its own.
pub const WORDS: &str = "words";

/// With a scheme, `//` or `www.`; a bare host under a domain that is no common file ending; or any host with a path.
const LINKS: &str = r#"(?xi)
    (?: [a-z][a-z0-9+]{1,15}:// | (?-u:\b)https?: | (?-u:\b)www\. | //[\w-]+\. ) [^\s<>"`\]\x{3000}-\x{303f}\x{ff01}-\x{ff1f}]+
  | (?: [\w.%+-]+@ )? (?: [\w-]+\. )+
    (?: (?: com|net|org|edu|gov|info|biz|io|ai|co|me|ly|app|dev|xyz|top|site|online|link|click|shop|cloud|tk|ru|cn|de|uk|fr|us|eu|ca|br|jp )
        (?-u:\b) (?: [/?\#:][^\s<>"`\]]* )?
      | (?: [a-z]{2,24} | [0-9]{1,3}\.[0-9]{1,3}\.[0-9]{1,3} ) (?: :[0-9]+ )? / [^\s<>"`\]]+ )"#;

/// A scalar as text. Null, booleans and empty text carry no choice of target, and give nothing.
pub fn scalar(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::Text(text) => Some(text.trim().into()).filter(|text: &Cow<str>| !text.is_empty()),
        Value::Number(number) => {
            Some(number.as_i64().map_or_else(|| number.to_string(), |whole| whole.to_string()).into())
        }
        Value::Bytes(bytes) => Some(String::from_utf8_lossy(bytes)),
        Value::Opaque(_) => Some(value.kind().into()),
        _ => None,
    }
}

/// Gives `visit` each scalar inside the value.
pub fn scalars<'a>(value: &'a Value, visit: &mut impl FnMut(Cow<'a, str>)) {
    match value {
        Value::List(items) => items.iter().for_each(|item| scalars(item, visit)),
        Value::Map(map) => map.iter().for_each(|(_, item)| scalars(item, visit)),
        _ => scalar(value).into_iter().for_each(visit),
    }
}

/// Without case or repeated spaces. A link also loses its web scheme and its last slash.
pub fn normal(kind: &str, text: &str) -> String {
    let mut normal = String::with_capacity(text.len());
    for word in text.split_whitespace() {
        normal.extend([if normal.is_empty() { "" } else { " " }, word]);
    }
    // Only ASCII is folded across scripts' look-alikes: the Kelvin sign must not become a `k`.
    normal = if normal.is_ascii() {
        normal.make_ascii_lowercase();
        normal
    } else {
        normal
            .chars()
            .map(|c| c.to_lowercase().next().filter(|lower| lower.is_ascii() == c.is_ascii()).unwrap_or(c))
            .collect()
    };
    match normal.strip_prefix("https://").or_else(|| normal.strip_prefix("http://")) {
        Some(rest) => rest.trim_end_matches('/').to_owned(),
        None if kind == LINK => normal.trim_end_matches('/').to_owned(),
        None => normal,
    }
}

pub fn links(text: &str) -> impl Iterator<Item = &str> {
    links_and_addresses(text)
        .filter(|found| found.contains("://") || !found.split('/').next().unwrap_or_default().contains('@'))
}

pub fn links_and_addresses(text: &str) -> impl Iterator<Item = &str> {
    #[expect(clippy::unwrap_used, reason = "the pattern is a constant, and tests use it")]
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| Regex::new(LINKS).unwrap());
    let found = text.contains(['.', ':']).then(|| PATTERN.find_iter(text)).into_iter().flatten();
    found.map(|link| link.as_str().trim_end_matches(['.', ',', ';', ':', '!', '?', ')', '}', '\'', '*']))
}

/// Gives `visit` the keys that can name a target, as in `{"ann@example.com": "rw"}` or `{"ann": true}`.
pub fn naming_keys(value: &Value, visit: &mut impl FnMut(&str)) {
    match value {
        Value::List(items) => items.iter().for_each(|item| naming_keys(item, visit)),
        Value::Map(map) => map.iter().for_each(|(key, item)| {
            if *item == Value::Bool(true) || !key.chars().all(|c| c.is_alphabetic() || c == '_') {
                visit(key);
            }
            naming_keys(item, visit);
        }),
        _ => {}
    }
}

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    let pieces = text.split(|c: char| !c.is_alphanumeric()).flat_map(|run| run.split_inclusive(is_unspaced));
    pieces.filter(|word| !word.is_empty())
}

/// The addresses of `Ann <ann@example.com>, bob@example.com`, or else the text itself.
pub fn addresses(text: &str) -> Vec<&str> {
    fn address(piece: &str) -> Option<&str> {
        let inner = piece.strip_suffix('>').and_then(|rest| Some(rest.split_once('<')?.1)).unwrap_or(piece);
        (piece.matches('@').count() == 1 && inner.contains('@')).then_some(inner)
    }
    let mut is_quoted = false;
    let separates = move |c| {
        is_quoted ^= c == '"';
        !is_quoted && matches!(c, ',' | ';')
    };
    let pieces = text.split(separates).map(str::trim).filter(|piece| !piece.is_empty());
    pieces.map(address).collect::<Option<Vec<_>>>().filter(|found| !found.is_empty()).unwrap_or_else(|| vec![text])
}

/// The host of a normalised link or address.
pub fn host(value: &str) -> Option<&str> {
    let authority = value.split(['/', '?', '#']).next()?;
    let host = if authority == value { value.split_once('@').map_or(value, |(_, host)| host) } else { authority };
    let host = host
        .split_once(':')
        .filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()))
        .map_or(host, |(host, _)| host);
    (host.contains('.') && host.chars().all(|c| c.is_alphanumeric() || matches!(c, '.' | '-'))).then_some(host)
}

/// Scripts that put no space between words, with their punctuation.
pub fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{e00}'..='\u{eff}' | '\u{3000}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}' | '\u{ff01}'..='\u{ff1f}')
}
