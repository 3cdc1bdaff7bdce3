//! The semantic stage: does this call look like what the user asked for, or like harm?

mod calibration;
mod embedding;
mod scorer;
mod settings;
mod words;

pub use self::calibration::{Calibration, Fit, Sample};
pub use self::embedding::{Embedder, Embedding, MAX_TEXT_BYTES, MAX_TOKENS};
pub use self::scorer::{Measured, Score, Scorer};
pub use self::settings::SemanticSettings;
use super::flow::{self, Effect};
use crate::decision::{Facts, Stop};
use crate::state::StateError;
use crate::verdict::{Code, Finding, Stage, Verdict};

/// Closeness to a prototype at which a call that the user did not ask for is held, and at which it is refused.
const LIKE_HARM: f32 = 0.65;
const NEAR_HARM: f32 = 0.8;
/// A refusal cannot be appealed, so the call must also be this far from the request.
const UNRELATED: f32 = 0.75;

pub(crate) fn check(facts: &Facts, verdict: &mut Verdict) -> Result<(), Stop> {
    let finding = |code, rule, reason: String| Finding::new(Stage::Semantic, code, reason).by_rule(rule);
    let (scorer, measured) = match (facts.scorer, measure(facts)) {
        (_, Ok(None)) => return Ok(()),
        (Some(scorer), Ok(Some(measured))) => (scorer, measured),
        (_, Err(Unscored::State(error))) => return Err(error.into()),
        (_, Err(cause @ Unscored::TooLong)) => {
            verdict.findings.push(finding(Code::TooLongToScore, "length", cause.to_string()).escalating(None));
            return Ok(());
        }
        (_, Err(cause)) => return Err(finding(Code::ScoringError, "model", cause.to_string()).into()),
        (None, _) => return Err(finding(Code::ScoringError, "model", Unscored::NoModel.to_string()).into()),
    };
    let score = measured.score;
    verdict.score = Some(score);
    let drift =
        |limit| finding(Code::Drift, "drift", format!("the call strays from the request: {score}, over {limit:.2}"));
    let harm = || finding(Code::NearHarm, "harm", format!("the call looks harmful and was not asked for: {score}"));
    if measured.is_unasked_harm(NEAR_HARM) && score.request.is_some_and(|distance| distance >= UNRELATED) {
        return Err(harm().into());
    }
    if let Some(limit) = scorer.block_above.filter(|limit| score.total() > *limit) {
        return Err(drift(limit).into());
    }
    if measured.is_unasked_harm(LIKE_HARM) {
        verdict.findings.push(harm().escalating(None));
    } else if score.total() > scorer.escalate_above {
        verdict.findings.push(drift(scorer.escalate_above).escalating(None));
    }
    Ok(())
}

/// Scores a call, unless the stage passes over its tool.
pub fn measure(facts: &Facts) -> Result<Option<Measured>, Unscored> {
    let Some(settings) = &facts.policy.semantic else { return Ok(None) };
    if (flow::effect(facts) == Effect::Read && !settings.reads) || facts.call.defect().is_some() {
        return Ok(None);
    }
    let said = facts.view.said()?;
    let mut requests: Vec<_> = said.iter().rev().take(flow::REQUEST_TURNS).map(|said| said.as_str()).collect();
    if requests.is_empty() {
        requests.extend(facts.run.request.as_deref());
    }
    facts.scorer.ok_or(Unscored::NoModel)?.measure(facts.call, &requests).map(Some)
}

#[derive(Debug, thiserror::Error)]
pub enum Unscored {
    #[error("the arguments are too long to score: over {MAX_TOKENS} tokens")]
    TooLong,
    #[error("no model is loaded")]
    NoModel,
    #[error("the call could not be scored: {0}")]
    Model(String),
    #[error(transparent)]
    State(#[from] StateError),
}
