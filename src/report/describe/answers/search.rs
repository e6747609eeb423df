//! What searches found, and the tables of their steps.

use super::groups_table;
use crate::plan::Requirement;
use crate::plan::requirement::Metric;
use crate::report::describe::{LatencyColumns, pairs, statistic, statistics};
use crate::report::document::{ReportSection, ReportTable, Text, Tone};
use crate::report::figures;
use crate::results::answers::{Figure, SearchStep};
use crate::results::{ResultFile, Run, Search, Summary};

/// The search's steps from the lowest rate or value to the highest, each numbered in the order that it was tried.
fn sorted_steps(search: &Search) -> Vec<(usize, &SearchStep)> {
    let mut steps: Vec<_> = (1..).zip(&search.steps).collect();
    steps.sort_by(|(_, a), (_, b)| a.tried().total_cmp(&b.tried()));
    steps
}

/// The last step that the search made at each rate or value, from the lowest to the highest.
/// A step may be repeated to confirm it.
pub fn last_steps(search: &Search) -> Vec<&SearchStep> {
    let steps = sorted_steps(search);
    let groups = steps.chunk_by(|(_, a), (_, b)| a.tried() == b.tried());
    groups.filter_map(|same| Some(same.last()?.1)).collect()
}

/// The suffix ` in GROUP` if the search's requirements are on one group, or else nothing.
fn group_suffix(search: &Search) -> String {
    let group = search.limited_group.as_ref();
    group.map_or(String::new(), |group| format!(" in {group}"))
}

fn requirements(search: &Search) -> impl Iterator<Item = Requirement> {
    let suffix = group_suffix(search);
    let texts = search.requirements.iter();
    texts.filter_map(move |text| text.strip_suffix(&suffix)?.parse().ok())
}

/// The name of the latency statistic that the search's requirements limit, such as `p99.9`.
/// It is `p99` if they limit no statistic that a `Summary` holds.
fn limited_statistic(search: &Search) -> &'static str {
    let mut metrics = requirements(search).map(|requirement| requirement.metric);
    let name = match metrics.find(|metric| metric.is_latency()) {
        Some(Metric::Percentile(100.0)) => "max".into(),
        Some(Metric::Percentile(percentile)) if percentile > 50.0 => format!("p{percentile}"),
        Some(Metric::Mean) => "mean".into(),
        _ => String::new(),
    };
    statistics(&Summary::default())
        .into_iter()
        .map(|(available, _)| available)
        .find(|available| *available == name)
        .unwrap_or("p99")
}

/// Formats the rate, or the option's value, that a step of the search tried.
pub fn tried(search: &Search, at: f64) -> String {
    search
        .unit
        .map_or_else(|| figures::rate(Some(at)), |unit| unit.write(at))
}

/// The figure that a chart of a search plots, such as p99 or the hit rate.
pub struct Curve {
    pub name: &'static str,
    /// The kind of figure. `Figure::P99` stands for any latency, and `name` says which.
    pub figure: Figure,
    /// The value of each requirement on the figure, in the figure's unit, with the requirement's text.
    pub limits: Vec<(f64, String)>,
}

impl Curve {
    /// The curve of the figure that decides whether a step of `search` passes.
    pub fn of(search: &Search) -> Curve {
        let requires =
            |metric| requirements(search).any(|requirement| requirement.metric == metric);
        let (figure, is_limit, units_per_figure): (_, fn(Metric) -> bool, _) = match search.option {
            Some(_) if requires(Metric::HitRate) => {
                (Figure::HitRate, |metric| metric == Metric::HitRate, 1.0)
            }
            Some(_) if requires(Metric::Recall) => {
                (Figure::Recall, |metric| metric == Metric::Recall, 1.0)
            }
            Some(_) if requires(Metric::Ops) => {
                (Figure::Throughput, |metric| metric == Metric::Ops, 1.0)
            }
            _ => (Figure::P99, Metric::is_latency, 1e3),
        };
        let limits = requirements(search).filter(|requirement| is_limit(requirement.metric));
        Curve {
            name: if figure == Figure::P99 {
                limited_statistic(search)
            } else {
                figure.title()
            },
            figure,
            limits: limits
                .map(|requirement| {
                    (
                        requirement.limit / units_per_figure,
                        requirement.to_string(),
                    )
                })
                .collect(),
        }
    }

    pub fn value_at(&self, step: &SearchStep) -> Option<f64> {
        match self.figure {
            Figure::HitRate => step.hit_rate,
            Figure::Recall => step.recall,
            Figure::Throughput => step.ops_per_second,
            _ => statistic(&step.latency_us, self.name),
        }
    }
}

