//! Lays out the lines, dots, bars and labels of a chart, which the page's template writes as SVG.

use minijinja::{Value, context};
use unicode_width::UnicodeWidthStr;

use super::scale::Scale;
use crate::report::escape_controls;
use crate::report::text::{abridge, shorten};

/// How many series the style sheet has colours for.
pub const COLOURS: usize = 8;
const WIDTH: f64 = 520.0;
const PLOT_HEIGHT: f64 = 190.0;
const ROW_HEIGHT: f64 = 26.0;
const TOP: f64 = 16.0;
const BOTTOM: f64 = 40.0;
/// The approximate width of one character of a label.
const LETTER_WIDTH: f64 = 6.3;

pub type Coordinates = (f64, f64);

/// The style sheet's class for the series with this index.
pub fn colour(index: usize) -> String {
    format!("series{}", index % COLOURS)
}

/// A chart that is being drawn. Its public methods take points in the units of the axes.
/// A `class` names a style in the style sheet, and a `tip` is the text of a tooltip.
pub struct Chart {
    title: String,
    x: Scale,
    y: Scale,
    left: f64,
    right: f64,
    height: f64,
    legend: Vec<(String, String)>,
    /// The SVG shapes so far, as values for the template.
    marks: Vec<Value>,
    /// The pixels that the labels of bands take up, from left to right.
    band_labels: Vec<(f64, f64)>,
}

impl Chart {
    pub fn new(title: &str, x_title: &str, x: Scale, y: Scale) -> Chart {
        let mut chart = Chart::empty(title, x, y, (52.0, WIDTH - 28.0), PLOT_HEIGHT);
        for (value, label) in chart.y.ticks.clone() {
            let y = chart.pixel((0.0, value)).1;
            chart.polyline("grid", &[(chart.left, y), (chart.right, y)]);
            chart.text("tick end", (chart.left - 6.0, y), &label);
        }
        chart.x_axis(x_title);
        chart
    }

    /// Starts a chart with a row for each name, from the top down, and room for a note of `note_letters` on the right.
    pub fn rows(
        title: &str,
        x_title: &str,
        x: Scale,
        names: &[String],
        note_letters: usize,
    ) -> Chart {
        let shown: Vec<_> = names
            .iter()
            .map(|name| abridge(&escape_controls(name), 34))
            .collect();
        let left =
            shown.iter().map(|name| name.width()).max().unwrap_or(0) as f64 * LETTER_WIDTH + 14.0;
        let right = WIDTH - 14.0 - note_letters as f64 * LETTER_WIDTH;
        let y = Scale::categories(names).reversed();
        let mut chart = Chart::empty(title, x, y, (left, right), ROW_HEIGHT * names.len() as f64);
        for (row, name) in shown.iter().enumerate() {
            chart.text("end", (left - 8.0, chart.pixel((0.0, row as f64)).1), name);
        }
        chart.x_axis(x_title);
        chart
    }

    fn empty(title: &str, x: Scale, y: Scale, (left, right): (f64, f64), height: f64) -> Chart {
        Chart {
            title: escape_controls(title),
            x,
            y,
            left,
            right,
            height,
            legend: Vec::new(),
            marks: Vec::new(),
            band_labels: Vec::new(),
        }
    }

    fn x_axis(&mut self, title: &str) {
        let bottom = TOP + self.height;
        let room =
            ((self.right - self.left) / self.x.ticks.len().max(1) as f64 / LETTER_WIDTH) as usize;
        for (value, label) in self.x.ticks.clone() {
            let x = self.pixel((value, 0.0)).0;
            self.polyline("grid", &[(x, TOP), (x, bottom)]);
            self.text(
                "tick middle",
                (x, bottom + 12.0),
                &shorten(&escape_controls(&label), room.max(8)),
            );
        }
        self.text(
            "tick middle",
            ((self.left + self.right) / 2.0, bottom + 30.0),
            title,
        );
    }

    fn pixel(&self, (x, y): Coordinates) -> Coordinates {
        (
            self.left + self.x.position(x) * (self.right - self.left),
            TOP + (1.0 - self.y.position(y)) * self.height,
        )
    }

    fn polyline(&mut self, class: &str, pixels: &[Coordinates]) {
        let points: Vec<_> = pixels
            .iter()
            .map(|(x, y)| format!("{x:.1},{y:.1}"))
            .collect();
        self.marks
            .push(context! { kind => "line", class, points => points.join(" ") });
    }

    fn text(&mut self, class: &str, (x, y): Coordinates, words: &str) {
        self.marks
            .push(context! { kind => "text", class, x => tenths(x), y => tenths(y), words => escape_controls(words) });
    }

    fn rectangle(&mut self, class: &str, (x1, y1): Coordinates, (x2, y2): Coordinates, tip: &str) {
        let (x, y) = (tenths(x1.min(x2)), tenths(y1.min(y2)));
        let (width, height) = (tenths((x2 - x1).abs()), tenths((y2 - y1).abs()));
        self.marks.push(
            context! { kind => "rect", class, x, y, width, height, tip => escape_controls(tip) },
        );
    }

    pub fn add_to_legend(&mut self, class: &str, name: &str) {
        let entry = (class.to_string(), abridge(&escape_controls(name), 70));
        if !self.legend.contains(&entry) {
            self.legend.push(entry);
        }
    }

    /// Draws a line through the points, with a gap at each `None`.
    pub fn line(&mut self, class: &str, points: impl IntoIterator<Item = Option<Coordinates>>) {
        let pixels: Vec<_> = points
            .into_iter()
            .map(|point| point.map(|point| self.pixel(point)))
            .collect();
        for stretch in pixels
            .split(Option::is_none)
            .filter(|stretch| !stretch.is_empty())
        {
            let stretch: Vec<_> = stretch.iter().flatten().copied().collect();
            self.polyline(&format!("data {class}"), &thinned(&stretch));
        }
    }

