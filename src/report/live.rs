//! Two lines on stderr that show a run as it goes, one for each group, and one for how a comparison stands.

use std::collections::{BTreeMap, VecDeque};
use std::io::{IsTerminal, Write, stderr};

use unicode_width::UnicodeWidthStr;

use super::describe::answers::side_names::SideNames;
use super::describe::pairs;
use super::document::Tone;
use super::figures::EIGHTHS;
use super::figures::{self, plural};
use super::plain;
use super::text::{abridge, paint, shorten};
use crate::plan::Span;
use crate::plan::units::grouped;
use crate::results::Comparison;
use crate::results::labels::{SIDE, TRIAL};
use crate::results::{Ledger, Observer, Phase, Progress};

const WIDEST: usize = 80;
/// More lines might not fit in the terminal.
const MOST_GROUPS: usize = 8;
const ERASE_BELOW: &str = "\r\x1b[J";
/// A rate over less time than this is mostly noise.
const SHORTEST_SAMPLE_SECONDS: f64 = 0.05;

/// The ratio at the right end of the interval's scale; its inverse is at the left.
const SCALE_REACH: f64 = 1.25;
/// An interval whose ends are this many times apart says nothing.
const VAGUE_RANGE: f64 = 10.0;

type Line = Vec<(Tone, String)>;

#[derive(Debug)]
pub struct Live {
    has_colour: bool,
    is_drawn: bool,
    position: (Phase, f64),
    /// The latest throughputs of this phase, oldest first.
    rates: VecDeque<f64>,
    /// The latest p50 and p99, in microseconds.
    latest: [Option<f64>; 2],
    /// The side or cell that is shown.
    place: String,
    /// The deciding row that is furthest from decided, with the names of all sides.
    standing: Option<(Comparison, SideNames)>,
}

impl Live {
    /// None unless stderr is a terminal that can move its cursor.
    pub fn on_terminal() -> Option<Live> {
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        let has_colour = anstream::AutoStream::choice(&stderr()) != anstream::ColorChoice::Never;
        (stderr().is_terminal() && !is_dumb).then(|| Live::new(has_colour))
    }

    fn new(has_colour: bool) -> Live {
        let position = (Phase::default(), 0.0);
        Live {
            has_colour,
            is_drawn: false,
            position,
            rates: VecDeque::new(),
            latest: [None; 2],
            place: String::new(),
            standing: None,
        }
    }

    pub fn label(&mut self, labels: &BTreeMap<String, String>) {
        let mut labels = labels.clone();
        labels.remove(TRIAL);
        let place = match (labels.get(SIDE), &self.standing) {
            (Some(side), Some((_, names))) => names.short(side).into(),
            (Some(side), None) => side.clone(),
            (None, _) => pairs(&labels),
        };
        if std::mem::replace(&mut self.place, place) != self.place {
            self.rates.clear();
        }
    }

    pub fn stand(&mut self, comparisons: &[Comparison]) {
        let width = |row: &Comparison| {
            row.high
                .zip(row.low)
                .map_or(f64::INFINITY, |(high, low)| high / low)
        };
        let widest = comparisons
            .iter()
            .filter(|row| row.main)
            .max_by(|a, b| width(a).total_cmp(&width(b)));
        self.standing = widest.map(|row| (row.clone(), SideNames::of(comparisons)));
    }

    fn interval(&self, width: usize) -> Option<Line> {
        let (row, _) = self.standing.as_ref()?;
        let (ratio, (low, high)) = (row.ratio?, row.low.zip(row.high)?);
        let [value, from, to] = [ratio, low, high].map(figures::change);
        let range = match high / low {
            ..VAGUE_RANGE => format!("{from} to {to}"),
            _ => "too early to tell".into(),
        };
        let (trials, test, title) = (plural(row.trials, "trial"), &row.name, row.title());
        let words = format!(
            "{trials}: {} {value} ({range})",
            format!("{test} {title}").trim()
        );
        let words = format!("{words:<50} ");
        let cells = width.saturating_sub(words.width());
        let cell = |ratio: f64| {
            (ratio.log(SCALE_REACH).clamp(-1.0, 1.0).midpoint(1.0) * cells.saturating_sub(1) as f64)
                .round() as usize
        };
        let mark = |at: usize| match at {
            _ if at == cell(ratio) => (Tone::Strong, "●"),
            _ if at == cell(1.0) => (Tone::Plain, "│"),
            _ if (cell(low)..=cell(high)).contains(&at) => (Tone::Good, "━"),
            _ => (Tone::Faint, "·"),
        };
        let scale = (0..cells)
            .map(mark)
            .map(|(tone, mark)| (tone, mark.to_owned()));
        Some([(Tone::Plain, words)].into_iter().chain(scale).collect())
    }

