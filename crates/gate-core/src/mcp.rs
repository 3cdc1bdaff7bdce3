//! An MCP tool's result as rules see it. A server may send the same thing twice, as text and as structured content.

use crate::value::Value;

/// What `result` is: the structured content, or else the text, parsed if it is JSON.
pub fn data(envelope: &Value) -> Value {
    structured(envelope).cloned().unwrap_or_else(|| from_text(envelope))
}

/// The other ways in which a model may be shown the result: its text alone, and everything as one text.
pub fn other_forms(envelope: &Value) -> [Value; 2] {
    let structured = structured(envelope).and_then(|data| match data {
        Value::Text(text) => Some(text.to_string()),
        other => serde_json::to_string(other).ok(),
    });
    let mut parts: Vec<_> = texts(envelope).collect();
    parts.extend(structured.as_deref().filter(|structured| !parts.contains(structured)));
    [from_text(envelope), parts.join("\n").as_str().into()]
}

/// The official SDKs put what is not an object under `result`.
fn structured(envelope: &Value) -> Option<&Value> {
    match envelope.get("structuredContent")? {
        Value::Null => None,
        whole @ Value::Map(map) => {
            map.get("result").filter(|inner| map.len() == 1 && !matches!(inner, Value::Map(_))).or(Some(whole))
        }
        other => Some(other),
    }
}

fn from_text(envelope: &Value) -> Value {
    let text = texts(envelope).collect::<Vec<_>>().join("\n");
    let parsed = text.trim_start().starts_with(['{', '[']).then(|| Value::from_json(&text).ok());
    parsed.flatten().unwrap_or_else(|| text.as_str().into())
}

fn texts(envelope: &Value) -> impl Iterator<Item = &str> {
    let blocks = envelope.get("content").map(Value::items).unwrap_or_default();
    blocks.iter().filter_map(|block| block.get("resource").unwrap_or(block).get("text")?.as_str())
}
