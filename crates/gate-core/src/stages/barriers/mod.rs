//! The barrier stage. A barrier is a function h of the state, which is safe while h >= 0. A call is admitted only if
//! h(next) - h(now) >= -kappa * h(now) for each. For a total, h is what is left of its limit.

mod meter;
mod settings;

pub use self::meter::Meter;
pub use self::settings::{Barrier, BarrierSettings, DcbfSettings};
use self::settings::{Bound, Per, Shape};
use crate::builtin::OnFail;
use crate::decision::{Facts, HostCheck, Stop};
use crate::expr::Expr;
use crate::policy::Pattern;
use crate::stages::contracts;
use crate::state::{Change, FORGOTTEN, Key, PastCall, Record, RunState, StateError};
use crate::text::{list, quote};
use crate::value::{Digest, Number, Repr, Value};
use crate::verdict::{Code, Finding, Stage};

const MAX_KEYS: usize = 1_000;
/// A total with thousands of digits could no longer be compared, and would refuse every later call.
const MAX_DIGITS: i64 = 40;

/// The condition, for any barrier. A call that takes nothing passes even one that is already overdrawn.
pub fn holds(now: &Number, next: &Number, kappa: &Number) -> bool {
    now.checked_sub(next)
        .zip(kappa.checked_mul(now))
        .is_some_and(|(taken, allowed)| taken <= allowed || taken <= Number::ZERO)
}

pub fn check(facts: &Facts, run: &RunState, host: HostCheck, escalations: &mut Vec<Finding>) -> Result<(), Stop> {
    let mut report = |finding: Finding| {
        if !finding.escalates {
            return Err(Stop::from(finding));
        }
        escalations.push(finding);
        Ok(())
    };
    budgets(facts, run).map_or(Ok(()), &mut report)?;
    for barrier in &facts.rules.barriers {
        if let Some(reason) = (Usage { facts, run, barrier }).fault()? {
            let finding = Finding::new(Stage::Dcbf, Code::BarrierReached, reason).by_rule(barrier.name.clone());
            report(Finding { escalates: barrier.on_fail == OnFail::Escalate, ..finding })?;
        }
    }
    host().map_or(Ok(()), report)
}

/// A call stays charged whatever becomes of it.
pub fn admit(facts: &Facts, run: &mut RunState, change: &mut Change) -> Result<(), StateError> {
    run.sends += u64::from(facts.rules.flow.sends);
    for barrier in facts.rules.barriers.iter().filter(|_| facts.policy.stages.contains(Stage::Dcbf)) {
        let charged = match (Usage { facts, run, barrier }).charged() {
            Err(Stop::State(error)) => return Err(error),
            // Only observe mode admits a call that cannot be measured.
            charged => charged.unwrap_or_default(),
        };
        for (id, meter) in charged {
            match barrier.per {
                Per::Run => {
                    run.meters.retain(|(other, _)| *other != id);
                    run.meters.push((id, meter));
                }
                Per::Conversation => change.put(Key::Meter(id), Record::Meter(meter)),
                Per::Tenant => change.put(Key::TenantMeter(id), Record::Meter(meter)),
            }
        }
    }
    if facts.has_host_barriers {
        let mut head = facts.view.head()?;
        let call = PastCall { tool: facts.call.tool().clone(), args: Some(facts.call.args().clone()) };
        change.put(Key::Admitted(head.admitted), Record::History(call));
        head.admitted += 1;
        change.put(Key::Head, Record::Head(head));
    }
    Ok(())
}

/// The barriers that every run has.
fn budgets(facts: &Facts, run: &RunState) -> Option<Finding> {
    let (policy, cost) = (facts.policy, &facts.rules.cost);
    let finding = |rule, reason: String| Some(Finding::new(Stage::Dcbf, Code::BarrierReached, reason).by_rule(rule));
    if let Some(limit) = policy.budget.max_cost_usd.as_ref().filter(|_| *cost > Number::ZERO)
        && !fits(cost, &run.cost, &limit.0, &policy.kappa)
    {
        return finding("max_cost_usd", describe(cost, &run.cost, &limit.0, &policy.kappa));
    }
    match policy.budget.max_tokens {
        _ if run.steps >= policy.budget.max_steps => finding("max_steps", "the run has no steps left".into()),
        Some(limit) if run.tokens > limit => {
            finding("max_tokens", format!("the run has used {} tokens of {limit}", run.tokens))
        }
        _ if facts.rules.flow.sends && run.sends >= policy.max_sends => {
            finding("max_sends", format!("the run has already sent {} times", policy.max_sends))
                .map(|finding| finding.escalating(None))
        }
        _ => None,
    }
}

