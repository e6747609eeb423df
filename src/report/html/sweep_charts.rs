//! Charts of a sweep. An option with numeric values gets lines, one with named values gets bars, and
//! several options get heat maps.

use super::chart::{COLOURS, Chart, Coordinates, colour};
use super::run_charts::{Bar, bars, reach};
use super::scale::{MEBIBYTE, Scale};
use crate::report::describe::answers::sweep::{label, with_short_servers};
use crate::report::figures;
use crate::results::Sweep;
use crate::results::answers::{Axis, Cell};

/// The number of the darkest shade that the style sheet has for heat maps.
const SHADES: f64 = 9.0;
/// With more columns in a heat map than this, or more points in a scatter chart, there is no room to label them.
const MAX_LABELS: usize = 9;

type CellReader = fn(&Cell) -> Option<f64>;

const THROUGHPUT: CellReader = |cell| cell.ops_per_second;
const P50: CellReader = |cell| cell.latency_us.p50;
const P99: CellReader = |cell| cell.latency_us.p99;

/// One test's cells, with a column for each value of the option on the x axis, and a row for each
/// combination of the other options' values.
struct CellGrid<'a> {
    test: &'a str,
    x_axis: &'a Axis,
    row_names: Vec<String>,
    rows: Vec<Vec<Option<&'a Cell>>>,
}

fn is_numeric(axis: &Axis) -> bool {
    axis.values
        .iter()
        .all(|value| value.starts_with(|c: char| c.is_ascii_digit()))
}

fn bar(cell: &Cell, name: &str) -> Bar {
    Bar {
        name: name.into(),
        rate: cell.ops_per_second,
        interval: cell.low.zip(cell.high),
        is_best: cell.best,
    }
}

pub fn of_sweep(sweep: &Sweep) -> Vec<Chart> {
    let sweep = &with_short_servers(sweep);
    // The best option for the x axis is the memory limit, then a numeric one, then the one with most values.
    let rank = |axis: &&Axis| {
        let is_memory = axis.name == "server.maxmemory";
        (is_memory, is_numeric(axis), axis.values.len())
    };
    let Some(x_axis) = sweep.axes.iter().rev().max_by_key(rank) else {
        let cells = sweep.cells.iter().map(|cell| bar(cell, &cell.name));
        return vec![bars("Throughput", &cells.collect::<Vec<_>>())];
    };
    let mut charts = Vec::new();
    for (test, cells) in sweep.tests() {
        let grid = CellGrid::new(sweep, &test, &cells, x_axis);
        if sweep.leads_with_memory {
            charts.extend(memory_bars(&test, &sweep.axes, &cells));
        }
        charts.extend(grid.hits_by_memory());
        charts.extend(grid.throughput_by_recall());
        if is_numeric(x_axis) && grid.rows.len() <= COLOURS {
            charts.extend([grid.throughput_lines(), grid.latency_lines()]);
        } else if grid.rows.len() == 1 {
            charts.push(grid.bars());
        }
        if grid.rows.len() > 1 {
            charts.push(grid.heat_map("operations a second", "cool", THROUGHPUT, figures::compact));
            charts.push(grid.heat_map("p99 latency", "warm", P99, figures::time));
        }
    }
    charts
}

/// A bar for each cell's used memory, within a wider one for its resident memory.
fn memory_bars(test: &str, axes: &[Axis], cells: &[&Cell]) -> Option<Chart> {
    let for_each_axis = |text: &dyn Fn(&str) -> String| {
        Vec::from_iter(axes.iter().map(|axis| text(&axis.name))).join(", ")
    };
    let names: Vec<_> = cells
        .iter()
        .map(|cell| for_each_axis(&|axis| label(cell, axis).into()))
        .collect();
    let largest = cells
        .iter()
        .flat_map(|cell| [cell.rss_bytes, cell.memory_bytes])
        .flatten()
        .reduce(f64::max)?;
    let title = format!("{test}: memory by {}", for_each_axis(&str::to_owned));
    let x = Scale::linear([largest / MEBIBYTE], figures::compact);
    let mut chart = Chart::rows(&title, "MiB", x, &names, "1.00 KiB a key".len());
    for (row, (name, cell)) in names.iter().zip(cells).enumerate() {
        for (what, class, bytes, thickness) in [
            ("resident", "series1", cell.rss_bytes, 0.7),
            ("used", "series0", cell.memory_bytes, 0.4),
        ] {
            let Some(bytes) = bytes else { continue };
            chart.bar(
                class,
                row,
                (0.0, bytes / MEBIBYTE),
                thickness,
                &format!("{name}: {} {what}", figures::bytes(bytes)),
            );
            chart.add_to_legend(&format!("block {class}"), what);
        }
        if let Some(bytes) = cell.bytes_per_key {
            chart.note("", row, &format!("{} a key", figures::bytes(bytes)));
        }
    }
    Some(chart)
}

