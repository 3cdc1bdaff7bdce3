//! Finds personal numbers and credentials in text, in time linear in its length.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sensitive {
    SocialSecurityNumber,
    CardNumber,
    Credential,
}

impl Sensitive {
    pub fn name(self) -> &'static str {
        match self {
            Self::SocialSecurityNumber => "a social security number",
            Self::CardNumber => "a card number",
            Self::Credential => "a credential",
        }
    }
}

/// Formats that their issuers make recognisable, then credentials in a URL or a header.
const TOKENS: &str = r"(?x-u)
      -----BEGIN[A-Z\ ]*PRIVATE\ KEY[A-Z\ ]*-----[A-Za-z0-9+/=:,\s]*
    | \b(?: (?:AKIA|ASIA)[A-Z0-9]{16}\b
          | gh[pousr]_[A-Za-z0-9]{30,} | github_pat_\w{30,} | glpat-[\w-]{20,} | npm_[A-Za-z0-9]{30,} | hf_[A-Za-z0-9]{30,}
          | sk-(?:proj-|ant-|svcacct-)[\w-]{20,} | sk-[A-Za-z0-9]{20,} | [sr]k_(?:live|test)_[A-Za-z0-9]{16,}
          | xox[abeprs]-[A-Za-z0-9-]{10,} | AIza[\w-]{35} | hvs\.[\w-]{24,}
          | eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}
          | Bearer\ +[\w.~+/=-]{20,} )
    | ://[\w.%+-]*:[\w!%&'()+,.:;=^~-][\w!$%&'()*+,.:;=^~-]*@";

const LABELS: &str = r#"(?xi-u)
    (?: pass(?:word|wd|phrase) | secret(?:[\ _-]?(?:access[\ _-]?)?key)? | (?:api|access|auth|private)[\ _-]?(?:key|token) )
    (?: ["'] | \*\* | </\w+> )? (?: \ *[:=] | \ +is[:\ ] ) (?: \*\*\  | </\w+> )? [\ \t]* ["'`]?"#;

/// Each find, kind by kind.
pub fn find(text: &str) -> impl Iterator<Item = (Sensitive, Range<usize>)> {
    numbers(text).chain(credentials(text).map(|range| (Sensitive::Credential, range)))
}

fn credentials(text: &str) -> impl Iterator<Item = Range<usize>> {
    #[expect(clippy::unwrap_used, reason = "the patterns are constants, and tests use them")]
    static PATTERNS: [LazyLock<Regex>; 2] =
        [LazyLock::new(|| Regex::new(TOKENS).unwrap()), LazyLock::new(|| Regex::new(LABELS).unwrap())];
    const SHORTEST: usize = "secret=".len();
    const LONGEST_VALUE: usize = 256;
    let patterns = (text.len() > SHORTEST).then_some(&PATTERNS);
    patterns.into_iter().flat_map(move |[tokens, labels]| {
        let has_label = text.contains([':', '=']) || [" is", " Is", " iS", " IS"].iter().any(|is| text.contains(is));
        let labelled = has_label.then(|| labels.find_iter(text)).into_iter().flatten().filter_map(|label| {
            let rest = text.get(label.end()..)?;
            let value = rest
                .get(..rest.floor_char_boundary(LONGEST_VALUE))?
                .split([' ', '\n', '\r', '\t', '"', '\'', '<'])
                .next()?;
            let value = value.trim_end_matches(['.', ',', ';', ')', '!', '?']);
            is_secret(value, label.as_str().contains('=')).then(|| label.end()..label.end() + value.len())
        });
        tokens.find_iter(text).map(|found| found.range()).chain(labelled)
    })
}

/// Tells `password: hunter2` from `password: required` and `Reset your password: https://...`.
fn is_secret(value: &str, is_assigned: bool) -> bool {
    let is_placeholder =
        value.starts_with(['*', '{']) || value.starts_with("${") || value.contains(['[', '(']) || value.contains("://");
    let is_word = value.is_ascii() && value.chars().skip(1).all(|c| c.is_ascii_lowercase() || matches!(c, '-' | '/'));
    value.len() >= 6 && value.is_ascii() && !is_placeholder && (is_assigned || !is_word)
}

/// Looks at groups of digits that single spaces or hyphens join.
fn numbers(text: &str) -> impl Iterator<Item = (Sensitive, Range<usize>)> {
    let bytes = text.as_bytes();
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            let start = at + bytes.get(at..)?.iter().position(u8::is_ascii_digit)?;
            at = start + digits_at(bytes, start).len();
            if let Some((kind, end)) = number_at(text, start).filter(|(_, end)| stands_alone(bytes, start..*end)) {
                at = end;
                return Some((kind, start..end));
            }
        }
    })
}

