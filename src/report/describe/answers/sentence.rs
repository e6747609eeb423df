//! Puts the comparison of one test into a sentence. Each row compares one figure, such as throughput or
//! p99. The lead row opens the sentence, and the other rows add details.

use crate::report::describe::listed;
use crate::report::figures::{self, or_unknown};
use crate::results::Comparison;
use crate::results::Ratio;
use crate::results::answers::{Figure, Verdict};

/// A ratio this large reads better as a factor than as a percentage.
const LARGE_RATIO: f64 = 2.0;

/// An interval whose ends are more than this many times apart is given in full, since its worse end
/// alone would read as a finding.
const WIDE_INTERVAL: f64 = 1.5;

/// The figures that follow the lead in a sentence, in order.
const DETAILS_AT_FULL_SPEED: &[Figure] = &[
    Figure::P99,
    Figure::HitRate,
    Figure::Recall,
    Figure::ServerCpu,
    Figure::Memory,
    Figure::Rss,
];
const DETAILS_AT_FIXED_RATE: &[Figure] = &[
    Figure::P50,
    Figure::Throughput,
    Figure::HitRate,
    Figure::Recall,
    Figure::ServerCpu,
    Figure::Memory,
    Figure::Rss,
];

/// The sentence for `rows`, which are all of one test and one candidate.
pub fn of(rows: &[&Comparison], baseline: &str, candidate: &str) -> String {
    let row = |figure| rows.iter().copied().find(|row| row.figure() == figure);
    if let Some(hits) = row(Figure::HitRate).filter(|hits| hits.main && !hits.withheld) {
        return of_cache_size(hits, rows, baseline, candidate);
    }
    let tail = row(Figure::QueueP99).map_or(Figure::P99, |_| Figure::QueueP99);
    // At a fixed rate the tail latency leads, unless a side fell behind that rate. Then throughput does.
    let fell_behind = row(tail).is_some_and(|row| row.withheld)
        && row(Figure::Throughput)
            .is_some_and(|row| matches!(row.verdict, Verdict::Better | Verdict::Worse));
    let is_paced = row(tail).is_some_and(|row| row.main) && !fell_behind;
    let (lead, detail_figures) = if is_paced {
        (tail, DETAILS_AT_FIXED_RATE)
    } else {
        (Figure::Throughput, DETAILS_AT_FULL_SPEED)
    };
    // Every figure that got worse is named, except those that `of_drill` and `of_occasional_figures` describe.
    let worse = rows
        .iter()
        .filter(|row| row.verdict == Verdict::Worse)
        .map(|row| row.figure());
    let worse = worse.filter(move |&figure| {
        figure != lead
            && figure.ratio_offset().is_none()
            && (!figure.is_occasional() || figure.phrase().is_some())
    });
    let details = |figures: &mut dyn Iterator<Item = Figure>| {
        let mut named: Vec<_> = figures.filter_map(row).collect();
        // A bound comes last, so that its "no more than" does not seem to cover a sure figure after it.
        named.sort_by_key(|row| row.verdict == Verdict::Inconclusive);
        listed(named.into_iter().filter_map(detail).collect())
    };
    let aside = |is_said: fn(Figure) -> bool| {
        let unsaid = details(&mut worse.clone().filter(|&figure| !is_said(figure)));
        unsaid.map_or(String::new(), |unsaid| format!(" It has {unsaid}."))
    };
    let Some((lead, ratio)) = row(lead).and_then(|lead| Some((lead, lead.ratio?))) else {
        return format!(
            "{candidate} could not be compared with {baseline}.{}",
            aside(|_| false)
        );
    };
    let change = change(lead, ratio, baseline, candidate);
    if lead.withheld {
        let hits = row(Figure::HitRate).or(row(Figure::Recall));
        let work = unequal_work(lead, hits, baseline, candidate);
        return format!(
            "{change}, but that does not count: {work}.{}",
            aside(Figure::is_share_found)
        );
    }
    let Some((low, high)) = lead.low.zip(lead.high) else {
        return format!(
            "{change}, but that could be noise: it takes more trials to tell.{}",
            aside(|_| false)
        );
    };
    if lead.verdict == Verdict::Inconclusive && lead.is_within_layout() {
        let doubt = match lead.stays_within_layout() {
            true => "that need not come from the source",
            false => "it takes more trials to be sure that this comes from the source",
        };
        return format!(
            "{change} ({}), but {doubt}: the layout of a build alone can move it by {}.{}",
            range(ratio, low, high),
            distance_from_one(1.0 + lead.layout_allowance.unwrap_or(0.0)),
            aside(|_| false)
        );
    }
    let is_wide = high / low > WIDE_INTERVAL;
    let opening = match (lead.verdict, is_paced) {
        (Verdict::Better | Verdict::Worse, _) => format!("{change} ({})", range(ratio, low, high)),
        (Verdict::Same, false) => format!(
            "{candidate} serves the same as {baseline} (within {})",
            widest_margin(low, high)
        ),
        (Verdict::Same, true) => format!(
            "{candidate} has the same {} as {baseline} (within {})",
            lead.title(),
            widest_margin(low, high)
        ),
        (Verdict::Inconclusive, _) => match (at_worst(lead), is_paced) {
            (Some(_), _) if is_wide => format!(
                "the {} of {candidate} against {baseline} is undecided, from {} lower to {} higher",
                lead.title(),
                distance_from_one(low.min(1.0)),
                distance_from_one(high.max(1.0))
            ),
            (Some(bound), false) => format!(
                "{candidate} is {bound} than {baseline} (and at most {} faster)",
                distance_from_one(high)
            ),
            (Some(bound), true) => format!(
                "{candidate} has a {} {bound} than {baseline} (and at most {} lower)",
                lead.title(),
                distance_from_one(low)
            ),
            (None, _) => format!(
                "the {} of {candidate} and {baseline} is too noisy to compare",
                lead.title()
            ),
        },
    };
    let also_worse = worse.filter(|figure| !detail_figures.contains(figure));
    let details = details(&mut detail_figures.iter().copied().chain(also_worse));
    // After an opening that has neither side as its subject, the details must name their side.
    let link = match lead.verdict {
        Verdict::Inconclusive if is_wide => format!("; {candidate} has"),
        _ => ", with".into(),
    };
    match details {
        Some(details) => format!("{opening}{link} {details}."),
        None => format!("{opening}."),
    }
}

