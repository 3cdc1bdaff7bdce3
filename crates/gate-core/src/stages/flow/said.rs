//! Looks for values in what the user wrote. Both are normalised.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smol_str::SmolStr;

use super::text::{self, is_unspaced};

/// "Yes please" answers a question about the message before, so a request reaches back this many messages.
pub const REQUEST_TURNS: usize = 3;
/// An index costs about as much as this many searches without one.
const DIRECT_SEARCHES: u32 = 16;
const ACCOUNT_BYTES: std::ops::RangeInclusive<usize> = 12..=40;

/// The user's messages, oldest first. Its indexes keep a long list of values from reading a long request once for each.
#[derive(Default)]
pub struct Said {
    messages: Arc<[SmolStr]>,
    searches: Cell<u32>,
    /// Each piece's messages and offsets.
    places: OnceCell<HashMap<SmolStr, Vec<(usize, usize)>>>,
    words: OnceCell<HashSet<SmolStr>>,
    amounts: OnceCell<HashSet<String>>,
    accounts: OnceCell<HashSet<String>>,
}

impl Said {
    pub fn new(messages: Arc<[SmolStr]>) -> Self {
        Self { messages, ..Self::default() }
    }

    /// Whether a message holds the value as a whole: `17` is not in `170`, nor `example.com` in `ann@example.com`.
    pub fn mentions(&self, value: &str) -> bool {
        !value.is_empty() && (self.has_text(value) || self.has_number(value))
    }

    pub fn has_word(&self, word: &str) -> bool {
        let mut words = self.messages.iter().rev().flat_map(|message| text::words(message));
        match self.wants_index() {
            true => self.words.get_or_init(|| words.map(Into::into).collect()).contains(word),
            false => words.any(|said| said == word),
        }
    }

    /// Whether a word of the request starts with one of the stems.
    pub fn asks_for(&self, stems: &[String]) -> bool {
        self.messages.iter().rev().take(REQUEST_TURNS).any(|said| stems.iter().any(|stem| has_stem(said, stem)))
    }

    fn wants_index(&self) -> bool {
        self.searches.replace(self.searches.get().saturating_add(1)) >= DIRECT_SEARCHES
    }

    fn has_text(&self, value: &str) -> bool {
        let wants_index = self.wants_index();
        let places = |piece| self.places.get_or_init(|| self.index()).get(piece).map_or(&[][..], Vec::as_slice);
        let rarest = pieces(value)
            .take_while(|_| wants_index)
            .map(|(offset, piece)| (offset, places(piece)))
            .min_by_key(|(_, places)| places.len());
        match rarest {
            Some((offset, places)) => places.iter().any(|(message, at)| {
                self.messages.get(*message).zip(at.checked_sub(offset)).is_some_and(|(said, start)| {
                    said.get(start..start + value.len()) == Some(value) && is_whole(said, start, value)
                })
            }),
            None => self
                .messages
                .iter()
                .rev()
                .any(|said| said.match_indices(value).any(|(at, _)| is_whole(said, at, value))),
        }
    }

    fn index(&self) -> HashMap<SmolStr, Vec<(usize, usize)>> {
        let mut places = HashMap::<_, Vec<_>>::default();
        for (number, message) in self.messages.iter().enumerate() {
            pieces(message).for_each(|(at, piece)| places.entry(piece.into()).or_default().push((number, at)));
        }
        places
    }

    /// Amounts such as `1,200.00` for 1200, and account numbers written in groups.
    fn has_number(&self, value: &str) -> bool {
        let amounts = || self.messages.iter().flat_map(|message| tokens(message)).filter_map(amount).collect();
        let accounts = || self.messages.iter().flat_map(|message| accounts(message)).collect();
        has_digit(value)
            && !value.contains(['@', '/', ' '])
            && (amount(value).is_some_and(|amount| self.amounts.get_or_init(amounts).contains(&amount))
                || (ACCOUNT_BYTES.contains(&value.len()) && self.accounts.get_or_init(accounts).contains(value)))
    }
}