    /// Erases the view. Call it before printing anything else.
    pub fn clear(&mut self) {
        if std::mem::take(&mut self.is_drawn) {
            draw(ERASE_BELOW);
        }
    }

    fn remember(&mut self, progress: &Progress) {
        let (phase, seconds) =
            std::mem::replace(&mut self.position, (progress.phase, progress.seconds));
        if phase != progress.phase || seconds > progress.seconds {
            self.rates.clear();
            self.latest = [None; 2];
        }
        if progress.recent_seconds >= SHORTEST_SAMPLE_SECONDS {
            if self.rates.len() == WIDEST {
                self.rates.pop_front();
            }
            self.rates
                .push_back(progress.recent.len() as f64 / progress.recent_seconds);
            self.latest = percentiles(progress);
        }
    }

    fn frame(&mut self, progress: &Progress, width: usize) -> Vec<String> {
        self.remember(progress);
        let lines = [
            heading(progress, &self.place, width),
            self.figures(progress, width),
        ];
        lines
            .into_iter()
            .chain(progress.groups.iter().take(MOST_GROUPS).map(group))
            .chain(self.interval(width))
            .map(|line| self.fit(line, width))
            .collect()
    }

    fn figures(&self, progress: &Progress, width: usize) -> Line {
        let Some(&rate) = self
            .rates
            .back()
            .filter(|_| !matches!(progress.phase, Phase::Connect | Phase::Wait))
        else {
            return Line::new();
        };
        let mut line = speed(rate, self.latest, progress.ledger);
        let room = width.saturating_sub(line.iter().map(|(_, text)| text.width()).sum());
        let shown = self
            .rates
            .iter()
            .skip(self.rates.len().saturating_sub(room));
        let peak = shown
            .clone()
            .fold(f64::MIN_POSITIVE, |peak, &rate| peak.max(rate));
        line.push((
            Tone::Good,
            shown
                .map(|rate| EIGHTHS[((rate / peak * 8.0).ceil() as usize).min(8)])
                .collect(),
        ));
        line
    }

    /// A line that wrapped would leave the cursor in the wrong row.
    fn fit(&self, line: Line, mut room: usize) -> String {
        let mut fitted = String::new();
        for (tone, text) in line {
            if room == 0 {
                break;
            }
            let text = shorten(&text, room);
            room = room.saturating_sub(text.width());
            fitted += &paint(if self.has_colour { tone } else { Tone::Plain }, &text);
        }
        fitted
    }
}

/// `latencies` are p50 and p99.
fn speed(rate: f64, latencies: [Option<f64>; 2], ledger: &Ledger) -> Line {
    let mut faults = plural(ledger.errors, "error");
    for (count, what) in [(ledger.lost, "lost"), (ledger.unsent, "unsent")] {
        if count > 0 {
            faults += &format!(", {} {what}", grouped(count));
        }
    }
    let [p50, p99] = latencies.map(figures::latency);
    vec![
        (
            Tone::Strong,
            format!("{:>9} ops/s", figures::rate(Some(rate))),
        ),
        (Tone::Plain, format!("  p50 {p50:<7} p99 {p99:<7} ")),
        (Tone::failures(ledger.not_ok()), faults + "  "),
    ]
}

fn percentiles(progress: &Progress) -> [Option<f64>; 2] {
    [50.0, 99.0].map(|at| progress.recent.percentile(at).map(Span::as_micros))
}

fn group(progress: &Progress) -> Line {
    let rate = progress.recent.len() as f64 / progress.recent_seconds.max(SHORTEST_SAMPLE_SECONDS);
    let mut line = speed(rate, percentiles(progress), progress.ledger);
    line[0].0 = Tone::Plain;
    line.push((Tone::Strong, plain(progress.name())));
    line
}

