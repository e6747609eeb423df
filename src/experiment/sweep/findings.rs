//! Ranks a sweep's cells, and says what stands out.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::cell::CellRuns;
use super::{networks, shapes};
use crate::error::Result;
use crate::experiment::hits::hits_less;
use crate::experiment::recall::recalls_less;
use crate::experiment::stats::{Estimate, RISK, StandardError};
use crate::experiment::words;
use crate::plan::setting::{REQUIRE, TRIALS};
use crate::plan::{Span, units};
use crate::results::Sweep;
use crate::results::answers::Axis;

/// Once a cell has this share of the best throughput, raising an option further has stopped helping.
const NEAR_BEST: f64 = 0.95;

/// The noise in throughput, estimated from all the cells of one test. One cell has too few trials to show
/// it reliably.
struct Noise {
    overall: Option<StandardError>,
    /// For each heat (cells that took short turns together), the noise in a ratio of two of its cells. The
    /// machine's drift cancels there.
    in_heats: BTreeMap<usize, Option<StandardError>>,
}

impl Noise {
    fn among(cells: &[&CellRuns]) -> Noise {
        let measured = || cells.iter().filter(|cell| cell.estimate.is_some());
        let mut heats: BTreeMap<usize, Vec<&[f64]>> = BTreeMap::new();
        for cell in measured() {
            heats.entry(cell.heat).or_default().push(&cell.throughputs);
        }
        Noise {
            overall: Estimate::pooled_noise(measured().filter_map(|cell| cell.estimate)),
            in_heats: heats
                .into_iter()
                .map(|(heat, series)| (heat, Estimate::paired_noise(&series)))
                .collect(),
        }
    }

    /// Returns the confidence interval of the throughput of `cell` divided by that of `other`.
    fn ratio(&self, cell: &CellRuns, other: &CellRuns, risk: f64) -> Option<(f64, f64)> {
        let (ours, theirs) = cell.estimate.zip(other.estimate)?;
        let ratio = match self.in_heats[&cell.heat] {
            Some(noise) if cell.heat == other.heat => {
                Estimate::paired_ratio(&other.throughputs, &cell.throughputs)?.at_least(noise)
            }
            _ => ours.over(theirs, self.overall),
        };
        ratio.interval(risk)
    }
}

pub fn conclude(axes: &[Axis], cells: &[Vec<CellRuns>]) -> Sweep {
    let mut sweep = Sweep {
        axes: axes.to_vec(),
        leads_with_memory: shapes::are_varied(axes),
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
        // A shape of data is not raised for the sake of speed, so it has no value at which that stops helping.
        let raised = if sweep.leads_with_memory { &[] } else { axes };
        let networks = networks::divide(axes, &rivals);
        let mut best = Vec::new();
        let mut findings = Vec::from_iter(networks::span_finding(&networks));
        for network in networks.iter().filter(|network| network.cells.len() > 1) {
            let (fastest, sentences) = rank(raised, &network.cells);
            best.extend(fastest);
            findings.extend(sentences);
        }
        let noise = Noise::among(&rivals);
        for &cell in &rivals {
            let mut summary = cell.summary.clone();
            if first.throughput() > 0.0 {
                summary.ratio_to_first =
                    summary.ops_per_second.map(|rate| rate / first.throughput());
            }
            if !std::ptr::eq(cell, first) {
                (summary.ratio_low, summary.ratio_high) = noise.ratio(cell, first, RISK).unzip();
            }
            summary.best = best.iter().any(|&best| std::ptr::eq(best, cell));
            sweep.cells.push(summary);
        }
        if sweep.leads_with_memory {
            sweep.findings.extend(shapes::findings(axes, &rivals));
        }
        sweep.findings.extend(findings);
    }
    sweep
}

