//! One JSON-RPC message, kept as it was written.

use std::io::{self, BufRead, Read};

use gate_core::Value;
use gate_core::value::Exact;
use indexmap::IndexMap;
use serde_json::json;
use serde_json::value::RawValue;

pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
pub const PARSE_ERROR: i64 = -32700;
pub const INVALID_REQUEST: i64 = -32600;
pub const METHOD_NOT_FOUND: i64 = -32601;
pub const INVALID_PARAMS: i64 = -32602;
pub const INTERNAL_ERROR: i64 = -32603;
pub const HEADER_MISMATCH: i64 = -32020;
pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
/// Some decoders ignore case, and would take `Method` for the `method` that was judged.
const JUDGED_KEYS: [&str; 12] = [
    "id",
    "method",
    "params",
    "result",
    "error",
    "name",
    "arguments",
    "content",
    "structuredContent",
    "isError",
    "tools",
    "taskId",
];

#[derive(Clone)]
pub struct Message {
    /// On one line.
    pub text: String,
    value: Value,
    /// As JSON.
    pub id: Option<String>,
}

/// A message that is not relayed.
pub struct Malformed {
    pub id: Option<String>,
    pub is_request: bool,
    code: i64,
    pub cause: String,
}

impl Message {
    pub fn parse(bytes: Vec<u8>) -> Result<Self, Malformed> {
        if bytes.len() > MAX_MESSAGE_BYTES {
            return Err(Malformed::new(
                b"",
                INVALID_REQUEST,
                format_args!("the message is over {} MiB", MAX_MESSAGE_BYTES >> 20),
            ));
        }
        let mut text =
            String::from_utf8(bytes).map_err(|error| Malformed::new(b"", PARSE_ERROR, error.utf8_error()))?;
        let value = Value::from_json(&text).map_err(|error| Malformed::new(text.as_bytes(), PARSE_ERROR, error))?;
        check_shape(&value).map_err(|cause| Malformed::new(text.as_bytes(), INVALID_REQUEST, cause))?;
        // In valid JSON these are only spacing, but a reader of lines would split the message at them.
        text.truncate(text.trim_end().len());
        if text.contains('\n') || text.contains('\r') {
            text = text.replace(['\n', '\r'], " ");
        }
        Ok(Self { id: value.get("id").filter(|id| **id != Value::Null).map(to_json), text, value })
    }

    pub fn method(&self) -> Option<&str> {
        self.value.get("method")?.as_str()
    }

    pub fn request_id(&self) -> Option<&str> {
        self.id.as_deref().filter(|_| self.method().is_some())
    }

    pub fn response_id(&self) -> Option<&str> {
        self.id.as_deref().filter(|_| self.method().is_none())
    }

    pub fn at(&self, path: &[&str]) -> Option<&Value> {
        path.iter().try_fold(&self.value, |value, key| value.get(key))
    }

    pub fn param(&self, name: &str) -> Option<&Value> {
        self.at(&["params", name]).filter(|value| **value != Value::Null)
    }

    pub fn meta(&self, name: &str) -> Option<&Value> {
        self.at(&["params", "_meta", name])
    }

    /// The stateless revisions name themselves in each request.
    pub fn is_stateless(&self) -> bool {
        self.meta(VERSION_KEY).is_some()
    }

    /// With the JSON at `path` replaced or removed, and all else as it was written.
    pub fn with(self, path: &[&str], json: Option<&str>) -> Self {
        let edited = edit(&self.text, path, json).and_then(|text| Self::parse(text.into_bytes()).ok());
        edited.unwrap_or_else(|| Self::error(self.id.as_deref(), INTERNAL_ERROR, "GATE could not rewrite the message"))
    }

    pub fn of(json: &serde_json::Value) -> Self {
        let value: Value = serde::Deserialize::deserialize(json).unwrap_or_default();
        Self { id: value.get("id").filter(|id| **id != Value::Null).map(to_json), text: json.to_string(), value }
    }

    pub fn result(id: Option<&str>, result: serde_json::Value) -> Self {
        Self::of(&json!({"jsonrpc": "2.0", "id": from_json(id), "result": result}))
    }

    pub fn error(id: Option<&str>, code: i64, message: &str) -> Self {
        Self::of(&json!({"jsonrpc": "2.0", "id": from_json(id), "error": {"code": code, "message": message}}))
    }
}