fn heading(progress: &Progress, place: &str, width: usize) -> Line {
    let doing = match progress.phase {
        Phase::Connect => "connecting",
        Phase::Neighbours => "finding the true neighbours",
        Phase::Prefill => "prefilling",
        Phase::Wait => "waiting to start",
        Phase::Warmup => "warming up",
        Phase::Measure => "measuring",
    };
    let name = match (plain(progress.name()), place) {
        (name, "") => shorten(&name, width / 3),
        (name, place) => format!(
            "{} {}",
            shorten(&name, width / 6),
            abridge(&plain(place), width * 4 / 9)
        ),
    };
    let elapsed = format!(" {:>5.1}s", progress.seconds);
    let mut line = vec![
        (Tone::Strong, name),
        (Tone::Plain, format!("  {doing:<10}")),
    ];
    if let Some(fraction) = progress.fraction.map(|fraction| fraction.clamp(0.0, 1.0)) {
        let percent = format!(" {:>3.0}%", (fraction * 100.0).floor());
        let used: usize = line.iter().map(|(_, text)| text.width()).sum();
        let length = width.saturating_sub(used + 1 + percent.len() + elapsed.len());
        let done = (fraction * length as f64) as usize;
        line.push((Tone::Good, format!(" {}", "━".repeat(done))));
        line.extend([
            (Tone::Faint, "─".repeat(length - done)),
            (Tone::Plain, percent),
        ]);
    }
    line.push((Tone::Plain, elapsed));
    line
}

fn draw(text: &str) {
    // A terminal that has gone away is no reason to stop a run.
    let _ = stderr().write_all(text.as_bytes());
}

impl Observer for Live {
    fn observe(&mut self, progress: &Progress) {
        let columns =
            rustix::termios::tcgetwinsize(stderr()).map_or(0, |size| usize::from(size.ws_col));
        let width = if columns == 0 {
            WIDEST
        } else {
            columns.min(WIDEST)
        } - 1;
        let lines = self.frame(progress, width);
        // The cursor rests at the view's start, so that erasing never takes anyone else's lines.
        draw(&format!(
            "{ERASE_BELOW}{}\x1b[{}A\r",
            lines.join("\n"),
            lines.len() - 1
        ));
        self.is_drawn = true;
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Plan;
    use crate::results::{Latencies, Ledger};

    /// The frame after a quarter of a second with each of these counts of replies.
    fn frame_after(counts: &[u64], width: usize) -> [String; 2] {
        let plan = Plan {
            name: "GET\x1b[2J".into(),
            ..Plan::default()
        };
        let ledger = Ledger {
            errors: 3,
            ..Ledger::default()
        };
        let mut live = Live::new(false);
        let frames = (1..).zip(counts).map(|(quarter, &count)| {
            let mut recent = Latencies::default();
            recent.record(Span::micros(250), count);
            let (phase, seconds, recent) = (Phase::Measure, f64::from(quarter) / 4.0, &recent);
            let (fraction, recent_seconds) = (Some(seconds / 2.0), 0.25);
            let progress = Progress {
                plan: &plan,
                group: None,
                phase,
                seconds,
                fraction,
                ledger: &ledger,
                latencies: recent,
                recent,
                recent_seconds,
                groups: &[],
            };
            live.frame(&progress, width)
        });
        frames
            .collect::<Vec<_>>()
            .pop()
            .unwrap()
            .try_into()
            .unwrap()
    }

    #[test]
    fn a_comparison_shows_its_interval_on_a_fixed_scale() {
        let shown = |trials, [low, ratio, high]: [f64; 3]| {
            let [low, ratio, high] = [low, ratio, high].map(Some);
            let mut live = Live::new(false);
            live.stand(&[Comparison {
                metric: "ops_per_second".into(),
                main: true,
                trials,
                low,
                ratio,
                high,
                ..Comparison::default()
            }]);
            assert!(
                (0..80)
                    .all(|width| live.fit(live.interval(width).unwrap(), width).width() <= width)
            );
            live.fit(live.interval(72).unwrap(), 72)
        };
        assert_eq!(
            shown(3, [0.7, 0.95, 1.1]),
            "3 trials: throughput -5.0% (-30.0% to +10.0%)      ━━━━━━━━●━│━━━━······"
        );
        assert_eq!(
            shown(9, [0.93, 0.95, 0.97]),
            "9 trials: throughput -5.0% (-7.0% to -3.0%)        ·······━●━│··········"
        );
    }

    #[test]
    fn it_shows_the_latest_figures_and_a_stall_as_a_gap() {
        let [first, second] = frame_after(&[1000, 0, 500, 1000], 79);
        assert!(
            first.starts_with("GET\\x1b[2J  measuring") && first.ends_with("─  50%   1.0s"),
            "{first}"
        );
        assert_eq!(
            second,
            "    4,000 ops/s  p50 250µs   p99 250µs   3 errors  █ ▄█"
        );
    }

    #[test]
    fn no_line_is_wider_than_the_terminal() {
        for width in 0..80 {
            assert!(
                frame_after(&[1000; 100], width)
                    .iter()
                    .all(|line| line.width() <= width),
                "{width}"
            );
        }
    }
}