/// Returns the best of one test's cells, and the findings about them. A cell is not ranked if it had
/// failures, broke a requirement, lacked cores or did less work.
fn rank<'a>(axes: &[Axis], rivals: &[&'a CellRuns]) -> (Option<&'a CellRuns>, Vec<String>) {
    let working: Vec<_> = rivals
        .iter()
        .copied()
        .filter(|cell| !cell.has_errors && cell.throughput() > 0.0)
        .collect();
    let (mut ranked, rejected): (Vec<_>, Vec<_>) = working
        .iter()
        .copied()
        .partition(|cell| cell.summary.meets_requirements != Some(false));

    let mut findings = Vec::new();
    let crowded: Vec<_> = ranked
        .extract_if(.., |cell| lacks_cores(cell, rivals))
        .collect();
    findings.extend(too_few_cores(&crowded));

    let hit_rate = |cell: &CellRuns| cell.summary.hit_rate.unwrap_or(0.0);
    let most_hits = ranked
        .iter()
        .copied()
        .max_by(|a, b| hit_rate(a).total_cmp(&hit_rate(b)));
    let mut finds_less = Vec::new();
    if rivals.iter().all(|cell| cell.requires_hits) {
        findings.extend(least_memory(&ranked));
    } else if let Some(most) = most_hits {
        // A miss is less work, so a cell must not win by missing.
        finds_less.extend(ranked.extract_if(.., |cell| hits_less(&cell.ledger, &most.ledger)));
        let fewest = finds_less
            .iter()
            .min_by(|a, b| hit_rate(a).total_cmp(&hit_rate(b)));
        findings.extend(fewest.map(|fewest| hit_rate_finding(most, fewest)));
    }

    let recall = |cell: &CellRuns| cell.summary.recall.unwrap_or(0.0);
    if let Some(most) = ranked
        .iter()
        .copied()
        .max_by(|a, b| recall(a).total_cmp(&recall(b)))
        .filter(|most| !most.requires_recall)
    {
        let poorer: Vec<_> = ranked
            .extract_if(.., |cell| recalls_less(cell.recall, most.recall))
            .collect();
        findings
            .extend(fastest(poorer.iter().copied()).map(|fastest| recall_finding(most, fastest)));
        finds_less.extend(poorer);
    }

    // Where a cell kept its fixed rate, throughput only repeats what was asked for. Of several rates, the
    // highest that meets the requirements is worth naming, and so is the most that a cell served in falling behind.
    let (kept, behind): (Vec<_>, Vec<_>) =
        ranked.iter().copied().partition(|cell| cell.kept_rate());
    let has_one_rate = ranked.iter().all(|cell| cell.rate == ranked[0].rate);
    let kept_the_rate = behind.is_empty() || (has_one_rate && !kept.is_empty());
    let limits_rate =
        !rejected.is_empty() && working.iter().any(|cell| cell.rate != working[0].rate);
    let has_contest = ranked.len() > 1 || (finds_less.is_empty() && crowded.is_empty());
    let names_fastest = has_contest && (!kept_the_rate || limits_rate);
    let best = if names_fastest {
        fastest(ranked.iter().copied())
    } else {
        None
    };
    match best {
        Some(best) => findings.extend(fastest_findings(axes, &ranked, best, !rejected.is_empty())),
        None if ranked.len() > 1 => {
            findings.extend(lowest_p99(&kept, &behind, !rejected.is_empty()))
        }
        None => {}
    }
    if has_one_rate {
        findings.extend(least_cpu(&kept));
    }
    if crowded.is_empty() || !ranked.is_empty() {
        findings.extend(rejections(&ranked, &rejected));
    }
    let broken: Vec<_> = rivals
        .iter()
        .filter(|cell| cell.has_errors)
        .map(|cell| cell.label_text())
        .collect();
    if !broken.is_empty() {
        let name = &rivals[0].summary.name;
        let labels = words::some_of(&broken, "; ");
        findings.push(format!(
            "{name} had failures, and so is not ranked, at {labels}."
        ));
    }
    (best, findings)
}

