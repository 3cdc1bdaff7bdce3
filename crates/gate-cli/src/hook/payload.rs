//! What a host sends. The three agree on nearly every name.

use std::io::Read;
use std::path::PathBuf;

use gate_core::text::printable;
use gate_core::{Call, Map, Value};

const MAX_BYTES: u64 = 128 << 20;
const SHELL_TOOLS: [&str; 2] = ["Bash", "run_shell_command"];
/// Gemini CLI puts the contents of each `@file` in the prompt, after this line.
const GEMINI_FILES: &str = "--- Content from referenced files ---";
const PATCH_HEADERS: [&str; 4] = ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];

#[derive(Clone, Copy, PartialEq)]
pub enum Event {
    Prompt,
    Before,
    After,
    Other,
}

pub struct Payload {
    pub event: Event,
    pub session: String,
    pub cwd: PathBuf,
    fields: Value,
}

impl Payload {
    pub fn read(input: impl Read) -> Result<Self, String> {
        let unreadable =
            |cause: &dyn std::fmt::Display| printable(&format!("GATE could not read the hook's input: {cause}"));
        let text = std::io::read_to_string(input.take(MAX_BYTES)).map_err(|error| unreadable(&error))?;
        if text.len() as u64 == MAX_BYTES {
            return Err(unreadable(&format!("it is over {} MiB", MAX_BYTES >> 20)));
        }
        let fields = Value::from_json(text.trim_start_matches('\u{feff}')).map_err(|error| unreadable(&error))?;
        let text = |name| {
            fields
                .get(name)
                .and_then(Value::as_str)
                .filter(|it| !it.is_empty())
                .ok_or_else(|| unreadable(&format!("it has no `{name}`")))
        };
        let event = match text("hook_event_name")? {
            "UserPromptSubmit" | "BeforeAgent" => Event::Prompt,
            "PreToolUse" | "BeforeTool" => Event::Before,
            "PostToolUse" | "PostToolUseFailure" | "AfterTool" => Event::After,
            _ => Event::Other,
        };
        if matches!(event, Event::Before | Event::After) {
            text("tool_name")?;
        }
        Ok(Self { event, session: text("session_id")?.to_owned(), cwd: text("cwd")?.into(), fields })
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.fields.get(name).filter(|value| **value != Value::Null)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_str()
    }

    /// Claude Code also sends notifications and other agents' messages as prompts. They are not the user's words.
    pub fn user_prompt(&self) -> Option<&str> {
        self.text("prompt")
            .and_then(|prompt| prompt.split(GEMINI_FILES).next())
            .filter(|_| matches!(self.text("source"), None | Some("user" | "sdk")) && self.get("agent_id").is_none())
    }

    pub fn call(&self) -> Call {
        let tool = self.text("tool_name").unwrap_or_default();
        let Some(Value::Map(args)) = self.get("tool_input") else {
            return self
                .get("tool_input")
                .map_or_else(|| Call::new(tool, Map::default()), |other| Call::from_value(tool, other));
        };
        match args.get("command").and_then(Value::as_str) {
            // The description runs nothing, and a model would word it anew when it repeats an approved call.
            Some(_) if SHELL_TOOLS.contains(&tool) => {
                let kept = args.in_written_order().filter(|(name, _)| *name != "description");
                Call::new(tool, Map::new(kept.map(|(name, value)| (name.clone(), value.clone()))).unwrap_or_default())
            }
            Some(patch) if tool == "apply_patch" => {
                let path = |line: &str| {
                    PATCH_HEADERS.iter().find_map(|header| Some(line.trim().strip_prefix(header)?.trim().into()))
                };
                Call::new(tool, args.with("paths", Value::List(patch.lines().filter_map(path).collect())))
            }
            _ => Call::new(tool, args.clone()),
        }
    }

    /// Where the call's relative paths start.
    pub fn folder(&self) -> PathBuf {
        let is_shell = self.text("tool_name").is_some_and(|tool| SHELL_TOOLS.contains(&tool));
        let given = self.get("tool_input").filter(|_| is_shell).and_then(|args| args.get("dir_path")?.as_str());
        self.cwd.join(given.unwrap_or("."))
    }

    /// Ties the event after a call to the one before it. Gemini CLI gives calls no id.
    pub fn ticket(&self, call: &Call) -> String {
        self.text("tool_use_id").map_or_else(|| call.digest().to_string(), str::to_owned)
    }

    /// `None` if the tool failed.
    pub fn result(&self) -> Option<Value> {
        let response = self.get("tool_response").unwrap_or(&Value::Null);
        let is_gemini = self.text("hook_event_name") == Some("AfterTool");
        let has_failed = self.text("hook_event_name") == Some("PostToolUseFailure")
            || response.get("isError") == Some(&Value::Bool(true))
            || (is_gemini && response.get("error").is_some_and(|error| *error != Value::Null));
        let result = response.get("llmContent").filter(|_| is_gemini).unwrap_or(response);
        match result {
            _ if has_failed => None,
            // An MCP tool's blocks come without their envelope.
            Value::List(blocks) if blocks.iter().any(|block| block.get("text").is_some()) => {
                Some(Value::Map(Map::default().with("content", result.clone())))
            }
            _ => Some(result.clone()),
        }
    }
}
