//! What searches found, and the tables of their steps.

use crate::plan::Requirement;
use crate::plan::requirement::Metric;
use crate::report::describe::{LatencyColumns, groups_table, pairs, statistic, statistics};
use crate::report::document::{Role, Section, Table, Text, Tone};
use crate::report::figures;
use crate::results::answers::{Figure, SearchStep};
use crate::results::{ResultFile, Run, Search, Summary};

/// From the lowest rate or value to the highest, each with its number in the order tried.
fn sorted_steps(search: &Search) -> Vec<(usize, &SearchStep)> {
    let mut steps: Vec<_> = (1..).zip(&search.steps).collect();
    steps.sort_by(|(_, a), (_, b)| a.tried().total_cmp(&b.tried()));
    steps
}

/// The last step at each rate or value, from the lowest to the highest.
pub fn last_steps(search: &Search) -> Vec<&SearchStep> {
    let steps = sorted_steps(search);
    let groups = steps.chunk_by(|(_, a), (_, b)| a.tried() == b.tried());
    groups.filter_map(|same| Some(same.last()?.1)).collect()
}

fn requirements(search: &Search) -> impl Iterator<Item = Requirement> {
    let whose = search
        .limited_group
        .as_ref()
        .map_or(String::new(), |group| format!(" in {group}"));
    let texts = search.requirements.iter();
    texts.filter_map(move |text| text.strip_suffix(&whose)?.parse().ok())
}

/// The requirements that set a limit on latency.
pub fn latency_limits(search: &Search) -> Vec<Requirement> {
    requirements(search)
        .filter(|requirement| requirement.metric.is_latency())
        .collect()
}

/// The name of the statistic that a search limits; p99 if it limits none that a summary holds.
pub fn limited_statistic(search: &Search) -> &'static str {
    let name = match latency_limits(search).first().map(|limit| limit.metric) {
        Some(Metric::Percentile(100.0)) => "max".into(),
        Some(Metric::Percentile(percentile)) if percentile > 50.0 => format!("p{percentile}"),
        Some(Metric::Mean) => "mean".into(),
        _ => String::new(),
    };
    statistics(&Summary::default())
        .into_iter()
        .map(|(known, _)| known)
        .find(|known| *known == name)
        .unwrap_or("p99")
}

/// A rate or a value, as a table shows it.
pub fn tried(search: &Search, at: f64) -> String {
    search
        .unit
        .map_or_else(|| figures::rate(Some(at)), |unit| unit.write(at))
}

/// The figure that decides a search, for its curve.
pub struct Curve {
    pub name: &'static str,
    /// `P99` stands for any latency.
    pub figure: Figure,
    /// The limits on it, in its unit, with their words.
    pub limits: Vec<(f64, String)>,
}

impl Curve {
    pub fn of(search: &Search) -> Curve {
        let requires =
            |metric| requirements(search).any(|requirement| requirement.metric == metric);
        let (figure, is_limit, scale): (_, fn(Metric) -> bool, _) = match search.option {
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
                .map(|requirement| (requirement.limit / scale, requirement.to_string()))
                .collect(),
        }
    }

    pub fn read(&self, step: &SearchStep) -> Option<f64> {
        match self.figure {
            Figure::HitRate => step.hit_rate,
            Figure::Recall => step.recall,
            Figure::Throughput => step.ops_per_second,
            _ => statistic(&step.latency_us, self.name),
        }
    }
}

