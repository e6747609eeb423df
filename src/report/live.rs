//! The live view on stderr. It has two lines for the progress of the run, one for each named group,
//! and one for the result of a comparison so far.

use std::collections::{BTreeMap, VecDeque};
use std::io::{IsTerminal, Write, stderr};

use unicode_width::UnicodeWidthStr;

use super::describe::answers::side_names::SideNames;
use super::describe::pairs;
use super::document::Tone;
use super::escape_controls;
use super::figures::{self, EIGHTHS, plural};
use super::text::{abridge, paint, shorten};
use crate::plan::Span;
use crate::plan::units::grouped;
use crate::results::labels::{SIDE, TRIAL};
use crate::results::{Comparison, Ledger, Observer, Phase, Progress};

const MAX_WIDTH: usize = 80;
/// The most groups that get a line. More lines might not fit in the terminal.
const MAX_GROUPS: usize = 8;
const ERASE_BELOW: &str = "\r\x1b[J";
/// A rate over less time than this is mostly noise.
const SHORTEST_SAMPLE_SECONDS: f64 = 0.05;

/// The ratio at the right end of the scale on which a comparison's interval is drawn. Its inverse is at the left end.
const SCALE_END: f64 = 1.25;
/// A comparison's interval is too wide to show while its high end is at least this many times its low end.
const VAGUE_RANGE: f64 = 10.0;

type StyledLine = Vec<(Tone, String)>;

#[derive(Debug)]
pub struct Live {
    has_colour: bool,
    is_drawn: bool,
    /// The phase and the elapsed seconds of the previous frame, by which the start of a new phase or run is noticed.
    last_seen: (Phase, f64),
    /// The latest throughputs of this phase, oldest first.
    rates: VecDeque<f64>,
    /// The latest p50 and p99, in microseconds.
    latest_latencies: [Option<f64>; 2],
    /// The side of a comparison, or the cell of a sweep, that is running.
    subtitle: String,
    /// The row with the widest interval among those that decide a comparison, and the short names of the sides.
    least_certain: Option<(Comparison, SideNames)>,
}

impl Live {
    /// Makes a live view, or returns `None` if stderr is not a terminal that can move its cursor.
    pub fn on_terminal() -> Option<Live> {
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        let has_colour = anstream::AutoStream::choice(&stderr()) != anstream::ColorChoice::Never;
        (stderr().is_terminal() && !is_dumb).then(|| Live::new(has_colour))
    }

    fn new(has_colour: bool) -> Live {
        Live {
            has_colour,
            is_drawn: false,
            last_seen: (Phase::default(), 0.0),
            rates: VecDeque::new(),
            latest_latencies: [None; 2],
            subtitle: String::new(),
            least_certain: None,
        }
    }

    /// Sets the labels of the run that is starting, which are shown after its name.
    pub fn label(&mut self, labels: &BTreeMap<String, String>) {
        let mut labels = labels.clone();
        labels.remove(TRIAL);
        let subtitle = match (labels.get(SIDE), &self.least_certain) {
            (Some(side), Some((_, names))) => names.short(side).into(),
            (Some(side), None) => side.clone(),
            (None, _) => pairs(&labels),
        };
        if subtitle != self.subtitle {
            self.subtitle = subtitle;
            self.rates.clear();
        }
    }

    /// Updates the line that shows how a comparison stands.
    pub fn show_comparison(&mut self, comparisons: &[Comparison]) {
        let widest = comparisons
            .iter()
            .filter(|row| row.main)
            .max_by(|a, b| a.interval_width().total_cmp(&b.interval_width()));
        self.least_certain = widest.map(|row| (row.clone(), SideNames::of(comparisons)));
    }

    fn interval(&self, width: usize) -> Option<StyledLine> {
        let (row, _) = self.least_certain.as_ref()?;
        let (low, ratio, high) = (row.low?, row.ratio?, row.high?);
        let [value, from, to] = [ratio, low, high].map(figures::change);
        let range = match high / low {
            ..VAGUE_RANGE => format!("{from} to {to}"),
            _ => "too early to tell".into(),
        };
        let trials = plural(row.trials, "trial");
        let subject = format!("{} {}", row.name, row.title());
        let words = format!("{trials}: {} {value} ({range})", subject.trim());
        let words = format!("{words:<50} ");
        let cells = width.saturating_sub(words.width());
        let cell = |ratio: f64| {
            (ratio.log(SCALE_END).clamp(-1.0, 1.0).midpoint(1.0) * cells.saturating_sub(1) as f64)
                .round() as usize
        };
        let symbol = |at: usize| match at {
            _ if at == cell(ratio) => (Tone::Strong, "●"),
            _ if at == cell(1.0) => (Tone::Plain, "│"),
            _ if (cell(low)..=cell(high)).contains(&at) => (Tone::Good, "━"),
            _ => (Tone::Faint, "·"),
        };
        let scale = (0..cells)
            .map(symbol)
            .map(|(tone, symbol)| (tone, symbol.to_owned()));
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
            std::mem::replace(&mut self.last_seen, (progress.phase, progress.seconds));
        if phase != progress.phase || seconds > progress.seconds {
            self.rates.clear();
            self.latest_latencies = [None; 2];
        }
        if progress.recent_seconds >= SHORTEST_SAMPLE_SECONDS {
            if self.rates.len() == MAX_WIDTH {
                self.rates.pop_front();
            }
            self.rates
                .push_back(progress.recent.len() as f64 / progress.recent_seconds);
            self.latest_latencies = percentiles(progress);
        }
    }