fn number_at(text: &str, start: usize) -> Option<(Sensitive, usize)> {
    let (mut groups, mut end) = (smallvec::SmallVec::<[&[u8]; 5]>::new(), start);
    let mut separator = "";
    while groups.len() < 5 {
        let group = digits_at(text.as_bytes(), end + separator.len());
        if group.is_empty() {
            break;
        }
        end += separator.len() + group.len();
        groups.push(group);
        match groups.as_slice() {
            [area, group, serial] if is_ssn(area, group, serial) => {
                return Some((Sensitive::SocialSecurityNumber, end));
            }
            [all] if all.len() == 9 && is_called_ssn(text, start) => {
                return Some((Sensitive::SocialSecurityNumber, end));
            }
            groups if is_card(groups) => return Some((Sensitive::CardNumber, end)),
            _ => {}
        }
        let rest = text.get(end..)?;
        separator = [" ", "-", "\u{a0}", "\u{2011}", "\u{2013}"].into_iter().find(|s| rest.starts_with(s))?;
    }
    None
}

fn digits_at(bytes: &[u8], start: usize) -> &[u8] {
    let rest = bytes.get(start..).unwrap_or_default();
    rest.split(|byte| !byte.is_ascii_digit()).next().unwrap_or_default()
}

/// Not a part of a longer code, or of a decimal fraction.
fn stands_alone(bytes: &[u8], range: Range<usize>) -> bool {
    let joins = |near: Option<&u8>, far: Option<&u8>| match near {
        Some(b'-' | b'.') => far.is_some_and(u8::is_ascii_digit),
        other => other.is_some_and(u8::is_ascii_alphanumeric),
    };
    let before = |distance| range.start.checked_sub(distance).and_then(|at| bytes.get(at));
    !joins(before(1), before(2)) && !joins(bytes.get(range.end), bytes.get(range.end + 1))
}

fn is_ssn(area: &[u8], group: &[u8], serial: &[u8]) -> bool {
    let never_issued = matches!(area, b"000" | b"666") || group == b"00" || serial == b"0000";
    (area.len(), group.len(), serial.len()) == (3, 2, 4) && !never_issued
}

fn is_called_ssn(text: &str, start: usize) -> bool {
    let before = text.get(text.floor_char_boundary(start.saturating_sub(32))..start).unwrap_or_default().to_lowercase();
    before.contains("ssn") || before.contains("social security")
}

/// By its grouping, its issuer's prefix and length, and the Luhn checksum.
fn is_card(groups: &[&[u8]]) -> bool {
    let length: usize = groups.iter().map(|group| group.len()).sum();
    if !(13..=19).contains(&length) || (groups.len() > 1 && groups.first().is_some_and(|first| first.len() != 4)) {
        return false;
    }
    let digits = || groups.iter().flat_map(|group| group.iter()).map(|digit| u32::from(digit - b'0'));
    let issued = match digits().take(4).fold(0, |prefix, digit| prefix * 10 + digit) {
        4000..=4999 => matches!(length, 13 | 16 | 19),
        2221..=2720 | 5100..=5599 => length == 16,
        3400..=3499 | 3700..=3799 => length == 15,
        3000..=3059 | 3600..=3699 | 3800..=3899 => length == 14,
        3528..=3589 | 6011 | 6200..=6299 | 6440..=6599 => matches!(length, 16 | 19),
        _ => false,
    };
    let weighted = |(position, digit): (usize, u32)| if position % 2 == 1 { digit * 2 % 10 + digit / 5 } else { digit };
    issued && digits().rev().enumerate().map(weighted).sum::<u32>() % 10 == 0
}
