//! Charts of a sweep: lines along an axis of numbers, bars along one of names, heat maps for several.

use super::chart::{COLOURS, Chart, Point, colour};
use super::run_charts::{Bar, bars, reach};
use super::scale::{MEBIBYTE, Scale};
use crate::report::describe::answers::sweep::label;
use crate::report::figures;
use crate::results::Sweep;
use crate::results::answers::{Axis, Cell};

/// The shades of the style sheet's heat maps.
const SHADES: f64 = 9.0;
/// A heat map with more columns has no room for figures.
const MOST_FIGURES: usize = 9;

type Reading = fn(&Cell) -> Option<f64>;

const THROUGHPUT: Reading = |cell| cell.ops_per_second;
const P50: Reading = |cell| cell.latency_us.p50;
const P99: Reading = |cell| cell.latency_us.p99;

/// One test's cells, with a column for each value of one axis and a row for each mix of the others.
struct Grid<'a> {
    test: &'a str,
    across: &'a Axis,
    names: Vec<String>,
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
    let Some(across) = sweep.axes.iter().rev().max_by_key(|axis| {
        (
            axis.name == "server.maxmemory",
            is_numeric(axis),
            axis.values.len(),
        )
    }) else {
        return vec![bars(
            "Throughput",
            &sweep
                .cells
                .iter()
                .map(|cell| bar(cell, &cell.name))
                .collect::<Vec<_>>(),
        )];
    };
    let mut charts = Vec::new();
    for (test, cells) in sweep.tests() {
        let grid = Grid::new(sweep, &test, &cells, across);
        charts.extend(grid.hits_by_memory());
        charts.extend(grid.throughput_by_recall());
        if is_numeric(across) && grid.rows.len() <= COLOURS {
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

impl<'a> Grid<'a> {
    fn new(sweep: &'a Sweep, test: &'a str, cells: &[&'a Cell], across: &'a Axis) -> Grid<'a> {
        let mut grid = Grid {
            test,
            across,
            names: Vec::new(),
            rows: Vec::new(),
        };
        for &cell in cells {
            let others = sweep.axes.iter().filter(|axis| axis.name != across.name);
            let name = others
                .map(|axis| format!("{} {}", axis.name, label(cell, &axis.name)))
                .collect::<Vec<_>>()
                .join(", ");
            let row = grid
                .names
                .iter()
                .position(|known| *known == name)
                .unwrap_or_else(|| {
                    grid.names.push(name);
                    grid.rows.push(vec![None; across.values.len()]);
                    grid.rows.len() - 1
                });
            if let Some(column) = across
                .values
                .iter()
                .position(|value| value == label(cell, &across.name))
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
        let place = format!(
            "{} {}, {}",
            self.across.name, self.across.values[column], self.names[row]
        );
        format!("{}: {figure}", place.trim_end_matches([',', ' ']))
    }

    fn frame(&self, what: &str, y: Scale) -> Chart {
        Chart::new(
            &format!("{}: {what}", self.test),
            &self.across.name,
            Scale::categories(&self.across.values),
            y,
        )
    }

    fn trace(
        &self,
        chart: &mut Chart,
        class: &str,
        row: usize,
        read: Reading,
        write: fn(f64) -> String,
    ) {
        let points = self.rows[row]
            .iter()
            .enumerate()
            .map(|(column, cell)| Some((column as f64, read((*cell)?)?)));
        chart.line(class, points.clone());
        for (column, value) in points.flatten() {
            chart.dot(
                class,
                (column, value),
                &self.tip(row, column as usize, &write(value)),
            );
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
        let mut chart = self.frame(what, Scale::linear(ends, figures::compact));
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
                chart.key(&colour(row), &self.names[row]);
            }
        }
        chart
    }

    fn latency_lines(&self) -> Chart {
        let (what, series): (_, Vec<_>) = match self.rows.len() {
            1 => ("latency", vec![("p50", 0, P50), ("p99", 0, P99)]),
            _ => (
                "p99 latency",
                self.names
                    .iter()
                    .enumerate()
                    .map(|(row, name)| (name.as_str(), row, P99))
                    .collect(),
            ),
        };
        let values = series
            .iter()
            .flat_map(|&(.., read)| self.cells().filter_map(read));
        let mut chart = self.frame(what, Scale::latency(values));
        for (index, (name, row, read)) in series.into_iter().enumerate() {
            self.trace(&mut chart, &colour(index), row, read, figures::time);
            chart.key(&colour(index), name);
        }
        chart
    }

    /// `None` unless the cells differ in both.
    fn hits_by_memory(&self) -> Option<Chart> {
        let point = |cell: &Cell| Some((cell.memory_bytes? / MEBIBYTE, cell.hit_rate?));
        let points: Vec<_> = self.cells().filter_map(point).collect();
        let differ = |a: &Point, b: &Point| a.0 > 1.1 * b.0 && (a.1 - b.1).abs() > 0.01;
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
        // With room for the labels above the dots.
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
        let mut labelled: Vec<Point> = Vec::new();
        for cell in self.cells().filter(|_| points.len() <= MOST_FIGURES) {
            let Some((recall, rate)) = point(cell) else {
                continue;
            };
            let place = (recall, rate + lift);
            if !labelled.iter().any(|&other| chart.are_near(other, place)) {
                chart.label("tick", place, label(cell, &self.across.name));
                labelled.push(place);
            }
        }
        Some(chart)
    }

    /// A line for each row, through its cells from left to right.
    fn scatter(
        &self,
        chart: &mut Chart,
        point: impl Fn(&Cell) -> Option<Point>,
        write: impl Fn(Point) -> String,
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
                chart.dot(&colour(row), point, &self.tip(row, column, &write(point)));
            }
            if self.rows.len() > 1 {
                chart.key(&colour(row), &self.names[row]);
            }
        }
    }

    fn bars(&self) -> Chart {
        let all: Vec<_> = self
            .cells()
            .map(|cell| bar(cell, label(cell, &self.across.name)))
            .collect();
        bars(
            &format!("{}: throughput by {}", self.test, self.across.name),
            &all,
        )
    }

    fn heat_map(&self, what: &str, hue: &str, read: Reading, write: fn(f64) -> String) -> Chart {
        let (title, x) = (
            format!("{}: {what}", self.test),
            Scale::categories(&self.across.values),
        );
        let mut chart = Chart::rows(&title, &self.across.name, x, &self.names, 0);
        let depth = Scale::log(self.cells().filter_map(read), write);
        for (row, cells) in self.rows.iter().enumerate() {
            for (column, cell) in cells.iter().enumerate() {
                let value = cell.and_then(read);
                let (centre, figure) = (column as f64, figures::or_unknown(value, write));
                let shade = value.map(|value| (depth.position(value) * SHADES).round());
                let class = shade.map_or("blank".into(), |shade| format!("{hue} shade{shade}"));
                chart.bar(
                    &class,
                    row,
                    (centre - 0.5, centre + 0.5),
                    1.0,
                    &self.tip(row, column, &figure),
                );
                if cells.len() <= MOST_FIGURES {
                    chart.label("through", (centre, row as f64), &figure);
                }
            }
        }
        chart
    }
}
