//! Tool definitions, as they were first seen or last accepted.

use gate_core::value::Digest;
use gate_core::{StateError, Value};
use serde::{Deserialize, Serialize};

use crate::audit::Event;
use crate::store::Database;

const PREFIX: &str = "pin/";

#[derive(Serialize, Deserialize)]
pub struct Pin {
    /// As a policy names it.
    pub tool: String,
    pub server: String,
    pub accepted: Value,
    /// What the server offers now, where that differs.
    pub changed: Option<Value>,
}

impl Pin {
    /// Names one change, so that what is accepted is what was read.
    pub fn change_id(&self) -> Option<String> {
        let change =
            Value::List([self.server.as_str().into(), self.tool.as_str().into(), self.changed.clone()?].into());
        Some(format!("{:016x}", Digest::of(&change).fingerprint()))
    }
}

impl Database {
    /// Whether the definition is the pinned one. A new tool is pinned, and a change is kept for someone to accept.
    pub fn check_pin(&self, server: &str, tool: &str, definition: &Value) -> Result<bool, StateError> {
        let row = format!("{PREFIX}{}", self.keys.hide(&[server, tool]));
        loop {
            let (old, version) = self.get::<Pin>(&row)?.unzip();
            let accepted = old.as_ref().map_or(definition, |pin| &pin.accepted).clone();
            let changed = (accepted != *definition).then(|| definition.clone());
            let holds = changed.is_none();
            if old.is_some_and(|old| old.changed == changed) {
                return Ok(holds);
            }
            let pin = Pin { tool: tool.into(), server: gate_core::mask::text(server).into(), accepted, changed };
            if self.save_pin(&row, version.unwrap_or(0), &pin, (!holds).then_some("tool changed"), None)? {
                return Ok(holds);
            }
        }
    }

    pub fn pins(&self) -> Result<Vec<Pin>, StateError> {
        let mut pins: Vec<Pin> =
            self.backend.scan(PREFIX, usize::MAX)?.iter().map(|row| self.unseal(row)).collect::<Result<_, _>>()?;
        pins.sort_by(|a, b| (&a.server, &a.tool).cmp(&(&b.server, &b.tool)));
        Ok(pins)
    }

    /// `None` if no tool has this change any more.
    pub fn accept_pin(&self, change_id: &str, approver: &str) -> Result<Option<Pin>, StateError> {
        for row in self.backend.scan(PREFIX, usize::MAX)? {
            let mut pin: Pin = self.unseal(&row)?;
            if pin.change_id().as_deref() == Some(change_id) {
                pin.accepted = pin.changed.take().unwrap_or_default();
                return Ok(self
                    .save_pin(&row.key, row.version, &pin, Some("tool accepted"), Some(approver))?
                    .then_some(pin));
            }
        }
        Ok(None)
    }

    fn save_pin(
        &self,
        row: &str,
        version: i64,
        pin: &Pin,
        news: Option<&str>,
        approver: Option<&str>,
    ) -> Result<bool, StateError> {
        let mut batch = self.batch();
        batch.expect(row, version);
        batch.put(None, row.to_owned(), pin)?;
        if let Some(decision) = news {
            let (tool, reason) = (Some(gate_core::mask::Masked(pin.tool.as_str())), Some(pin.server.clone()));
            batch.record(None, &Event { kind: "store", decision, tool, reason, approver, ..Event::default() })?;
        }
        batch.commit()
    }
}