    fn frame(&mut self, progress: &Progress, width: usize) -> Vec<String> {
        self.remember(progress);
        let lines = [
            heading(progress, &self.subtitle, width),
            self.figures(progress, width),
        ];
        lines
            .into_iter()
            .chain(progress.groups.iter().take(MAX_GROUPS).map(group))
            .chain(self.interval(width))
            .map(|line| self.paint_within(line, width))
            .collect()
    }

    fn figures(&self, progress: &Progress, width: usize) -> StyledLine {
        let is_sending = !matches!(progress.phase, Phase::Connect | Phase::Wait);
        let rate = match self.rates.back() {
            Some(&rate) if is_sending => rate,
            _ => return StyledLine::new(),
        };
        let mut line = rate_and_latency(rate, self.latest_latencies, progress.ledger);
        let room = width.saturating_sub(line.iter().map(|(_, text)| text.width()).sum());
        let shown = self
            .rates
            .iter()
            .skip(self.rates.len().saturating_sub(room));
        let peak = shown
            .clone()
            .fold(f64::MIN_POSITIVE, |peak, &rate| peak.max(rate));
        let bar = |rate: &f64| EIGHTHS[((rate / peak * 8.0).ceil() as usize).min(8)];
        line.push((Tone::Good, shown.map(bar).collect()));
        line
    }

    /// Colours a line and cuts it to `room` columns. A line that wrapped would leave the cursor in the wrong row.
    fn paint_within(&self, line: StyledLine, mut room: usize) -> String {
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

/// The throughput, latency and failures of a run or a group. `latencies` are p50 and p99, in microseconds.
fn rate_and_latency(rate: f64, latencies: [Option<f64>; 2], ledger: &Ledger) -> StyledLine {
    let mut problems = plural(ledger.errors, "error");
    for (count, what) in [(ledger.lost, "lost"), (ledger.unsent, "unsent")] {
        if count > 0 {
            problems += &format!(", {} {what}", grouped(count));
        }
    }
    let [p50, p99] = latencies.map(figures::latency);
    vec![
        (
            Tone::Strong,
            format!("{:>9} ops/s", figures::rate(Some(rate))),
        ),
        (Tone::Plain, format!("  p50 {p50:<7} p99 {p99:<7} ")),
        (Tone::failures(ledger.not_ok()), problems + "  "),
    ]
}

fn percentiles(progress: &Progress) -> [Option<f64>; 2] {
    [50.0, 99.0].map(|at| progress.recent.percentile(at).map(Span::as_micros))
}

fn group(progress: &Progress) -> StyledLine {
    let rate = progress.recent.len() as f64 / progress.recent_seconds.max(SHORTEST_SAMPLE_SECONDS);
    let mut line = rate_and_latency(rate, percentiles(progress), progress.ledger);
    line[0].0 = Tone::Plain;
    line.push((Tone::Strong, escape_controls(progress.name())));
    line
}

fn heading(progress: &Progress, subtitle: &str, width: usize) -> StyledLine {
    let doing = match progress.phase {
        Phase::Connect => "connecting",
        Phase::Neighbours => "finding the true neighbours",
        Phase::Snapshot => "loading the snapshot",
        Phase::Prefill => "prefilling",
        Phase::Check => "comparing replies and data",
        Phase::Wait => "waiting to start",
        Phase::Warmup => "warming up",
        Phase::Measure => "measuring",
    };
    let name = match (escape_controls(progress.name()), subtitle) {
        (name, "") => shorten(&name, width / 3),
        (name, subtitle) => format!(
            "{} {}",
            shorten(&name, width / 6),
            abridge(&escape_controls(subtitle), width * 4 / 9)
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
        let width = match columns {
            0 => MAX_WIDTH - 1,
            _ => columns.min(MAX_WIDTH) - 1,
        };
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
            let seconds = f64::from(quarter) / 4.0;
            let progress = Progress {
                plan: &plan,
                group: None,
                phase: Phase::Measure,
                seconds,
                fraction: Some(seconds / 2.0),
                ledger: &ledger,
                latencies: &recent,
                recent: &recent,
                recent_seconds: 0.25,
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
            live.show_comparison(&[Comparison {
                metric: "ops_per_second".into(),
                main: true,
                trials,
                low,
                ratio,
                high,
                ..Comparison::default()
            }]);
            assert!((0..80).all(|width| {
                live.paint_within(live.interval(width).unwrap(), width)
                    .width()
                    <= width
            }));
            live.paint_within(live.interval(72).unwrap(), 72)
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
