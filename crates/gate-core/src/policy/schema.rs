//! The policy as people write it. The doc comments become the JSON Schema's descriptions.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use super::services::{ApprovalSettings, Span, StoreSettings};
use super::typed::{Amount, Names, Switch, TextOr};
use crate::builtin::settings;
use crate::stages::barriers::{BarrierSettings, DcbfSettings};
use crate::stages::flow::{Effect, FlowSettings, Label, TrustedField};
use crate::stages::semantic::SemanticSettings;
use crate::verdict::Stage;

/// A GATE policy.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "GATE policy")]
pub struct Config {
    /// Where an editor finds this schema. GATE does not read it.
    #[serde(rename = "$schema")]
    pub _schema: Option<String>,
    /// The version of the policy format. There is only 1.
    #[schemars(range(min = 1, max = 1))]
    #[serde(rename = "version")]
    pub _version: Option<u64>,
    #[serde(default)]
    pub mode: Mode,
    #[serde(default)]
    pub on_block: OnBlock,
    /// The tenant of a run that names none.
    pub tenant_id: Option<String>,
    /// Refuse a run that names no tenant.
    #[serde(default)]
    pub require_tenant: bool,
    /// How long a run may take. No limit by default.
    pub timeout_seconds: Option<Amount>,
    /// The stages that run: all but `semantic` by default, which its own key turns on. Their order is fixed.
    pub enabled_checks: Option<Vec<Stage>>,
    /// A folder or a postgres:// URL. It turns on the audit log, durable approvals and durable conversations.
    pub store: Option<TextOr<StoreSettings>>,
    /// Another name for `store`.
    pub audit_log_path: Option<String>,
    #[serde(default)]
    pub approvals: ApprovalSettings,
    pub agent_profile: AgentProfile,
    /// Tools that run at the model's provider, which GATE cannot guard and the agent may have anyway. Names or globs.
    #[serde(default)]
    pub unguarded_tools: Vec<String>,
    /// Rules by tool name or glob. Every matching entry applies; none grants a tool.
    #[serde(default)]
    pub tools: IndexMap<String, Tool>,
    pub workflow: Option<Workflow>,
    #[serde(default)]
    pub flow: FlowSettings,
    /// Limits on what calls may add up to, by name.
    #[serde(default)]
    pub barriers: IndexMap<String, BarrierSettings>,
    #[serde(default)]
    pub dcbf: DcbfSettings,
    pub semantic: Option<Switch<SemanticSettings>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Refuse what the policy does not allow.
    #[default]
    Enforce,
    /// Decide and report, but never refuse.
    Observe,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnBlock {
    /// A refusal is an exception.
    #[default]
    Raise,
    /// A refusal is the tool's result, and the agent goes on.
    TellModel,
}

/// What the agent may use.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AgentProfile {
    pub agent_id: String,
    /// Names or globs. Nothing else grants a tool.
    pub allowed_tools: Vec<String>,
    /// Names or globs. They win over `allowed_tools`.
    #[serde(default)]
    pub forbidden_tools: Vec<String>,
    #[serde(default)]
    pub data_scope: DataScope,
    #[serde(default)]
    pub resource_budget: ResourceBudget,
}

/// The data that arguments may name. A list that is left out sets no limit; an empty one allows nothing.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DataScope {
    pub allowed_databases: Option<Vec<String>>,
    /// Tables by database. An allowed database with no entry here has all its tables in scope.
    pub allowed_tables: Option<IndexMap<String, Vec<String>>>,
    /// Hosts (`api.example.com`, `*.example.org`), each with an optional scheme, port and path prefix.
    pub allowed_api_endpoints: Option<Vec<String>>,
}

/// Limits on one run.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ResourceBudget {
    /// Admitted calls.
    pub max_steps: u64,
    /// How often one call may give the same result with no progress between, and how deep calls may nest.
    #[schemars(range(min = 1))]
    pub max_loops_per_phase: u64,
    /// Refusals in a row that end the run.
    #[schemars(range(min = 1))]
    pub max_refusals: u64,
    /// The sum of the admitted calls' `cost_usd`. No limit by default.
    pub max_cost_usd: Option<Amount>,
    /// Model tokens, where the framework reports them. No limit by default.
    pub max_tokens: Option<u64>,
}

impl Default for ResourceBudget {
    fn default() -> Self {
        Self { max_steps: 200, max_loops_per_phase: 5, max_refusals: 20, max_cost_usd: None, max_tokens: None }
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tool {
    /// What the tool does. The flow stage is on once some tool says, and then takes a tool that does not for a send.
    pub effect: Option<Effect>,
    /// How private its output is.
    #[serde(default)]
    pub label: Label,
    /// The arguments that pick a target, each with its kind. By default, all of a side effect's.
    pub sensitive_args: Option<IndexMap<String, String>>,
    /// The fields of its result that no outsider can set, each with its kind.
    #[serde(default)]
    pub trusted_output: IndexMap<String, TextOr<TrustedField>>,
    /// No outsider can write any of its output, so reading it starts no checks.
    pub trusted: Option<bool>,
    /// Words, or their beginnings, by which a user asks for this action.
    pub requested_by: Option<Names>,
    /// What one call costs, counted against `max_cost_usd`.
    pub cost_usd: Option<Amount>,
    /// The arguments that name tables or databases. By default they are recognised by their look.
    pub resource_args: Option<Vec<String>>,
    /// Named CEL expressions that must all be true.
    #[serde(default)]
    pub require: Rules,
    /// Named CEL expressions; a person must approve the call if one is true.
    #[serde(default)]
    pub escalate_if: Rules,
    /// Named CEL expressions on `result`; it is withheld unless all are true.
    #[serde(default)]
    pub ensure: Rules,
    pub sql: Option<Switch<settings::Sql>>,
    pub http: Option<Switch<settings::Http>>,
    pub email: Option<Switch<settings::Email>>,
    pub code: Option<Switch<settings::Code>>,
    pub shell: Option<Switch<settings::Shell>>,
    pub path: Option<Switch<settings::Path>>,
    pub admin: Option<Switch<settings::Admin>>,
}

pub type Rules = IndexMap<String, TextOr<Rule>>;

/// A rule with its own message.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// A CEL expression.
    pub expr: String,
    /// What the refusal says.
    pub message: Option<String>,
    /// Under `escalate_if`: how long the request may wait.
    pub expires: Option<Span>,
    /// Under `escalate_if`: how many different people must approve. 1 by default.
    #[schemars(range(min = 1, max = 5))]
    pub approvers: Option<u64>,
}

/// The order that calls must follow in a conversation. Tools that no state names are unconstrained.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Workflow {
    pub start: String,
    /// For each state, the tools allowed there and the state that each leads to.
    pub states: IndexMap<String, IndexMap<String, String>>,
}