pub(super) fn describe(result: &ResultFile) -> Section {
    let best = result.search.clone().unwrap_or_default();
    let goal = match (&best.option, &best.raised_group) {
        (Some(option), _) => Search::smallest(option),
        (None, Some(group)) => format!("highest rate of {group}"),
        (None, None) => "highest rate".into(),
    };
    let mut section = Section::new(format!(
        "Search for the {goal} with {}",
        best.requirements.join(" and ")
    ));
    section.verdicts.extend(
        result
            .searches()
            .enumerate()
            .map(|(rank, search)| verdict(search, rank == 0)),
    );
    let runner_up = result.other_searches.first();
    section
        .verdicts
        .extend(runner_up.and_then(|next| lead(&best, next)));
    for search in result.searches() {
        if !search.labels.is_empty() {
            section.paragraph(pairs(&search.labels).into());
        }
        section.table(table(search));
        let steps = last_steps(search).into_iter();
        let rows = steps.map(|step| (vec![tried(search, step.tried())], &step.groups[..]));
        section.table(groups_table(
            &[search.option.as_deref().unwrap_or("rate")],
            rows,
        ));
    }
    let limited = result.runs.iter().flat_map(Run::groups).find(|load| {
        best.limited_group
            .as_ref()
            .is_none_or(|name| name == load.name())
    });
    let subject = match limited {
        Some(load) if load.jobs().is_some() => {
            "jobs, from when they were due until a consumer had them"
        }
        Some(load)
            if load
                .group
                .iter()
                .flat_map(|group| &group.requirements)
                .any(|limit| limit.is_of_deliveries) =>
        {
            "deliveries"
        }
        _ => "successes",
    };
    let whose = best
        .limited_group
        .as_ref()
        .map_or(String::new(), |group| format!(" in {group}"));
    let pace = match best.steps.iter().any(|step| step.rate.is_some()) {
        true => " A step that falls short of its rate fails too.",
        false => "",
    };
    section.paragraph(Tone::Faint.of(format!(
        "Latencies{whose} are of {subject}. Against the limit, an operation that failed, was lost or was unsent \
         counts as infinitely slow.{pace}"
    )));
    section
}

/// How far the best of several searches is ahead. It is only if the next failed where the best passed.
fn lead(best: &Search, next: &Search) -> Option<Text> {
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

fn table(search: &Search) -> Table {
    let key = search.option.as_deref();
    let is_sizing = key.is_some() && search.steps.iter().any(|step| step.hit_rate.is_some());
    let mut columns = vec![
        Role::Key.column(key.unwrap_or("rate")),
        Role::Figure.column("step"),
    ];
    columns.push(Role::Figure.column(if key.is_some() { "ops/s" } else { "achieved" }));
    let has_recall = search.steps.iter().any(|step| step.recall.is_some());
    let more: &[Figure] = if has_recall {
        &[Figure::Recall]
    } else if is_sizing {
        &[Figure::HitRate, Figure::Memory]
    } else {
        &[]
    };
    columns.extend(
        more.iter()
            .map(|figure| Role::Figure.column(figure.title())),
    );
    let limited = limited_statistic(search);
    let latencies = match is_sizing {
        true => LatencyColumns {
            always: &[limited],
            details: &["p50", "p99", "max"],
        },
        false => LatencyColumns {
            always: &["p50", "p99", limited, "max"],
            ..LatencyColumns::SPAN
        },
    };
    columns.extend(latencies.columns());
    let mut table = Table::new(columns.into_iter().chain([Role::Words.column("result")]));
    for (number, step) in sorted_steps(search) {
        let mut row = vec![
            tried(search, step.tried()),
            number.to_string(),
            figures::rate(step.ops_per_second),
        ];
        let values = [
            if has_recall {
                step.recall
            } else {
                step.hit_rate
            },
            step.memory_bytes.map(|bytes| bytes as f64),
        ];
        row.extend(
            more.iter()
                .zip(values)
                .map(|(&figure, value)| figures::of(figure, value)),
        );
        let (outcome, repeat) = (
            if step.passed { "pass" } else { "FAIL" },
            if step.confirming { " (repeat)" } else { "" },
        );
        let result = Tone::passing(step.passed).of(format!("{outcome}{repeat}"));
        table.row(
            row.into_iter()
                .map(Text::from)
                .chain(latencies.cells(&step.latency_us))
                .chain([result]),
        );
    }
    table
}
