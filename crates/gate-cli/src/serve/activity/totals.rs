//! Decisions by the hour, for the last 30 days.

use std::collections::{BTreeMap, HashMap};

use smol_str::SmolStr;

use super::entry::Entry;

pub const HOUR: i64 = 3_600_000_000;
const KEPT_HOURS: i64 = 31 * 24;
/// A model can bring about new rule names, by its arguments' names.
const MAX_RULES_AN_HOUR: usize = 200;

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub allowed: u64,
    pub escalated: u64,
    pub blocked: u64,
    /// Let through by `observe` mode.
    pub observed: u64,
}

/// By tenant, and under `None` for all of them.
#[derive(Default)]
pub struct Totals(HashMap<Option<SmolStr>, BTreeMap<i64, Hour>>);

#[derive(Default)]
struct Hour {
    all: Counts,
    by_rule: HashMap<SmolStr, Counts>,
}

#[derive(Default)]
pub struct Summary {
    pub all: Counts,
    /// Oldest first, each with its start.
    pub columns: Vec<(i64, Counts)>,
    pub by_rule: BTreeMap<SmolStr, Counts>,
}

impl Totals {
    pub fn add(&mut self, entry: &Entry) {
        let mut one = Counts::default();
        *match (entry.kind.as_str(), entry.decision.as_str()) {
            _ if entry.if_enforced.is_some() => &mut one.observed,
            ("decision", "allow") => &mut one.allowed,
            ("decision", "escalate") => &mut one.escalated,
            ("decision" | "result", "block") => &mut one.blocked,
            _ => return,
        } = 1;
        for tenant in [None, Some(entry.tenant.clone())] {
            let (hours, number) = (self.0.entry(tenant).or_default(), entry.time / HOUR);
            while hours.first_key_value().is_some_and(|(oldest, _)| *oldest < number - KEPT_HOURS) {
                hours.pop_first();
            }
            let Hour { all, by_rule } = hours.entry(number).or_default();
            all.add(one);
            if let Some(rule) =
                entry.cause().filter(|rule| by_rule.len() < MAX_RULES_AN_HOUR || by_rule.contains_key(*rule))
            {
                by_rule.entry(rule.clone()).or_default().add(one);
            }
        }
    }

    pub fn summary(&self, tenants: Option<&[String]>, columns: usize, hours_each: i64) -> Summary {
        let first = (gate_runtime::now() / HOUR / hours_each + 1 - columns as i64) * hours_each;
        let columns =
            (0..columns as i64).map(|column| ((first + column * hours_each) * HOUR, Counts::default())).collect();
        let mut summary = Summary { columns, ..Summary::default() };
        let keys = tenants.map_or(vec![None], |tenants| tenants.iter().map(|tenant| Some(tenant.into())).collect());
        for (number, hour) in keys.iter().filter_map(|key| self.0.get(key)).flat_map(|hours| hours.range(first..)) {
            summary.all.add(hour.all);
            summary
                .columns
                .get_mut(((number - first) / hours_each) as usize)
                .into_iter()
                .for_each(|(_, it)| it.add(hour.all));
            hour.by_rule
                .iter()
                .for_each(|(rule, counts)| summary.by_rule.entry(rule.clone()).or_default().add(*counts));
        }
        summary
    }
}

impl Counts {
    /// Each count under the name that the log is searched by.
    pub fn named(self) -> [(&'static str, u64); 4] {
        [("allow", self.allowed), ("observed", self.observed), ("escalate", self.escalated), ("block", self.blocked)]
    }

    pub fn total(self) -> u64 {
        self.named().iter().map(|(_, count)| count).sum()
    }

    fn add(&mut self, other: Self) {
        self.allowed += other.allowed;
        self.escalated += other.escalated;
        self.blocked += other.blocked;
        self.observed += other.observed;
    }
}