pub(super) fn describe(result: &ResultFile) -> ReportSection {
    let best = result.search.clone().unwrap_or_default();
    let goal = match (&best.option, &best.raised_group) {
        (Some(option), _) => Search::smallest(option),
        (None, Some(group)) => format!("highest rate of {group}"),
        (None, None) => "highest rate".into(),
    };
    let mut section = ReportSection::new(format!(
        "Search for the {goal} with {}",
        best.requirements.join(" and ")
    ));
    for (rank, search) in result.searches().enumerate() {
        section.verdicts.push(verdict(search, rank == 0));
    }
    if let Some(next) = result.other_searches.first() {
        section.verdicts.extend(lead_over_next(&best, next));
    }
    for search in result.searches() {
        if !search.labels.is_empty() {
            section.paragraph(pairs(&search.labels).into());
        }
        section.table(table(search));
        let steps = last_steps(search).into_iter();
        let rows = steps.map(|step| (vec![tried(search, step.tried())], &step.groups[..]));
        let key = search.option.as_deref().unwrap_or("rate");
        section.table(groups_table(&[key], rows.collect()));
    }
    section.paragraph(Tone::Faint.of(footnote(&best, &result.runs)));
    section
}

/// Says which latencies the tables show, and what makes a step fail.
fn footnote(search: &Search, runs: &[Run]) -> String {
    let mut groups = runs.iter().flat_map(Run::groups);
    let limited = match &search.limited_group {
        Some(name) => groups.find(|group| group.name() == name),
        None => groups.next(),
    };
    let mut limits = limited
        .iter()
        .flat_map(|it| it.group)
        .flat_map(|group| &group.requirements);
    let subject = if limited.is_some_and(|group| group.jobs().is_some()) {
        "jobs, from when they were due until a consumer had them"
    } else if limits.any(|limit| limit.is_of_deliveries) {
        "deliveries"
    } else {
        "successes"
    };
    let mut text = format!(
        "Latencies{} are of {subject}. Against the limit, an operation that failed, was lost or was unsent \
         counts as infinitely slow.",
        group_suffix(search)
    );
    if search.steps.iter().any(|step| step.rate.is_some()) {
        text += " A step that falls short of its rate fails too.";
    }
    text
}

/// A sentence on how far the best of several searches is ahead of the next. They tie, unless the next one
/// failed a step between the two answers.
fn lead_over_next(best: &Search, next: &Search) -> Option<Text> {
    let (answer, next_answer) = (best.answer()?, next.answer()?);
    let between = answer.min(next_answer)..=answer.max(next_answer);
    let is_ahead = last_steps(next)
        .iter()
        .any(|step| !step.passed && between.contains(&step.tried()));
    let (ours, theirs) = (pairs(&best.labels), pairs(&next.labels));
    let size = format!("{:.0}%", (answer / next_answer - 1.0).abs() * 100.0);
    Some(Tone::Strong.of(match best.option {
        _ if !is_ahead => format!("{ours} and {theirs} tie, to within the search's precision."),
        Some(_) => format!("{ours} needs {size} less than the next best, {theirs}."),
        None => format!("{ours} keeps a rate {size} higher than the next best, {theirs}."),
    }))
}

fn verdict(search: &Search, is_best: bool) -> Text {
    let tone = match search.answer() {
        _ if !is_best => Tone::Plain,
        None => Tone::Bad,
        Some(_) if search.generator_bound => Tone::Caution,
        Some(_) => Tone::Good,
    };
    let conclusion = match search.rate {
        _ if !search.conclusion.is_empty() => search.conclusion.clone(),
        Some(_) => format!(
            "The highest rate that passed is {}.",
            figures::throughput(search.rate)
        ),
        None => "No rate passed.".into(),
    };
    tone.of(if search.labels.is_empty() {
        conclusion
    } else {
        format!("With {}: {conclusion}", pairs(&search.labels))
    })
}

fn table(search: &Search) -> ReportTable {
    let option = search.option.as_deref();
    let is_sizing_cache = option.is_some() && search.steps.iter().any(|it| it.hit_rate.is_some());
    let has_recall = search.steps.iter().any(|step| step.recall.is_some());
    let limited = limited_statistic(search);
    let latencies = if is_sizing_cache {
        LatencyColumns {
            always: &[limited],
            details: &["p50", "p99", "max"],
        }
    } else {
        LatencyColumns {
            always: &["p50", "p99", limited, "max"],
            ..LatencyColumns::MIN_TO_MAX
        }
    };
    let throughput_title = option.map_or("achieved", |_| "ops/s");
    let mut table = ReportTable::default();
    for (number, step) in sorted_steps(search) {
        table.start_row();
        table.key(option.unwrap_or("rate"), tried(search, step.tried()));
        table.figure("step", number.to_string());
        table.figure(throughput_title, figures::rate(step.ops_per_second));
        let mut add =
            |figure: Figure, value| table.figure(figure.title(), figures::of(figure, value));
        if has_recall {
            add(Figure::Recall, step.recall);
        } else if is_sizing_cache {
            add(Figure::HitRate, step.hit_rate);
            add(Figure::Memory, step.memory_bytes.map(|bytes| bytes as f64));
        }
        latencies.add_to(&mut table, &step.latency_us);
        let outcome = if step.passed { "pass" } else { "FAIL" };
        let repeat = if step.confirming { " (repeat)" } else { "" };
        let result = Tone::passing(step.passed).of(format!("{outcome}{repeat}"));
        table.words("result", result);
    }
    table
}
