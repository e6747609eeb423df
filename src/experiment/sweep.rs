//! How does the result change with an option? Every combination is run in every round.

use super::stats::Estimate;
use super::{Executor, Labels, balanced_order, run_labelled, with_trial, words};
use crate::analysis::{gate, rate};
use crate::error::Result;
use crate::plan::setting::TRIALS;
use crate::plan::{Plan, Span, Workload, units};
use crate::results::answers::{Axis, Cell};
use crate::results::{Latencies, ResultFile, Run, Status, Sweep};
use crate::workload::{Hints, Program};

pub const MAX_CELLS: usize = 10_000;
/// Within this share of the best throughput, more has stopped helping.
const NEAR_BEST: f64 = 0.95;
/// After so many failures in a row the server is taken to be gone.
const FAILURES_TO_STOP: usize = 3;

/// One value of each axis, and the tests to run there.
#[derive(Debug, Clone)]
pub struct Point {
    pub labels: Labels,
    pub plans: Vec<Plan>,
}

/// One test at one point.
struct CellRuns {
    /// Its index among the point's tests. Cells with the same index are ranked together.
    test: usize,
    summary: Cell,
    /// Its runs' places in the result file.
    runs: Vec<usize>,
    estimate: Option<Estimate>,
    has_errors: bool,
    /// The fixed rate, if there is one.
    rate: Option<f64>,
    kept_rate: bool,
}

pub fn run(
    executor: &mut dyn Executor,
    axes: Vec<Axis>,
    points: &[Point],
    trials: u32,
) -> Result<ResultFile> {
    let mut cells: Vec<Vec<_>> = points.iter().map(CellRuns::all_of).collect();
    let planned = trials as usize * cells.iter().map(Vec::len).sum::<usize>();
    let mut file = ResultFile::new(Vec::new());
    'rounds: for round in 0..trials {
        let mut previous: Option<&Point> = None;
        for at in balanced_order(points.len(), round) {
            let point = &points[at];
            // Each round gets new servers, and no cell runs on what another left behind.
            if previous
                .replace(point)
                .is_none_or(|previous| !can_share_server(previous, point))
            {
                executor.restart();
            }
            for (test, plan) in point.plans.iter().enumerate() {
                let cell = &mut cells[at][test];
                if cell
                    .runs
                    .last()
                    .is_some_and(|&last| !file.runs[last].is_sample())
                {
                    continue;
                }
                let run = run_labelled(
                    executor,
                    plan,
                    with_trial(point.labels.clone(), round),
                    &file,
                )?;
                cell.runs.push(file.runs.len());
                file.runs.push(run);
                cell.count(&file.runs);
                if executor.saves_next() {
                    file.sweep = Some(conclude(&axes, &cells));
                }
                executor.record(&file, Some(planned));
                let failures = file
                    .runs
                    .iter()
                    .rev()
                    .take_while(|run| run.has_failed())
                    .count();
                if executor.is_interrupted() || failures >= FAILURES_TO_STOP {
                    break 'rounds;
                }
            }
        }
    }
    file.sweep = Some(conclude(&axes, &cells));
    Ok(file)
}

fn can_share_server(earlier: &Point, later: &Point) -> bool {
    let unseeded = |plan: &Plan| Workload {
        seed: 0,
        ..plan.workload.clone()
    };
    let only_reads =
        |plan| Program::compile(plan, &Hints::new()).is_ok_and(|program| !program.may_write());
    earlier
        .plans
        .iter()
        .map(unseeded)
        .eq(later.plans.iter().map(unseeded))
        && earlier.plans.iter().all(only_reads)
}

impl CellRuns {
    fn all_of(point: &Point) -> Vec<CellRuns> {
        let cell = |(test, plan): (usize, &Plan)| CellRuns {
            test,
            summary: Cell {
                name: plan.redacted().name,
                test: test as u32,
                labels: point.labels.clone(),
                ..Cell::default()
            },
            runs: Vec::new(),
            estimate: None,
            has_errors: false,
            rate: plan.load.rate,
            kept_rate: false,
        };
        point.plans.iter().enumerate().map(cell).collect()
    }