fn lacks_cores(cell: &CellRuns, rivals: &[&CellRuns]) -> bool {
    let mut others = rivals.iter().filter_map(|rival| rival.crowding);
    cell.crowding
        .is_some_and(|crowding| others.any(|other| crowding.hides_gain_over(other)))
}

/// Names the cells whose servers lacked cores, and so are not ranked.
fn too_few_cores(crowded: &[&CellRuns]) -> Option<String> {
    let most = crowded
        .iter()
        .filter_map(|cell| cell.crowding)
        .max_by_key(|crowding| crowding.threads())?;
    let labels: Vec<_> = crowded.iter().map(|cell| cell.label_text()).collect();
    Some(most.describe(&format!(
        "{} at {}",
        crowded[0].summary.name,
        words::some_of(&labels, " or ")
    )))
}

fn hit_rate_finding(most: &CellRuns, fewest: &CellRuns) -> String {
    format!(
        "{} hits most at {} ({}), and least at {} ({}). A miss is less work, so the cells that hit less are not ranked for speed.",
        most.summary.name,
        most.label_text(),
        most.cache_figures(),
        fewest.label_text(),
        fewest.cache_figures()
    )
}

fn recall_finding(most: &CellRuns, fastest: &CellRuns) -> String {
    format!(
        "{} finds most at {}: {}. Of those that find less, {} is fastest: {}. Finding less is less work, so they are not ranked; \
         say what is enough, as in {REQUIRE} 'recall>95%'.",
        most.summary.name,
        most.label_text(),
        most.figures(),
        fastest.label_text(),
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
        least.label_text(),
        least.cache_figures()
    ))
}

fn fastest<'a>(cells: impl IntoIterator<Item = &'a CellRuns>) -> Option<&'a CellRuns> {
    cells
        .into_iter()
        .max_by(|a, b| a.speed().partial_cmp(&b.speed()).unwrap_or(Ordering::Equal))
}

/// Names the cells that broke a requirement, and so are not ranked.
fn rejections(ranked: &[&CellRuns], rejected: &[&CellRuns]) -> Option<String> {
    let fastest = fastest(rejected.iter().copied())?;
    let name = &fastest.summary.name;
    if ranked.is_empty() {
        return Some(format!("{name} meets the requirements nowhere."));
    }
    let labels: Vec<_> = rejected.iter().map(|cell| cell.label_text()).collect();
    Some(format!(
        "{name} breaks a requirement at {}, with up to {}.",
        words::some_of(&labels, "; "),
        words::rate(fastest.throughput())
    ))
}

/// Names the cells at which the server spent the least and the most CPU time on one rate, if they differ much.
fn least_cpu(cells: &[&CellRuns]) -> Option<String> {
    let timed = || {
        cells
            .iter()
            .filter_map(|cell| Some((cell.summary.server_cpu_us_per_op?, cell)))
    };
    let (least, cheapest) = timed().min_by(|a, b| a.0.total_cmp(&b.0))?;
    let (most, dearest) = timed().max_by(|a, b| a.0.total_cmp(&b.0))?;
    (least < NEAR_BEST * most).then(|| {
        format!(
            "The server's CPU time for each operation was lowest at {} ({}, with p99 {}), and highest at {} ({}).",
            cheapest.label_text(),
            words::time(least),
            words::time_if_known(cheapest.p99()),
            dearest.label_text(),
            words::time(most)
        )
    })
}

/// Names the cells with the lowest and the highest p99 among the `rivals` that kept their rate, and those that fell
/// `behind` it.
fn lowest_p99(rivals: &[&CellRuns], behind: &[&CellRuns], has_rejected: bool) -> Option<String> {
    let behind: Vec<_> = behind.iter().map(|cell| cell.label_text()).collect();
    let scope = match (&behind[..], has_rejected) {
        ([], true) => "wherever it met the requirements".into(),
        ([], false) => "everywhere".into(),
        _ => format!("except at {}", words::some_of(&behind, " and at ")),
    };
    let tail = |cell: &CellRuns| cell.p99().unwrap_or(f64::INFINITY);
    let quickest = rivals.iter().min_by(|a, b| tail(a).total_cmp(&tail(b)))?;
    let name = &quickest.summary.name;
    let labels = quickest.label_text();
    let figures = quickest.figures();
    let slowest = rivals.iter().max_by(|a, b| tail(a).total_cmp(&tail(b)))?;
    let mut finding =
        format!("{name} kept the rate {scope}, and had its lowest p99 at {labels}: {figures}.");
    if rivals.len() > 1 {
        finding += &format!(
            " It was highest at {}: {}.",
            slowest.label_text(),
            slowest.figures()
        );
    }
    Some(finding)
}

