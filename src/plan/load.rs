//! A group's connections, threads and length, the warm-up, and the parts that a run can be divided into.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use super::{Profile, Span, units};
use crate::choices;
use crate::error::{Error, Result, usage};

pub const DEFAULT_DURATION: Span = Span::seconds(3);
/// How long a warm-up waits for things to settle.
const LONGEST_WARMUP: Span = Span::seconds(60);
/// Groups are limited because each has a thread, and a timeline in the result.
pub const MAX_GROUPS: usize = 100;
pub const MAX_PIPELINE: u64 = 1_000_000;
pub const MAX_CONNECTIONS: u64 = 1_000_000;
pub const MAX_THREADS: u64 = 1024;
pub const MAX_REQUESTS: u64 = 1_000_000_000_000;
pub const MAX_RATE: f64 = 1e9;
/// The longest linger stays within the grace period at the end of a pass, so that lingering leaves nothing unsent.
pub const MAX_LINGER: Span = Span::millis(10);

/// A group's connections and threads, and how long they work.
#[derive(Debug, Clone, PartialEq)]
pub struct Load {
    /// The connections over all parts of the run. With a profile, this is the most that it reaches.
    pub connections: u32,
    pub connections_profile: Option<Profile>,
    pub pipeline: u32,
    /// Whether each connection keeps `pipeline` operations in flight, rather than sending them in batches.
    pub window: bool,
    /// Without a number, the threads are chosen from the machine and the target.
    pub threads: Option<u32>,
    pub cpus: Vec<usize>,
    /// Whether an experiment chose `cpus`, in which case there need not be a thread for each.
    pub cpus_are_chosen: bool,
    pub io: Io,
    /// The operations over all parts of the run. With a duration too, whichever comes first ends the group.
    pub requests: Option<u64>,
    pub duration: Option<Span>,
    pub spin: bool,
    /// The clock that was asked for. `GroupPlan::latency_clock` says which can be used.
    pub latency_clock: LatencyClock,
    /// How long a due operation may wait for others to share its send.
    pub linger: Span,
    pub timeout: Span,
    pub replies: Replies,
    pub on_error: OnError,
    pub reconnect_every: Option<u64>,
    /// Whether each connection's stream is also counted apart, for a dialect's output.
    pub counts_by_connection: bool,
    /// Whether the run passes although a broken connection loses operations.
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
            spin: false,
            latency_clock: LatencyClock::default(),
            timeout: Span::seconds(10),
            replies: Replies::default(),
            on_error: OnError::default(),
            reconnect_every: None,
            cpus_are_chosen: false,
            connections_profile: None,
            linger: Span::ZERO,
            counts_by_connection: false,
            expects_disconnects: false,
        }
    }
}

impl Load {
    /// Whether stages change the number of connections during the run.
    pub fn has_connection_stages(&self) -> bool {
        self.connections_profile.is_some()
    }

    /// The default load, with this one's cores, driver and timeout.
    pub fn on_same_machine(&self) -> Load {
        Load {
            cpus: self.cpus.clone(),
            cpus_are_chosen: self.cpus_are_chosen,
            io: self.io,
            timeout: self.timeout,
            ..Load::default()
        }
    }

    /// The number of connections at `start` and at `end`, which must lie within one stage.
    pub fn connections_over(&self, start: Span, end: Span) -> (f64, f64) {
        match &self.connections_profile {
            Some(profile) => profile.levels_over(start, end),
            None => (self.connections.into(), self.connections.into()),
        }
    }
}

/// Load that is sent before the measured pass, and is not counted.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Warmup {
    pub time: Span,
    /// Whether the warm-up ends as soon as throughput, hit rate and memory have settled.
    pub until_settled: bool,
}

impl Warmup {
    pub const UNTIL_SETTLED: Warmup = Warmup {
        time: LONGEST_WARMUP,
        until_settled: true,
    };

    pub fn of(time: Span) -> Warmup {
        Warmup {
            time,
            until_settled: false,
        }
    }
}

choices!(Io { Auto = "auto", Uring = "uring", Poll = "poll" });

choices!(
    /// The clock that times the replies of a load on a schedule.
    LatencyClock {
        /// A reply is timed when it arrives, by the kernel's receive timestamp.
        Kernel = "kernel",
        /// A reply is timed when the generator reads it, so its wait in the socket counts as latency.
        Generator = "generator",
    }
);

choices!(Replies { Header = "header", Drop = "drop", Full = "full" });
choices!(OnError { Continue = "continue", Stop = "stop" });

/// One of the equal shares into which a run is divided, numbered from 1.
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
    type Err = Error;

    fn from_str(text: &str) -> Result<Part> {
        let Some((number, of)) = text.split_once('/') else {
            return Err(usage!(
                "'{}' is not a part; write 2/8 for the second of eight",
                text.trim()
            ));
        };
        let (number, of) = (units::count(number)?, units::positive(of, 100_000)?);
        if !(1..=of).contains(&number) {
            return Err(usage!(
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