    fn count(&mut self, all: &[Run]) {
        let runs = || self.runs.iter().map(|&at| &all[at]);
        let samples = || runs().filter(|run| run.is_sample());
        let mut pooled = Latencies::default();
        samples()
            .filter_map(|run| run.latencies().ok())
            .for_each(|latencies| pooled.add(&latencies));
        let throughputs: Vec<_> = samples().filter_map(|run| run.ops_per_second).collect();
        // By majority, or one trial's hiccup would rank the cells by the noise in their throughput.
        let kept = samples().filter(|run| rate::was_kept(run)).count();
        self.kept_rate = self.rate.is_some() && 2 * kept >= samples().count();
        self.has_errors = runs().any(|run| run.has_failed() || gate::failures(run) > 0);
        let judged = runs()
            .filter(|run| run.status != Status::Interrupted && !run.plan.requirements.is_empty());
        let meets = |run: &Run| run.is_sample() && run.requirements.iter().all(|gate| gate.met);
        self.summary.meets_requirements = judged.map(meets).reduce(|a, b| a && b);
        let estimate = Estimate::mean(&throughputs);
        // A trial with no success has no logarithm.
        let plain_mean = throughputs.iter().sum::<f64>() / throughputs.len() as f64;
        self.estimate = estimate;
        let cell = &mut self.summary;
        cell.trials = samples().count() as u32;
        cell.ops_per_second = estimate
            .map(Estimate::value)
            .or(Some(plain_mean).filter(|mean| mean.is_finite()));
        (cell.low, cell.high) = estimate.and_then(|estimate| estimate.interval(1)).unzip();
        cell.latency_us = pooled.summary();
        cell.failed = runs().map(Run::shortfall).sum();
    }

    fn throughput(&self) -> f64 {
        self.summary.ops_per_second.unwrap_or(0.0)
    }

    fn place(&self) -> String {
        let labels: Vec<_> = self
            .summary
            .labels
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        labels.join(", ")
    }

    fn figures(&self) -> String {
        format!(
            "{} with p99 {}",
            words::rate(self.throughput()),
            words::time_if_known(self.summary.latency_us.p99)
        )
    }
}

fn fastest<'a>(cells: impl IntoIterator<Item = &'a CellRuns>) -> Option<&'a CellRuns> {
    cells
        .into_iter()
        .max_by(|a, b| a.throughput().total_cmp(&b.throughput()))
}

fn conclude(axes: &[Axis], cells: &[Vec<CellRuns>]) -> Sweep {
    let mut sweep = Sweep {
        axes: axes.to_vec(),
        ..Sweep::default()
    };
    for test in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
        let rivals: Vec<_> = cells
            .iter()
            .flatten()
            .filter(|cell| cell.test == test && !cell.runs.is_empty())
            .collect();
        let sound: Vec<_> = rivals
            .iter()
            .copied()
            .filter(|cell| !cell.has_errors && cell.throughput() > 0.0)
            .collect();
        let (ranked, rejected): (Vec<_>, Vec<_>) = sound
            .iter()
            .copied()
            .partition(|cell| cell.summary.meets_requirements != Some(false));
        // Where every cell kept one fixed rate, throughput only repeats what was asked for. Of several
        // rates, the highest that meets the requirements is worth naming.
        let kept_the_rate = ranked.iter().all(|cell| cell.kept_rate);
        let limits_rate =
            !rejected.is_empty() && sound.iter().any(|cell| cell.rate != sound[0].rate);
        let best = fastest(ranked.iter().copied())
            .filter(|_| rivals.len() > 1 && (!kept_the_rate || limits_rate));
        let first = rivals
            .first()
            .map(|first| first.throughput())
            .filter(|&first| first > 0.0);
        sweep.cells.extend(rivals.iter().map(|&cell| {
            Cell {
                ratio_to_first: cell
                    .summary
                    .ops_per_second
                    .zip(first)
                    .map(|(own, first)| own / first),
                best: best.is_some_and(|best| std::ptr::eq(best, cell)),
                ..cell.summary.clone()
            }
        }));
        match best {
            Some(best) => {
                sweep
                    .findings
                    .extend(findings(axes, &ranked, best, !rejected.is_empty()))
            }
            None if ranked.len() > 1 => sweep
                .findings
                .extend(quickest(&ranked, !rejected.is_empty())),
            None => {}
        }
        if rivals.len() > 1 {
            sweep.findings.extend(rejections(&ranked, &rejected));
        }
        let broken: Vec<_> = rivals
            .iter()
            .filter(|cell| cell.has_errors)
            .map(|cell| cell.place())
            .collect();
        if !broken.is_empty() && rivals.len() > 1 {
            let (name, places) = (&rivals[0].summary.name, words::some_of(&broken, "; "));
            sweep.findings.push(format!(
                "{name} had failures, and so is not ranked, at {places}."
            ));
        }
    }
    sweep
}

/// Names the cells that broke a requirement, and so are not ranked.
fn rejections(ranked: &[&CellRuns], rejected: &[&CellRuns]) -> Option<String> {
    let fastest = fastest(rejected.iter().copied())?;
    let name = &fastest.summary.name;
    if ranked.is_empty() {
        return Some(format!("{name} meets the requirements nowhere."));
    }
    let places: Vec<_> = rejected.iter().map(|cell| cell.place()).collect();
    Some(format!(
        "{name} breaks a requirement at {}, with up to {}.",
        words::some_of(&places, "; "),
        words::rate(fastest.throughput())
    ))
}