impl Malformed {
    /// The id is found if it can be, so that whoever waits on it gets an answer.
    fn new(bytes: &[u8], code: i64, cause: impl std::fmt::Display) -> Self {
        let fields: IndexMap<String, &RawValue> = serde_json::from_slice(bytes).unwrap_or_default();
        let id = fields.get("id").and_then(|id| serde_json::from_str(id.get()).ok()).filter(is_id);
        Self { id: id.as_ref().map(to_json), is_request: fields.contains_key("method"), code, cause: cause.to_string() }
    }

    /// For the client that sent it.
    pub fn refusal(&self) -> Message {
        Message::error(
            self.id.as_deref().filter(|_| self.is_request),
            self.code,
            &format!("GATE refused the message: {}", self.cause),
        )
    }

    /// In place of a server's response. The cause is left out, since it could quote a result.
    pub fn stand_in(&self) -> Option<Message> {
        super::log(format_args!("the server sent something that is not a valid message: {}", self.cause));
        let id = self.id.as_deref().filter(|_| !self.is_request)?;
        Some(Message::error(Some(id), INTERNAL_ERROR, "the server's answer is not a valid message"))
    }
}

/// The next line that is not blank. Of one that is too long, only enough to tell so is kept.
pub fn read_line(reader: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    loop {
        let mut line = Vec::new();
        if reader.by_ref().take(MAX_MESSAGE_BYTES as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            return Ok(None);
        } else if line.len() > MAX_MESSAGE_BYTES && !line.ends_with(b"\n") {
            reader.skip_until(b'\n')?;
        }
        if !line.trim_ascii().is_empty() {
            return Ok(Some(line));
        }
    }
}

pub fn to_json(value: &Value) -> String {
    serde_json::to_string(&Exact(value)).unwrap_or_default()
}

pub fn from_json(json: Option<&str>) -> serde_json::Value {
    json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

fn check_shape(value: &Value) -> Result<(), &'static str> {
    if !matches!(value, Value::Map(_)) {
        return Err("a message is one JSON object; batches are not relayed");
    } else if value.get("jsonrpc").and_then(Value::as_str) != Some("2.0") {
        return Err("`jsonrpc` must be \"2.0\"");
    }
    let is_look_alike = |key: &str| {
        let folded =
            if key.is_ascii() { key.into() } else { std::borrow::Cow::Owned(key.to_uppercase().to_lowercase()) };
        JUDGED_KEYS.iter().any(|judged| *judged != key && judged.eq_ignore_ascii_case(&folded))
    };
    let judged = [Some(value), value.get("params"), value.get("result")];
    if judged
        .into_iter()
        .flatten()
        .any(|part| matches!(part, Value::Map(map) if map.iter().any(|(key, _)| is_look_alike(key))))
    {
        return Err("a key differs from one of the protocol's only in case");
    }
    match (value.get("method"), value.get("id"), value.get("result"), value.get("error")) {
        (Some(Value::Text(_)), id, None, None) if id.is_none_or(is_id) => Ok(()),
        (None, Some(id), Some(_), None | Some(Value::Null)) if is_id(id) => Ok(()),
        (None, _, None | Some(Value::Null), Some(_)) => Ok(()),
        _ => Err("it is not a request, a notification or a response"),
    }
}

fn is_id(id: &Value) -> bool {
    matches!(id, Value::Text(_)) || matches!(id, Value::Number(number) if number.as_i64().is_some())
}

fn edit(object: &str, path: &[&str], json: Option<&str>) -> Option<String> {
    let (key, rest) = path.split_first()?;
    let mut fields: IndexMap<String, &RawValue> = serde_json::from_str(object).ok()?;
    let new = if rest.is_empty() { json.map(str::to_owned) } else { Some(edit(fields.get(*key)?.get(), rest, json)?) };
    match &new {
        Some(new) => fields.insert((*key).to_owned(), serde_json::from_str(new).ok()?),
        None => fields.shift_remove(*key),
    };
    serde_json::to_string(&fields).ok()
}

/// The items of the list at `path`, as they were written.
pub fn raw_items<'a>(json: &'a str, path: &[&str]) -> Option<Vec<&'a str>> {
    let field = |json: &'a str, key: &&str| {
        Some(serde_json::from_str::<IndexMap<String, &'a RawValue>>(json).ok()?.get(*key)?.get())
    };
    let items: Vec<&RawValue> = serde_json::from_str(path.iter().try_fold(json, field)?).ok()?;
    Some(items.into_iter().map(RawValue::get).collect())
}