fn fits(amount: &Number, total: &Number, limit: &Number, kappa: &Number) -> bool {
    limit.checked_sub(total).is_some_and(|left| left.checked_sub(amount).is_some_and(|next| holds(&left, &next, kappa)))
}

fn describe(amount: &Number, total: &Number, limit: &Number, kappa: &Number) -> String {
    let left = limit.checked_sub(total).filter(|left| *left > Number::ZERO).unwrap_or_default();
    let share = kappa.checked_mul(&left).filter(|share| *share != left);
    let share = share.map_or(String::new(), |share| format!(", of which one call may use {share}"));
    format!("the call would use {amount}, and {left} of {limit} is left{share}")
}

/// One call against one barrier.
struct Usage<'a> {
    facts: &'a Facts<'a>,
    run: &'a RunState,
    barrier: &'a Barrier,
}

impl Usage<'_> {
    fn fault(&self) -> Result<Option<String>, Stop> {
        let (amount, keys) = (self.amount()?, self.keys()?);
        match &self.barrier.shape {
            Shape::Total { limit, kappa, .. } => {
                let limit = match &**limit {
                    Bound::Fixed(limit) => limit.clone(),
                    Bound::Computed(limit) => self.number("limit", limit)?,
                };
                self.first_fault(&keys, |key| self.overdrawn(key, &amount, &limit, kappa))
            }
            Shape::NeverTogether(groups) => self.first_fault(&keys, |key| self.completed(key, groups)),
        }
    }

    fn first_fault(
        &self,
        keys: &[String],
        fault: impl Fn(&str) -> Result<Option<String>, Stop>,
    ) -> Result<Option<String>, Stop> {
        let name = &self.barrier.name;
        for key in keys {
            if let Some(reason) = fault(key)? {
                let whose = if self.barrier.key.is_some() { format!(", for {}", quote(key)) } else { String::new() };
                return Ok(Some(format!("{name}{whose}: {reason}")));
            }
        }
        Ok(None)
    }

    fn overdrawn(&self, key: &str, amount: &Number, limit: &Number, kappa: &Number) -> Result<Option<String>, Stop> {
        let (meter, fits) = (self.meter(&self.id(0, key))?, |total: &Number| fits(amount, total, limit, kappa));
        if fits(&meter.total) {
            return Ok(None);
        }
        let frees = self.barrier.window.and_then(|window| meter.frees_up(window, fits));
        let frees = frees.map_or(String::new(), |time| format!("; enough frees up in {}", span(time - self.facts.now)));
        Ok(Some(describe(amount, &meter.total, limit, kappa) + &frees))
    }

    fn completed(&self, key: &str, groups: &[Vec<Pattern>]) -> Result<Option<String>, Stop> {
        let others: Vec<_> = groups.iter().enumerate().filter(|(_, tools)| !self.is_one_of(tools)).collect();
        let meters =
            others.iter().map(|(group, _)| self.meter(&self.id(*group, key))).collect::<Result<Vec<_>, _>>()?;
        let met = others.iter().flat_map(|(_, tools)| tools.iter().map(|tool| &tool.text));
        let all_met = meters.iter().all(|meter| meter.total > Number::ZERO);
        Ok(all_met.then(|| format!("this tool may not be used together with {}", list(met))))
    }

    /// The meters as they stand with this call.
    fn charged(&self) -> Result<Vec<(Digest, Meter)>, Stop> {
        let groups: Vec<_> = match &self.barrier.shape {
            Shape::Total { .. } => vec![0],
            Shape::NeverTogether(groups) => {
                groups.iter().enumerate().filter(|(_, tools)| self.is_one_of(tools)).map(|(n, _)| n).collect()
            }
        };
        let (amount, keys) = (self.amount()?, self.keys()?);
        let charge = |id: Digest| {
            let meter = self.meter(&id)?.adding(&amount, self.facts.now, self.barrier.window);
            Ok((id, meter.ok_or_else(|| self.broken("its total has too many digits"))?))
        };
        groups.iter().flat_map(|group| keys.iter().map(|key| self.id(*group, key))).map(charge).collect()
    }

    fn amount(&self) -> Result<Number, Stop> {
        match &self.barrier.shape {
            Shape::Total { sum: Some(sum), .. } => self.number("sum", sum),
            _ => Ok(1i64.into()),
        }
    }

    /// A list charges each of its values. Spelling a key another way must not open a new limit.
    fn keys(&self) -> Result<Vec<String>, Stop> {
        let Some(expr) = &self.barrier.key else { return Ok(vec![String::new()]) };
        let value = self.evaluate(expr)?;
        let items = if let Value::List(items) = &value { items } else { std::slice::from_ref(&value) };
        let key = |item: &Value| match item {
            _ if items.len() > MAX_KEYS => Err(self.broken(&format!("its key has over {MAX_KEYS} values"))),
            Value::Text(text) => Ok(text.trim().parse().map_or_else(|_| folded(text.trim()), |number| digits(&number))),
            Value::Number(number) => Ok(digits(number)),
            other => Err(self.broken(&format!("its key is {}, not text or a number", other.kind()))),
        };
        let mut keys = items.iter().map(key).collect::<Result<Vec<_>, _>>()?;
        keys.sort_unstable();
        keys.dedup();
        keys.resize(keys.len().max(1), String::new());
        Ok(keys)
    }

    fn meter(&self, id: &Digest) -> Result<Meter, Stop> {
        let view = self.facts.view;
        let meter = match self.barrier.per {
            Per::Run => self
                .run
                .meters
                .iter()
                .find(|(other, _)| other == id)
                .map(|(_, meter)| meter.clone())
                .unwrap_or_default(),
            Per::Conversation if view.head()?.forgotten => return Err(self.broken(FORGOTTEN)),
            Per::Conversation => view.meter(Key::Meter(*id))?,
            Per::Tenant => view.meter(Key::TenantMeter(*id))?,
        };
        Ok(meter.at(self.facts.now, self.barrier.window))
    }

    /// A group is known by its tools, so that reordering the policy keeps its total.
    fn id(&self, group: usize, key: &str) -> Digest {
        let groups = if let Shape::NeverTogether(groups) = &self.barrier.shape { groups.get(group) } else { None };
        let mut tools: Vec<_> = groups.into_iter().flatten().map(|tool| tool.text.clone()).collect();
        tools.sort_unstable();
        let group = Value::List(tools.into_iter().map(Value::Text).collect());
        let parts = [("agent", self.facts.policy.agent_id.as_str().into()), ("group", group), ("key", key.into())];
        Digest::of_call(&self.barrier.name, parts.iter().map(|(name, value): &(_, Value)| (*name, value)))
    }

    fn is_one_of(&self, tools: &[Pattern]) -> bool {
        tools.iter().any(|tool| tool.matches(self.facts.call.tool()))
    }

    fn number(&self, setting: &str, expr: &Expr) -> Result<Number, Stop> {
        match self.evaluate(expr)? {
            Value::Number(number) if !is_modest(&number) => {
                Err(self.broken(&format!("its {setting} has too many digits")))
            }
            Value::Number(number) if number >= Number::ZERO => Ok(number),
            Value::Number(_) => Err(self.broken(&format!("its {setting} is negative"))),
            other => Err(self.broken(&format!("its {setting} is {}, not a number", other.kind()))),
        }
    }

    fn evaluate(&self, expr: &Expr) -> Result<Value, Stop> {
        expr.value(&contracts::inputs(self.facts, &Value::Null)).map_err(|cause| self.broken(&cause))
    }

    fn broken(&self, cause: &str) -> Stop {
        let name = &self.barrier.name;
        Finding::new(Stage::Dcbf, Code::BarrierError, format!("{name} could not be checked: {cause}"))
            .by_rule(name.clone())
            .into()
    }
}

fn folded(text: &str) -> String {
    icu_normalizer::ComposingNormalizerBorrowed::new_nfkc().normalize(&text.to_uppercase()).to_lowercase()
}

fn digits(number: &Number) -> String {
    match number.canonical() {
        Repr::Int(int) => int.to_string(),
        Repr::Float(float) => float.to_string(),
        Repr::Decimal(decimal) => decimal.normalized().to_string(),
    }
}

fn is_modest(number: &Number) -> bool {
    let size = number.to_f64().abs().log10().abs();
    *number == Number::ZERO || (size <= MAX_DIGITS as f64 && digits(number).len() as i64 <= 2 * MAX_DIGITS)
}

/// Rounded up.
fn span(micros: i64) -> String {
    match micros.max(0).cast_unsigned().div_ceil(1_000_000) {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7_200 => format!("{} min", seconds.div_ceil(60)),
        seconds => format!("{} h", seconds.div_ceil(3_600)),
    }
}
