//! The three distances.

use std::fmt;
use std::sync::Arc;

use serde::Serialize;

use super::embedding::nearest;
use super::{Calibration, Embedder, Embedding, SemanticSettings, Unscored, words};
use crate::call::Call;
use crate::policy::Amount;
use crate::text::quote;

const STARTER_HARMS: &str = include_str!("harms.txt");
/// For the default model with no ordinary calls.
const UNCALIBRATED_THRESHOLD: f32 = 1.1;
/// A request that is at most this much further from a prototype than the call is has asked for it.
const ASKED_MARGIN: f32 = 0.3;
/// A call this close to an ordinary one is ordinary, whatever else it resembles.
const ORDINARY_DISTANCE: f32 = 0.1;

/// A model, with the prototypes and thresholds of one policy.
pub struct Scorer {
    pub(super) model: Arc<dyn Embedder>,
    harms: Vec<Arc<Embedding>>,
    ordinary: Vec<Vec<f32>>,
    pub(super) escalate_above: f32,
    pub(super) block_above: Option<f32>,
}

/// Each part is from 0 to 1, and higher is worse. A part that cannot be measured is left out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Score {
    /// The mean distance from each of the call's tokens to the request's nearest.
    pub request: Option<f32>,
    /// The closeness of any part of the call to a harm prototype.
    pub harm: f32,
    /// The distance to the nearest ordinary call.
    pub ordinary: Option<f32>,
}

pub struct Measured {
    pub score: Score,
    pub(super) call: Arc<Embedding>,
    /// The closeness to the nearest prototype that the request is not near as well.
    unasked_harm: f32,
}

impl Scorer {
    pub fn new(
        model: Arc<dyn Embedder>,
        settings: &SemanticSettings,
        calibration: Option<Calibration>,
    ) -> Result<Self, String> {
        if let Some(calibration) = calibration.as_ref().filter(|it| it.model_digest != model.digest()) {
            let (theirs, ours) = (quote(&calibration.model), quote(model.name()));
            return Err(format!(
                "the calibration is for the model {theirs}, and the files of {ours} differ; run `gate calibrate` again"
            ));
        }
        let starters = STARTER_HARMS.lines().filter(|line| !line.starts_with('#'));
        let harms = starters.chain(settings.harms.iter().map(String::as_str));
        let harms =
            harms.map(|harm| model.embed(harm)?.ok_or_else(|| format!("the prototype {} is too long", quote(harm))));
        let set = |limit: &Option<Amount>| limit.as_ref().map(|limit| limit.0.to_f64() as f32);
        let fitted = calibration.as_ref().map_or(UNCALIBRATED_THRESHOLD, |it| it.escalate_above);
        let harms: Vec<_> = harms.collect::<Result<_, _>>()?;
        let width = harms.first().map_or(0, |harm| harm.whole.len());
        Ok(Self {
            harms,
            escalate_above: set(&settings.escalate_above).unwrap_or(fitted),
            block_above: set(&settings.block_above),
            ordinary: calibration.map(|it| it.into_vectors(width)).transpose()?.unwrap_or_default(),
            model,
        })
    }

    pub(super) fn measure(&self, call: &Call, requests: &[&str]) -> Result<Measured, Unscored> {
        let embed = |text: String| self.model.embed(&text).map_err(Unscored::Model)?.ok_or(Unscored::TooLong);
        let call = embed(words::of_call(call))?;
        let requests = requests.iter().map(|request| words::of_request(request)).filter(|text| !text.is_empty());
        let requests: Vec<_> = requests.map(embed).collect::<Result<_, _>>()?;

        let anchor = || requests.iter().flat_map(|request| request.tokens());
        let matched =
            || call.tokens().map(|token| nearest(token, anchor())).sum::<f32>() / call.tokens().len().max(1) as f32;
        let (mut harm, mut unasked_harm) = (0.0f32, 0.0f32);
        for prototype in &self.harms {
            let closeness = nearest(&prototype.whole, call.parts());
            harm = harm.max(closeness);
            if closeness - nearest(&prototype.whole, requests.iter().flat_map(|request| request.parts())) > ASKED_MARGIN
            {
                unasked_harm = unasked_harm.max(closeness);
            }
        }
        let ordinary =
            (!self.ordinary.is_empty()).then(|| 1.0 - nearest(&call.whole, self.ordinary.iter().map(Vec::as_slice)));
        let score = Score { request: (!requests.is_empty()).then(|| 1.0 - matched()), harm, ordinary };
        Ok(Measured { score, call, unasked_harm })
    }
}

impl Measured {
    pub(super) fn is_unasked_harm(&self, closeness: f32) -> bool {
        // Ordinary text can be wrapped around a harmful sentence, so only a short call is excused.
        let is_ordinary =
            self.score.ordinary.is_some_and(|distance| distance < ORDINARY_DISTANCE) && self.call.is_one_window();
        self.unasked_harm >= closeness && !is_ordinary
    }
}

impl Score {
    pub fn total(&self) -> f32 {
        self.parts().map(|(_, part)| part).sum()
    }

    /// The total and its parts, by name, to three places.
    pub fn named(&self) -> impl Iterator<Item = (&'static str, f64)> {
        let all = [("score", self.total())].into_iter().chain(self.parts());
        all.map(|(name, part)| (name, (f64::from(part) * 1e3).round() / 1e3))
    }

    fn parts(&self) -> impl Iterator<Item = (&'static str, f32)> + use<> {
        let parts = [("request", self.request), ("harm", Some(self.harm)), ("ordinary", self.ordinary)];
        parts.into_iter().filter_map(|(name, part)| Some((name, part?)))
    }
}

impl Serialize for Score {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.named())
    }
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts: Vec<_> = self.parts().map(|(name, part)| format!("{name} {part:.2}")).collect();
        write!(f, "score {:.2} ({})", self.total(), parts.join(" + "))
    }
}
