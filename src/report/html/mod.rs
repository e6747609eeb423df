//! One HTML file that needs no network and runs no script. Its charts are inline SVG.
//! The template escapes every value, so nothing here builds markup.

mod answer_charts;
mod chart;
mod flame_graph;
mod history_charts;
mod marks;
mod run_charts;
mod scale;
mod search_charts;
mod sweep_charts;

use minijinja::{Environment, UndefinedBehavior, Value, context};

use self::chart::Chart;
use super::describe::answers::ExperimentAnswer;
use super::describe::{self, distinct, failures, setup};
use super::document::{Block, ReportTable, Text, Tone};
use super::{escape_controls, figures};
use crate::error::{Result, failed};
use crate::plan::units::grouped;
use crate::results::check::Check;
use crate::results::saved::SavedPlan;
use crate::results::{Measured, ResultFile, Run};

/// With more runs than this, each gets only a row of the table, or the file would be huge.
const MAX_RUNS_IN_FULL: usize = 100;
/// With more runs than this, the section of each starts collapsed.
const MAX_RUNS_OPEN: usize = 4;

pub fn render(result: &ResultFile) -> Result<String> {
    fill("page.html", include_str!("page.html"), page(result))
}

/// The result's flame graphs, as one SVG file.
pub fn render_flame_graphs(result: &ResultFile) -> Result<String> {
    fill(
        "flames.xml",
        include_str!("flames.xml"),
        context! { graphs => flame_graph::of_result(result) },
    )
}

fn fill(name: &str, template: &str, values: Value) -> Result<String> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    // The extensions of the templates' names turn escaping on for markup and off for the style sheet.
    (environment.add_template("style.css", include_str!("style.css")))
        .and_then(|()| environment.add_template("flame.html", include_str!("flame.html")))
        .and_then(|()| environment.render_named_str(name, template, values))
        .map(|text| text + "\n")
        .map_err(|cause| failed!("{cause:#}"))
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
            let tiles = result.check.as_ref().map(check_tiles);
            let is_comparison = matches!(answer, ExperimentAnswer::Comparisons(_));
            let flame_graphs = is_comparison.then(|| flame_graph::of_comparison(result));
            context! { title, tiles, charts, flame_graphs, blocks => blocks(&described.blocks) }
        })
        .collect();
    if result.has_measuring_runs() && (runs.len() > 1 || !answers.is_empty()) {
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
    let folded = !answers.is_empty() || runs.len() > MAX_RUNS_OPEN;
    // An explanation's runs are many, and mean something only together.
    if runs.len() <= MAX_RUNS_IN_FULL && result.explanation.is_none() && result.check.is_none() {
        for run in result.judged_runs().iter() {
            sections.push(run_section(
                run.measured_total(),
                folded,
                runs.len() == 1 && !folded,
            ));
            if !folded && run.by_group.len() > 1 {
                sections.extend(
                    run.named_groups()
                        .map(|group| run_section(group, true, false)),
                );
            }
        }
    } else if let Some(run) = runs.first().filter(|_| result.check.is_none()) {
        let listings = listings(run.measured_total());
        sections.push(context! { title => "The first run's plan", folded, listings });
    }
    let runs_in_answer = describe::answers::relevant_runs(result);
    let is_embedded = runs_in_answer
        .iter()
        .any(|run| setup::is_embedded(run.measured_total()));
    let warnings = describe::warnings(result).into_iter();
    let warnings = warnings.map(
        |warning| context! { code => warning.code.name(), message => escape_controls(&warning.message) },
    );
    context! {
        title => result.title().map_or(title, Text::from).words(),
        verdicts => verdicts.iter().map(text).collect::<Value>(),
        is_embedded,
        warnings => warnings.collect::<Value>(),
        sections => sections.into_iter().collect::<Value>(),
        provenance => runs.first().map(setup::provenance).map(|words| escape_controls(&words)),
    }
}

fn title_of(runs: &[Run]) -> Text {
    let names = match distinct(runs.iter().map(|run| run.name.as_str())) {
        names if (1..=MAX_RUNS_OPEN).contains(&names.len()) => names.join(", "),
        names => figures::plural(names.len() as u64, "test"),
    };
    match distinct(runs.iter().map(short_target)).as_slice() {
        [target] => format!("{names} on {target}").into(),
        _ => names.into(),
    }
}

/// Names a run's target for the page's title. A spawned server goes by its product, and never by its command line.
fn short_target(run: &Run) -> String {
    match (&run.plan.target.spawn, &run.total.environment.server) {
        (None, _) => run.plan.target.describe(),
        (Some(_), Some(server)) if server.name != "unknown" => server.title(),
        (Some(_), _) => "a spawned server".into(),
    }
}

