//! Reads what a server has logged of its own slow work, in SLOWLOG and LATENCY. Neither log is changed or reset.

use std::ops::Range;

use super::info_fields;
use crate::plan::Span;
use crate::protocol::Value;

const MOST_COMMANDS: &str = "1024";
/// A server knows about thirty kinds of latency event.
const MOST_KINDS: usize = 64;
const LONGEST_NAME: usize = 40;

#[derive(Debug, Clone, PartialEq)]
pub struct SlowEvent {
    /// The name of a command or of a kind of latency event, in lower case.
    pub name: String,
    /// The second in which the work ended, in seconds since the Unix epoch by this machine's clock.
    pub ended: Range<f64>,
    pub time: Span,
}

#[derive(Debug, Clone, Default)]
pub struct SlowEvents {
    /// The entries of SLOWLOG, without their arguments.
    pub commands: Vec<SlowEvent>,
    /// The longest latency event of each kind in each second.
    pub latency: Vec<SlowEvent>,
    /// The least time that the latency monitor logs, if the monitor is on.
    pub threshold: Option<Span>,
}

impl SlowEvents {
    /// Reads both logs through `ask`, which sends one command. If a command goes unanswered, keeps what was read before it.
    /// `clock_offset` is how many seconds the server's clock is ahead of ours.
    pub fn read(mut ask: impl FnMut(&[&str]) -> Option<Value>, clock_offset: f64) -> SlowEvents {
        let mut events = SlowEvents::default();
        events.fill(&mut ask, clock_offset);
        events
    }

    fn fill(
        &mut self,
        ask: &mut impl FnMut(&[&str]) -> Option<Value>,
        clock_offset: f64,
    ) -> Option<()> {
        let event = |name: &Value, second: &Value, time: &Value, unit: f64| {
            let second = second.integer()? as f64 - clock_offset;
            Some(SlowEvent {
                name: name
                    .text()?
                    .split_whitespace()
                    .next()?
                    .to_lowercase()
                    .chars()
                    .take(LONGEST_NAME)
                    .collect(),
                ended: second..second + 1.0,
                time: Span::from(time.integer()? as f64 * unit),
            })
        };
        for entry in ask(&["SLOWLOG", "GET", MOST_COMMANDS])?.items() {
            if let [_, second, micros, words, ..] = entry.items() {
                self.commands.extend(
                    words
                        .items()
                        .first()
                        .and_then(|name| event(name, second, micros, 1e-6)),
                );
            }
        }
        let kinds = ask(&["LATENCY", "LATEST"])?;
        for name in kinds
            .items()
            .iter()
            .filter_map(|kind| kind.items().first())
            .take(MOST_KINDS)
        {
            for sample in ask(&["LATENCY", "HISTORY", &name.text()?])?.items() {
                if let [second, millis, ..] = sample.items() {
                    self.latency.extend(event(name, second, millis, 1e-3));
                }
            }
        }
        let setting = info_fields(&ask(&["CONFIG", "GET", "latency-monitor-threshold"])?);
        let millis = setting.values().next()?.parse::<u32>().ok()?;
        self.threshold = (millis > 0).then(|| Span::millis(millis.into()));
        Some(())
    }
}
