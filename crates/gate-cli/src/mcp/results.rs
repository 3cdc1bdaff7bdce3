//! Judges what the server sends.

use gate_core::{Call, Value};
use gate_runtime::{Permit, Returned, Run};
use serde_json::json;

use super::message::{INTERNAL_ERROR, Message, raw_items, to_json};
use super::relay::{Expected, Relay, Running, refusal, tool_error};

impl Relay {
    /// What the client gets in its place, if anything. A response that nobody waits for has no check, and is dropped.
    pub fn pass_back(&self, message: Message) -> Option<Message> {
        match message.method() {
            Some(_) if self.link.questions.owns(message.at(&["id"]).and_then(Value::as_str)) => None,
            Some("notifications/tools/list_changed") => {
                self.link.catalog.mark_stale();
                Some(message)
            }
            Some(method) if method.starts_with("notifications/tasks") => {
                let task = message.param("taskId").map(to_json).unwrap_or_default();
                Some(self.check_task(message, &task, &["params", "result"]))
            }
            Some(_) => Some(message),
            None if message.id.is_none() => {
                message.at(&["result"]).is_none_or(|result| *result == Value::Null).then_some(message)
            }
            None => Some(match self.close(message.response_id())?.expected {
                Expected::Nothing => message,
                Expected::Tools => self.hide_tools(message),
                Expected::Result(running) => self.finish(message, *running),
                Expected::Task(task, path) => self.check_task(message, &task, path),
            }),
        }
    }

    /// An error for each request that will get no answer now.
    pub fn fail_open_requests(&self, cause: &str) -> Vec<Message> {
        self.open.lock().drain().map(|(id, _)| Message::error(Some(&id), INTERNAL_ERROR, cause)).collect()
    }

    fn hide_tools(&self, message: Message) -> Message {
        const PATH: [&str; 2] = ["result", "tools"];
        let tools = message.at(&PATH).map(Value::items).unwrap_or_default();
        let shown: Result<Vec<_>, _> =
            tools.iter().map(|tool| self.link.catalog.learn(&self.link.proxy, tool)).collect();
        match shown {
            Err(cause) => Message::error(message.id.as_deref(), INTERNAL_ERROR, &cause.0),
            Ok(shown) if !shown.contains(&false) => message,
            Ok(shown) => {
                let written = raw_items(&message.text, &PATH).unwrap_or_default().into_iter().zip(shown);
                let kept =
                    written.filter_map(|(tool, is_shown)| is_shown.then_some(tool)).collect::<Vec<_>>().join(",");
                message.with(&PATH, Some(&format!("[{kept}]")))
            }
        }
    }

    fn finish(&self, message: Message, mut running: Running) -> Message {
        let field = |name| message.at(&["result", name]).filter(|value| **value != Value::Null);
        // Whatever it calls itself, a response with output is a result.
        let is_final =
            field("structuredContent").is_some() || field("content").is_some_and(|content| !content.items().is_empty());
        let task = field("task").and_then(|task| task.get("taskId")).or(field("taskId"));
        if !is_final && field("resultType").and_then(Value::as_str) == Some("input_required") {
            let state = field("requestState").and_then(Value::as_str).unwrap_or_default();
            self.link.paused.put(format!("{} {state}", running.proposed), running);
            message
        } else if let Some(task) = task.filter(|_| !is_final).map(to_json) {
            self.link.tasks.put(task.clone(), running);
            self.check_task(message, &task, &["result", "result"])
        } else {
            check(message, &["result"], &running.run, &running.call, running.permit.take())
        }
    }

    fn check_task(&self, message: Message, task: &str, path: &[&str]) -> Message {
        if message.at(path).is_none_or(|result| *result == Value::Null) {
            return message;
        }
        let mut tasks = self.link.tasks.0.lock();
        let found =
            tasks.get_mut(task).map(|running| (running.run.clone(), running.call.clone(), running.permit.take()));
        drop(tasks);
        match found {
            Some((run, call, permit)) => check(message, path, &run, &call, permit),
            None if !self.link.proxy.enforces() => message,
            None => {
                let error = tool_error("GATE did not see this task start, so its result is withheld", true);
                message.with(path, Some(&error.to_string()))
            }
        }
    }
}

fn check(message: Message, path: &[&str], run: &Run, call: &Call, permit: Option<Permit>) -> Message {
    let result =
        message.at(path).filter(|result| **result != Value::Null && result.get("isError") != Some(&Value::Bool(true)));
    let returned = result.map_or(Returned::Error, Returned::Mcp);
    let verdict = match permit {
        Some(permit) => run.report(permit, returned, None),
        None => run.check_only(call, returned, None),
    };
    if !verdict.is_allowed() && result.is_some() {
        let is_stateless = result.is_some_and(|result| result.get("resultType").is_some());
        return message.with(path, Some(&refusal(&verdict, call, is_stateless).to_string()));
    }
    let Some(notice) = verdict.notice else { return message };
    let (path, notice) = ([path, &["content"]].concat(), json!({"type": "text", "text": notice}).to_string());
    let blocks = [raw_items(&message.text, &path).unwrap_or_default(), vec![&notice]].concat().join(",");
    message.with(&path, Some(&format!("[{blocks}]")))
}