impl<'a> CellGrid<'a> {
    fn new(sweep: &'a Sweep, test: &'a str, cells: &[&'a Cell], x_axis: &'a Axis) -> CellGrid<'a> {
        let mut grid = CellGrid {
            test,
            x_axis,
            row_names: Vec::new(),
            rows: Vec::new(),
        };
        for &cell in cells {
            let others = sweep.axes.iter().filter(|axis| axis.name != x_axis.name);
            let name = others
                .map(|axis| format!("{} {}", axis.name, label(cell, &axis.name)))
                .collect::<Vec<_>>()
                .join(", ");
            let row = grid
                .row_names
                .iter()
                .position(|other| *other == name)
                .unwrap_or(grid.rows.len());
            if row == grid.rows.len() {
                grid.row_names.push(name);
                grid.rows.push(vec![None; x_axis.values.len()]);
            }
            if let Some(column) = x_axis
                .values
                .iter()
                .position(|value| value == label(cell, &x_axis.name))
            {
                grid.rows[row][column] = Some(cell);
            }
        }
        grid
    }

    fn cells(&self) -> impl Iterator<Item = &'a Cell> {
        self.rows.iter().flatten().flatten().copied()
    }

    fn tip(&self, row: usize, column: usize, figure: &str) -> String {
        let position = format!(
            "{} {}, {}",
            self.x_axis.name, self.x_axis.values[column], self.row_names[row]
        );
        format!("{}: {figure}", position.trim_end_matches([',', ' ']))
    }

    fn empty_chart(&self, what: &str, y: Scale) -> Chart {
        Chart::new(
            &format!("{}: {what}", self.test),
            &self.x_axis.name,
            Scale::categories(&self.x_axis.values),
            y,
        )
    }

    /// Draws one row of the grid as a line, with a dot for each cell.
    fn trace(
        &self,
        chart: &mut Chart,
        class: &str,
        row: usize,
        read: CellReader,
        format: fn(f64) -> String,
    ) {
        let points = self.rows[row]
            .iter()
            .enumerate()
            .map(|(column, cell)| Some((column as f64, read((*cell)?)?)));
        chart.line(class, points.clone());
        for (column, value) in points.flatten() {
            let tip = self.tip(row, column as usize, &format(value));
            chart.dot(class, (column, value), &tip);
        }
    }

    fn throughput_lines(&self) -> Chart {
        let ends = self
            .cells()
            .filter_map(|cell| Some(reach(cell.ops_per_second?, cell.high)));
        let has_intervals = self.cells().any(|cell| cell.high.is_some());
        let what = if has_intervals {
            "operations a second, with 95% intervals"
        } else {
            "operations a second"
        };
        let mut chart = self.empty_chart(what, Scale::linear(ends, figures::compact));
        for (row, cells) in self.rows.iter().enumerate() {
            for (column, cell) in cells.iter().enumerate() {
                if let Some((low, high)) = cell.and_then(|cell| cell.low.zip(cell.high)) {
                    chart.whisker(&colour(row), (column as f64, low), (column as f64, high));
                }
            }
            self.trace(&mut chart, &colour(row), row, THROUGHPUT, |rate| {
                figures::throughput(Some(rate))
            });
            if self.rows.len() > 1 {
                chart.add_to_legend(&colour(row), &self.row_names[row]);
            }
        }
        chart
    }

    fn latency_lines(&self) -> Chart {
        let (what, series): (_, Vec<_>) = match self.rows.len() {
            1 => ("latency", vec![("p50", 0, P50), ("p99", 0, P99)]),
            _ => (
                "p99 latency",
                self.row_names
                    .iter()
                    .enumerate()
                    .map(|(row, name)| (name.as_str(), row, P99))
                    .collect(),
            ),
        };
        let values = series
            .iter()
            .flat_map(|&(.., read)| self.cells().filter_map(read));
        let mut chart = self.empty_chart(what, Scale::latency(values));
        for (index, (name, row, read)) in series.into_iter().enumerate() {
            self.trace(&mut chart, &colour(index), row, read, figures::time);
            chart.add_to_legend(&colour(index), name);
        }
        chart
    }

    /// A chart of hit rate against memory. It is `None` unless the cells differ in both figures.
    fn hits_by_memory(&self) -> Option<Chart> {
        let point = |cell: &Cell| Some((cell.memory_bytes? / MEBIBYTE, cell.hit_rate?));
        let points: Vec<_> = self.cells().filter_map(point).collect();
        let differ = |a: &Coordinates, b: &Coordinates| a.0 > 1.1 * b.0 && (a.1 - b.1).abs() > 0.01;
        let smallest = points.iter().min_by(|a, b| a.0.total_cmp(&b.0))?;
        if self.rows.len() > COLOURS || !points.iter().any(|point| differ(point, smallest)) {
            return None;
        }
        let x = Scale::linear(points.iter().map(|point| point.0), figures::compact);
        let title = format!("{}: hit rate against memory", self.test);
        let mut chart = Chart::new(&title, "memory in use, in MiB", x, Scale::shares());
        self.scatter(&mut chart, point, |point| figures::share(point.1));
        Some(chart)
    }

    fn throughput_by_recall(&self) -> Option<Chart> {
        let point = |cell: &Cell| cell.recall.zip(cell.ops_per_second);
        let points: Vec<_> = self.cells().filter_map(point).collect();
        if points.len() < 2 {
            return None;
        }
        let x = Scale::recalls(points.iter().map(|point| point.0));
        // The extra tenth leaves room for the labels above the dots.
        let y = Scale::linear(points.iter().map(|point| point.1 * 1.1), figures::compact);
        let mut chart = Chart::new(
            &format!("{}: operations a second against recall", self.test),
            "recall",
            x,
            y,
        );
        self.scatter(&mut chart, point, |(recall, rate)| {
            format!(
                "{} at {} recall",
                figures::throughput(Some(rate)),
                figures::recall(recall)
            )
        });
        let lift = points.iter().map(|point| point.1).fold(0.0, f64::max) / 15.0;
        let mut labelled: Vec<Coordinates> = Vec::new();
        if points.len() > MAX_LABELS {
            return Some(chart);
        }
        for cell in self.cells() {
            let Some((recall, rate)) = point(cell) else {
                continue;
            };
            let position = (recall, rate + lift);
            if !labelled
                .iter()
                .any(|&other| chart.are_near(other, position))
            {
                chart.label("tick", position, label(cell, &self.x_axis.name));
                labelled.push(position);
            }
        }
        Some(chart)
    }

    /// Draws a line for each row of the grid, through its cells from left to right.
    fn scatter(
        &self,
        chart: &mut Chart,
        point: impl Fn(&Cell) -> Option<Coordinates>,
        format: impl Fn(Coordinates) -> String,
    ) {
        for (row, cells) in self.rows.iter().enumerate() {
            let mut line: Vec<_> = cells
                .iter()
                .enumerate()
                .filter_map(|(column, cell)| Some((column, point((*cell)?)?)))
                .collect();
            line.sort_by(|a, b| a.1.0.total_cmp(&b.1.0));
            chart.line(&colour(row), line.iter().map(|&(_, point)| Some(point)));
            for (column, point) in line {
                chart.dot(&colour(row), point, &self.tip(row, column, &format(point)));
            }
            if self.rows.len() > 1 {
                chart.add_to_legend(&colour(row), &self.row_names[row]);
            }
        }
    }

    fn bars(&self) -> Chart {
        let all: Vec<_> = self
            .cells()
            .map(|cell| bar(cell, label(cell, &self.x_axis.name)))
            .collect();
        bars(
            &format!("{}: throughput by {}", self.test, self.x_axis.name),
            &all,
        )
    }

    fn heat_map(
        &self,
        what: &str,
        hue: &str,
        read: CellReader,
        format: fn(f64) -> String,
    ) -> Chart {
        let title = format!("{}: {what}", self.test);
        let x = Scale::categories(&self.x_axis.values);
        let mut chart = Chart::rows(&title, &self.x_axis.name, x, &self.row_names, 0);
        let shade_scale = Scale::log(self.cells().filter_map(read), format);
        for (row, cells) in self.rows.iter().enumerate() {
            for (column, cell) in cells.iter().enumerate() {
                let value = cell.and_then(read);
                let centre = column as f64;
                let figure = figures::or_unknown(value, format);
                let shade = value.map(|value| (shade_scale.position(value) * SHADES).round());
                let class = shade.map_or("blank".into(), |shade| format!("{hue} shade{shade}"));
                let tip = self.tip(row, column, &figure);
                chart.bar(&class, row, (centre - 0.5, centre + 0.5), 1.0, &tip);
                if cells.len() <= MAX_LABELS {
                    chart.label("through", (centre, row as f64), &figure);
                }
            }
        }
        chart
    }
}