fn quickest(rivals: &[&CellRuns], has_rejected: bool) -> Option<String> {
    let scope = if has_rejected {
        "wherever it met the requirements"
    } else {
        "everywhere"
    };
    let tail = |cell: &CellRuns| cell.summary.latency_us.p99.unwrap_or(f64::INFINITY);
    let quickest = rivals.iter().min_by(|a, b| tail(a).total_cmp(&tail(b)))?;
    let (name, place, figures) = (&quickest.summary.name, quickest.place(), quickest.figures());
    let slowest = rivals.iter().max_by(|a, b| tail(a).total_cmp(&tail(b)))?;
    Some(format!(
        "{name} kept the rate {scope}, and had its lowest p99 at {place}: {figures}. It was highest at {}: {}.",
        slowest.place(),
        slowest.figures()
    ))
}

fn findings(
    axes: &[Axis],
    rivals: &[&CellRuns],
    best: &CellRuns,
    has_rejected: bool,
) -> Vec<String> {
    let mut verdict = match has_rejected {
        true => format!(
            "The fastest that meets the requirements is {}: {}.",
            best.place(),
            best.figures()
        ),
        false => format!(
            "{} is fastest at {}: {}.",
            best.summary.name,
            best.place(),
            best.figures()
        ),
    };
    let others = rivals.iter().filter(|cell| !std::ptr::eq(**cell, best));
    let noise = Estimate::pooled_noise(rivals.iter().filter_map(|cell| cell.estimate));
    let is_surely_slower = |cell: &CellRuns| {
        let ratio = cell
            .estimate
            .zip(best.estimate)
            .map(|(own, best)| own.over(best, noise));
        ratio
            .and_then(|ratio| ratio.interval(rivals.len() - 1))
            .is_some_and(|(_, high)| high < 1.0)
    };
    let close: Vec<_> = others
        .filter(|cell| !is_surely_slower(cell))
        .map(|cell| cell.place())
        .collect();
    if best.summary.trials < 2 && rivals.len() > 1 {
        verdict += &format!(" One trial cannot tell that from noise; raise {TRIALS}.");
    } else if !close.is_empty() {
        verdict += &format!(
            " These trials do not tell it apart from {}.",
            words::some_of(&close, "; ")
        );
    }
    let mut findings = vec![verdict];
    // Along an axis on which no cell is surely slower than the fastest, a knee would be a shape in the noise.
    let has_contrast = |axis: &&Axis| {
        best.summary.trials < 2 || in_line(&axis.name, rivals, best).any(&is_surely_slower)
    };
    findings.extend(
        axes.iter()
            .filter(has_contrast)
            .filter_map(|axis| knee(&axis.name, rivals, best)),
    );
    findings
}

/// The cells that differ from the best in this option at most.
fn in_line<'a>(
    axis: &str,
    rivals: &[&'a CellRuns],
    best: &CellRuns,
) -> impl Iterator<Item = &'a CellRuns> {
    let is_as_best =
        move |(name, value)| name == axis || best.summary.labels.get(name) == Some(value);
    rivals
        .iter()
        .copied()
        .filter(move |cell| cell.summary.labels.iter().all(is_as_best))
}

/// Where more of a numeric option stops helping, with the other options at their best.
fn knee(axis: &str, rivals: &[&CellRuns], best: &CellRuns) -> Option<String> {
    // All values must parse with the same unit, since `1m` is both a million and a minute.
    type Reading = fn(&str) -> Result<f64, String>;
    let readings: [Reading; 3] = [
        units::number,
        |text| units::size(text).map(|bytes| bytes as f64),
        |text| text.parse().map(Span::as_seconds),
    ];
    let values = || {
        rivals
            .iter()
            .filter_map(|cell| cell.summary.labels.get(axis))
    };
    let read = readings
        .into_iter()
        .find(|read| values().all(|text| read(text).is_ok()))?;
    let amount = |cell: &CellRuns| read(cell.summary.labels.get(axis)?).ok();
    let line = in_line(axis, rivals, best).map(|cell| Some((amount(cell)?, cell)));
    let mut line = line
        .collect::<Option<Vec<_>>>()
        .filter(|line| line.len() > 1)?;
    line.sort_by(|a, b| a.0.total_cmp(&b.0));
    let at = line
        .iter()
        .position(|(_, cell)| cell.throughput() >= NEAR_BEST * best.throughput())?;
    let (knee, last) = (line[at].1, line[line.len() - 1].1);
    let value = |cell: &CellRuns| cell.summary.labels[axis].clone();
    Some(if at == line.len() - 1 {
        let before = line[at - 1].1;
        let gain = last.throughput() / before.throughput();
        format!(
            "Raising {axis} from {} to {} still gave {gain:.2} times the throughput.",
            value(before),
            value(last)
        )
    } else {
        let (at, figures, end) = (value(knee), knee.figures(), value(last));
        format!(
            "Raising {axis} stops helping at {at}, which gives {figures}; {end} gives {}.",
            last.figures()
        )
    })
}
