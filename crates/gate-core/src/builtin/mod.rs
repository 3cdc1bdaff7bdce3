//! Built-in contracts. They parse an argument and depend on no state, so each call is inspected once, before the
//! commit protocol starts.

mod admin;
mod code;
mod email;
mod http;
mod path;
mod shell;
mod sql;

use std::path::Path;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

pub use self::http::{Resolver, check_addresses};
pub use self::sql::cut_notice;
use crate::call::Call;
use crate::files::Files;
use crate::policy::{Grant, Mode, Names, Place, Policy, Problem, ToolRules};
use crate::protected::Protected;
use crate::stages::flow::Effect;
use crate::stages::scope::Scope;
use crate::value::{Map, Value};
use crate::verdict::{Code, Finding, Stage};

/// More findings than this would not be read.
const MAX_FINDINGS: usize = 50;

/// Each contract's settings, as they stand in a policy.
pub(crate) mod settings {
    pub use super::admin::Settings as Admin;
    pub use super::code::Settings as Code;
    pub use super::email::Settings as Email;
    pub use super::http::Settings as Http;
    pub use super::path::Settings as Path;
    pub use super::shell::Settings as Shell;
    pub use super::sql::Settings as Sql;
}

/// The tools that have a contract unless the policy or the host says otherwise.
pub const DEFAULTS: [(&str, &str); 5] = [
    ("sql_query", "sql"),
    ("http_request", "http"),
    ("send_email", "email"),
    ("code_execute", "code"),
    ("admin_tool", "admin"),
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnFail {
    #[default]
    Block,
    /// Ask a person. Input that cannot be parsed is still blocked.
    Escalate,
}

pub(crate) trait Contract: std::fmt::Debug + Send + Sync {
    fn inspect(&self, args: &Map, world: &World, report: &mut Report);
}

/// A contract's settings, which compile to it.
pub(crate) trait Settings: Default {
    /// The key in a policy.
    const KEY: &str;
    /// The class in Python.
    const CLASS: &str;

    fn on_fail(&self) -> OnFail;

    /// Whether a call that passes can do nothing but read.
    fn only_reads(&self) -> bool {
        false
    }

    /// Whether it says, for each call, what that does.
    fn tells_effect(&self) -> bool {
        false
    }

    /// Relative paths start at `folder`.
    fn compile(self, place: &Place, folder: &Path) -> Result<Box<dyn Contract>, Problem>;
}

/// What a contract may look at beside the arguments.
pub(crate) struct World<'a> {
    pub scope: &'a Scope,
    pub files: &'a dyn Files,
    pub protected: &'a Protected,
    /// What the policy says that the tool does.
    pub effect: Option<Effect>,
}

#[derive(Debug)]
pub struct Builtin {
    pub key: &'static str,
    pub(crate) only_reads: bool,
    pub(crate) tells_effect: bool,
    class: &'static str,
    on_fail: OnFail,
    contract: Box<dyn Contract>,
}

impl Builtin {
    pub(crate) fn new<S: Settings>(settings: S, place: &Place, folder: &Path) -> Result<Arc<Self>, Problem> {
        let (on_fail, only_reads) = (settings.on_fail(), settings.only_reads());
        Ok(Arc::new(Self {
            key: S::KEY,
            only_reads,
            tells_effect: settings.tells_effect(),
            class: S::CLASS,
            on_fail,
            contract: settings.compile(place, folder)?,
        }))
    }
}

/// What the built-in contracts made of a call.
#[derive(Clone, Debug, Default)]
pub struct Inspection {
    pub findings: Vec<Finding>,
    /// The call as it must be dispatched, if that differs from how it was proposed.
    pub rewritten: Option<Call>,
    /// The row limit that the rewriting added.
    pub row_limit: Option<u64>,
    /// Names that must resolve to public addresses.
    pub hosts: Vec<String>,
    /// What a contract knows the call to do.
    pub effect: Option<Effect>,
    /// A contract keeps it inside its roots, or else holds it, and the policy asks no provenance for that.
    pub is_local_work: bool,
}

