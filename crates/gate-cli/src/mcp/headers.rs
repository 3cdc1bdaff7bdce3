//! The HTTP headers that repeat parts of a stateless request. Decisions go by the body; these only have to agree with it.

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use base64::prelude::{BASE64_STANDARD, Engine};
use gate_core::Value;

use super::message::{Message, VERSION_KEY, to_json};

pub const SESSION: &str = "mcp-session-id";
pub const VERSION: &str = "mcp-protocol-version";
pub const CONVERSATION: &str = "gate-conversation";
const NOT_PASSED_ON: &str = "connection keep-alive proxy-authenticate proxy-authorization te trailer transfer-encoding upgrade \
    host origin accept-encoding content-length content-encoding expect date mcp-session-id gate-conversation gate-proxy-secret";

/// Each header with what it must say, or `None` if it must be absent. `schema` is that of the tool that is called.
pub fn mirrored(message: &Message, schema: Option<&Value>) -> Vec<(String, Option<String>)> {
    let Some((version, method)) = message.meta(VERSION_KEY).and_then(Value::as_str).zip(message.method()) else {
        return Vec::new();
    };
    let name = match method {
        "tools/call" | "prompts/get" => message.param("name"),
        "resources/read" => message.param("uri"),
        "tasks/get" | "tasks/update" | "tasks/cancel" => message.param("taskId"),
        _ => None,
    };
    let mut headers = vec![(VERSION.into(), Some(version.into())), ("mcp-method".into(), Some(method.into()))];
    headers.extend(name.and_then(Value::as_str).map(|name| ("mcp-name".into(), Some(name.into()))));
    schema.into_iter().for_each(|schema| add_arguments(schema, message.param("arguments"), &mut headers));
    headers
}

pub fn set(headers: &mut HeaderMap, mirrored: Vec<(String, Option<String>)>) {
    for (name, text) in mirrored {
        let Some((name, text)) = HeaderName::try_from(name).ok().zip(text) else { continue };
        let is_plain =
            text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text && encoded(&text).is_none();
        let text = if is_plain { text } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(text)) };
        HeaderValue::try_from(text).ok().and_then(|value| headers.insert(name, value));
    }
}

/// The first header that disagrees with the body.
pub fn mismatch(headers: &HeaderMap, mirrored: Vec<(String, Option<String>)>) -> Option<String> {
    let decode = |value: &HeaderValue| {
        let text = value.to_str().ok()?.trim();
        encoded(text)
            .map_or(Some(text.to_owned()), |payload| String::from_utf8(BASE64_STANDARD.decode(payload).ok()?).ok())
    };
    let differs =
        |(name, text): &(String, Option<String>)| !headers.get_all(name).iter().map(decode).eq(text.clone().map(Some));
    mirrored.into_iter().find(differs).map(|(name, _)| name)
}

pub fn passed_on(headers: &HeaderMap) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| !gate_core::text::listed(NOT_PASSED_ON, name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

fn encoded(text: &str) -> Option<&str> {
    text.strip_prefix("=?base64?")?.strip_suffix("?=")
}

fn add_arguments(schema: &Value, arguments: Option<&Value>, headers: &mut Vec<(String, Option<String>)>) {
    let Some(Value::Map(properties)) = schema.get("properties") else { return };
    for (key, property) in properties.iter() {
        let value = arguments.and_then(|arguments| arguments.get(key));
        let text = value.and_then(|value| match value {
            Value::Bool(_) | Value::Number(_) => Some(to_json(value)),
            _ => value.as_str().map(str::to_owned),
        });
        let name = property.get("x-mcp-header").and_then(Value::as_str);
        headers.extend(name.map(|name| (format!("mcp-param-{}", name.to_ascii_lowercase()), text)));
        add_arguments(property, value, headers);
    }
}
