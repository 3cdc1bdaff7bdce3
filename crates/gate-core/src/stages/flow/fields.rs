//! Finds fields in arguments and results, whatever form a result came in.

use crate::text::listed;
use crate::value::{Map, Value};

/// Stands for a map's keys at the end of a path.
const KEYS: &str = "$keys";
const ENVELOPE_KEYS: &str =
    "content structuredContent structured_content isError is_error resultType result_type meta _meta";
const BLOCK_KEYS: &str = "type text annotations meta _meta";

/// The data in a result: JSON or YAML text is parsed, and MCP content is unwrapped. An MCP error holds none.
pub fn data(result: &Value) -> Value {
    let parsed = result.as_str().and_then(parsed);
    let result = parsed.as_ref().unwrap_or(result);
    let flag =
        |names: [&str; 2]| names.into_iter().find_map(|name| result.get(name)).filter(|value| **value != Value::Null);
    match (result, result.get("content")) {
        _ if flag(["isError", "is_error"]) == Some(&Value::Bool(true)) => Value::Null,
        (Value::Map(map), Some(content @ Value::List(_))) if map.iter().all(|(key, _)| listed(ENVELOPE_KEYS, key)) => {
            Value::List(
                [flag(["structuredContent", "structured_content"]).cloned().unwrap_or_default(), data(content)].into(),
            )
        }
        (Value::List(items), _) if items.iter().any(|item| block_text(item).is_some()) => {
            Value::List(items.iter().map(|item| block_text(item).map_or_else(|| item.clone(), data)).collect())
        }
        _ => block_text(result).map_or_else(|| result.clone(), data),
    }
}

/// A record of the tool's own may have a `type` and a `text` too, and its text must not be read as fields.
fn block_text(value: &Value) -> Option<&Value> {
    let Value::Map(block) = value else { return None };
    // LangChain gives each block an id of its own.
    let belongs = |key: &str, value: &Value| {
        listed(BLOCK_KEYS, key) || (key == "id" && value.as_str().is_some_and(|id| id.starts_with("lc_")))
    };
    block.get("text").filter(|_| {
        block.get("type").and_then(Value::as_str) == Some("text")
            && block.iter().all(|(key, value)| belongs(key, value))
    })
}

fn parsed(text: &str) -> Option<Value> {
    let options = || serde_saphyr::options! { strict_booleans: true };
    let value = Value::from_json(text).ok().or_else(|| serde_saphyr::from_str_with_options(text, options()).ok());
    value.filter(|value| matches!(value, Value::List(_) | Value::Map(_)))
}

/// Gives `visit` each value at the path, with the record that holds it. Lists are passed through, and `*` is any key.
pub fn select<S: AsRef<str>>(
    value: &Value,
    path: &[S],
    record: Option<&Map>,
    visit: &mut impl FnMut(&Value, Option<&Map>),
) {
    match (value, path.split_first()) {
        (Value::List(items), _) => items.iter().for_each(|item| select(item, path, record, visit)),
        (_, None) => visit(value, record),
        (Value::Map(map), Some((step, rest))) => match step.as_ref() {
            KEYS => map.iter().for_each(|(key, _)| visit(&Value::Text(key.clone()), record)),
            "*" => map.iter().for_each(|(_, item)| select(item, rest, Some(map), visit)),
            name => field(map, name).into_iter().for_each(|item| select(item, rest, Some(map), visit)),
        },
        _ => {}
    }
}

/// Libraries rename fields such as `id` to `_id` or `id_`.
pub fn field<'a>(map: &'a Map, name: &str) -> Option<&'a Value> {
    map.get(name).or_else(|| map.iter().find(|(key, _)| key.trim_matches('_') == name).map(|(_, value)| value))
}

/// The name of the innermost field whose text `holds`.
pub fn find<'a>(value: &'a Value, name: &'a str, holds: &impl Fn(&str) -> bool) -> Option<&'a str> {
    match value {
        Value::List(items) => items.iter().find_map(|item| find(item, name, holds)),
        Value::Map(map) => {
            map.iter().find_map(|(key, item)| if holds(key) { Some(name) } else { find(item, key, holds) })
        }
        _ => super::text::scalar(value).filter(|text| holds(text)).map(|_| name),
    }
}