/// `registered` is the host's choice for the tool, in place of its default contract.
pub fn inspect(
    policy: &Policy,
    rules: &ToolRules,
    registered: Option<&Option<Arc<Builtin>>>,
    call: &Call,
    files: &dyn Files,
    protected: &Protected,
) -> Inspection {
    let mut inspection = Inspection::default();
    let enforced = policy.mode == Mode::Enforce;
    let doomed = call.defect().is_some() || (rules.grant != Grant::Allowed && policy.stages.contains(Stage::Privilege));
    if doomed || !policy.stages.contains(Stage::Contracts) {
        return inspection;
    }
    for builtin in rules.builtins(registered) {
        let current = inspection.rewritten.as_ref().unwrap_or(call);
        let mut report = Report::default();
        builtin.contract.inspect(
            current.args(),
            &World { scope: &policy.scope, files, protected, effect: rules.flow.effect },
            &mut report,
        );

        if let Some((arg, query, rows)) = report.limited.filter(|_| enforced) {
            inspection.rewritten = Some(Call::new(call.tool(), current.args().with(&arg, query.as_str().into())));
            inspection.row_limit = Some(rows);
        }
        let only_reads = (builtin.only_reads && report.faults.is_empty()).then_some(Effect::Read);
        inspection.effect = inspection.effect.max(report.effect).max(only_reads);
        inspection.is_local_work |= report.effect.is_some();
        inspection.hosts.append(&mut report.hosts);
        inspection.findings.extend(report.faults.into_iter().map(|(check, code, reason)| Finding {
            contract: Some(builtin.class.into()),
            escalates: code == Code::PreconditionFailed && builtin.on_fail == OnFail::Escalate,
            ..Finding::new(Stage::Contracts, code, reason).by_rule(format!("{}.{check}", builtin.key))
        }));
    }
    inspection
}

/// Every fault is reported, not only the first: an approval waives only what the approver was shown.
#[derive(Default)]
pub(crate) struct Report {
    faults: Vec<(&'static str, Code, String)>,
    /// Repeats included.
    seen: usize,
    /// An argument, its new text and the row limit in it.
    limited: Option<(String, String, u64)>,
    /// Under `local_work`.
    effect: Option<Effect>,
    hosts: Vec<String>,
}

impl Report {
    fn refuse(&mut self, check: &'static str, reason: impl Into<String>) {
        self.add(check, Code::PreconditionFailed, reason.into());
    }

    /// Nobody is asked about this.
    fn protect(&mut self, what: impl std::fmt::Display) {
        self.add("protected", Code::Protected, format!("{what} controls GATE itself, so only a person may touch it"));
    }

    fn note_effect(&mut self, effect: Effect) {
        self.effect = self.effect.map(|so_far| so_far.max(effect));
    }

    /// The input could not be checked at all.
    fn unreadable(&mut self, check: &'static str, reason: impl Into<String>) {
        self.add(check, Code::PreconditionError, reason.into());
    }

    fn add(&mut self, check: &'static str, code: Code, reason: String) {
        if self.is_full() {
            return;
        }
        self.seen += 1;
        if self.is_full() {
            self.faults.push((check, Code::PreconditionError, "it has too many faults".into()));
        } else if !self.faults.iter().any(|fault| fault.2 == reason) {
            self.faults.push((check, code, reason));
        }
    }

    fn is_full(&self) -> bool {
        self.seen > MAX_FINDINGS
    }

    /// The text in each named argument, which may be a list. A missing argument or any other value is a fault.
    fn texts<'a>(&mut self, args: &'a Map, names: &Names) -> Vec<&'a str> {
        let mut texts = Vec::new();
        for name in &names.0 {
            let values = match argument(args, name) {
                Some(Value::List(items)) => items,
                Some(value) => std::slice::from_ref(value),
                None => &[][..],
            };
            if argument(args, name).is_none() {
                self.missing(name);
            }
            texts.extend(values.iter().filter_map(|value| self.as_text(name, value)));
        }
        texts
    }

    fn text<'a>(&mut self, args: &'a Map, name: &str) -> Option<&'a str> {
        let value = argument(args, name);
        if value.is_none() {
            self.missing(name);
        }
        self.as_text(name, value?)
    }

    fn as_text<'a>(&mut self, name: &str, value: &'a Value) -> Option<&'a str> {
        if value.as_str().is_none() {
            self.unreadable("arg", format!("args.{name} is {}, not text", value.kind()));
        }
        value.as_str()
    }

    fn missing(&mut self, name: &str) {
        self.unreadable("arg", format!("args.{name} is missing; the contract's `arg` setting names what it checks"));
    }
}

/// `name` may be a dotted path into a nested argument.
fn argument<'a>(args: &'a Map, name: &str) -> Option<&'a Value> {
    args.get(name).or_else(|| {
        let (first, rest) = name.split_once('.')?;
        rest.split('.').try_fold(args.get(first)?, Value::get)
    })
}

/// Parsers recurse on their input, and so does dropping what they return. Untouched stack costs no memory.
fn with_stack<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    const BASE_BYTES: usize = 512 << 10;
    let bytes = BASE_BYTES + if cfg!(debug_assertions) { bytes * 16 } else { bytes };
    stacker::maybe_grow(bytes, bytes, work)
}
