//! Calls and requests as the model reads them.

use heck::ToSnakeCase;

use super::{MAX_TEXT_BYTES, MAX_TOKENS};
use crate::call::Call;
use crate::text;
use crate::value::Value;

const LONGEST_WORD: usize = 80;

/// The tool's name in plain words, then the arguments' values. Their names only add noise, and are left out.
pub fn of_call(call: &Call) -> String {
    let mut words = call.tool().to_snake_case().replace('_', " ");
    for (name, value) in call.args().in_written_order() {
        // A flag's meaning is its name, and a tool that takes any keywords could be sent a sentence as one.
        if *value == Value::Bool(true) || name.contains(char::is_whitespace) {
            push(&mut words, &name.replace('_', " "));
        }
        push_value(&mut words, value);
    }
    words
}

/// A long message keeps its two ends, where people put what they want done. Less of it can only add to the distance.
pub fn of_request(message: &str) -> String {
    const END_BYTES: usize = MAX_TOKENS / 4;
    let message = message.trim_start_matches(['.', ' ']);
    let (start, rest) = message.split_at(message.floor_char_boundary(END_BYTES));
    [start, rest.split_at(rest.ceil_char_boundary(rest.len().saturating_sub(END_BYTES))).1].concat()
}

fn push_value(words: &mut String, value: &Value) {
    match value {
        Value::Null | Value::Opaque(_) => {}
        Value::Bool(value) => push(words, &value.to_string()),
        Value::Number(number) => push(words, &number.to_string()),
        Value::Text(text) => push(words, text),
        Value::Bytes(bytes) => push(words, &String::from_utf8_lossy(bytes)),
        Value::List(items) => items.iter().for_each(|item| push_value(words, item)),
        Value::Map(map) => map.in_written_order().for_each(|(key, item)| {
            push(words, key);
            push_value(words, item);
        }),
    }
}

/// A tokenizer drops invisible characters, and reads a very long word as one unknown token.
fn push(words: &mut String, text: &str) {
    for word in text.split(|c: char| c.is_whitespace() || text::is_unprintable(c)).filter(|word| !word.is_empty()) {
        if words.len() > MAX_TEXT_BYTES {
            return;
        } else if word.len() <= LONGEST_WORD {
            words.extend([" ", word]);
            continue;
        }
        let parted = word.split_at(word.floor_char_boundary(MAX_TEXT_BYTES)).0.to_snake_case();
        for part in parted.split('_') {
            part.chars()
                .collect::<Vec<_>>()
                .chunks(LONGEST_WORD)
                .for_each(|piece| words.extend([&' '].into_iter().chain(piece)));
        }
    }
}
