//! Two lines on stderr that show a run as it goes.

use std::collections::VecDeque;
use std::io::{IsTerminal, Write, stderr};

use unicode_width::UnicodeWidthStr;

use super::document::Tone;
use super::figures::EIGHTHS;
use super::figures::{self, plural};
use super::plain;
use super::text::{paint, shorten};
use crate::plan::Span;
use crate::plan::units::grouped;
use crate::results::{Observer, Phase, Progress};

const WIDEST: usize = 80;
const ERASE_BELOW: &str = "\r\x1b[J";
/// A rate over less time than this is mostly noise.
const SHORTEST_SAMPLE_SECONDS: f64 = 0.05;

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
        }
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
            self.latest =
                [50.0, 99.0].map(|at| progress.recent.percentile(at).map(Span::as_micros));
        }
    }

    fn frame(&mut self, progress: &Progress, width: usize) -> [String; 2] {
        self.remember(progress);
        [heading(progress, width), self.figures(progress, width)].map(|line| self.fit(line, width))
    }

    fn figures(&self, progress: &Progress, width: usize) -> Line {
        let Some(&rate) = self
            .rates
            .back()
            .filter(|_| !matches!(progress.phase, Phase::Connect | Phase::Wait))
        else {
            return Line::new();
        };
        let ledger = progress.ledger;
        let mut faults = plural(ledger.errors, "error");
        for (count, what) in [(ledger.lost, "lost"), (ledger.unsent, "unsent")] {
            if count > 0 {
                faults += &format!(", {} {what}", grouped(count));
            }
        }
        let [p50, p99] = self.latest.map(figures::latency);
        let mut line = vec![
            (
                Tone::Strong,
                format!("{:>9} ops/s", figures::rate(Some(rate))),
            ),
            (Tone::Plain, format!("  p50 {p50:<7} p99 {p99:<7} ")),
            (Tone::failures(ledger.not_ok()), faults + "  "),
        ];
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

fn heading(progress: &Progress, width: usize) -> Line {
    let doing = match progress.phase {
        Phase::Connect => "connecting",
        Phase::Prefill => "prefilling",
        Phase::Wait => "waiting to start",
        Phase::Warmup => "warming up",
        Phase::Measure => "measuring",
    };
    let name = shorten(&plain(&progress.plan.name), width / 3);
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
        let [first, second] = self.frame(progress, width);
        // The cursor rests at the view's start, so that erasing never takes anyone else's lines.
        draw(&format!("{ERASE_BELOW}{first}\n{second}\x1b[A\r"));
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
                phase,
                seconds,
                fraction,
                ledger: &ledger,
                latencies: recent,
                recent,
                recent_seconds,
            };
            live.frame(&progress, width)
        });
        frames.collect::<Vec<_>>().pop().unwrap()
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
