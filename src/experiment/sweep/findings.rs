//! Ranks a sweep's cells, and says what stands out.

use crate::error::Result;
use std::collections::BTreeMap;

use super::cell::CellRuns;
use crate::experiment::hits::hits_less;
use crate::experiment::recall::recalls_less;
use crate::experiment::stats::{Estimate, RISK, StandardError};
use crate::experiment::words;
use crate::plan::setting::{REQUIRE, TRIALS};
use crate::plan::{Span, units};
use crate::results::Sweep;
use crate::results::answers::{Axis, Cell};

/// Within this share of the best throughput, more has stopped helping.
const NEAR_BEST: f64 = 0.95;

/// The noise among the cells of one test, which a few trials of each cannot show alone.
struct Noise {
    overall: Option<StandardError>,
    /// Of a ratio within each heat, where the machine's drift cancels.
    in_heats: BTreeMap<usize, Option<StandardError>>,
}

impl Noise {
    fn among(cells: &[&CellRuns]) -> Noise {
        let measured = || cells.iter().filter(|cell| cell.estimate.is_some());
        let mut heats: BTreeMap<usize, Vec<&[f64]>> = BTreeMap::new();
        measured().for_each(|cell| heats.entry(cell.heat).or_default().push(&cell.throughputs));
        Noise {
            overall: Estimate::pooled_noise(measured().filter_map(|cell| cell.estimate)),
            in_heats: heats
                .into_iter()
                .map(|(heat, series)| (heat, Estimate::paired_noise(&series)))
                .collect(),
        }
    }

    /// The interval of one cell's throughput over another's.
    fn ratio(&self, own: &CellRuns, other: &CellRuns, risk: f64) -> Option<(f64, f64)> {
        let (ours, theirs) = own.estimate.zip(other.estimate)?;
        let ratio = match self.in_heats[&own.heat].filter(|_| own.heat == other.heat) {
            Some(noise) => {
                Estimate::paired_ratio(&other.throughputs, &own.throughputs)?.at_least(noise)
            }
            None => ours.over(theirs, self.overall),
        };
        ratio.interval(risk)
    }
}

pub fn conclude(axes: &[Axis], cells: &[Vec<CellRuns>]) -> Sweep {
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
        let Some(&first) = rivals.first() else {
            continue;
        };
        let (best, findings) = if rivals.len() > 1 {
            rank(axes, &rivals)
        } else {
            (None, Vec::new())
        };
        let noise = Noise::among(&rivals);
        sweep.cells.extend(rivals.iter().map(|&cell| {
            let interval = noise
                .ratio(cell, first, RISK)
                .filter(|_| !std::ptr::eq(cell, first));
            let (ratio_low, ratio_high) = interval.unzip();
            Cell {
                ratio_to_first: cell
                    .summary
                    .ops_per_second
                    .filter(|_| first.throughput() > 0.0)
                    .map(|own| own / first.throughput()),
                ratio_low,
                ratio_high,
                best: best.is_some_and(|best| std::ptr::eq(best, cell)),
                ..cell.summary.clone()
            }
        }));
        sweep.findings.extend(findings);
    }
    sweep
}

