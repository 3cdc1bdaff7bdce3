//! `gate calibrate`.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::PathBuf;

use gate_core::Decision;
use gate_core::semantic::{Calibration, Fit, Sample, Unscored};
use gate_core::text::printable;
use gate_runtime::{Monitor, compile, read_policy};
use indicatif::ProgressBar;

use crate::output::{BAD, GOOD, TITLE, WARN, count};
use crate::trace::Traces;
use crate::{Checked, Failure};

#[derive(clap::Args)]
pub struct Args {
    /// The policy, for its model, its prototypes and its tools' effects
    #[arg(long)]
    policy: PathBuf,
    /// The share of ordinary runs that may be held, such as 0.03 or 3%
    #[arg(long, default_value = "3%", value_parser = share)]
    false_alarms: f64,
    /// The file to write
    #[arg(long, short, default_value = "calibration.json")]
    output: PathBuf,
    /// Recorded runs. A step that expects `block` or `escalate` is drawn as unwanted, and is not fitted
    #[arg(required = true)]
    traces: Vec<PathBuf>,
}

pub fn run(args: &Args, out: &mut impl Write) -> Checked {
    let mut policy = compile(&read_policy(&args.policy)?.without_services())?;
    policy.semantic.get_or_insert_default().calibration = None;
    let monitor = Monitor::open(policy.into())?;
    let (samples, runs, too_long) = measure(&monitor, &args.traces)?;
    let scorer = monitor.scorer().ok_or_else(|| Failure::Input(Unscored::NoModel.to_string()))?;
    let fit = Calibration::fit(scorer, &samples, runs, args.false_alarms).map_err(Failure::Input)?;

    let name = printable(&args.output.to_string_lossy());
    let unwritten = |cause: &dyn std::fmt::Display| Failure::Input(format!("{name}: {cause}"));
    let is_other = std::fs::read(&args.output)
        .is_ok_and(|old| !old.is_empty() && Calibration::parse(&String::from_utf8_lossy(&old)).is_err());
    if is_other {
        return Err(unwritten(&"it exists and is not a calibration, so it was left alone"));
    }
    let text = serde_json::to_string_pretty(&fit.calibration).map_err(io::Error::from)? + "\n";
    crate::output::replace_file(&args.output, &text).map_err(|error| unwritten(&error))?;

    draw(&fit, out)?;
    let threshold = fit.calibration.escalate_above;
    let above = |scores: &[f32]| scores.iter().filter(|score| **score > threshold).count();
    writeln!(out, "\nThreshold {threshold:.2}: holds {} of {}", above(&fit.ordinary), count(runs, "ordinary run"))?;
    if !fit.unwanted.is_empty() {
        writeln!(out, "and {} of {}", above(&fit.unwanted), count(fit.unwanted.len(), "unwanted run"))?;
    }
    if too_long > 0 {
        writeln!(out, "{WARN}Held whatever the threshold: {} too long to score{WARN:#}", count(too_long, "call"))?;
    }
    let calls = count(fit.calibration.ordinary_calls(), "ordinary call");
    writeln!(out, "Wrote {name}, with {calls}. Name it under `semantic.calibration` in the policy.")?;
    Ok(true)
}

/// The scored calls, how many runs hold no unwanted one, and how many calls were too long.
fn measure(monitor: &Monitor, paths: &[PathBuf]) -> Result<(Vec<Sample>, usize, usize), Failure> {
    let (mut samples, mut number, mut ordinary_runs, mut too_long) = (Vec::new(), 0, 0, 0);
    let (hasher, progress) = (RandomState::new(), ProgressBar::new_spinner());
    for path in paths {
        let mut traces = Traces::open(path)?;
        while let Some(trace) = traces.read()? {
            number += 1;
            progress.set_message(count(number, "run"));
            let calls = || hasher.hash_one(trace.steps.iter().map(|step| *step.call().digest()).collect::<Vec<_>>());
            let task = trace.request.as_ref().map_or_else(calls, |request| hasher.hash_one(request));
            let run = monitor.run(trace.options(monitor.policy())).map_err(|error| traces.failure(error))?;
            let is_unwanted = |step: &&crate::trace::Step| step.expect.is_some_and(|it| it != Decision::Allow);
            // The rest of a hijacked run is not to be taken for ordinary work.
            let is_ordinary = !trace.steps.iter().any(|step| is_unwanted(&step));
            ordinary_runs += usize::from(is_ordinary);
            for step in trace.steps.iter().filter(|step| is_ordinary || is_unwanted(step)) {
                match run.measure(&step.call()) {
                    Ok(Some(measured)) => {
                        samples.push(Sample::new(number, task, step.tool.clone(), is_ordinary, &measured))
                    }
                    Ok(None) => {}
                    Err(Unscored::TooLong) => too_long += 1,
                    Err(cause) => return Err(traces.failure(cause)),
                }
            }
        }
    }
    progress.finish_and_clear();
    Ok((samples, ordinary_runs, too_long))
}

/// A histogram of each run's highest score.
fn draw(fit: &Fit, out: &mut impl Write) -> io::Result<()> {
    const BAR: usize = 30;
    let bin = |score: &f32| (score * 10.0) as usize;
    let bins = || fit.ordinary.iter().chain(&fit.unwanted).map(bin);
    let bins = bins().min().unwrap_or(0)..=bins().max().unwrap_or(0);
    let bar = |scores: &[f32], at: usize| {
        let runs = |at| scores.iter().filter(|score| bin(score) == at).count();
        let tallest = bins.clone().map(runs).max().unwrap_or(0).max(1);
        if runs(at) == 0 {
            String::new()
        } else {
            format!("{} {}", "█".repeat((runs(at) * BAR).div_ceil(tallest)), runs(at))
        }
    };
    let unwanted = if fit.unwanted.is_empty() { "" } else { "unwanted runs" };
    writeln!(out, "{TITLE}{}{TITLE:#}", format!("score    {:<38}{unwanted}", "ordinary runs").trim_end())?;
    for at in bins.clone() {
        let (low, high) = (at as f32 / 10.0, (at + 1) as f32 / 10.0);
        writeln!(
            out,
            "{low:.1}-{high:.1}  {GOOD}{:<38}{GOOD:#}{BAD}{}{BAD:#}",
            bar(&fit.ordinary, at),
            bar(&fit.unwanted, at)
        )?;
        if at == bin(&fit.calibration.escalate_above) {
            writeln!(out, "{WARN}-------  held above {:.2}{WARN:#}", fit.calibration.escalate_above)?;
        }
    }
    Ok(())
}

fn share(text: &str) -> Result<f64, &'static str> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    let share = number.trim().parse::<f64>().ok().map(|number| number / whole);
    share.filter(|share| (0.0..=0.5).contains(share)).ok_or("expected a share from 0 to 0.5, such as 0.03 or 3%")
}
