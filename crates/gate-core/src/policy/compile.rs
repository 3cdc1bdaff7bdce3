//! From the schema's types to a [`Policy`], with the checks that a schema cannot express.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::problem::{Place, Problem};
use super::source::{Environment, Source, without_services};
use super::tools::{Entry, Pattern, Tools};
use super::typed::{self, Amount, Switch, TextOr};
use super::{Policy, StoreSettings, schema};
use crate::builtin::{Builtin, DEFAULTS, Settings};
use crate::endpoint::Endpoint;
use crate::expr::Expr;
use crate::stages::barriers::Barrier;
use crate::stages::contracts::Rule;
use crate::stages::flow::{self, Effect, Field, Flow, Label, ToolFlow};
use crate::stages::scope::Scope;
use crate::stages::workflow::{Transition, Workflow};
use crate::text::{quote, suggest};
use crate::value::{Digest, Map, Number, Value};
use crate::verdict::{Stage, Stages};

const DEFAULT_TENANT: &str = "default";
const DEFAULT_STAGES: [Stage; 5] = [Stage::Privilege, Stage::Dfa, Stage::Contracts, Stage::Flow, Stage::Dcbf];

pub fn compile(source: &Source, environment: Environment) -> Result<Policy, Problem> {
    let document = source.expanded(environment)?;
    // A newer format's keys would be reported as typos, so the version goes first.
    if document.get("version").is_some_and(|version| *version != 1i64.into() && *version != "1".into()) {
        return Err(Place::of("version").problem("this GATE reads version 1 policies"));
    }
    let config: schema::Config = typed::read(&document)?;
    let profile = config.agent_profile;
    let budget = profile.resource_budget;
    for (key, limit) in [("max_loops_per_phase", budget.max_loops_per_phase), ("max_refusals", budget.max_refusals)] {
        if limit == 0 {
            return Err(Place::of("agent_profile.resource_budget").join(key).problem("it must be at least 1"));
        }
    }

    let store = match (config.store, config.audit_log_path) {
        (Some(_), Some(_)) => {
            return Err(Place::of("audit_log_path").problem("this is another name for `store`; keep one"));
        }
        (Some(TextOr::Full(store)), _) => Some(StoreSettings { folder: source.folder.clone(), ..store }),
        (Some(TextOr::Text(location)), _) | (_, Some(location)) => Some(StoreSettings::at(&location, &source.folder)),
        (None, None) => None,
    };
    if store.as_ref().is_some_and(|store| matches!(store.location.0.as_str(), "" | "true" | "false")) {
        return Err(Place::of("store").problem("expected a folder or a postgres:// URL"));
    }
    for (position, recipient) in config.approvals.notify.iter().enumerate() {
        recipient.check(&Place::of("approvals.notify").join(position))?;
    }

    let is_origin = |url: &String| {
        url::Url::parse(url).is_ok_and(|it| it.origin().ascii_serialization() == url.trim_end_matches('/'))
    };
    if !config.approvals.console_url.iter().all(is_origin) {
        return Err(
            Place::of("approvals.console_url").problem("expected a URL with no path, such as https://gate.example.com")
        );
    }

    let patterns = |names: &[String]| names.iter().map(|name| Pattern::new(name)).collect();
    let entries = config.tools.into_iter().map(|(name, tool)| entry(&name, tool, source).map(Arc::new));
    let entries: Vec<_> = entries.collect::<Result<_, _>>()?;
    let has_effects = entries.iter().any(|entry| entry.flow.effect.is_some());
    let stages = config.enabled_checks.unwrap_or(DEFAULT_STAGES.into());
    let mut semantic = config.semantic.unwrap_or(Switch::Plain(stages.contains(&Stage::Semantic))).settings();
    semantic.iter_mut().for_each(|semantic| semantic.folder = source.folder.clone());
    let stages = stages.into_iter().filter(|stage| *stage != Stage::Semantic && (*stage != Stage::Flow || has_effects));
    let stages: Stages = stages.chain(semantic.as_ref().map(|_| Stage::Semantic)).collect();
    let kappa = config.dcbf.kappa()?;
    let barriers =
        config.barriers.into_iter().map(|(name, written)| Barrier::compile(&name, written, &kappa).map(Arc::new));
    let barriers = barriers.collect::<Result<_, _>>()?;
    Ok(Policy {
        kappa,
        max_sends: config.dcbf.max_sends,
        agent_id: profile.agent_id.into(),
        mode: config.mode,
        on_block: config.on_block,
        tenant_id: config.tenant_id.as_deref().unwrap_or(DEFAULT_TENANT).into(),
        require_tenant: config.require_tenant,
        timeout: config.timeout_seconds.map(timeout).transpose()?,
        stages,
        flow: Some(Flow::compile(config.flow, entries.iter().any(|entry| entry.flow.label == Label::Secret))?)
            .filter(|_| stages.contains(Stage::Flow)),
        store,
        semantic,
        approvals: config.approvals,
        digest: Digest::of(&without_services(&document)),
        budget,
        scope: scope(&profile.data_scope)?,
        workflow: config.workflow.map(workflow).transpose()?,
        unguarded: patterns(&config.unguarded_tools),
        tools: Tools::new(
            patterns(&profile.allowed_tools),
            patterns(&profile.forbidden_tools),
            entries,
            barriers,
            defaults()?,
        ),
    })
}

