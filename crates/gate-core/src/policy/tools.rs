//! Finds what the policy says about one tool.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::RwLock;
use smol_str::SmolStr;
use wildmatch::WildMatch;

use crate::builtin::Builtin;
use crate::stages::barriers::Barrier;
use crate::stages::contracts::Rule;
use crate::stages::flow::ToolFlow;
use crate::stages::history::Index;
use crate::stages::workflow::Workflow;
use crate::value::Number;

/// A model can invent names without end.
const MAX_CACHED_TOOLS: usize = 10_000;

/// Everything that applies to one tool.
#[derive(Debug)]
pub struct ToolRules {
    pub(crate) grant: Grant,
    pub(crate) cost: Number,
    pub(crate) resource_args: Option<Vec<String>>,
    pub(crate) entries: Vec<Arc<Entry>>,
    pub(crate) indexes: Vec<Index>,
    pub(crate) in_workflow: bool,
    pub(crate) flow: ToolFlow,
    pub(crate) barriers: Vec<Arc<Barrier>>,
    /// The contract that the tool's name brings with it, unless the policy replaces that.
    pub(crate) default_builtin: Option<Arc<Builtin>>,
}

impl ToolRules {
    /// `registered` is the host's choice for the tool, in place of its default contract.
    pub fn builtins<'a>(
        &'a self,
        registered: Option<&'a Option<Arc<Builtin>>>,
    ) -> impl Iterator<Item = &'a Arc<Builtin>> {
        self.entries.iter().flat_map(|entry| &entry.builtins).chain(registered.unwrap_or(&self.default_builtin))
    }

    pub fn has_barriers(&self) -> bool {
        !self.barriers.is_empty()
    }

    /// If so, a prompt that one person answers cannot stand in for the queue.
    pub fn may_need_several_approvers(&self) -> bool {
        self.entries.iter().flat_map(|entry| &entry.escalate_if).any(|rule| rule.approvers > 1)
    }

    pub fn checks_result(&self) -> bool {
        self.entries.iter().any(|entry| !entry.ensure.is_empty())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grant {
    Allowed,
    Forbidden,
    Unlisted,
}

/// One entry under `tools`.
#[derive(Debug)]
pub struct Entry {
    pub pattern: Pattern,
    pub cost: Number,
    pub resource_args: Option<Vec<String>>,
    pub builtins: Vec<Arc<Builtin>>,
    /// The kinds of default contract that this entry replaces or removes.
    pub replaced: Vec<&'static str>,
    pub flow: ToolFlow,
    pub require: Vec<Rule>,
    pub escalate_if: Vec<Rule>,
    pub ensure: Vec<Rule>,
}

impl Entry {
    /// Each rule with the key that it stands under.
    pub fn rules(&self) -> impl Iterator<Item = (&'static str, &Rule)> {
        let groups = [("require", &self.require), ("escalate_if", &self.escalate_if), ("ensure", &self.ensure)];
        groups.into_iter().flat_map(|(key, rules)| rules.iter().map(move |rule| (key, rule)))
    }
}

/// A tool's name, or a glob with `*` and `?`.
#[derive(Debug)]
pub struct Pattern {
    pub text: SmolStr,
    glob: Option<WildMatch>,
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        Self { text: text.into(), glob: text.contains(['*', '?']).then(|| WildMatch::new(text)) }
    }

    pub fn is_glob(&self) -> bool {
        self.glob.is_some()
    }

    pub fn matches(&self, tool: &str) -> bool {
        self.glob.as_ref().map_or(self.text == tool, |glob| glob.matches(tool))
    }
}

#[derive(Debug)]
pub struct Tools {
    pub allowed: Vec<Pattern>,
    pub forbidden: Vec<Pattern>,
    pub entries: Vec<Arc<Entry>>,
    pub barriers: Vec<Arc<Barrier>>,
    defaults: Vec<(&'static str, Arc<Builtin>)>,
    indexes: HashMap<SmolStr, Vec<Index>>,
    cache: RwLock<HashMap<SmolStr, Arc<ToolRules>>>,
}

impl Tools {
    pub fn new(
        allowed: Vec<Pattern>,
        forbidden: Vec<Pattern>,
        entries: Vec<Arc<Entry>>,
        barriers: Vec<Arc<Barrier>>,
        defaults: Vec<(&'static str, Arc<Builtin>)>,
    ) -> Self {
        let mut indexes = HashMap::<_, Vec<Index>>::default();
        let rules = entries.iter().flat_map(|entry| entry.rules()).map(|(_, rule)| &rule.expr);
        for index in
            rules.chain(barriers.iter().flat_map(|barrier| barrier.expressions())).flat_map(|expr| &expr.indexes)
        {
            let known = indexes.entry(index.tool.clone()).or_default();
            match known.iter_mut().find(|known| known.keys == index.keys) {
                Some(known) => known.keeps_result |= index.keeps_result,
                None => known.push(index.clone()),
            }
        }
        Self { allowed, forbidden, entries, barriers, defaults, indexes, cache: RwLock::default() }
    }

    pub fn grant(&self, tool: &str) -> Grant {
        let listed = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(tool));
        match (listed(&self.forbidden), listed(&self.allowed)) {
            (true, _) => Grant::Forbidden,
            (false, true) => Grant::Allowed,
            (false, false) => Grant::Unlisted,
        }
    }

    pub fn rules(&self, tool: &str, workflow: Option<&Workflow>) -> Arc<ToolRules> {
        if let Some(rules) = self.cache.read().get(tool) {
            return rules.clone();
        }
        let entries: Vec<_> = self.entries.iter().filter(|entry| entry.pattern.matches(tool)).cloned().collect();
        let add = |sum: Number, entry: &Arc<Entry>| sum.checked_add(&entry.cost).unwrap_or(sum);
        let default = self.defaults.iter().find(|(name, _)| *name == tool).map(|(_, builtin)| builtin);
        let rules = Arc::new(ToolRules {
            default_builtin: default
                .filter(|builtin| !entries.iter().any(|e| e.replaced.contains(&builtin.key)))
                .cloned(),
            grant: self.grant(tool),
            barriers: self
                .barriers
                .iter()
                .filter(|barrier| barrier.tools().any(|listed| listed.matches(tool)))
                .cloned()
                .collect(),
            flow: entries.iter().fold(ToolFlow::default(), |all, entry| all.merge(&entry.flow)),
            cost: entries.iter().fold(Number::ZERO, add),
            resource_args: entries.iter().filter_map(|e| e.resource_args.clone()).reduce(|a, b| [a, b].concat()),
            indexes: self.indexes.get(tool).cloned().unwrap_or_default(),
            in_workflow: workflow.is_some_and(|workflow| workflow.constrains(tool)),
            entries,
        });
        let mut cache = self.cache.write();
        if cache.len() >= MAX_CACHED_TOOLS {
            cache.clear();
        }
        cache.insert(tool.into(), rules.clone());
        rules
    }
}