/// Runs of letters and digits, with their offsets. A whole value never starts or ends inside one.
fn pieces(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let joins = |c: char| c.is_alphanumeric() && !is_unspaced(c);
    let mut chars = text.char_indices().peekable();
    std::iter::from_fn(move || {
        let (start, first) = chars.find(|(_, c)| c.is_alphanumeric())?;
        while chars.next_if(|(_, c)| joins(first) && joins(*c)).is_some() {}
        Some((start, text.get(start..chars.peek().map_or(text.len(), |(end, _)| *end))?))
    })
}

fn is_whole(said: &str, start: usize, value: &str) -> bool {
    let (before, after) = (said.get(..start).unwrap_or_default(), said.get(start + value.len()..).unwrap_or_default());
    let before = before.strip_suffix("https://").or_else(|| before.strip_suffix("http://")).unwrap_or(before);
    let after = after.strip_prefix("'s").or_else(|| after.strip_prefix("\u{2019}s")).unwrap_or(after);
    let splits_number = |digit: Option<char>, mut rest: std::str::Chars| {
        digit.is_some_and(|c| c.is_ascii_digit())
            && rest.next() == Some(',')
            && rest.take(3).filter(char::is_ascii_digit).count() == 3
    };
    let in_number = splits_number(value.chars().last(), after.chars())
        || (before.strip_suffix(',').is_some_and(|rest| {
            splits_number(rest.chars().last(), said.get(rest.len()..).unwrap_or_default().chars())
        }));
    !in_number
        && (before.ends_with([':', '=', '#']) || ends_token(before.chars().rev(), "$€£¥@"))
        && ends_token(after.chars(), ".:!?/%")
}

/// `outward` leads away from a match. Only quotes and `punctuation` may come before the next separator.
fn ends_token(outward: impl Iterator<Item = char>, punctuation: &str) -> bool {
    const LONGEST_EDGE: usize = 8;
    let is_edge =
        |(n, c): &(usize, char)| *n < LONGEST_EDGE && (punctuation.contains(*c) || "'\"`*‘’“”„‚«»".contains(*c));
    let next = outward.enumerate().find(|step| !is_edge(step));
    next.is_none_or(|(_, c)| c.is_whitespace() || ",;()[]{}<>|—…،؛؟।".contains(c) || is_unspaced(c))
}

fn has_stem(said: &str, stem: &str) -> bool {
    let starts_word = |start| {
        said.get(..start)
            .and_then(|before| before.chars().last())
            .is_none_or(|c| !c.is_alphanumeric() || is_unspaced(c))
    };
    said.match_indices(stem).any(|(start, _)| starts_word(start))
}

fn has_digit(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_digit())
}

fn tokens(said: &str) -> impl Iterator<Item = &str> {
    said.split(' ').map(|token| token.trim_matches(|c: char| ".,;:!?()$€£¥'\"".contains(c)))
}

/// Without separators or trailing zeros.
fn amount(number: &str) -> Option<String> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let is_grouped = whole.split(',').skip(1).all(|group| group.len() == 3);
    let is_number = is_grouped && number.bytes().all(|byte| byte.is_ascii_digit() || matches!(byte, b'.' | b','));
    is_number.then(|| format!("{}.{}", whole.replace(',', ""), fraction.trim_end_matches('0')))
}

/// Each run of short groups, joined.
fn accounts(said: &str) -> Vec<String> {
    let (groups, mut found): (Vec<_>, _) = (tokens(said).collect(), Vec::new());
    for first in 0..groups.len() {
        let mut joined = String::new();
        for group in groups.iter().skip(first).take_while(|group| (1..=4).contains(&group.len())) {
            joined.push_str(group);
            if joined.len() > *ACCOUNT_BYTES.end() {
                break;
            }
            if ACCOUNT_BYTES.contains(&joined.len()) && has_digit(&joined) {
                found.push(joined.clone());
            }
        }
    }
    found
}
