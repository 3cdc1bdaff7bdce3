//! The server's tools: their schemas, and whether they are still what was pinned.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use gate_core::text::{list, printable, quote};
use gate_core::value::Exact;
use gate_core::{Call, Code, Map, StateError, Value};
use jsonschema::Validator;
use parking_lot::RwLock;

use super::Proxy;

/// Everything in a definition that a model reads or a client acts on.
pub const PINNED_FIELDS: [&str; 5] = ["title", "description", "inputSchema", "outputSchema", "annotations"];
/// With one of these, a schema has its own say about names that `properties` does not list.
const OPEN_KEYWORDS: [&str; 9] = [
    "additionalProperties",
    "patternProperties",
    "unevaluatedProperties",
    "$ref",
    "allOf",
    "anyOf",
    "oneOf",
    "if",
    "dependentSchemas",
];

#[derive(Default)]
pub struct Catalog(RwLock<HashMap<String, Arc<Tool>>>);

pub struct Tool {
    pub schema: Value,
    is_pinned: bool,
    is_stale: AtomicBool,
    validator: OnceLock<Result<Validator, String>>,
}

impl Catalog {
    pub fn get(&self, name: &str) -> Option<Arc<Tool>> {
        self.0.read().get(name).cloned()
    }

    /// A changed tool is looked up afresh each time, since someone may have accepted it.
    pub fn is_settled(&self, name: &str) -> bool {
        self.0.read().get(name).is_some_and(|tool| tool.is_pinned && !tool.is_stale.load(Relaxed))
    }

    /// The definitions stay, for calls that are waiting for a person.
    pub fn mark_stale(&self) {
        self.0.read().values().for_each(|tool| tool.is_stale.store(true, Relaxed));
    }

    /// Takes a definition in, and says whether the client may see it.
    pub fn learn(&self, proxy: &Proxy, definition: &Value) -> Result<bool, StateError> {
        let Some(name) = definition.get("name").and_then(Value::as_str) else { return Ok(!proxy.enforces()) };
        let qualified = proxy.qualified(name);
        let is_granted = proxy.monitor.policy().grants(&qualified);
        let fields = PINNED_FIELDS.into_iter().filter_map(|field| Some((field, definition.get(field)?.clone())));
        let server = proxy.args.name.clone().unwrap_or_else(|| proxy.args.server.describe());
        let is_pinned = !is_granted || proxy.pins.check_pin(&server, &qualified, &Value::Map(Map::of(fields)))?;
        if !is_pinned {
            super::log(format_args!("the definition of {} has changed; see `gate pins list`", quote(&qualified)));
        }
        let schema = definition.get("inputSchema").cloned().unwrap_or(Value::Bool(true));
        self.0.write().insert(
            name.to_owned(),
            Arc::new(Tool { schema, is_pinned, is_stale: false.into(), validator: OnceLock::new() }),
        );
        Ok((is_granted && is_pinned) || !proxy.enforces())
    }
}

/// Marks a call that the tool's definition rules out. It is decided and recorded like any other.
pub fn vet(tool: Option<&Tool>, call: Call) -> Call {
    match tool {
        _ if call.defect().is_some() => call,
        None => call.with_defect(Code::ToolNotAllowed, "the server lists no such tool"),
        Some(Tool { is_pinned: false, .. }) => call.with_defect(
            Code::ToolChanged,
            "the tool's definition has changed since it was first seen; a person must accept that with `gate pins`",
        ),
        Some(tool) => match tool.fault(call.args()) {
            Some(fault) => call.with_defect(Code::InvalidArguments, printable(&fault)),
            None => call,
        },
    }
}

impl Tool {
    /// Nothing is converted, since a server that turned `"5"` into 5 would run what no rule had seen.
    fn fault(&self, args: &Map) -> Option<String> {
        let compile = || jsonschema::validator_for(&rounded(Exact(&self.schema))?).map_err(|error| error.to_string());
        let validator = match self.validator.get_or_init(compile) {
            Ok(validator) => validator,
            Err(cause) => return Some(format!("the tool's own schema is not valid: {}", quote(cause))),
        };
        let instance = match rounded(Exact(args)) {
            Ok(instance) => instance,
            Err(cause) => return Some(format!("the arguments cannot be checked against the tool's schema: {cause}")),
        };
        if let Err(error) = validator.validate(&instance) {
            return Some(format!(
                "args{} does not fit the tool's schema: {}",
                error.instance_path().as_str().replace('/', "."),
                error.masked()
            ));
        }
        // A server that ignores case could take `Path` in place of the `path` that was checked.
        let Some(Value::Map(known)) = self.schema.get("properties") else { return None };
        let is_open = known.is_empty() || OPEN_KEYWORDS.iter().any(|keyword| self.schema.get(keyword).is_some());
        let fold = |name: &str| name.to_uppercase().to_lowercase();
        let is_stray = |name: &str| {
            known.get(name).is_none() && (!is_open || known.iter().any(|(known, _)| fold(known) == fold(name)))
        };
        let (stray, _) = args.iter().find(|(name, _)| is_stray(name))?;
        Some(format!(
            "the tool has no argument {}; it takes: {}",
            quote(stray),
            list(known.in_written_order().map(|(name, _)| name))
        ))
    }
}

/// The validator takes a number beyond 64 bits as a float, and so none beyond a float's range.
fn rounded(value: impl serde::Serialize) -> Result<serde_json::Value, String> {
    serde_json::to_value(value).map_err(|error| error.to_string())
}
