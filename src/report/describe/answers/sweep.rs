//! A sweep's findings, and the tables of its cells. A cell is one combination of the varied options' values.

use super::side_names::SideNames;
use super::{findings, groups_table, interval, trials};
use crate::plan::setting::SPAWN;
use crate::report::describe::{LatencyColumns, failures};
use crate::report::document::{ReportSection, ReportTable, Tone};
use crate::report::figures::{self, or_unknown};
use crate::results::Sweep;
use crate::results::answers::{Cell, Figure};
use crate::results::server::ServerStats;

/// The value that the cell has for the option named `axis`.
pub fn label<'a>(cell: &'a Cell, axis: &str) -> &'a str {
    cell.labels.get(axis).map_or("", String::as_str)
}

/// A copy of the sweep in which each spawned server is named only by the words that set it apart from the others.
pub fn with_short_servers(sweep: &Sweep) -> Sweep {
    let mut sweep = sweep.clone();
    let Some(axis) = sweep.axes.iter_mut().find(|axis| axis.name == SPAWN.name()) else {
        return sweep;
    };
    let mut commands = axis.values.clone();
    let names = SideNames::among(&Vec::from_iter(commands.iter().map(String::as_str)));
    let labels = sweep
        .cells
        .iter_mut()
        .filter_map(|cell| cell.labels.get_mut(SPAWN.name()));
    for label in labels.chain(&mut axis.values) {
        *label = names.short(label).into();
    }
    // One command may be the start of another, so the longest is replaced first.
    commands.sort_by_key(|command| std::cmp::Reverse(command.len()));
    for finding in &mut sweep.findings {
        for command in &commands {
            let [long, short] = [command.as_str(), names.short(command)]
                .map(|name| format!("{}={name}", SPAWN.name()));
            *finding = finding.replace(&long, &short);
        }
    }
    sweep
}

pub(super) fn describe(sweep: &Sweep) -> ReportSection {
    let sweep = &with_short_servers(sweep);
    let axes: Vec<_> = sweep.axes.iter().map(|axis| axis.name.as_str()).collect();
    let title = if axes.is_empty() {
        "Repeated trials".into()
    } else {
        format!("Sweep of {}", axes.join(" by "))
    };
    let mut section = ReportSection::new(title);
    section.verdicts = findings(&sweep.findings);
    for (test, cells) in sweep.tests() {
        let each = if cells.len() > 1 { " a row" } else { "" };
        let legend = match cells
            .iter()
            .find(|cell| cell.best)
            .map(|best| best.meets_requirements)
        {
            Some(Some(_)) => "; ► marks the fastest that meets the requirements",
            Some(None) => "; ► marks the fastest",
            None => "",
        };
        let scope = match cells.iter().filter(|cell| cell.best).count() {
            ..=1 => "",
            _ => " on each network",
        };
        let trials = trials(cells.iter().map(|cell| cell.trials));
        section.paragraph(format!("{test}, {trials}{each}{legend}{scope}").into());
        let other_figures = other_figures_table(&axes, &cells);
        let (leading, trailing) = match sweep.leads_with_memory {
            true => (other_figures, ReportTable::default()),
            false => (ReportTable::default(), other_figures),
        };
        section.table(leading);
        section.table(speed_table(&axes, &cells));
        let keys = |cell: &Cell| {
            axes.iter()
                .map(|axis| label(cell, axis).to_owned())
                .collect()
        };
        let rows = cells.iter().map(|cell| (keys(cell), &cell.groups[..]));
        section.table(groups_table(&axes, rows.collect()));
        section.table(trailing);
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

fn start_row(table: &mut ReportTable, axes: &[&str], cell: &Cell) {
    table.start_row();
    for axis in axes {
        table.key(axis, label(cell, axis));
    }
}

fn speed_table(axes: &[&str], cells: &[&Cell]) -> ReportTable {
    let has_recall = cells.iter().any(|cell| cell.recall.is_some());
    // Where every cell kept its rate, throughput only repeats what was asked for.
    let kept_rates = cells.iter().all(|cell| cell.kept_rate == Some(true));
    let has_intervals = !kept_rates && cells.iter().any(|cell| cell.low.is_some());
    let has_margins = !kept_rates && cells.iter().any(|cell| cell.ratio_high.is_some());
    let has_failures = cells.iter().any(|cell| cell.failed > 0);
    let has_requirements = cells.iter().any(|cell| cell.meets_requirements.is_some());
    let mut table = ReportTable::default();
    for (index, cell) in cells.iter().enumerate() {
        // The first cell is the one that the others are compared with.
        let change = |ratio| match index {
            0 => String::new(),
            _ => or_unknown(ratio, figures::change),
        };
        start_row(&mut table, axes, cell);
        if has_recall {
            table.figure("recall", figures::of(Figure::Recall, cell.recall));
        }
        let rate = figures::rate(cell.ops_per_second);
        if cell.best {
            table.figure("ops/s", Tone::Good.of(format!("► {rate}")));
        } else {
            table.figure("ops/s", rate);
        }
        if has_intervals {
            let interval = interval(cell.low, cell.high, figures::compact);
            table.figure("95% interval", interval);
        }
        if cells.len() > 1 && kept_rates {
            let tails = cell.latency_us.p99.zip(cells[0].latency_us.p99);
            table.figure(
                "p99 vs first",
                change(tails.map(|(tail, first)| tail / first)),
            );
        } else if cells.len() > 1 {
            table.figure("vs first", change(cell.ratio_to_first));
        }
        if has_margins {
            let ratios = cell.ratio_high.zip(cell.ratio_to_first);
            let margin = ratios.map(|(high, ratio)| high / ratio);
            table.figure("give or take", change(margin).replace('+', ""));
        }
        if has_failures {
            table.figure("not ok", failures(cell.failed));
        }
        if has_requirements {
            let outcome = |met| Tone::passing(met).of(if met { "met" } else { "NOT MET" });
            let outcome = cell.meets_requirements.map_or("".into(), outcome);
            table.figure("required", outcome);
        }
        LatencyColumns::MIN_TO_MAX.add_to(&mut table, &cell.latency_us);
    }
    table
}

/// A table of the figures other than speed and recall, such as memory. It is empty if no cell has any.
fn other_figures_table(axes: &[&str], cells: &[&Cell]) -> ReportTable {
    let mut shown = Figure::ALL.to_vec();
    shown.retain(|&figure| !figure.is_speed() && figure != Figure::Recall);
    shown.retain(|&figure| cells.iter().any(|cell| cell.figure(figure).is_some()));
    let has_own_peak = |cell: &&Cell| {
        let sizes = cell.peak_rss_bytes.zip(cell.rss_bytes);
        sizes.is_some_and(|(peak, last)| ServerStats::is_clear_peak(peak, last))
    };
    shown.retain(|&figure| figure != Figure::PeakRss || cells.iter().any(has_own_peak));
    shown.sort_by_key(|&figure| (figure != Figure::BytesPerKey, !figure.is_of_memory()));
    let mut table = ReportTable::default();
    if shown.is_empty() {
        return table;
    }
    for cell in cells {
        start_row(&mut table, axes, cell);
        for &figure in &shown {
            table.figure(figure.title(), figures::of(figure, cell.figure(figure)));
        }
    }
    table
}
