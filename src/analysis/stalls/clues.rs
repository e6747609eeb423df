//! Lists the slow work that a server reports, in its logs and in the growth of its totals.

use std::collections::BTreeMap;
use std::ops::Range;

use super::scheduling::Work;
use super::{Evidence, millis, stall, usual};
use crate::plan::Span;
use crate::plan::units::grouped;
use crate::results::stall::{Stall, StallCause};
use crate::target::watch::{Sample, SlowEvent};

/// The seconds by which the times of a clue and of its stall may miss each other.
const SLACK_SECONDS: f64 = 0.02;
/// A command with more calls than this between two samples runs all the time.
const RARE_CALLS: u64 = 100;
/// Work that takes no longer than this may recur within a second, as the cycles of expiry do.
const RECURRING_EVENT: Span = Span::millis(50);
/// Evicting one key takes a server at most about this long, unless the key is large.
const TIME_TO_EVICT: Span = Span::micros(2);

/// Freeing this much of a large key's small elements takes a server at most about this long.
const TIME_TO_FREE_MEBIBYTE: Span = Span::millis(4);

/// Where a clue comes from. Earlier sources say more exactly what happened.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    ForkTimer,
    LatencyMonitor,
    SlowLog,
    Totals,
    /// The state of replication, which comes with no time.
    Replication,
}

/// Work that may have stalled the server.
#[derive(Debug, Clone)]
pub struct Clue {
    /// The stall that the clue would make, without its times.
    pub stall: Stall,
    pub source: Source,
    pub work: Work,
    /// When the work happened or ended, in seconds since the Unix epoch.
    during: Range<f64>,
    /// The longest that the work may have gone on without a break.
    pub longest: Span,
    /// The part of the work's whole time that no stall has been put down to.
    pub left: Span,
}

impl Clue {
    pub fn overlaps(&self, time: &Range<f64>) -> bool {
        overlap(&self.during, time)
    }

    /// Whether the work accounts for at least half of a stall of this length.
    pub fn explains(&self, length: Span) -> bool {
        self.longest.min(self.left) >= length / 2
    }

    /// A clue of work that was done in one piece.
    fn of(source: Source, work: Work, during: &Range<f64>, time: Span, stall: Stall) -> Clue {
        Clue {
            stall,
            source,
            work,
            during: during.clone(),
            longest: time,
            left: time,
        }
    }

    /// Turns this into a clue of work that was done in `pieces`, of which only the total time is known. The longest
    /// stretch may be their mean, or all that goes beyond the total that is `usual`.
    fn in_pieces(self, pieces: u64, usual: Span) -> Clue {
        Clue {
            longest: (self.left / pieces.max(1)).max(self.left - usual),
            ..self
        }
    }
}

fn overlap(a: &Range<f64>, b: &Range<f64>) -> bool {
    a.start - SLACK_SECONDS < b.end && b.start < a.end + SLACK_SECONDS
}

/// The clues near these stalls, whose times are in seconds since the Unix epoch.
pub fn gather(evidence: &Evidence, stalls: &[Range<f64>]) -> Vec<Clue> {
    let usual_totals = UsualTotals::of(evidence);
    let is_near_stall = |during: &Range<f64>| stalls.iter().any(|stall| overlap(during, stall));
    let mut clues = Vec::new();
    let mut windows = Vec::new();
    for (old, new) in evidence.windows() {
        let during = evidence.in_unix_seconds(&(old.at..new.at));
        if is_near_stall(&during) {
            let window = Window { old, new, during };
            clues.extend(window.fork());
            clues.extend(window.replication());
            clues.extend(window.commands(evidence, &usual_totals));
            clues.extend(window.chores(&usual_totals));
            windows.push(window);
        }
    }
    let logs = &evidence.slow_events;
    let commands = logs
        .commands
        .iter()
        .filter(|event| is_near_stall(&event.ended));
    clues.extend(commands.map(|event| of_slow_command(event, &windows, evidence)));
    clues.extend(logs.latency.iter().filter_map(of_latency_event));
    clues
}

