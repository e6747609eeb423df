//! One HTML file that needs no network and runs no script. Its charts are inline SVG.
//! The template escapes every value, so nothing here builds markup.

mod answer_charts;
mod chart;
mod run_charts;
mod scale;
mod search_charts;
mod sweep_charts;

use crate::error::{Result, usage};
use crate::results::Measured;
use crate::results::saved::SavedPlan;
use minijinja::{Environment, UndefinedBehavior, Value, context};

use self::chart::Chart;
use super::describe::{self, distinct, setup};
use super::document::{Block, Section, Table, Text, Tone};
use super::{figures, plain};
use crate::plan::units::grouped;
use crate::results::{ResultFile, Run};

/// With more runs than this, each gets only a row of the table, or the file would be huge.
const MOST_RUNS_IN_FULL: usize = 100;
/// With more runs than this, each starts folded.
const MOST_RUNS_OPEN: usize = 4;

pub fn render(result: &ResultFile) -> Result<String> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    // The names' endings turn escaping on for the page and off for the style sheet.
    (environment.add_template("style.css", include_str!("style.css")))
        .and_then(|()| {
            environment.render_named_str("page.html", include_str!("page.html"), page(result))
        })
        .map(|page| page + "\n")
        .map_err(|cause| usage!("{cause:#}"))
}

fn page(result: &ResultFile) -> Value {
    let runs = &result.runs;
    let answers = describe::answers::sections(result);
    let (title, verdicts) = match answers.first() {
        Some((_, first)) => (
            first.title.clone(),
            answers
                .iter()
                .flat_map(|(_, answer)| answer.verdicts.clone())
                .collect(),
        ),
        None => (title_of(runs), verdicts_of(runs)),
    };
    let mut sections: Vec<Value> = (answers.iter())
        .map(|(answer, described)| {
            let title = if answers.len() > 1 {
                described.title.words()
            } else {
                ""
            };
            let charts = charts(answer_charts::of_answer(*answer, result));
            context! { title, charts, blocks => blocks(&described.blocks) }
        })
        .collect();
    if runs.len() > 1 || !answers.is_empty() {
        let shown = if answers.is_empty() {
            run_charts::of_runs(runs)
        } else {
            Vec::new()
        };
        sections.push(context! {
            title => "All runs",
            folded => !answers.is_empty(),
            charts => charts(shown),
            blocks => blocks(&[Block::Table(describe::overview(runs))]),
        });
    }
    let folded = !answers.is_empty() || runs.len() > MOST_RUNS_OPEN;
    // An explanation's runs are many, and mean something only together.
    if runs.len() <= MOST_RUNS_IN_FULL && result.explanation.is_none() {
        for run in runs {
            sections.push(run_section(run.whole(), folded, runs.len() == 1 && !folded));
            if !folded && run.by_group.len() > 1 {
                sections.extend(
                    run.named_groups()
                        .map(|group| run_section(group, true, false)),
                );
            }
        }
    } else {
        sections.extend(runs.first().map(
            |run| context! { title => "The first run's plan", folded, listings => listings(run.whole()) },
        ));
    }
    let warnings = describe::warnings(result).into_iter();
    let warnings = warnings.map(
        |warning| context! { code => warning.code.name(), message => plain(&warning.message) },
    );
    context! {
        title => result.title().map_or(title, Text::from).words(), verdicts => verdicts.iter().map(text).collect::<Value>(), is_embedded => describe::answers::subjects(result).into_iter().map(Run::whole).any(setup::is_embedded),
        warnings => warnings.collect::<Value>(),
        sections => sections.into_iter().collect::<Value>(),
        provenance => runs.first().map(setup::provenance).map(|words| plain(&words)),
    }
}

fn title_of(runs: &[Run]) -> Text {
    let names = match distinct(runs.iter().map(|run| run.name.as_str())) {
        names if (1..=MOST_RUNS_OPEN).contains(&names.len()) => names.join(", "),
        names => figures::plural(names.len() as u64, "test"),
    };
    match distinct(runs.iter().map(|run| run.plan.target.describe())).as_slice() {
        [target] => format!("{names} on {target}").into(),
        _ => names.into(),
    }
}

/// A line for each run; or, of many, for those that went wrong.
fn verdicts_of(runs: &[Run]) -> Vec<Text> {
    let mut lines: Vec<Text> = runs
        .iter()
        .map(Run::whole)
        .map(describe::one_line)
        .collect();
    if let [run] = runs {
        lines.extend(run.named_groups().map(describe::one_line));
        lines.extend(
            describe::run::ending(run.whole())
                .into_iter()
                .chain(describe::drill::sentence(run))
                .chain(describe::run::gates(run.whole())),
        );
        if describe::run::has_figures(run.whole()) && !run.total.bottleneck.message.is_empty() {
            lines.push(Tone::Faint.of(&run.total.bottleneck.message));
        }
    } else if runs.len() > MOST_RUNS_OPEN {
        lines.retain(|line| line.tone != Tone::Plain);
        let count = format!(
            "{} of {} runs completed with every operation ok.",
            runs.len() - lines.len(),
            runs.len()
        );
        lines.insert(0, count.into());
    }
    lines
}

