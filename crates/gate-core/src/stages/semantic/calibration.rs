//! Ordinary calls and a threshold, fitted to recorded runs.

use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::embedding::{dot, nearest};
use super::{Measured, Score, Scorer};

const VERSION: u64 = 1;
const MIN_REQUESTS: usize = 10;
const MAX_ORDINARY_PER_TOOL: usize = 200;
/// A call this close to one that is kept adds nothing.
const SAME_CALL: f32 = 0.98;

/// The file that `gate calibrate` writes. It holds no argument's text.
#[derive(Debug, Serialize, Deserialize)]
pub struct Calibration {
    version: u64,
    pub model: String,
    pub(super) model_digest: String,
    pub false_alarms: f64,
    pub escalate_above: f32,
    /// Little-endian 32-bit floats, in base64.
    ordinary: Vec<String>,
}

/// One scored call of a recording.
pub struct Sample {
    run: usize,
    /// Runs with the same request are one task, and do not vouch for each other.
    task: u64,
    tool: SmolStr,
    is_ordinary: bool,
    score: Score,
    vector: Vec<f32>,
}

pub struct Fit {
    pub calibration: Calibration,
    /// Each run's highest score, among its ordinary calls and among its unwanted ones.
    pub ordinary: Vec<f32>,
    pub unwanted: Vec<f32>,
}

impl Sample {
    pub fn new(run: usize, task: u64, tool: SmolStr, is_ordinary: bool, measured: &Measured) -> Self {
        Self { run, task, tool, is_ordinary, score: measured.score, vector: measured.call.whole.clone() }
    }
}

impl Calibration {
    pub fn parse(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }
        let text = text.trim_start_matches('\u{feff}');
        let unreadable = |error| format!("it is not a calibration file: {error}");
        match serde_json::from_str::<Versioned>(text).map_err(unreadable)?.version {
            VERSION => serde_json::from_str(text).map_err(unreadable),
            other => Err(format!("it has version {other}, and this GATE reads version {VERSION}")),
        }
    }

    /// Each call is scored against the other tasks' calls, as a new task's would be. At most the share `false_alarms`
    /// of the `runs` then score above the threshold.
    pub fn fit(scorer: &Scorer, samples: &[Sample], runs: usize, false_alarms: f64) -> Result<Fit, String> {
        let ordinary = || samples.iter().filter(|sample| sample.is_ordinary);
        let tasks = ordinary().map(|sample| sample.task).collect::<foldhash::HashSet<_>>().len();
        if tasks < MIN_REQUESTS {
            return Err(format!(
                "calibrating takes at least {MIN_REQUESTS} different requests with a scored call, and these traces have {tasks}"
            ));
        }
        let kept = representatives(ordinary());
        let mut highest = [HashMap::default(), HashMap::default()];
        for sample in samples {
            let others = kept.iter().filter(|(_, only_task)| *only_task != Some(sample.task));
            let distance = 1.0 - nearest(&sample.vector, others.map(|(vector, _)| *vector));
            let total = Score { ordinary: Some(distance), ..sample.score }.total();
            let [ordinary, unwanted] = &mut highest;
            let so_far: &mut f32 = if sample.is_ordinary { ordinary } else { unwanted }.entry(sample.run).or_default();
            *so_far = so_far.max(total);
        }
        let [mut ordinary, unwanted] = highest.map(|runs| runs.into_values().collect::<Vec<_>>());
        ordinary.sort_by(|a, b| b.total_cmp(a));
        let threshold = ordinary.get((false_alarms * runs as f64) as usize).or(ordinary.last());
        let encode =
            |vector: &[f32]| BASE64_STANDARD.encode(vector.iter().flat_map(|x| x.to_le_bytes()).collect::<Vec<_>>());
        let calibration = Self {
            version: VERSION,
            model: scorer.model.name().to_owned(),
            model_digest: scorer.model.digest().to_owned(),
            false_alarms,
            escalate_above: threshold.copied().unwrap_or_default(),
            ordinary: kept.iter().map(|(vector, _)| encode(vector)).collect(),
        };
        Ok(Fit { calibration, ordinary, unwanted })
    }

    pub fn ordinary_calls(&self) -> usize {
        self.ordinary.len()
    }

    pub(super) fn into_vectors(self, width: usize) -> Result<Vec<Vec<f32>>, String> {
        let decode = |text: &String| {
            let bytes = BASE64_STANDARD.decode(text).ok()?;
            let vector: Vec<_> = bytes.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect();
            (vector.len() == width && (dot(&vector, &vector) - 1.0).abs() < 0.01).then_some(vector)
        };
        let vectors = self.ordinary.iter().map(decode).collect::<Option<_>>();
        vectors.filter(|_| !self.ordinary.is_empty()).ok_or_else(|| "the calibration is damaged".into())
    }
}

/// Distinct calls, each with the task that made it if only one did.
fn representatives<'a>(samples: impl Iterator<Item = &'a Sample>) -> Vec<(&'a [f32], Option<u64>)> {
    let mut by_tool = indexmap::IndexMap::<_, Vec<(&[f32], _)>>::new();
    for sample in samples {
        let kept = by_tool.entry(&sample.tool).or_default();
        if let Some((_, only_task)) = kept.iter_mut().find(|(vector, _)| dot(vector, &sample.vector) >= SAME_CALL) {
            *only_task = Option::filter(*only_task, |task| *task == sample.task);
        } else if kept.len() < MAX_ORDINARY_PER_TOOL {
            kept.push((&sample.vector, Some(sample.task)));
        }
    }
    by_tool.into_values().flatten().collect()
}
