//! What a policy says about barriers.

use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use crate::builtin::OnFail;
use crate::expr::Expr;
use crate::policy::{Amount, Names, Pattern, Place, Problem, Span};
use crate::value::{Number, Value};

/// A limit on what calls may add up to, or tools that must not meet.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BarrierSettings {
    /// The tools that count: names or globs.
    tools: Option<Names>,
    /// An expression for what a call uses. Without it, each uses 1.
    sum: Option<String>,
    /// A number, or an expression.
    #[schemars(with = "Option<Limit>")]
    limit: Option<Value>,
    /// In place of `tools` and `limit`: tools, or lists of tools, that may not all be called.
    never_together: Option<Vec<Names>>,
    #[serde(default)]
    per: Per,
    /// An expression. Each of its values has a limit of its own.
    key: Option<String>,
    /// Only calls this recent count.
    window: Option<Span>,
    /// The largest share of what is left that one call may take.
    kappa: Option<Amount>,
    #[serde(default)]
    on_fail: OnFail,
}

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
#[expect(dead_code, reason = "it only describes `limit` in the schema")]
enum Limit {
    Number(f64),
    Expression(String),
}

/// Whose calls are added up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Per {
    Run,
    Conversation,
    #[default]
    Tenant,
}

/// Settings of the barrier stage.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct DcbfSettings {
    /// For `max_cost_usd`, and sums that set none; 1 by default.
    kappa: Option<Amount>,
    /// After this many calls with `effect: send` in a run, each needs approval.
    pub max_sends: u64,
}

impl Default for DcbfSettings {
    fn default() -> Self {
        Self { kappa: None, max_sends: 100 }
    }
}

impl DcbfSettings {
    pub fn kappa(&self) -> Result<Number, Problem> {
        kappa(self.kappa.as_ref(), &1i64.into(), &Place::of("dcbf"))
    }
}

#[derive(Debug)]
pub struct Barrier {
    pub name: SmolStr,
    pub(super) shape: Shape,
    pub(super) per: Per,
    pub(super) key: Option<Expr>,
    /// In microseconds.
    pub(super) window: Option<i64>,
    pub(super) on_fail: OnFail,
}

#[derive(Debug)]
pub(super) enum Shape {
    Total { tools: Vec<Pattern>, sum: Option<Expr>, limit: Box<Bound>, kappa: Number },
    NeverTogether(Vec<Vec<Pattern>>),
}

#[derive(Debug)]
pub(super) enum Bound {
    Fixed(Number),
    Computed(Expr),
}

impl Barrier {
    pub fn compile(name: &str, written: BarrierSettings, default_kappa: &Number) -> Result<Self, Problem> {
        let place = Place::of("barriers").join(name);
        let expr = |key: &str, text: &str| {
            Expr::compile(text, false)
                .map_err(|error| Problem { help: error.help, ..place.join(key).problem(error.message) })
        };
        let patterns = |names: Names| names.0.iter().map(|name| Pattern::new(name)).collect();
        let shape = match (written.tools, written.limit, written.never_together) {
            (Some(tools), Some(limit), None) => {
                let limit = match (limit.to_number(), limit.as_str()) {
                    (Some(limit), _) if limit >= Number::ZERO => Bound::Fixed(limit),
                    (None, Some(text)) => Bound::Computed(expr("limit", text)?),
                    _ => {
                        return Err(place
                            .join("limit")
                            .problem("expected a number that is not negative, or an expression"));
                    }
                };
                // A share of a count would put its last calls out of reach.
                let default_kappa = if written.sum.is_some() { default_kappa } else { &1i64.into() };
                let (sum, kappa) =
                    (written.sum.map(|sum| expr("sum", &sum)), kappa(written.kappa.as_ref(), default_kappa, &place)?);
                Shape::Total { tools: patterns(tools), sum: sum.transpose()?, limit: limit.into(), kappa }
            }
            (None, None, Some(groups)) if groups.len() > 1 && written.sum.is_none() && written.kappa.is_none() => {
                let groups: Vec<Vec<Pattern>> = groups.into_iter().map(patterns).collect();
                let has = |group: &&Vec<Pattern>, tool: &Pattern| group.iter().any(|listed| listed.matches(&tool.text));
                if let Some(tool) =
                    groups.iter().flatten().find(|tool| groups.iter().filter(|group| has(group, tool)).count() > 1)
                {
                    return Err(place
                        .join("never_together")
                        .problem(format!("`{}` is in two of the entries", tool.text)));
                }
                Shape::NeverTogether(groups)
            }
            _ => {
                return Err(
                    place.problem("give either `tools` and `limit`, or `never_together` with two or more entries")
                );
            }
        };
        let (key, window) =
            (written.key.map(|key| expr("key", &key)), written.window.map(|span| span.0.as_micros() as i64));
        Ok(Self { name: name.into(), shape, per: written.per, key: key.transpose()?, window, on_fail: written.on_fail })
    }

    pub fn tools(&self) -> impl Iterator<Item = &Pattern> {
        match &self.shape {
            Shape::Total { tools, .. } => std::slice::from_ref(tools).iter().flatten(),
            Shape::NeverTogether(groups) => groups.iter().flatten(),
        }
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let (sum, limit) = match &self.shape {
            Shape::Total { sum, limit, .. } => {
                (sum.as_ref(), if let Bound::Computed(limit) = &**limit { Some(limit) } else { None })
            }
            Shape::NeverTogether(_) => (None, None),
        };
        [self.key.as_ref(), sum, limit].into_iter().flatten()
    }

    pub fn is_per_tenant(&self) -> bool {
        self.per == Per::Tenant
    }
}

fn kappa(written: Option<&Amount>, default: &Number, place: &Place) -> Result<Number, Problem> {
    let kappa = written.map_or(default, |kappa| &kappa.0);
    let is_share = *kappa > Number::ZERO && *kappa <= 1i64.into();
    is_share.then(|| kappa.clone()).ok_or_else(|| place.join("kappa").problem("it must be more than 0 and at most 1"))
}
