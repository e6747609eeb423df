//! A sweep's findings, and the tables of its cells.

use super::{findings, interval, trials};
use crate::report::describe::{LatencyColumns, failures, groups_table};
use crate::report::document::{Role, Section, Table, Text, Tone};
use crate::report::figures::{self, or_unknown};
use crate::results::Sweep;
use crate::results::answers::{Cell, Figure};

pub fn label<'a>(cell: &'a Cell, axis: &str) -> &'a str {
    cell.labels.get(axis).map_or("", String::as_str)
}

pub(super) fn describe(sweep: &Sweep) -> Section {
    let axes: Vec<_> = sweep.axes.iter().map(|axis| axis.name.as_str()).collect();
    let title = if axes.is_empty() {
        "Repeated trials".into()
    } else {
        format!("Sweep of {}", axes.join(" by "))
    };
    let mut section = Section::new(title);
    section.verdicts = findings(&sweep.findings);
    for (test, cells) in sweep.tests() {
        let each = if cells.len() > 1 { " a row" } else { "" };
        let key = match cells
            .iter()
            .find(|cell| cell.best)
            .map(|best| best.meets_requirements)
        {
            Some(Some(_)) => "; ► marks the fastest that meets the requirements",
            Some(None) => "; ► marks the fastest",
            None => "",
        };
        section.paragraph(
            format!(
                "{test}, {}{each}{key}",
                trials(cells.iter().map(|cell| cell.trials))
            )
            .into(),
        );
        section.table(speed_table(&axes, &cells));
        let keys = |cell: &Cell| {
            axes.iter()
                .map(|axis| label(cell, axis).to_owned())
                .collect()
        };
        section.table(groups_table(
            &axes,
            cells.iter().map(|cell| (keys(cell), &cell.groups[..])),
        ));
        section.table(server_table(&axes, &cells));
    }
    if sweep
        .cells
        .iter()
        .any(|cell| cell.meets_requirements.is_some() && cell.trials > 1)
    {
        section.paragraph(
            Tone::Faint
                .of("Latencies pool a row's trials, but each trial must meet the requirements."),
        );
    }
    section
}

fn speed_table(axes: &[&str], cells: &[&Cell]) -> Table {
    let has_intervals = cells.iter().any(|cell| cell.low.is_some());
    let (has_ratios, has_failures) = (cells.len() > 1, cells.iter().any(|cell| cell.failed > 0));
    let has_margins = cells.iter().any(|cell| cell.ratio_high.is_some());
    let has_gates = cells.iter().any(|cell| cell.meets_requirements.is_some());
    let has_recall = cells.iter().any(|cell| cell.recall.is_some());
    let titles = [
        ("recall", has_recall),
        ("ops/s", true),
        ("95% interval", has_intervals),
        ("vs first", has_ratios),
        ("give or take", has_margins),
        ("not ok", has_failures),
        ("required", has_gates),
    ];
    let mut columns: Vec<_> = axes.iter().map(|axis| Role::Key.column(axis)).collect();
    columns.extend(
        titles
            .iter()
            .filter(|(_, is_shown)| *is_shown)
            .map(|(title, _)| Role::Figure.column(title)),
    );
    let mut table = Table::new(columns.into_iter().chain(LatencyColumns::SPAN.columns()));
    for (index, cell) in cells.iter().enumerate() {
        let mut row: Vec<Text> = axes.iter().map(|axis| label(cell, axis).into()).collect();
        let rate = figures::rate(cell.ops_per_second);
        let against_first =
            |text: String| Text::from(if index == 0 { String::new() } else { text });
        let margin = cell
            .ratio_high
            .zip(cell.ratio_to_first)
            .map(|(high, ratio)| high / ratio);
        row.extend(has_recall.then(|| figures::of(Figure::Recall, cell.recall).into()));
        row.push(if cell.best {
            Tone::Good.of(format!("► {rate}"))
        } else {
            rate.into()
        });
        row.extend(has_intervals.then(|| interval(cell.low, cell.high, figures::compact).into()));
        row.extend(
            has_ratios.then(|| against_first(or_unknown(cell.ratio_to_first, figures::change))),
        );
        row.extend(
            has_margins
                .then(|| against_first(or_unknown(margin, figures::change).replace('+', ""))),
        );
        row.extend(has_failures.then(|| failures(cell.failed)));
        let gate = |met| Tone::passing(met).of(if met { "met" } else { "NOT MET" });
        row.extend(has_gates.then(|| cell.meets_requirements.map_or("".into(), gate)));
        table.row(
            row.into_iter()
                .chain(LatencyColumns::SPAN.cells(&cell.latency_us)),
        );
    }
    table
}

/// The figures beyond speed. It has no rows if no cell tells any.
fn server_table(axes: &[&str], cells: &[&Cell]) -> Table {
    let is_told = |figure: &Figure| {
        !figure.is_speed()
            && *figure != Figure::Recall
            && cells.iter().any(|cell| cell.figure(*figure).is_some())
    };
    let told: Vec<_> = Figure::ALL.iter().copied().filter(is_told).collect();
    let keys = axes.iter().map(|axis| Role::Key.column(axis));
    let mut table = Table::new(
        keys.chain(
            told.iter()
                .map(|figure| Role::Figure.column(figure.title())),
        ),
    );
    for cell in cells.iter().filter(|_| !told.is_empty()) {
        let values = told
            .iter()
            .map(|&figure| figures::of(figure, cell.figure(figure)).into());
        table.row(
            axes.iter()
                .map(|axis| label(cell, axis).into())
                .chain(values),
        );
    }
    table
}