/// The sentence for two sizes of a cache. Of the other figures, it names only those that surely changed.
fn of_cache_size(
    hits: &Comparison,
    rows: &[&Comparison],
    baseline: &str,
    candidate: &str,
) -> String {
    let [ours, theirs] = [hits.candidate_value, hits.baseline_value];
    let misses = ours
        .zip(theirs)
        .map(|(ours, theirs)| (1.0 - ours) / (1.0 - theirs));
    let judgement = match (hits.verdict, misses.filter(|ratio| ratio.is_normal())) {
        (Verdict::Same, _) => ", which counts as the same".into(),
        (Verdict::Inconclusive, _) => ", but it takes more trials to tell them apart".into(),
        (_, Some(ratio @ LARGE_RATIO..)) => format!(", so {} as many miss", size(ratio, 0)),
        (_, Some(ratio @ 1.0..)) => format!(", so {} more miss", size(ratio, 0)),
        (_, Some(ratio)) => format!(", so {} fewer miss", size(ratio, 0)),
        (_, None) => String::new(),
    };
    let has_changed = |row: &&&Comparison| {
        !row.main
            && row.figure().is_gated()
            && matches!(row.verdict, Verdict::Better | Verdict::Worse)
    };
    let changes = listed(
        rows.iter()
            .filter(has_changed)
            .filter_map(|row| detail(row))
            .collect(),
    );
    let [ours, theirs] = [ours, theirs].map(|rate| or_unknown(rate, figures::share));
    format!(
        "on {candidate}, {ours} of the reads hit, against {theirs} on {baseline}{judgement}.{}",
        changes.map_or(String::new(), |changes| format!(" It has {changes}."))
    )
}

/// A sentence on the outages and lost writes of a failure drill. It is empty if the rows have no outage.
pub fn of_drill(rows: &[&Comparison], baseline: &str, candidate: &str) -> String {
    let values = |figure| {
        let row = rows.iter().find(|row| row.figure() == figure)?;
        Some([row.candidate_value, row.baseline_value].map(|value| figures::of(figure, value)))
    };
    let lost = values(Figure::LostWrites)
        .map(|[ours, theirs]| format!("its lost writes were {ours} against {theirs}"));
    values(Figure::Outage).map_or(String::new(), |[ours, theirs]| {
        let lost = lost.map_or(String::new(), |lost| format!(", and {lost}"));
        format!("The outage of {candidate} was {ours} against {theirs} on {baseline}{lost}. ")
    })
}