fn of_slow_command(event: &SlowEvent, windows: &[Window], evidence: &Evidence) -> Clue {
    let near = windows
        .iter()
        .filter(|window| overlap(&window.during, &event.ended));
    let mut totals = near.flat_map(|window| window.new.commands_since(window.old));
    let is_constant = totals
        .any(|(name, calls, time)| name == event.name && is_constant(calls, time, event.time));
    // Without the server's totals, any command of the load may be one that runs all the time.
    let has_totals = evidence
        .samples
        .iter()
        .any(|sample| sample.commands.is_some());
    let may_be_constant =
        is_constant || (!has_totals && evidence.own_commands.contains(&event.name));
    let work = if may_be_constant {
        Work::Constant
    } else {
        Work::Believed
    };
    let stall = command_stall(&event.name, 1, event.time, evidence);
    Clue::of(Source::SlowLog, work, &event.ended, event.time, stall)
}

/// Whether a command whose `calls` took `total` runs often, and is usually far quicker than `slow`.
fn is_constant(calls: u64, total: Span, slow: Span) -> bool {
    calls > RARE_CALLS && total / calls < slow / 10
}

fn command_stall(name: &str, calls: u64, time: Span, evidence: &Evidence) -> Stall {
    let command = name.to_uppercase();
    // respbench's own sampling sends INFO.
    let is_ours = evidence.own_commands.contains(name) || name == "info";
    let whose = if is_ours { "" } else { " from another client" };
    let detail = match calls {
        1 => format!("{command}{whose} ran for {}.", millis(time)),
        _ => format!(
            "{calls} calls of {command}{whose} took {} around then.",
            millis(time)
        ),
    };
    match name {
        "bgsave" | "bgrewriteaof" => stall(StallCause::Fork, detail),
        "sync" | "psync" => stall(StallCause::Sync, detail),
        _ => Stall {
            command: Some(command),
            ..stall(StallCause::Command, detail)
        },
    }
}

fn of_latency_event(event: &SlowEvent) -> Option<Clue> {
    let (cause, work, doing) = match event.name.split('-').next()? {
        "expire" => (StallCause::Expiry, Work::Computing, "Deleting expired keys"),
        "eviction" => (StallCause::Eviction, Work::Computing, "Evicting keys"),
        "aof" => (
            StallCause::Fsync,
            Work::Believed,
            "Writing the append-only file",
        ),
        "active" => (StallCause::Unknown, Work::Computing, "Defragmenting memory"),
        _ => return None,
    };
    let detail = format!(
        "{doing} took up to {} at a time, by the server's latency event {}.",
        millis(event.time),
        event.name
    );
    let clue = Clue::of(
        Source::LatencyMonitor,
        work,
        &event.ended,
        event.time,
        stall(cause, detail),
    );
    // The monitor keeps only the longest event of each second, so a short one may stand for several.
    let left = if event.time <= RECURRING_EVENT {
        Span::SECOND
    } else {
        event.time
    };
    Some(Clue { left, ..clue })
}

/// The time that some work takes between two samples, in most of the run.
struct UsualTotals<'a> {
    expiry: Span,
    aof: Span,
    commands: BTreeMap<&'a str, Span>,
}

impl<'a> UsualTotals<'a> {
    fn of(evidence: &'a Evidence) -> UsualTotals<'a> {
        let of_chore = |time: fn(&Sample, &Sample) -> Option<Span>| {
            usual(
                evidence
                    .windows()
                    .filter_map(|(old, new)| time(old, new))
                    .collect(),
            )
            .unwrap_or_default()
        };
        let window_count = evidence.windows().count();
        let mut commands = BTreeMap::<&str, Vec<Span>>::new();
        for (name, _, time) in evidence
            .windows()
            .flat_map(|(old, new)| new.commands_since(old))
        {
            commands.entry(name).or_default().push(time);
        }
        let of_command = |(name, mut times): (&'a str, Vec<Span>)| {
            times.resize(window_count, Span::ZERO);
            (name, usual(times).unwrap_or_default())
        };
        UsualTotals {
            expiry: of_chore(expiry_time),
            aof: of_chore(aof_time),
            commands: commands.into_iter().map(of_command).collect(),
        }
    }
}

fn expiry_time(old: &Sample, new: &Sample) -> Option<Span> {
    let millis = new
        .chores
        .expiry_millis?
        .checked_sub(old.chores.expiry_millis?)?;
    Some(Span::MILLISECOND * millis)
}

fn aof_time(old: &Sample, new: &Sample) -> Option<Span> {
    let micros = new.chores.aof_micros?.checked_sub(old.chores.aof_micros?)?;
    Some(Span::micros(1) * micros)
}

/// The time between two consecutive samples.
struct Window<'a> {
    old: &'a Sample,
    new: &'a Sample,
    during: Range<f64>,
}

