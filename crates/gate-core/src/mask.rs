//! Hides personal data and secrets in what gets logged or sent.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Serialize, Serializer};

use crate::detect::{self, Sensitive};
use crate::text::listed;
use crate::value::{Map, Value};

/// Longer text is cut, after it has been masked.
const MAX_TEXT_BYTES: usize = 16 << 10;
/// Apart from the rest, since it is slow to compile and a hook's process seldom needs it.
const MAIL_USER: &str = r"[\w.%+'-]+@\b";
/// A phone number, or a secret in a query string.
const CONTACTS: &str = r"(?-u:\+[1-9](?:[ .()-]{0,2}[0-9]){7,14}\b|(?:\([0-9]{3}\) ?|\b[0-9]{3}[.-])[0-9]{3}[.-][0-9]{4}\b)|[?&](?i-u:token|key|sig|signature|code|auth|x-amz-signature)=[^&\s]+";
/// An argument whose name ends in one of these holds a secret, whatever it looks like.
const SECRET_ENDINGS: &str = "password passwd passphrase secret token apikey accesskey secretkey privatekey credential \
    credentials authorization cookie cardnumber iban phone phonenumber";
const SECRET_NAMES: &str = "pwd pass pin otp ssn cvv cvc auth dob dateofbirth";

pub fn text(text: &str) -> Cow<'_, str> {
    static MAIL: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(MAIL_USER).ok());
    static CONTACT: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(CONTACTS).ok());
    // What begins before the cut is seen whole, unless it is longer than the part that is kept.
    let read = text.get(..text.floor_char_boundary(2 * MAX_TEXT_BYTES)).unwrap_or(text);
    let mut finds: Vec<_> = detect::find(read).map(|(kind, range)| (range, label(kind))).collect();
    let could_be_contact = read.bytes().filter(u8::is_ascii_digit).nth(6).is_some() || read.contains('=');
    for (pattern, is_needed) in [(&MAIL, read.contains('@')), (&CONTACT, could_be_contact)] {
        let contacts =
            is_needed.then(|| pattern.iter()).into_iter().flatten().flat_map(|pattern| pattern.find_iter(read));
        finds.extend(contacts.map(|found| (found.range(), contact_label(found.as_str()))));
    }
    if finds.is_empty() && text.len() <= MAX_TEXT_BYTES {
        return text.into();
    }
    finds.sort_by_key(|(range, _)| range.start);
    let (mut masked, mut at, end) = (String::new(), 0, text.floor_char_boundary(MAX_TEXT_BYTES));
    for (range, label) in finds.into_iter().take_while(|(range, _)| range.start < end) {
        if let Some(plain) = text.get(at..range.start) {
            masked.extend([plain, label]);
        }
        at = at.max(range.end);
    }
    masked.push_str(text.get(at..end).unwrap_or_default());
    if end < text.len() {
        masked.push_str(&format!("[{} bytes in all]", text.len()));
    }
    masked.into()
}

pub fn map(map: &Map) -> Map {
    let masked = serde_json::to_vec(&Masked(map)).ok().and_then(|json| serde_json::from_slice(&json).ok());
    masked.unwrap_or_default()
}

/// Serializes as its contents do, masked.
pub struct Masked<'a, T: ?Sized>(pub &'a T);

impl Serialize for Masked<'_, str> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&text(self.0))
    }
}

impl Serialize for Masked<'_, Map> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let hidden = Value::from("[secret]");
        let entries = self.0.in_written_order().enumerate().map(|(position, (key, value))| {
            let is_secret = !matches!(value, Value::Null | Value::Bool(_)) && names_secret(key);
            // Two keys could be masked alike.
            let key = match text(key) {
                Cow::Owned(masked) => format!("{masked} #{}", position + 1).into(),
                plain => plain,
            };
            (key, Masked(if is_secret { &hidden } else { value }))
        });
        serializer.collect_map(entries)
    }
}

impl Serialize for Masked<'_, Value> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        const SHORTEST_CARD: i64 = 1_000_000_000_000;
        match self.0 {
            Value::Text(text) => Masked(text.as_str()).serialize(serializer),
            Value::Bytes(bytes) => serializer.collect_str(&format_args!("[{} bytes]", bytes.len())),
            Value::List(items) => serializer.collect_seq(items.iter().map(Masked)),
            Value::Map(map) => Masked(map).serialize(serializer),
            Value::Number(number)
                if number
                    .as_i64()
                    .is_some_and(|n| n >= SHORTEST_CARD && detect::find(&n.to_string()).next().is_some()) =>
            {
                serializer.serialize_str(label(Sensitive::CardNumber))
            }
            other => other.serialize(serializer),
        }
    }
}

pub(crate) fn names_secret(key: &str) -> bool {
    let letters: smol_str::SmolStr =
        key.chars().filter(char::is_ascii_alphabetic).map(|c| c.to_ascii_lowercase()).collect();
    listed(SECRET_NAMES, &letters) || SECRET_ENDINGS.split(' ').any(|ending| letters.ends_with(ending))
}

fn contact_label(found: &str) -> &'static str {
    match found.as_bytes() {
        [b'?', ..] => "?[secret]",
        [b'&', ..] => "&[secret]",
        [.., b'@'] => "[user]@",
        _ => "[phone]",
    }
}

fn label(kind: Sensitive) -> &'static str {
    match kind {
        Sensitive::SocialSecurityNumber => "[ssn]",
        Sensitive::CardNumber => "[card]",
        Sensitive::Credential => "[secret]",
    }
}