/// Sentences on the routine work that both sides did, and on the connections that they refused. It is empty if the rows
/// have neither.
pub fn of_occasional_figures(rows: &[&Comparison], baseline: &str, candidate: &str) -> String {
    let is_named = |row: &&&Comparison| match row.figure() {
        Figure::Refused => row.baseline_value > Some(0.0) || row.candidate_value > Some(0.0),
        figure => {
            figure.timed_work().is_some()
                || matches!(figure, Figure::MaintenanceP99 | Figure::ConnectP99)
        }
    };
    let sentence = |(index, row): (usize, &&Comparison)| {
        let [ours, theirs] =
            [row.candidate_value, row.baseline_value].map(|value| figures::of(row.figure(), value));
        let subject = match row.figure() {
            Figure::Refused => "number of refused connections",
            figure => figure.title(),
        };
        let values = match index {
            0 => format!("{ours} on {candidate} against {theirs} on {baseline}"),
            _ => format!("{ours} against {theirs}"),
        };
        let doubt = match row.verdict {
            Verdict::Inconclusive => ", which could be noise",
            _ => "",
        };
        format!(" The {subject} was {values}{doubt}.")
    };
    rows.iter()
        .filter(is_named)
        .enumerate()
        .map(sentence)
        .collect()
}

/// How much worse an undecided row can be, as in "no more than 2% slower".
pub fn at_worst(row: &Comparison) -> Option<String> {
    let (low, high) = row
        .low
        .zip(row.high)
        .filter(|&(low, high)| high / low < 10.0)?;
    Some(match row.figure() {
        Figure::Throughput => format!("no more than {} slower", distance_from_one(low.min(1.0))),
        Figure::HitRate | Figure::Recall => {
            format!("no more than {} lower", distance_from_one(low.min(1.0)))
        }
        _ => format!("no more than {} higher", distance_from_one(high.max(1.0))),
    })
}

/// Says how the sides' work differed: in `hits`, the row of hit rate or recall, or else in failed operations.
fn unequal_work(
    lead: &Comparison,
    hits: Option<&Comparison>,
    baseline: &str,
    candidate: &str,
) -> String {
    let share = |value| or_unknown(value, figures::share);
    let differs = |a: Option<f64>, b: Option<f64>| a.zip(b).map_or(0.0, |(a, b)| (a - b).abs());
    let failure_gap = differs(lead.baseline_failed, lead.candidate_failed);
    let hits = hits.filter(|hits| differs(hits.baseline_value, hits.candidate_value) > failure_gap);
    match hits {
        Some(row) if row.figure() == Figure::Recall => format!(
            "its recall is {}, against {} on {baseline}",
            figures::of(Figure::Recall, row.candidate_value),
            figures::of(Figure::Recall, row.baseline_value)
        ),
        Some(hits) => format!(
            "{} of its reads hit, against {} on {baseline}",
            share(hits.candidate_value),
            share(hits.baseline_value)
        ),
        None => format!(
            "{} of operations did not succeed on {candidate}, and {} on {baseline}",
            share(lead.candidate_failed),
            share(lead.baseline_failed)
        ),
    }
}

fn change(lead: &Comparison, ratio: f64, baseline: &str, candidate: &str) -> String {
    let interval = lead.low.zip(lead.high);
    let decimals = interval.map_or(0, |(low, high)| decimals_between(low, high));
    let size = size(ratio, decimals);
    let name = lead.title();
    match (lead.figure(), ratio) {
        (Figure::Throughput, LARGE_RATIO..) => {
            format!("{candidate} serves {size} as much as {baseline}")
        }
        (Figure::Throughput, 1.0..) => format!("{candidate} serves {size} more than {baseline}"),
        (Figure::Throughput, _) => format!("{candidate} serves {size} less than {baseline}"),
        (_, LARGE_RATIO..) => format!("{candidate} has {size} the {name} of {baseline}"),
        (_, 1.0..) => format!("{candidate} has a {name} {size} higher than {baseline}"),
        _ => format!("{candidate} has a {name} {size} lower than {baseline}"),
    }
}