fn run_section(measured: Measured, folded: bool, is_alone: bool) -> Value {
    let Section {
        title,
        verdicts,
        blocks: described,
    } = describe::run::section(measured);
    context! {
        title => if is_alone { "" } else { title.words() },
        aside => figures::throughput(measured.ops_per_second),
        folded,
        verdicts => verdicts.iter().filter(|_| !is_alone).map(text).collect::<Value>(),
        tiles => if describe::run::has_figures(measured) { tiles(measured) } else { Value::from(()) },
        charts => charts(run_charts::of_run(measured)),
        blocks => blocks(&described),
        listings => listings(measured),
    }
}

fn tiles(measured: Measured) -> Value {
    let (latency, not_ok) = (&measured.latency_us, measured.ledger.not_ok());
    let mut tiles: Vec<(&str, Text)> = vec![(
        "operations a second",
        figures::rate(measured.ops_per_second).into(),
    )];
    let times = [
        ("p50", latency.p50),
        ("p99", latency.p99),
        ("p99.9", latency.p99_9),
        ("max", latency.max),
    ];
    tiles.extend(times.map(|(name, micros)| (name, figures::latency(micros).into())));
    let wait = measured
        .jobs()
        .map(|queue| figures::latency(queue.latency_us.p99));
    tiles.extend(wait.map(|wait| ("queue p99", wait.into())));
    tiles.extend(
        measured
            .recall
            .map(|recall| ("recall", figures::recall(recall).into())),
    );
    tiles.extend(
        measured
            .ledger
            .hit_rate()
            .filter(|_| measured.recall.is_none())
            .map(|rate| ("hit rate", figures::share(rate).into())),
    );
    tiles.extend(
        measured
            .run
            .and_then(Run::outage_seconds)
            .map(|seconds| ("longest outage", figures::seconds(seconds).into())),
    );
    tiles.extend(measured.audit().map(|audit| {
        match (audit.lost, measured.run.and_then(Run::lost_writes)) {
            (0, None) => ("lost writes", figures::UNKNOWN.into()),
            (lost, _) => ("lost writes", Tone::failures(lost).of(grouped(lost))),
        }
    }));
    tiles.push((
        "failed, lost or unsent",
        Tone::failures(not_ok).of(grouped(not_ok)),
    ));
    tiles
        .iter()
        .map(|(label, value)| context! { label => *label, value => text(value) })
        .collect()
}

/// The plan, and the server's settings where it told them.
fn listings(measured: Measured) -> Value {
    let saved = match measured.group_plan() {
        Some(group) if measured.run.is_none() => SavedPlan::of_group(&group),
        _ => SavedPlan::from(measured.plan),
    };
    let plan = serde_json::to_string_pretty(&saved).unwrap_or_else(|cause| cause.to_string());
    let settings = measured
        .environment
        .server
        .iter()
        .flat_map(|server| &server.settings);
    let listings: [(&str, Vec<String>); 2] = [
        ("The plan", plan.lines().map(plain).collect()),
        (
            "The server's settings",
            settings
                .map(|(name, value)| plain(&format!("{name} {value}")))
                .collect(),
        ),
    ];
    let shown = listings.into_iter().filter(|(_, lines)| !lines.is_empty());
    shown
        .map(|(title, lines)| context! { title, body => lines.join("\n") })
        .collect()
}

fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Plain => "ink",
        Tone::Strong => "strong",
        Tone::Faint => "quiet",
        Tone::Good => "good",
        Tone::Caution => "caution",
        Tone::Bad => "bad",
    }
}

fn text(text: &Text) -> Value {
    context! { words => text.words(), class => class(text.tone) }
}

fn charts(charts: Vec<Chart>) -> Value {
    charts.into_iter().map(Chart::finish).collect()
}

fn blocks(blocks: &[Block]) -> Value {
    let block = |block: &Block| match block {
        Block::Paragraph(words) => context! { paragraph => text(words) },
        Block::Table(whole) => context! { table => table(whole) },
        Block::Facts(facts) => {
            let rows = facts
                .0
                .iter()
                .map(|(label, value)| context! { label => *label, value => text(value) });
            context! { facts => rows.collect::<Value>() }
        }
    };
    blocks.iter().map(block).collect()
}

fn table(table: &Table) -> Value {
    let row = |cells: &mut dyn Iterator<Item = &Text>| -> Value {
        let align = |is_numeric| if is_numeric { "figure" } else { "words" };
        let cells = cells.zip(&table.columns).map(|(cell, column)| {
            context! { words => cell.words(), class => format!("{} {}", class(cell.tone), align(column.role.is_numeric())) }
        });
        cells.collect()
    };
    context! {
        titles => row(&mut table.columns.iter().map(|column| &column.title)),
        rows => table.rows.iter().map(|cells| row(&mut cells.iter())).collect::<Value>(),
    }
}