fn timeout(seconds: Amount) -> Result<Duration, Problem> {
    const YEAR: Duration = Duration::from_secs(366 * 86_400);
    let duration = Duration::try_from_secs_f64(seconds.0.to_f64()).ok().filter(|d| !d.is_zero() && *d <= YEAR);
    duration.ok_or_else(|| {
        let problem = Place::of("timeout_seconds").problem("it must be more than 0 and at most a year");
        problem.with_help("remove the key for no limit")
    })
}

fn scope(written: &schema::DataScope) -> Result<Scope, Problem> {
    let place = Place::of("agent_profile.data_scope");
    if let (Some(databases), Some(tables)) = (&written.allowed_databases, &written.allowed_tables)
        && let Some(stray) = tables.keys().find(|name| !databases.iter().any(|db| db.eq_ignore_ascii_case(name)))
    {
        let problem = place.join("allowed_tables").join(stray).problem("this database is not in allowed_databases");
        return Err(problem.with_help(suggest(stray, databases.iter().map(String::as_str))));
    }
    let parse = |endpoints| Endpoint::parse_all(endpoints, &place.join("allowed_api_endpoints"));
    let endpoints = written.allowed_api_endpoints.as_deref().map(parse);
    let tables = written.allowed_tables.as_ref().map(|tables| tables.iter());
    Ok(Scope::new(written.allowed_databases.as_deref(), tables, endpoints.transpose()?))
}

pub fn builtin(source: &Source) -> Result<Arc<Builtin>, Problem> {
    let (mut builtins, _) = builtins(&mut typed::read(&source.document)?, &Place::default(), &source.folder)?;
    builtins.pop().ok_or_else(|| Problem::new("expected a built-in contract"))
}