/// A phrase for a row other than the lead, such as `12% less memory`, or `None` if the row is not worth naming.
fn detail(row: &Comparison) -> Option<String> {
    let figure = row.figure();
    let is_latency = is_latency(figure);
    let name = figure.phrase().unwrap_or(row.title());
    match row.verdict {
        _ if figure == Figure::Recall => {
            let [ours, theirs] =
                [row.candidate_value, row.baseline_value].map(|recall| figures::of(figure, recall));
            Some(format!("{ours} recall against {theirs}"))
        }
        _ if figure == Figure::HitRate => {
            let [ours, theirs] = [row.candidate_value, row.baseline_value]
                .map(|rate| or_unknown(rate, figures::share));
            let differs =
                row.candidate_hits_less || matches!(row.verdict, Verdict::Better | Verdict::Worse);
            differs.then(|| format!("{ours} hits against {theirs}"))
        }
        Verdict::Same => {
            (is_latency || figure == Figure::ServerCpu).then(|| format!("the same {name}"))
        }
        Verdict::Inconclusive if is_latency && !row.withheld => {
            Some(format!("a {name} {}", at_worst(row)?))
        }
        Verdict::Inconclusive => None,
        _ if row.withheld => None,
        Verdict::Better | Verdict::Worse => Some(named_amount(figure, name, row.ratio?, 0)),
    }
}

fn is_latency(figure: Figure) -> bool {
    matches!(
        figure,
        Figure::P50 | Figure::P99 | Figure::QueueP99 | Figure::DeliveryP50 | Figure::DeliveryP99
    )
}

/// A phrase for a ratio of the figure with this name, such as `12% less memory` or `a p99 8% higher`.
fn named_amount(figure: Figure, name: &str, ratio: f64, decimals: usize) -> String {
    let size = size(ratio, decimals);
    match (ratio, is_latency(figure) || figure.is_share_found()) {
        (LARGE_RATIO.., _) => format!("{size} the {name}"),
        (1.0.., true) => format!("a {name} {size} higher"),
        (_, true) => format!("a {name} {size} lower"),
        (1.0.., false) => format!("{size} more {name}"),
        (_, false) => format!("{size} less {name}"),
    }
}

/// A phrase for a ratio of a figure, such as `5.2% less throughput`.
pub fn amount(figure: Figure, ratio: f64) -> String {
    named_amount(figure, figure.phrase().unwrap_or(figure.title()), ratio, 1)
}

/// The phrase of [`amount`], followed by its interval, as in `5.2% less throughput (4% to 6%)`.
pub fn of_change(figure: Figure, Ratio { ratio, low, high }: Ratio) -> String {
    format!("{} ({})", amount(figure, ratio), range(ratio, low, high))
}

/// The number of decimals for an interval's percentages: one if whole percents would hide its width or its
/// distance from 1.
fn decimals_between(low: f64, high: f64) -> usize {
    usize::from(high - low < 0.015 || (low - 1.0).abs().min((high - 1.0).abs()) < 0.01)
}

/// How far a ratio is from 1: `4%`, or `2.3 times`.
fn size(ratio: f64, decimals: usize) -> String {
    match ratio {
        LARGE_RATIO.. => format!("{} times", factor(ratio)),
        ..0.01 => "over 99%".into(),
        _ => format!("{:.decimals$}%", (ratio - 1.0).abs() * 100.0),
    }
}

fn factor(ratio: f64) -> String {
    if ratio < 10.0 {
        format!("{ratio:.1}")
    } else {
        format!("{ratio:.0}")
    }
}

fn range(ratio: f64, low: f64, high: f64) -> String {
    let percent = |end: f64| {
        format!(
            "{:.*}%",
            decimals_between(low, high),
            (end - 1.0).abs() * 100.0
        )
    };
    match ratio {
        LARGE_RATIO.. => format!("{} to {}", factor(low), factor(high)),
        1.0.. => format!("{} to {}", percent(low), percent(high)),
        _ => format!("{} to {}", percent(high), percent(low)),
    }
}

/// How far the end of an interval is from 1, as a percentage. It is rounded up, so that it holds as a bound.
fn distance_from_one(end: f64) -> String {
    match ((end - 1.0).abs() * 1000.0 - 1e-6).ceil().abs() / 10.0 {
        percent @ ..1.0 => format!("{percent}%"),
        percent => format!("{}%", percent.ceil()),
    }
}