impl Window<'_> {
    fn fork(&self) -> Option<Clue> {
        let time = Span::micros(1) * self.new.fork_micros_since(self.old)?;
        let (old, new) = (&self.old.chores, &self.new.chores);
        let stall = match new.full_syncs > old.full_syncs || old.has_waiting_replica {
            true => stall(
                StallCause::Sync,
                format!("A fork for a replica's full sync took {}.", millis(time)),
            ),
            false => stall(StallCause::Fork, format!("A fork took {}.", millis(time))),
        };
        Some(Clue::of(
            Source::ForkTimer,
            Work::Believed,
            &self.during,
            time,
            stall,
        ))
    }

    fn replication(&self) -> Option<Clue> {
        let (old, new) = (&self.old.chores, &self.new.chores);
        let has_new_primary = new.followed_id.is_some() && new.followed_id != old.followed_id;
        let detail = "The server is a replica, and was replacing its data in a full sync.";
        let stall = stall(StallCause::Sync, detail.into());
        (old.is_syncing || new.is_syncing || has_new_primary).then(|| {
            Clue::of(
                Source::Replication,
                Work::Computing,
                &self.during,
                Span::FOREVER,
                stall,
            )
        })
    }

    /// The time of each command, which also covers slow calls that SLOWLOG has not kept, and bursts of quick ones.
    fn commands(&self, evidence: &Evidence, usual: &UsualTotals) -> Vec<Clue> {
        let mut clues = Vec::new();
        for (name, calls, time) in self.new.commands_since(self.old) {
            let work = match is_constant(calls, time, time) {
                // The total of a command of the load changes from second to second by more than a stall's length.
                true if evidence.own_commands.contains(name) => continue,
                true => Work::Constant,
                false => Work::Believed,
            };
            let stall = command_stall(name, calls, time, evidence);
            let usual = usual.commands.get(name).copied().unwrap_or_default();
            clues.push(
                Clue::of(Source::Totals, work, &self.during, time, stall).in_pieces(calls, usual),
            );
        }
        clues
    }

    fn chores(&self, usual: &UsualTotals) -> Vec<Clue> {
        let clue = |cause, work, time, detail| {
            Clue::of(
                Source::Totals,
                work,
                &self.during,
                time,
                stall(cause, detail),
            )
        };
        let mut clues = Vec::new();
        if let Some(time) = expiry_time(self.old, self.new) {
            let seconds = self.new.at.seconds_since(self.old.at);
            let cycles =
                (self.new.chores.cycles_per_second.unwrap_or(1) as f64 * seconds).ceil() as u64;
            let detail = format!(
                "Deleting expired keys took {} in that second.",
                millis(time)
            );
            clues.push(
                clue(StallCause::Expiry, Work::Computing, time, detail)
                    .in_pieces(cycles, usual.expiry),
            );
        }
        if let Some(time) = aof_time(self.old, self.new) {
            let detail = format!(
                "Writing the append-only file took {} in that second, where {} is usual.",
                millis(time),
                millis(usual.aof)
            );
            clues.push(clue(
                StallCause::Fsync,
                Work::Believed,
                time - usual.aof,
                detail,
            ));
        }
        if let Some(keys) = self.new.extra_evictions_since(self.old) {
            let detail = format!(
                "In that second the server evicted {} more keys than it ran commands.",
                grouped(keys)
            );
            clues.push(clue(
                StallCause::Eviction,
                Work::Computing,
                TIME_TO_EVICT * keys,
                detail,
            ));
        }
        if let Some(bytes) = self.new.freed_with_evictions_since(self.old) {
            let detail = format!(
                "In that second the server evicted keys, and its memory fell by {} MiB.",
                grouped(bytes >> 20)
            );
            clues.push(clue(
                StallCause::Eviction,
                Work::Computing,
                TIME_TO_FREE_MEBIBYTE * (bytes >> 20),
                detail,
            ));
        }
        clues
    }
}