/// The contracts that are on, and the keys of all that are mentioned.
fn builtins(
    tool: &mut schema::Tool,
    place: &Place,
    folder: &Path,
) -> Result<(Vec<Arc<Builtin>>, Vec<&'static str>), Problem> {
    type Written = Option<(&'static str, Option<Result<Arc<Builtin>, Problem>>)>;
    fn one<S: Settings>(switch: &mut Option<Switch<S>>, place: &Place, folder: &Path) -> Written {
        Some((S::KEY, switch.take()?.settings().map(|settings| Builtin::new(settings, &place.join(S::KEY), folder))))
    }
    let written = [
        one(&mut tool.sql, place, folder),
        one(&mut tool.http, place, folder),
        one(&mut tool.email, place, folder),
        one(&mut tool.code, place, folder),
        one(&mut tool.shell, place, folder),
        one(&mut tool.path, place, folder),
        one(&mut tool.admin, place, folder),
    ];
    let (keys, compiled): (Vec<_>, Vec<_>) = written.into_iter().flatten().unzip();
    Ok((compiled.into_iter().flatten().collect::<Result<_, _>>()?, keys))
}

fn defaults() -> Result<Vec<(&'static str, Arc<Builtin>)>, Problem> {
    let compile = |(tool, key): (&'static str, &str)| {
        let document = Map::new([(key.into(), Value::Bool(true))]).map(Value::Map).unwrap_or_default();
        Ok((tool, builtin(&Source::from_value(document))?))
    };
    DEFAULTS.into_iter().map(compile).collect()
}

fn entry(name: &str, mut tool: schema::Tool, source: &Source) -> Result<Entry, Problem> {
    let (builtins, replaced) = builtins(&mut tool, &Place::of("tools").join(name), &source.folder)?;
    let unexpanded = &source.document;
    let rules = |key: &str, rules: schema::Rules| {
        let place = Place::of("tools").join(name).join(key);
        let compile = |(name, written): (String, _)| rule(&name, written, key, &place.join(&name), unexpanded);
        rules.into_iter().map(compile).collect::<Result<_, _>>()
    };
    let sensitive = |(path, kind): (String, String)| Field::new(&path, TextOr::Text(kind));
    let flow = ToolFlow {
        effect: tool.effect,
        sends: tool.effect == Some(Effect::Send),
        label: tool.label,
        trusted: tool.trusted,
        sensitive: tool.sensitive_args.map(|args| args.into_iter().map(sensitive).collect()),
        output: tool.trusted_output.into_iter().map(|(path, field)| Field::new(&path, field)).collect(),
        requested_by: tool.requested_by.iter().map(|words| flow::stems(&words.0)).collect(),
    };
    Ok(Entry {
        flow,
        pattern: Pattern::new(name),
        cost: tool.cost_usd.map_or(Number::ZERO, |cost| cost.0),
        resource_args: tool.resource_args,
        builtins,
        replaced,
        require: rules("require", tool.require)?,
        escalate_if: rules("escalate_if", tool.escalate_if)?,
        ensure: rules("ensure", tool.ensure)?,
    })
}

fn rule(
    name: &str,
    written: TextOr<schema::Rule>,
    key: &str,
    place: &Place,
    unexpanded: &Value,
) -> Result<Rule, Problem> {
    let approvers = match &written {
        TextOr::Full(schema::Rule { approvers: Some(count), .. })
            if key != "escalate_if" || !(1..=5).contains(count) =>
        {
            return Err(place.join("approvers").problem("it goes under `escalate_if`, and is from 1 to 5"));
        }
        TextOr::Full(rule) => rule.approvers.unwrap_or(1),
        TextOr::Text(_) => 1,
    };
    let (text, message, expires, place) = match written {
        TextOr::Text(text) => (text, None, None, place.clone()),
        TextOr::Full(rule) if rule.expires.is_some() && key != "escalate_if" => {
            return Err(place.join("expires").problem("only a rule under `escalate_if` expires"));
        }
        TextOr::Full(rule) => (rule.expr, rule.message, rule.expires.map(|span| span.0), place.join("expr")),
    };
    let expr = Expr::compile(&text, key == "ensure")
        .map_err(|error| Problem { help: error.help, ..place.problem(error.message) })?;
    let source = place.find(unexpanded).and_then(Value::as_str).unwrap_or(&text);
    Ok(Rule {
        name: name.into(),
        expr,
        source: source.split_whitespace().collect::<Vec<_>>().join(" "),
        message,
        expires,
        approvers,
    })
}

fn workflow(written: schema::Workflow) -> Result<Workflow, Problem> {
    let known = |state: &str, place: Place| {
        if written.states.contains_key(state) {
            return Ok(state.into());
        }
        let help = suggest(state, written.states.keys().map(String::as_str));
        Err(place.problem(format!("unknown state {}", quote(state))).with_help(help))
    };
    let states = written.states.iter().map(|(state, transitions)| {
        let place = Place::of("workflow.states").join(state);
        let transition = |(tool, to): (&String, &String)| {
            Ok(Transition { tool: Pattern::new(tool), to: known(to, place.join(tool))? })
        };
        Ok((state.into(), transitions.iter().map(transition).collect::<Result<_, Problem>>()?))
    });
    let start = known(&written.start, Place::of("workflow.start"))?;
    Ok(Workflow { start, states: states.collect::<Result<_, Problem>>()? })
}