    pub fn dot(&mut self, class: &str, point: Coordinates, tip: &str) {
        let (x, y) = self.pixel(point);
        let class = format!("data {class}");
        self.marks.push(
            context! { kind => "dot", class, x => tenths(x), y => tenths(y), tip => escape_controls(tip) },
        );
    }

    /// Draws a confidence interval, with a short stroke across each end that is within the chart.
    pub fn whisker(&mut self, class: &str, from: Coordinates, to: Coordinates) {
        let cap = |end: Coordinates| {
            let size = if self.x.holds(end.0) && self.y.holds(end.1) {
                4.0
            } else {
                0.0
            };
            let (x, y) = self.pixel(end);
            let is_vertical = from.0 == to.0;
            let (dx, dy) = if is_vertical {
                (size, 0.0)
            } else {
                (0.0, size)
            };
            [(x, y), (x - dx, y - dy), (x + dx, y + dy), (x, y)]
        };
        let pixels = [cap(from), cap(to)].concat();
        self.polyline(&format!("whisker {class}"), &pixels);
    }

    /// Draws a horizontal bar in a row. `thickness` is its share of the row's height.
    pub fn bar(
        &mut self,
        class: &str,
        row: usize,
        (from, to): (f64, f64),
        thickness: f64,
        tip: &str,
    ) {
        let (top, bottom) = (row as f64 - thickness / 2.0, row as f64 + thickness / 2.0);
        self.rectangle(
            &format!("data {class}"),
            self.pixel((from, top)),
            self.pixel((to, bottom)),
            tip,
        );
    }

    /// Shades a range of the x axis at full height. The band is wide enough to see, however short the range is.
    pub fn band(&mut self, class: &str, (from, to): (f64, f64), tip: &str) {
        let (left, right) = (self.pixel((from, 0.0)).0, self.pixel((to, 0.0)).0);
        self.rectangle(
            class,
            (left, TOP),
            (right.max(left + 1.5), TOP + self.height),
            tip,
        );
    }

    /// Writes a label at the foot of the plot, unless it would run into an earlier one.
    pub fn label_band(&mut self, x: f64, label: &str) {
        let half = (label.width() + 2) as f64 * LETTER_WIDTH / 2.0;
        let x = self.pixel((x, 0.0)).0.min(WIDTH - half);
        if self
            .band_labels
            .iter()
            .all(|&(left, right)| x + half < left || right < x - half)
        {
            self.band_labels.push((x - half, x + half));
            self.text("middle halo through", (x, TOP + self.height - 8.0), label);
        }
    }

    pub fn vertical_line(&mut self, class: &str, x: f64) {
        let x = self.pixel((x, 0.0)).0;
        self.polyline(class, &[(x, TOP - 2.0), (x, TOP + self.height)]);
    }

    pub fn vertical_rule(&mut self, x: f64, label: &str) {
        self.vertical_line("rule", x);
        let x = self.pixel((x, 0.0)).0;
        let half = label.width() as f64 * LETTER_WIDTH / 2.0;
        self.text("middle", (x.max(half).min(WIDTH - half), TOP - 9.0), label);
    }

    pub fn horizontal_rule(&mut self, y: f64, label: &str) {
        let y = self.pixel((0.0, y)).1;
        self.polyline("rule", &[(self.left, y), (self.right, y)]);
        self.text("halo", (self.left + 6.0, y - 8.0), label);
    }

    pub fn label(&mut self, class: &str, point: Coordinates, words: &str) {
        self.text(&format!("middle {class}"), self.pixel(point), words);
    }

    /// Whether short labels at both points would run into each other.
    pub fn are_near(&self, a: Coordinates, b: Coordinates) -> bool {
        let (a, b) = (self.pixel(a), self.pixel(b));
        (a.0 - b.0).abs() < 4.0 * LETTER_WIDTH && (a.1 - b.1).abs() < 2.0 * LETTER_WIDTH
    }

    /// Writes text to the right of a row.
    pub fn note(&mut self, class: &str, row: usize, words: &str) {
        self.text(
            class,
            (self.right + 10.0, self.pixel((0.0, row as f64)).1),
            words,
        );
    }

    pub fn finish(self) -> Value {
        let legend = self
            .legend
            .into_iter()
            .map(|(class, name)| context! { class, name });
        context! {
            title => self.title,
            width => WIDTH,
            height => TOP + self.height + BOTTOM,
            legend => legend.collect::<Value>(),
            marks => self.marks.into_iter().collect::<Value>(),
        }
    }
}

fn tenths(pixels: f64) -> String {
    format!("{pixels:.1}")
}

/// Keeps only the first, last, lowest and highest point in each column of pixels, so that the chart of
/// a day-long run is small and still shows every spike.
fn thinned(pixels: &[Coordinates]) -> Vec<Coordinates> {
    let mut kept = Vec::new();
    for column in pixels.chunk_by(|a, b| a.0.floor() == b.0.floor()) {
        if let [first, _, _, _, .., last] = column {
            let by_height = |a: &&Coordinates, b: &&Coordinates| a.1.total_cmp(&b.1);
            kept.push(*first);
            kept.extend(column.iter().min_by(by_height));
            kept.extend(column.iter().max_by(by_height));
            kept.push(*last);
        } else {
            kept.extend(column);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_keeps_a_lone_spike() {
        let mut pixels: Vec<Coordinates> = (0..100_000)
            .map(|index| (f64::from(index) / 250.0, 50.0))
            .collect();
        pixels[54_321].1 = 3.0;
        let kept = thinned(&pixels);
        assert!(kept.len() <= 1600 && kept.contains(&pixels[54_321]));
    }
}
