//! How the hosts differ: their answers, their events and their settings files.

use std::convert::Infallible;
use std::path::{Path, PathBuf};

use gate_core::{Map, Value};
use serde_json::json;

use super::payload::Payload;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Host {
    ClaudeCode,
    Codex,
    Gemini,
}

/// None says "allow", which would skip the host's own permission prompt.
pub enum Answer {
    Nothing,
    Rewrite(Map),
    Ask(String, Option<Map>),
    Deny(String),
    Notice(String),
    Withhold(String),
}

/// Every file that can add or switch off a hook, by the variable that moves its folder for a user.
const SETTINGS: [(&str, &str, &[&str]); 3] = [
    (".claude", "CLAUDE_CONFIG_DIR", &["settings.json", "settings.local.json"]),
    (".codex", "CODEX_HOME", &["hooks.json", "config.toml"]),
    (".gemini", "", &["settings.json", "trustedFolders.json"]),
];

impl Host {
    pub fn name(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude-code",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
        }
    }

    /// Codex takes `ask` for a broken hook, and runs the call.
    pub fn can_ask(self) -> bool {
        self == Self::ClaudeCode
    }

    pub fn events(self) -> &'static [&'static str] {
        match self {
            Self::ClaudeCode => &["UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure"],
            Self::Codex => &["UserPromptSubmit", "PreToolUse", "PostToolUse"],
            Self::Gemini => &["BeforeAgent", "BeforeTool", "AfterTool"],
        }
    }

    pub fn entry(self, command: &str) -> serde_json::Value {
        match self {
            Self::ClaudeCode => json!({"type": "command", "command": command, "timeout": 60, "onFailure": "block"}),
            Self::Codex => json!({"type": "command", "command": command, "timeout": 60}),
            Self::Gemini => json!({"type": "command", "command": command, "timeout": 60_000, "name": "gate"}),
        }
    }

    /// The command has this machine's paths in it, so a project gets Claude Code's local file.
    pub fn settings_file(self, for_user: bool) -> Option<PathBuf> {
        let [claude, codex, gemini] = SETTINGS;
        let ((folder, variable, _), file) = match self {
            Self::ClaudeCode => (claude, if for_user { "settings.json" } else { "settings.local.json" }),
            Self::Codex => (codex, "hooks.json"),
            Self::Gemini => (gemini, "settings.json"),
        };
        let own = || std::env::var_os(variable).map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(folder)));
        Some(if for_user { own()? } else { Path::new(folder).to_owned() }.join(file))
    }

    pub fn write(self, answer: Answer, payload: &Payload) -> Option<Value> {
        let event = ("hookEventName", payload.get("hook_event_name").cloned());
        let specific = |fields: &[Field]| {
            object(&[("hookSpecificOutput", Some(object(&[fields, std::slice::from_ref(&event)].concat())))])
        };
        let permission = |decision: &str, reason: &str, args: Option<Map>| {
            specific(&[
                text("permissionDecision", decision),
                text("permissionDecisionReason", reason),
                ("updatedInput", args.map(Value::Map)),
            ])
        };
        Some(match (self, answer) {
            (_, Answer::Nothing) => return None,
            (_, Answer::Notice(notice)) => specific(&[text("additionalContext", &notice)]),
            (Self::Gemini, Answer::Rewrite(args)) => specific(&[("tool_input", Some(Value::Map(args)))]),
            (_, Answer::Rewrite(args)) => specific(&[("updatedInput", Some(Value::Map(args)))]),
            (Self::ClaudeCode, Answer::Ask(reason, args)) => permission("ask", &reason, args),
            (Self::Gemini, Answer::Deny(reason) | Answer::Ask(reason, _) | Answer::Withhold(reason)) => {
                object(&[text("decision", "deny"), text("reason", &reason)])
            }
            (_, Answer::Deny(reason) | Answer::Ask(reason, _)) => permission("deny", &reason, None),
            (Self::Codex, Answer::Withhold(reason)) => object(&[text("decision", "block"), text("reason", &reason)]),
            (Self::ClaudeCode, Answer::Withhold(reason)) => {
                let is_mcp = payload.text("tool_name").is_some_and(|tool| tool.starts_with("mcp__"));
                let blocks = || Value::List([object(&[text("type", "text"), text("text", &reason)])].into());
                let output = payload.get("tool_response").map(|it| if is_mcp { blocks() } else { blank(it) });
                specific(&[("updatedToolOutput", output), text("additionalContext", &reason)])
            }
        })
    }
}

/// One with no value is left out.
type Field = (&'static str, Option<Value>);

fn text(name: &'static str, text: &str) -> Field {
    (name, Some(text.into()))
}

fn object(fields: &[Field]) -> Value {
    Value::Map(Map::of(fields.iter().filter_map(|(name, value)| Some((*name, value.clone()?)))))
}

pub fn settings_files(projects: &[PathBuf]) -> impl Iterator<Item = PathBuf> + use<> {
    let in_folders = |(folder, variable, files): (&str, &str, &[&str])| {
        let folders =
            projects.iter().map(|project| project.join(folder)).chain(std::env::var_os(variable).map(PathBuf::from));
        folders.flat_map(|folder| files.iter().map(move |file| folder.join(file))).collect::<Vec<_>>()
    };
    SETTINGS.map(in_folders).into_iter().flatten()
}

/// Claude Code ignores a replacement that has not the shape of its own tool's output.
fn blank(value: &Value) -> Value {
    const TAGS: [&str; 3] = ["type", "mode", "status"];
    match value {
        Value::Text(_) => "[withheld]".into(),
        Value::List(_) => Value::List([].into()),
        Value::Number(_) => 0i64.into(),
        Value::Map(map) => {
            let is_tag = |key: &str, value: &Value| TAGS.contains(&key) && value.size() < 40;
            let Ok(blanked) = map.try_map(|key, value| {
                Ok::<_, Infallible>(if is_tag(key, value) { value.clone() } else { blank(value) })
            });
            Value::Map(blanked)
        }
        other => other.clone(),
    }
}
