//! Reads tools from schemas or traces.

use std::path::PathBuf;

use gate_core::Value;
use gate_core::text::{printable, quote};

use crate::Failure;
use crate::trace::Traces;

#[derive(Default)]
pub struct Tool {
    pub name: String,
    pub args: Vec<Arg>,
    /// Its server says that it changes or destroys something. Hints count only where they ask for more caution.
    pub changes: bool,
    pub destroys: bool,
}

pub struct Arg {
    pub name: String,
    pub shape: Shape,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// A boolean, or one of a fixed list.
    Choice,
    Number,
    /// A whole URL, with its scheme.
    Url,
    Other,
}

/// `listed` are schemas from a running server.
pub fn read(files: &[PathBuf], listed: &[Value]) -> Result<Vec<Tool>, Failure> {
    let mut tools = Vec::new();
    add_schemas(&mut tools, listed).map_err(|cause| Failure::Input(cause.into()))?;
    for path in files {
        let failure =
            |cause: &dyn ToString| Failure::Input(printable(&format!("{}: {}", path.display(), cause.to_string())));
        if path.extension().is_some_and(|ending| ending == "jsonl" || ending == "ndjson") || path.as_os_str() == "-" {
            let mut traces = Traces::open(path)?;
            while let Some(trace) = traces.read()? {
                for call in trace.steps.iter().map(|step| step.call()) {
                    add(
                        &mut tools,
                        call.tool(),
                        call.args().in_written_order().map(|(name, value)| (name.as_str(), shape_of_value(value))),
                    );
                }
            }
            continue;
        }
        let text = std::fs::read_to_string(path).map_err(|error| failure(&error))?;
        let document: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| failure(&format!("{error} (traces must end in .jsonl)")))?;
        let document = document.get("result").unwrap_or(&document);
        let Value::List(schemas) = document.get("tools").unwrap_or(document) else {
            return Err(failure(&"expected a list of tools, or an object with `tools` (traces must end in .jsonl)"));
        };
        add_schemas(&mut tools, schemas).map_err(|cause| failure(&cause))?;
    }
    match tools.iter().find(|tool| tool.name.contains(['*', '?']) || tool.name.contains("${")) {
        Some(tool) => {
            Err(Failure::Input(format!("the tool name {} would be read as a glob or a variable", quote(&tool.name))))
        }
        None => Ok(tools),
    }
}

fn add_schemas(tools: &mut Vec<Tool>, schemas: &[Value]) -> Result<(), &'static str> {
    for schema in schemas.iter().map(|schema| schema.get("function").unwrap_or(schema)) {
        let name = schema.get("name").and_then(Value::as_str).ok_or("a tool has no name")?;
        let input =
            ["inputSchema", "input_schema", "parameters"].iter().find_map(|key| schema.get(key)?.get("properties"));
        let properties = if let Some(Value::Map(properties)) = input { properties.clone() } else { Default::default() };
        let hint = |name| schema.get("annotations")?.get(name);
        if let Some(tool) = add(
            tools,
            name,
            properties.in_written_order().map(|(name, schema)| (name.as_str(), shape_of_schema(schema))),
        ) {
            tool.changes |= hint("readOnlyHint") == Some(&Value::Bool(false));
            tool.destroys |= hint("destructiveHint") == Some(&Value::Bool(true));
        }
    }
    Ok(())
}

fn add<'a, 'b>(
    tools: &'a mut Vec<Tool>,
    name: &str,
    args: impl Iterator<Item = (&'b str, Shape)>,
) -> Option<&'a mut Tool> {
    if !tools.iter().any(|tool| tool.name == name) {
        tools.push(Tool { name: name.to_owned(), ..Tool::default() });
    }
    let tool = tools.iter_mut().find(|tool| tool.name == name)?;
    for (name, shape) in args {
        match tool.args.iter_mut().find(|arg| arg.name == name) {
            Some(known) if known.shape != shape => known.shape = Shape::Other,
            Some(_) => {}
            None => tool.args.push(Arg { name: name.to_owned(), shape }),
        }
    }
    Some(tool)
}

fn shape_of_value(value: &Value) -> Shape {
    match value {
        Value::Bool(_) => Shape::Choice,
        Value::Number(_) => Shape::Number,
        Value::Text(text) if text.starts_with("https://") || text.starts_with("http://") => Shape::Url,
        _ => Shape::Other,
    }
}

fn shape_of_schema(schema: &Value) -> Shape {
    let text = |key| schema.get(key).and_then(Value::as_str);
    match (text("type"), schema.get("anyOf")) {
        (Some("boolean"), _) => Shape::Choice,
        (Some("integer" | "number"), _) => Shape::Number,
        _ if schema.get("enum").is_some() => Shape::Choice,
        _ if text("format") == Some("uri") => Shape::Url,
        (_, Some(Value::List(options))) => match &**options {
            [only, null] if null.get("type").and_then(Value::as_str) == Some("null") => shape_of_schema(only),
            _ => Shape::Other,
        },
        _ => Shape::Other,
    }
}
