//! The compiled policy.

mod compile;
mod lint;
mod problem;
mod schema;
mod services;
mod source;
mod tools;
mod typed;

use std::sync::Arc;
use std::time::Duration;

use smol_str::SmolStr;

pub use self::problem::{Diagnostic, PolicyError};
pub(crate) use self::problem::{Place, Problem};
pub use self::schema::{Mode, OnBlock};
pub use self::services::{ApprovalSettings, Pace, Recipient, Secret, Span, StoreSettings};
pub use self::source::{Environment, MAX_POLICY_BYTES, Source, expand_variables};
pub use self::tools::ToolRules;
pub(crate) use self::tools::{Grant, Pattern};
pub(crate) use self::typed::{Amount, Names, TextOr};
use crate::builtin::Builtin;
use crate::stages::flow::{Effect, Flow};
use crate::stages::scope::Scope;
use crate::stages::semantic::SemanticSettings;
pub(crate) use crate::stages::workflow::Workflow;
use crate::value::{Digest, Number};
use crate::verdict::{Stage, Stages};

#[derive(Debug)]
pub struct Policy {
    pub agent_id: SmolStr,
    pub mode: Mode,
    pub on_block: OnBlock,
    pub tenant_id: SmolStr,
    pub require_tenant: bool,
    pub timeout: Option<Duration>,
    pub stages: Stages,
    pub store: Option<StoreSettings>,
    pub approvals: ApprovalSettings,
    /// `None` while the stage is off.
    pub semantic: Option<SemanticSettings>,
    /// Of everything that bears on decisions.
    pub digest: Digest,
    pub(crate) budget: schema::ResourceBudget,
    pub(crate) scope: Scope,
    pub(crate) workflow: Option<Workflow>,
    /// `None` while the stage is off.
    pub(crate) flow: Option<Flow>,
    pub(crate) kappa: Number,
    pub(crate) max_sends: u64,
    unguarded: Vec<Pattern>,
    tools: tools::Tools,
}

impl Policy {
    pub fn compile(source: &Source, environment: Environment) -> Result<Self, PolicyError> {
        compile::compile(source, environment)
            .map_err(|problem| source.locate([problem]).next().unwrap_or_default().into())
    }

    pub fn rules(&self, tool: &str) -> Arc<ToolRules> {
        self.tools.rules(tool, self.workflow.as_ref())
    }

    pub fn grants(&self, tool: &str) -> bool {
        !self.stages.contains(Stage::Privilege) || self.rules(tool).grant == Grant::Allowed
    }

    /// For a front end that sees no end of a run: only the per-run limits that are written in `source` apply.
    pub fn without_default_limits(mut self, source: &Source) -> Self {
        let limits = [
            ("agent_profile.resource_budget.max_steps", &mut self.budget.max_steps),
            ("agent_profile.resource_budget.max_loops_per_phase", &mut self.budget.max_loops_per_phase),
            ("agent_profile.resource_budget.max_refusals", &mut self.budget.max_refusals),
            ("dcbf.max_sends", &mut self.max_sends),
        ];
        let unwritten = limits.into_iter().filter(|(path, _)| Place::of(path).find(&source.document).is_none());
        unwritten.for_each(|(_, limit)| *limit = u64::MAX);
        self
    }

    pub fn has_tenant_barriers(&self) -> bool {
        self.tools.barriers.iter().any(|barrier| barrier.is_per_tenant())
    }

    /// Whether a call of the tool may run the embedding model.
    pub fn scores(&self, rules: &ToolRules) -> bool {
        self.semantic.as_ref().is_some_and(|semantic| semantic.reads || rules.flow.effect != Some(Effect::Read))
    }

    pub fn limits_tokens(&self) -> bool {
        self.budget.max_tokens.is_some()
    }

    /// Whether the agent may have this tool, although it cannot be guarded.
    pub fn acknowledges(&self, tool: &str) -> bool {
        self.unguarded.iter().any(|pattern| pattern.matches(tool))
    }

    /// Compiles one built-in contract for the host to register, from a document such as `{sql: {max_rows: 10}}`.
    pub fn compile_builtin(source: &Source) -> Result<Arc<Builtin>, PolicyError> {
        compile::builtin(source).map_err(|problem| source.locate([problem]).next().unwrap_or_default().into())
    }

    /// Advice on what loads, but is probably not what its author meant.
    pub fn lint(&self, source: &Source) -> Vec<Diagnostic> {
        source.locate(lint::lint(self)).collect()
    }

    /// The JSON Schema of a policy file, for editors.
    pub fn json_schema() -> String {
        let settings = schemars::generate::SchemaSettings::draft07();
        format!("{:#}\n", settings.into_generator().into_root_schema_for::<schema::Config>().as_value())
    }

    pub(crate) fn granted(&self) -> impl Iterator<Item = &str> + Clone {
        let allowed = self.tools.allowed.iter().map(|pattern| pattern.text.as_str());
        allowed.filter(|tool| !self.tools.forbidden.iter().any(|pattern| pattern.matches(tool)))
    }
}