/// The best of one test's cells, and what there is to say of them.
fn rank<'a>(axes: &[Axis], rivals: &[&'a CellRuns]) -> (Option<&'a CellRuns>, Vec<String>) {
    let sound: Vec<_> = rivals
        .iter()
        .copied()
        .filter(|cell| !cell.has_errors && cell.throughput() > 0.0)
        .collect();
    let (mut ranked, rejected): (Vec<_>, Vec<_>) = sound
        .iter()
        .copied()
        .partition(|cell| cell.summary.meets_requirements != Some(false));

    let mut found = Vec::new();
    let crowded: Vec<_> = ranked
        .extract_if(.., |cell| lacks_cores(cell, rivals))
        .collect();
    found.extend(too_few_cores(&crowded));

    let hit_rate = |cell: &CellRuns| cell.summary.hit_rate.unwrap_or(0.0);
    let most_hits = ranked
        .iter()
        .copied()
        .max_by(|a, b| hit_rate(a).total_cmp(&hit_rate(b)));
    let mut finds_less = Vec::new();
    if rivals.iter().all(|cell| cell.requires_hits) {
        found.extend(least_memory(&ranked));
    } else if let Some(most) = most_hits {
        // A miss is less work, so a cell must not win by missing.
        finds_less.extend(ranked.extract_if(.., |cell| hits_less(&cell.ledger, &most.ledger)));
        let fewest = finds_less
            .iter()
            .min_by(|a, b| hit_rate(a).total_cmp(&hit_rate(b)));
        found.extend(fewest.map(|fewest| hits(most, fewest)));
    }

    let by_recall = |a: &&CellRuns, b: &&CellRuns| {
        a.summary
            .recall
            .unwrap_or(0.0)
            .total_cmp(&b.summary.recall.unwrap_or(0.0))
    };
    if let Some(most) = ranked
        .iter()
        .copied()
        .max_by(by_recall)
        .filter(|most| !most.requires_recall)
    {
        let poorer: Vec<_> = ranked
            .extract_if(.., |cell| recalls_less(cell.recall, most.recall))
            .collect();
        found.extend(fastest(poorer.iter().copied()).map(|fastest| trade(most, fastest)));
        finds_less.extend(poorer);
    }

    // Where every cell kept one fixed rate, throughput only repeats what was asked for. Of several
    // rates, the highest that meets the requirements is worth naming.
    let kept_the_rate = ranked.iter().all(|cell| cell.kept_rate);
    let limits_rate = !rejected.is_empty() && sound.iter().any(|cell| cell.rate != sound[0].rate);
    let has_contest = ranked.len() > 1 || (finds_less.is_empty() && crowded.is_empty());
    let best =
        fastest(ranked.iter().copied()).filter(|_| has_contest && (!kept_the_rate || limits_rate));
    match best {
        Some(best) => found.extend(findings(axes, &ranked, best, !rejected.is_empty())),
        None if ranked.len() > 1 => found.extend(quickest(&ranked, !rejected.is_empty())),
        None => {}
    }
    if crowded.is_empty() || !ranked.is_empty() {
        found.extend(rejections(&ranked, &rejected));
    }
    let broken: Vec<_> = rivals
        .iter()
        .filter(|cell| cell.has_errors)
        .map(|cell| cell.place())
        .collect();
    if !broken.is_empty() {
        let (name, places) = (&rivals[0].summary.name, words::some_of(&broken, "; "));
        found.push(format!(
            "{name} had failures, and so is not ranked, at {places}."
        ));
    }
    (best, found)
}

fn lacks_cores(cell: &CellRuns, rivals: &[&CellRuns]) -> bool {
    let mut others = rivals.iter().filter_map(|rival| rival.crowding);
    cell.crowding
        .is_some_and(|own| others.any(|other| own.hides_gain_over(other)))
}

/// Names the cells whose servers lacked cores, and so are not ranked.
fn too_few_cores(crowded: &[&CellRuns]) -> Option<String> {
    let most = crowded
        .iter()
        .filter_map(|cell| cell.crowding)
        .max_by_key(|crowding| crowding.threads())?;
    let places: Vec<_> = crowded.iter().map(|cell| cell.place()).collect();
    Some(most.describe(&format!(
        "{} at {}",
        crowded[0].summary.name,
        words::some_of(&places, " or ")
    )))
}

fn hits(most: &CellRuns, fewest: &CellRuns) -> String {
    format!(
        "{} hits most at {} ({}), and least at {} ({}). A miss is less work, so the cells that hit less are not ranked for speed.",
        most.summary.name,
        most.place(),
        most.cache_figures(),
        fewest.place(),
        fewest.cache_figures()
    )
}

fn trade(most: &CellRuns, fastest: &CellRuns) -> String {
    format!(
        "{} finds most at {}: {}. Of those that find less, {} is fastest: {}. Finding less is less work, so they are not ranked; \
         say what is enough, as in {REQUIRE} 'recall>95%'.",
        most.summary.name,
        most.place(),
        most.figures(),
        fastest.place(),
        fastest.figures()
    )
}

fn least_memory(cells: &[&CellRuns]) -> Option<String> {
    let sized = cells
        .iter()
        .filter_map(|cell| Some((cell.summary.memory_bytes?, cell)));
    let (_, least) = sized.min_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(format!(
        "The least memory that meets the requirements is at {} ({}).",
        least.place(),
        least.cache_figures()
    ))
}

fn fastest<'a>(cells: impl IntoIterator<Item = &'a CellRuns>) -> Option<&'a CellRuns> {
    cells
        .into_iter()
        .max_by(|a, b| a.throughput().total_cmp(&b.throughput()))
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
    let tail = |cell: &CellRuns| cell.p99().unwrap_or(f64::INFINITY);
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
    let (noise, risk) = (
        Noise::among(rivals),
        RISK / (rivals.len() - 1).max(1) as f64,
    );
    let is_surely_slower = |cell: &CellRuns| {
        noise
            .ratio(cell, best, risk)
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
        // Along one that trades speed for recall, the fastest that is good enough is the whole answer.
        let trades =
            in_line(&axis.name, rivals, best).any(|cell| recalls_less(best.recall, cell.recall));
        !trades
            && (best.summary.trials < 2 || in_line(&axis.name, rivals, best).any(&is_surely_slower))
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
    type Reading = fn(&str) -> Result<f64>;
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
