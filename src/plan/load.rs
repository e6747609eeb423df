//! How hard, how long and from how many connections and threads.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Profile, Span, units};
use crate::choices;

pub const DEFAULT_DURATION: Span = Span::seconds(3);
/// How long a warm-up waits for things to settle.
pub const LONGEST_WARMUP: Span = Span::seconds(60);
pub const MAX_PIPELINE: u64 = 1_000_000;
pub const MAX_CONNECTIONS: u64 = 1_000_000;
pub const MAX_THREADS: u64 = 1024;
pub const MAX_REQUESTS: u64 = 1_000_000_000_000;
pub const MAX_RATE: f64 = 1e9;
/// Within the grace that ends a pass, so that lingering leaves nothing unsent.
pub const MAX_LINGER: Span = Span::millis(10);

/// With a `part`, the connections, requests and rate are still those of the whole run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Load {
    pub connections: u32,
    pub pipeline: u32,
    /// Keep `pipeline` operations in flight, rather than sending them in batches.
    pub window: bool,
    /// Chosen from the machine and the target when absent.
    pub threads: Option<u32>,
    pub cpus: Vec<usize>,
    pub io: Io,
    /// With a duration too, the run ends at whichever comes first.
    pub requests: Option<u64>,
    pub duration: Option<Span>,
    pub warmup: Span,
    /// Operations a second in total.
    pub rate: Option<f64>,
    pub arrivals: Arrivals,
    pub spin: bool,
    pub timeout: Span,
    pub replies: Replies,
    pub on_error: OnError,
    pub reconnect_every: Option<u64>,
    /// Hold the connections open and send nothing.
    pub idle: bool,
    pub part: Option<Part>,
    /// When to begin the load, warm-up included, in seconds since the Unix epoch.
    pub start_at: Option<f64>,
    /// The warm-up ends when throughput, hit rate and memory have settled, and after `warmup` at the latest.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub warmup_until_settled: bool,
    /// An experiment chose `cpus`, so there need not be a thread for each.
    #[serde(skip)]
    pub cpus_are_chosen: bool,
    /// How the rate changes. `rate` is then its mean.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_profile: Option<Profile>,
    /// How the connections change. `connections` is then their most.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections_profile: Option<Profile>,
    /// It replays a recording, so it needs no duration.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ends_with_recording: bool,
    /// How long a due operation may wait for others to share its send.
    #[serde(skip_serializing_if = "Span::is_zero")]
    pub linger: Span,
    /// Whether each connection's stream is also counted apart, for a dialect's output.
    #[serde(skip)]
    pub counts_by_connection: bool,
    /// Whether operations that a broken connection loses do not fail the run.
    #[serde(skip)]
    pub expects_disconnects: bool,
}

impl Default for Load {
    fn default() -> Load {
        Load {
            connections: 50,
            pipeline: 1,
            window: false,
            threads: None,
            cpus: Vec::new(),
            io: Io::default(),
            requests: None,
            duration: None,
            warmup: Span(0),
            rate: None,
            arrivals: Arrivals::default(),
            spin: false,
            timeout: Span::seconds(10),
            replies: Replies::default(),
            on_error: OnError::default(),
            reconnect_every: None,
            idle: false,
            part: None,
            start_at: None,
            warmup_until_settled: false,
            cpus_are_chosen: false,
            rate_profile: None,
            connections_profile: None,
            ends_with_recording: false,
            linger: Span::ZERO,
            counts_by_connection: false,
            expects_disconnects: false,
        }
    }
}

impl Load {
    /// The duration that applies: the default one unless a count, a recording or idling leaves it open.
    pub fn time_limit(&self) -> Option<Span> {
        let is_open = self.requests.is_some() || self.idle || self.ends_with_recording;
        self.duration.or((!is_open).then_some(DEFAULT_DURATION))
    }

    /// The default load, on this one's machine and in its run.
    pub fn shared_by_groups(&self) -> Load {
        Load {
            cpus: self.cpus.clone(),
            cpus_are_chosen: self.cpus_are_chosen,
            io: self.io,
            timeout: self.timeout,
            warmup: self.warmup,
            warmup_until_settled: self.warmup_until_settled,
            part: self.part,
            start_at: self.start_at,
            ..Load::default()
        }
    }

    pub fn profiles(&self) -> impl Iterator<Item = &Profile> {
        self.rate_profile.iter().chain(&self.connections_profile)
    }

    /// The rate over all parts at both ends of a stretch in which no stage begins.
    pub fn rates_over(&self, start: Span, end: Span) -> Option<(f64, f64)> {
        let profile = self.rate_profile.as_ref();
        let levels = profile.map(|profile| profile.levels_over(start, end));
        levels.or(self.rate.map(|rate| (rate, rate)))
    }

    /// The same for the connections.
    pub fn connections_over(&self, start: Span, end: Span) -> (f64, f64) {
        let fixed = (self.connections.into(), self.connections.into());
        let profile = self.connections_profile.as_ref();
        profile.map_or(fixed, |profile| profile.levels_over(start, end))
    }

    /// `None` is until things have settled.
    pub fn set_warmup(&mut self, warmup: Option<Span>) {
        self.warmup = warmup.unwrap_or(LONGEST_WARMUP);
        self.warmup_until_settled = warmup.is_none();
    }

    /// This process's part; the whole run is part 1 of 1.
    pub fn own_part(&self) -> Part {
        self.part.unwrap_or(Part::WHOLE)
    }

    pub fn own_requests(&self) -> Option<u64> {
        self.requests.map(|total| self.own_part().share(total))
    }

    pub fn own_rate(&self) -> Option<f64> {
        self.rate.map(|total| total / f64::from(self.own_part().of))
    }
}

choices!(Io { Auto = "auto", Uring = "uring", Poll = "poll" });
choices!(Arrivals { Constant = "constant", Poisson = "poisson" });
choices!(Replies { Header = "header", Drop = "drop", Full = "full" });
choices!(OnError { Continue = "continue", Stop = "stop" });

/// One of several equal shares, numbered from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part {
    pub number: u32,
    pub of: u32,
}
crate::stored_as_text!(Part);

impl Part {
    pub const WHOLE: Part = Part { number: 1, of: 1 };

    /// The part with this index from 0.
    pub fn nth(index: usize, of: usize) -> Part {
        Part {
            number: index as u32 + 1,
            of: of as u32,
        }
    }

    pub fn index(self) -> u64 {
        u64::from(self.number - 1)
    }

    /// This part's slice of `0..total`. Earlier parts take the remainder.
    pub fn range(self, total: u64) -> Range<u64> {
        let (each, extra) = (total / u64::from(self.of), total % u64::from(self.of));
        let start = |index: u64| index * each + index.min(extra);
        start(self.index())..start(self.index() + 1)
    }

    pub fn share(self, total: u64) -> u64 {
        let range = self.range(total);
        range.end - range.start
    }
}

impl FromStr for Part {
    type Err = String;

    fn from_str(text: &str) -> Result<Part, String> {
        let Some((number, of)) = text.split_once('/') else {
            return Err(format!(
                "'{}' is not a part; write 2/8 for the second of eight",
                text.trim()
            ));
        };
        let (number, of) = (units::count(number)?, units::positive(of, 100_000)?);
        if !(1..=of).contains(&number) {
            return Err(format!(
                "there is no part {number}/{of}; they run from 1/{of} to {of}/{of}"
            ));
        }
        Ok(Part {
            number: number as u32,
            of: of as u32,
        })
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.of)
    }
}
