//! Keeps the records that `called`, `count` and `last_result` read, and answers from them.

use smol_str::SmolStr;

use crate::decision::Facts;
use crate::state::{Change, Key, PastCall, Record, StateError, ToolState, View};
use crate::value::{Digest, Value};

/// A way in which some expression looks a tool's calls up.
#[derive(Clone, Debug, PartialEq)]
pub struct Index {
    pub tool: SmolStr,
    /// Sorted argument names; none for a look-up by the tool alone.
    pub keys: Vec<SmolStr>,
    pub keeps_result: bool,
    fingerprint: u64,
}

impl Index {
    pub fn new(tool: SmolStr, keys: Vec<SmolStr>, keeps_result: bool) -> Self {
        let fingerprint = Digest::of(&Value::List(keys.iter().cloned().map(Value::Text).collect())).fingerprint();
        Self { tool, keys, keeps_result, fingerprint }
    }

    pub fn called(&self, view: &dyn View, values: &[Value]) -> Result<bool, StateError> {
        Ok(self.find(view, values)?.is_some())
    }

    pub fn last_result(&self, view: &dyn View, values: &[Value]) -> Result<Option<Value>, StateError> {
        self.find(view, values)?.map(|result| result.ok_or_else(|| self.dropped())).transpose()
    }

    /// `Some` if there was such a call, with its result if that was kept.
    fn find(&self, view: &dyn View, values: &[Value]) -> Result<Option<Option<Value>>, StateError> {
        let tool = view.tool(&self.tool)?;
        if self.keys.is_empty() && tool.succeeded > 0 {
            return Ok(Some(tool.last_result));
        }
        let unindexed = self.unindexed(&tool);
        if let Some(found) = view.matching(self.digest(unindexed, values.iter()))? {
            return Ok(Some(found));
        }
        let head = view.remembered()?;
        if tool.shrunk {
            return Err(self.dropped());
        }
        // Calls made under an earlier policy are only in the history.
        for position in (0..head.succeeded).rev().take_while(|_| unindexed > 0) {
            let call = view.past_call(position)?.filter(|call| call.tool == self.tool).and_then(|call| call.args);
            if call.is_some_and(|args| self.keys.iter().map(|key| args.get(key)).eq(values.iter().map(Some))) {
                return Ok(Some(None));
            }
        }
        Ok(None)
    }

    fn unindexed(&self, tool: &ToolState) -> u64 {
        tool.indexed.iter().find(|(index, _)| *index == self.fingerprint).map_or(tool.succeeded, |(_, calls)| *calls)
    }

    /// `unindexed` is part of it, so that records from before a gap in the index are not taken for the latest.
    fn digest<'a>(&'a self, unindexed: u64, values: impl ExactSizeIterator<Item = &'a Value>) -> Digest {
        let name = if unindexed == 0 { self.tool.clone() } else { format!("{}\0{unindexed}", self.tool).into() };
        Digest::of_call(&name, self.keys.iter().map(SmolStr::as_str).zip(values))
    }

    fn dropped(&self) -> StateError {
        StateError(format!("the details of earlier calls of {0} were not kept; call {0} again", self.tool))
    }
}

pub fn admit(facts: &Facts, change: &mut Change) -> Result<(), StateError> {
    let name = facts.call.tool();
    let mut tool = facts.view.tool(name)?;
    tool.admitted += 1;
    change.put(Key::Tool(name.clone()), Record::Tool(tool));
    Ok(())
}

pub fn record(facts: &Facts, result: &Value, change: &mut Change) -> Result<(), StateError> {
    let (name, args) = (facts.call.tool(), facts.call.args());
    let mut tool = facts.view.tool(name)?;
    tool.indexed = facts.rules.indexes.iter().map(|index| (index.fingerprint, index.unindexed(&tool))).collect();
    tool.succeeded += 1;
    tool.last_result = None;
    for index in &facts.rules.indexes {
        let result = index.keeps_result.then(|| result.clone());
        if index.keys.is_empty() {
            tool.last_result = result;
        } else if let Some(values) = index.keys.iter().map(|key| args.get(key)).collect::<Option<Vec<_>>>() {
            change.put(Key::Match(index.digest(index.unindexed(&tool), values.into_iter())), Record::Match(result));
        }
    }
    change.put(Key::Tool(name.clone()), Record::Tool(tool));

    let mut head = facts.view.head()?;
    let call = PastCall { tool: name.clone(), args: Some(args.clone()) };
    change.put(Key::History(head.succeeded), Record::History(call));
    head.succeeded += 1;
    change.put(Key::Head, Record::Head(head));
    Ok(())
}