fn fastest_findings(
    axes: &[Axis],
    rivals: &[&CellRuns],
    best: &CellRuns,
    has_rejected: bool,
) -> Vec<String> {
    let labels = best.label_text();
    let figures = best.figures();
    let mut verdict = if has_rejected {
        format!("The fastest that meets the requirements is {labels}: {figures}.")
    } else {
        format!("{} is fastest at {labels}: {figures}.", best.summary.name)
    };
    let others = rivals.iter().filter(|cell| !std::ptr::eq(**cell, best));
    let noise = Noise::among(rivals);
    // The best cell is compared with each of the others, so they divide the risk.
    let risk = RISK / (rivals.len() - 1).max(1) as f64;
    let is_surely_slower = |cell: &CellRuns| {
        noise
            .ratio(cell, best, risk)
            .is_some_and(|(_, high)| high < 1.0)
    };
    let close: Vec<_> = others
        .filter(|cell| !is_surely_slower(cell))
        .map(|cell| cell.label_text())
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
    // A knee is reported only along an axis with a cell that is surely slower than the best. Otherwise it
    // would be a shape in the noise.
    let has_contrast = |axis: &&Axis| {
        // An axis that trades speed for recall has no knee: the fastest cell that is good enough is the
        // answer.
        let trades =
            along_axis(&axis.name, rivals, best).any(|cell| recalls_less(best.recall, cell.recall));
        !trades
            && (best.summary.trials < 2
                || along_axis(&axis.name, rivals, best).any(&is_surely_slower))
    };
    let network = networks::label(axes, best);
    findings.extend(
        axes.iter()
            .filter(has_contrast)
            .filter_map(|axis| knee(&axis.name, rivals, best, &network)),
    );
    findings
}

/// Returns the cells that have the best cell's value of every option but `axis`.
fn along_axis<'a>(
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

/// Says at which value raising a numeric option stops helping, with the other options at their best. `network`
/// names the simulated network that the cells ran on, as in `rtt=1ms`, and is empty if the sweep varies none.
fn knee(axis: &str, rivals: &[&CellRuns], best: &CellRuns, network: &str) -> Option<String> {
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
    let line = along_axis(axis, rivals, best).map(|cell| Some((amount(cell)?, cell)));
    let mut line = line
        .collect::<Option<Vec<_>>>()
        .filter(|line| line.len() > 1)?;
    line.sort_by(|a, b| a.0.total_cmp(&b.0));
    let knee_index = line
        .iter()
        .position(|(_, cell)| cell.throughput() >= NEAR_BEST * best.throughput())?;
    let knee = line[knee_index].1;
    let last = line[line.len() - 1].1;
    let value = |cell: &CellRuns| cell.summary.labels[axis].clone();
    let raising = match network {
        "" => format!("Raising {axis}"),
        _ => format!("At {network}, raising {axis}"),
    };
    Some(if knee_index == line.len() - 1 {
        let before = line[knee_index - 1].1;
        let gain = last.throughput() / before.throughput();
        format!(
            "{raising} from {} to {} still gave {gain:.2} times the throughput.",
            value(before),
            value(last)
        )
    } else {
        format!(
            "{raising} stops helping at {}, which gives {}; {} gives {}.",
            value(knee),
            knee.figures(),
            value(last),
            last.figures()
        )
    })
}