/// The lines at the top of the page: one for each run or, if there are many runs, for each that went wrong.
fn verdicts_of(runs: &[Run]) -> Vec<Text> {
    let mut lines: Vec<Text> = runs
        .iter()
        .map(Run::measured_total)
        .map(describe::one_line)
        .collect();
    if let [run] = runs {
        lines.extend(run.named_groups().map(describe::one_line));
        lines.extend(describe::run::early_ending(run.measured_total()));
        lines.extend(describe::drill::verdict(run));
        lines.extend(describe::maintenance::verdict(run));
        lines.extend(describe::surges::verdict(run));
        lines.extend(describe::stalls::verdict(run));
        lines.extend(describe::run::requirements(run.measured_total()));
        if describe::run::has_figures(run.measured_total())
            && !run.total.bottleneck.message.is_empty()
        {
            lines.push(Tone::Faint.of(&run.total.bottleneck.message));
        }
    } else if runs.len() > MAX_RUNS_OPEN {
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
    let mut section = describe::run::section(measured);
    if is_alone {
        // The page's header already has the title and the verdicts of a lone run.
        section.title = "".into();
        section.verdicts.clear();
    }
    context! {
        title => section.title.words(),
        aside => figures::throughput(measured.ops_per_second),
        folded,
        verdicts => section.verdicts.iter().map(text).collect::<Value>(),
        tiles => if describe::run::has_figures(measured) { tiles(measured) } else { Value::from(()) },
        charts => charts(run_charts::of_run(measured)),
        blocks => blocks(&section.blocks),
        flame_graphs => measured.run.and_then(flame_graph::of_run).into_iter().collect::<Value>(),
        listings => listings(measured),
    }
}

/// The key figures that are shown in large type above a run's charts.
fn tiles(measured: Measured) -> Value {
    let mut tiles = Vec::new();
    let mut add = |label: &str, value: Text| tiles.push(context! { label, value => text(&value) });
    let throughput = figures::rate(measured.ops_per_second);
    add("operations a second", throughput.into());
    for name in ["p50", "p99", "p99.9", "max"] {
        let micros = describe::statistic(&measured.latency_us, name);
        add(name, figures::latency(micros).into());
    }
    if let Some(queue) = measured.jobs() {
        add("queue p99", figures::latency(queue.latency_us.p99).into());
    }
    if let Some(recall) = measured.recall {
        add("recall", figures::recall(recall).into());
    } else if let Some(rate) = measured.ledger.hit_rate() {
        add("hit rate", figures::share(rate).into());
    }
    if let Some(seconds) = measured.run.and_then(Run::outage_seconds) {
        add("longest outage", figures::seconds(seconds).into());
    }
    if let Some(audit) = measured.audit() {
        match (audit.lost, measured.run.and_then(Run::lost_writes)) {
            (0, None) => add("lost writes", figures::UNKNOWN.into()),
            (lost, _) => add("lost writes", failures(lost)),
        }
    }
    add("failed, lost or unsent", failures(measured.ledger.not_ok()));
    tiles.into_iter().collect()
}

fn check_tiles(check: &Check) -> Value {
    let findings = check.findings.len() as u64;
    let tiles = [
        (
            "findings",
            Tone::passing(findings == 0).of(grouped(findings)),
        ),
        ("operations played", grouped(check.operations).into()),
        ("keys compared", grouped(check.keys).into()),
    ];
    tiles
        .into_iter()
        .map(|(label, value)| context! { label, value => text(&value) })
        .collect()
}

/// The collapsed listings under a run: its plan, and the server's settings if the server reported them.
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
        ("The plan", plan.lines().map(escape_controls).collect()),
        (
            "The server's settings",
            settings
                .map(|(name, value)| escape_controls(&format!("{name} {value}")))
                .collect(),
        ),
    ];
    let shown = listings.into_iter().filter(|(_, lines)| !lines.is_empty());
    shown
        .map(|(title, lines)| context! { title, body => lines.join("\n") })
        .collect()
}

/// The style sheet's class for a tone.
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
        Block::Heading(title) => context! { heading => title.words() },
        Block::Paragraph(words) => context! { paragraph => text(words) },
        Block::Table(content) => context! { table => table(content) },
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

fn table(table: &ReportTable) -> Value {
    let row = |cells: &mut dyn Iterator<Item = &Text>| -> Value {
        let align = |is_numeric| if is_numeric { "figure" } else { "words" };
        let cells = cells.zip(&table.columns).map(|(cell, column)| {
            context! { words => cell.words(), class => format!("{} {}", class(cell.tone), align(column.kind.is_numeric())) }
        });
        cells.collect()
    };
    context! {
        titles => row(&mut table.columns.iter().map(|column| &column.title)),
        rows => table.rows.iter().map(|cells| row(&mut cells.iter())).collect::<Value>(),
    }
}