/// How far from 1 the further end of an interval is, as a percentage.
fn widest_margin(low: f64, high: f64) -> String {
    distance_from_one(high.max(2.0 - low))
}

#[cfg(test)]
mod tests {
    use super::Figure::{HitRate, Memory, P50, P99, ServerCpu, Throughput};
    use super::Verdict::{Better, Inconclusive, Same, Worse};
    use super::*;

    fn row(figure: Figure, verdict: Verdict, [low, ratio, high]: [f64; 3]) -> Comparison {
        let [low, ratio, high] = [low, ratio, high].map(Some);
        Comparison {
            metric: figure.name().into(),
            verdict,
            low,
            ratio,
            high,
            ..Comparison::default()
        }
    }

    fn said(rows: &[Comparison]) -> String {
        of(&rows.iter().collect::<Vec<_>>(), "A", "B")
    }

    #[test]
    fn each_verdict_reads_as_a_sentence() {
        let gain = [
            row(Throughput, Better, [1.03, 1.04, 1.05]),
            row(P99, Same, [0.98, 1.0, 1.02]),
            row(Memory, Better, [0.87, 0.88, 0.89]),
        ];
        assert_eq!(
            said(&gain),
            "B serves 4% more than A (3% to 5%), with the same p99 and 12% less memory."
        );
        for (verdict, ends, sentence) in [
            (
                Worse,
                [0.948, 0.951, 0.954],
                "B serves 4.9% less than A (4.6% to 5.2%).",
            ),
            (
                Better,
                [2.1, 2.3, 2.5],
                "B serves 2.3 times as much as A (2.1 to 2.5).",
            ),
            (
                Same,
                [0.989, 1.0, 1.005],
                "B serves the same as A (within 2%).",
            ),
            (
                Inconclusive,
                [0.98, 1.02, 1.061],
                "B is no more than 2% slower than A (and at most 7% faster).",
            ),
            (
                Inconclusive,
                [0.52, 0.98, 1.83],
                "the throughput of B against A is undecided, from 48% lower to 83% higher.",
            ),
            (
                Inconclusive,
                [0.1, 1.0, 10.0],
                "the throughput of B and A is too noisy to compare.",
            ),
        ] {
            assert_eq!(said(&[row(Throughput, verdict, ends)]), sentence);
        }
    }

    #[test]
    fn details_after_a_noisy_lead_name_their_side() {
        let rows = [
            row(Throughput, Inconclusive, [0.1, 1.0, 10.0]),
            row(Memory, Better, [0.87, 0.88, 0.89]),
        ];
        assert_eq!(
            said(&rows),
            "the throughput of B and A is too noisy to compare; B has 12% less memory."
        );
    }

    #[test]
    fn at_a_fixed_rate_it_speaks_of_latency_and_cpu() {
        let rows = [
            row(Throughput, Same, [0.999, 1.0, 1.001]),
            row(P50, Inconclusive, [0.97, 1.0, 1.04]),
            Comparison {
                main: true,
                ..row(P99, Better, [0.85, 0.88, 0.92])
            },
            row(ServerCpu, Worse, [1.1, 1.2, 1.3]),
        ];
        assert_eq!(
            said(&rows),
            "B has a p99 12% lower than A (8% to 15%), with 20% more server CPU and a p50 no more than 4% higher."
        );
    }

    #[test]
    fn a_side_that_fell_behind_a_fixed_rate_is_told_by_its_throughput() {
        let rows = [
            row(Throughput, Worse, [0.48, 0.5, 0.52]),
            Comparison {
                main: true,
                withheld: true,
                ..row(P99, Inconclusive, [0.2, 0.66, 2.4])
            },
        ];
        assert_eq!(said(&rows), "B serves 50% less than A (48% to 52%).");
    }

    #[test]
    fn a_lead_from_less_work_is_no_win() {
        let rows = [
            Comparison {
                withheld: true,
                ..row(Throughput, Inconclusive, [1.9, 1.94, 1.98])
            },
            Comparison {
                baseline_value: Some(1.0),
                candidate_value: Some(0.08),
                ..row(HitRate, Worse, [0.08; 3])
            },
        ];
        assert_eq!(
            said(&rows),
            "B serves 94% more than A, but that does not count: 8.0% of its reads hit, against 100% on A."
        );
    }
}
