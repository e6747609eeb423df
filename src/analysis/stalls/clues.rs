//! Lists the slow work that a server reports, in its logs and in the growth of its totals.

use std::collections::BTreeMap;
use std::ops::Range;

use super::scheduling::{Conduct, Work};
use super::{Evidence, millis, stall};
use crate::generator::SHORTEST_STALL;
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
/// The time spent on the append-only file may be this many times the usual without any stall.
const AOF_VARIATION: f64 = 1.2;
/// A shorter time between two samples is too noisy to show what is usual.
const SHORTEST_PAIR_SECONDS: f64 = 0.3;
/// A call that takes this long is slow.
const SLOW_CALL: Span = Span::MILLISECOND;
/// Many quick calls count as a burst only if their command usually takes less than this share of the time.
const BURST_SHARE: f64 = 0.02;
/// Evicting one key takes a server at most about this long, unless the key is large.
const TIME_TO_EVICT: Span = Span::micros(2);
/// Freeing one mebibyte of a large key's small elements takes a server at most about this long.
const TIME_TO_FREE_MEBIBYTE: Span = Span::millis(4);

/// Where a clue comes from. Earlier origins say more exactly what happened.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    ForkTimer,
    LatencyMonitor,
    SlowLog,
    Totals,
    /// The state of replication or a pause of clients, neither of which comes with a time.
    Untimed,
}

/// Work that may have stalled the server.
#[derive(Debug, Clone)]
pub struct Clue {
    /// The stall that the clue would make, without its times.
    pub stall: Stall,
    pub origin: Origin,
    pub work: Work,
    /// When the work happened or ended, in seconds since the Unix epoch.
    during: Range<f64>,
    /// The longest that the work may have gone on without a break.
    pub longest: Span,
    /// The part of the work's whole time that no stall has been put down to.
    left: Span,
    /// How many more stalls may be put down to the work.
    stalls_left: u64,
    /// Whether the clue counts CPU time. Most clues count by the wall clock, and so include any wait for a core.
    is_cpu_time: bool,
}

impl Clue {
    pub fn overlaps(&self, time: &Range<f64>) -> bool {
        overlap(&self.during, time)
    }

    /// Whether the work accounts for at least half of the stall.
    pub fn explains(&self, conduct: &Conduct) -> bool {
        self.stalls_left > 0 && self.longest.min(self.left) >= self.time_to_explain(conduct) / 2
    }

    /// Puts the stall down to this work.
    pub fn use_for(&mut self, conduct: &Conduct) {
        self.left = self.left - self.time_to_explain(conduct);
        self.stalls_left -= 1;
    }

    /// The part of a stall that this clue's time is measured against. For CPU time it leaves out the waits for a core,
    /// but stays so long that only work which would have been a stall by itself can account for half of it.
    fn time_to_explain(&self, conduct: &Conduct) -> Span {
        match self.is_cpu_time {
            true => conduct
                .own_time()
                .max(SHORTEST_STALL * 2)
                .min(conduct.length),
            false => conduct.length,
        }
    }

    /// A clue of work that was done in one piece.
    fn of(origin: Origin, work: Work, during: &Range<f64>, time: Span, stall: Stall) -> Clue {
        Clue {
            stall,
            origin,
            work,
            during: during.clone(),
            longest: time,
            left: time,
            stalls_left: u64::MAX,
            is_cpu_time: false,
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
pub fn gather<'a>(evidence: &Evidence<'a>, stalls: &[Range<f64>]) -> Vec<Clue> {
    let is_near_stall = |during: &Range<f64>| stalls.iter().any(|stall| overlap(during, stall));
    let pair = |(old, new): (&'a Sample, &'a Sample)| {
        let during = evidence.in_unix_seconds(&(old.at..new.at));
        SamplePair {
            old,
            new,
            has_stall: is_near_stall(&during),
            during,
        }
    };
    let mut pairs: Vec<_> = evidence.sample_pairs().map(pair).collect();
    let usual = UsualShares::of(&pairs);
    pairs.retain(|pair| pair.has_stall);
    let mut clues = Vec::new();
    for pair in &pairs {
        clues.extend(pair.fork());
        clues.extend(pair.replication());
        clues.extend(pair.pause());
        clues.extend(pair.commands(evidence, &usual));
        clues.extend(pair.chores(&usual));
    }
    let logs = &evidence.slow_events;
    clues.extend(
        logs.commands
            .iter()
            .filter_map(|event| of_slow_command(event, &pairs, evidence)),
    );
    clues.extend(
        logs.latency
            .iter()
            .filter_map(|event| of_latency_event(event, &pairs, evidence)),
    );
    clues
}

/// Makes a clue of an entry of SLOWLOG. Its time is known only to the second, so it may be from before the run, or from
/// another side's turn. The command's totals tell whether it is of this run.
fn of_slow_command(event: &SlowEvent, pairs: &[SamplePair], evidence: &Evidence) -> Option<Clue> {
    let may_be_constant = if evidence
        .samples
        .iter()
        .any(|sample| sample.commands.is_some())
    {
        let near = pairs
            .iter()
            .filter(|pair| overlap(&pair.during, &event.ended));
        let mut totals = near.filter_map(|pair| pair.new.command_since(&event.name, pair.old));
        let (calls, total) = totals.find(|&(_, total)| total >= event.time)?;
        is_constant(calls, total, event.time)
    } else if event.ended.start >= evidence.began {
        evidence.own_commands.contains(&event.name)
    } else {
        return None;
    };
    let work = if may_be_constant {
        Work::Constant
    } else {
        Work::Believed
    };
    let stall = command_stall(&event.name, 1, event.time, evidence);
    Some(Clue::of(
        Origin::SlowLog,
        work,
        &event.ended,
        event.time,
        stall,
    ))
}

/// Whether a command whose `calls` took `total` runs often, and is usually far quicker than `slow`.
fn is_constant(calls: u64, total: Span, slow: Span) -> bool {
    calls > RARE_CALLS && total / calls < slow / 10
}

fn command_stall(name: &str, calls: u64, time: Span, evidence: &Evidence) -> Stall {
    let command = name.to_uppercase();
    // respbench's own sampling sends INFO, and a script of the load may call any command.
    let has_scripts = evidence
        .own_commands
        .iter()
        .any(|own| own.starts_with("eval") || own.starts_with("fcall"));
    let is_ours = evidence.own_commands.contains(name) || name == "info" || has_scripts;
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

fn of_latency_event(event: &SlowEvent, pairs: &[SamplePair], evidence: &Evidence) -> Option<Clue> {
    let (cause, work, doing) = match event.name.split('-').next()? {
        "expire" => (StallCause::Expiry, Work::Computing, "Deleting expired keys"),
        "evict" | "eviction" => (StallCause::Eviction, Work::Computing, "Evicting keys"),
        "aof" => (
            StallCause::Fsync,
            Work::Believed,
            "Writing the append-only file",
        ),
        "active" => (StallCause::Unknown, Work::Computing, "Defragmenting memory"),
        _ => return None,
    };
    // An event of the second in which the run began may be from before it, unless the server's totals show such work.
    let shows_work = |pair: &SamplePair| match cause {
        StallCause::Expiry => expiry_time(pair.old, pair.new) >= Some(event.time / 2),
        StallCause::Eviction => pair.new.has_evicted_since(pair.old),
        _ => aof_time(pair.old, pair.new) >= Some(event.time),
    };
    let mut near = pairs
        .iter()
        .filter(|pair| overlap(&pair.during, &event.ended));
    let is_of_run = event.ended.start >= evidence.began || near.any(shows_work);
    if !is_of_run {
        return None;
    }
    let detail = format!(
        "{doing} took up to {} at a time, by the server's latency event {}.",
        millis(event.time),
        event.name
    );
    let clue = Clue::of(
        Origin::LatencyMonitor,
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

/// How much of the time some work usually takes: the most between any two samples without a stall.
/// If every pair has a stall, it is the least.
fn usual_share(pairs: &[SamplePair], time: impl Fn(&Sample, &Sample) -> Option<Span>) -> f64 {
    let shares = |has_stall: bool| {
        let whole = pairs
            .iter()
            .filter(move |it| it.has_stall == has_stall && it.seconds() >= SHORTEST_PAIR_SECONDS);
        whole.map(|pair| time(pair.old, pair.new).unwrap_or_default().as_seconds() / pair.seconds())
    };
    let of_calm = shares(false).reduce(f64::max);
    of_calm
        .or_else(|| shares(true).reduce(f64::min))
        .unwrap_or(1.0)
}

/// The usual share of each kind of work.
struct UsualShares<'a> {
    expiry: f64,
    aof: f64,
    commands: BTreeMap<&'a str, f64>,
}

impl<'a> UsualShares<'a> {
    fn of(pairs: &[SamplePair<'a>]) -> UsualShares<'a> {
        let mut commands = BTreeMap::new();
        for pair in pairs.iter().filter(|pair| pair.has_stall) {
            for (name, ..) in pair.new.commands_since(pair.old) {
                let time = |old: &Sample, new: &Sample| Some(new.command_since(name, old)?.1);
                commands
                    .entry(name)
                    .or_insert_with(|| usual_share(pairs, time));
            }
        }
        UsualShares {
            expiry: usual_share(pairs, expiry_time),
            aof: usual_share(pairs, aof_time),
            commands,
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

/// Two consecutive samples, and what happened between them.
struct SamplePair<'a> {
    old: &'a Sample,
    new: &'a Sample,
    during: Range<f64>,
    has_stall: bool,
}

impl SamplePair<'_> {
    fn seconds(&self) -> f64 {
        self.new.at.seconds_since(self.old.at)
    }

    /// This share of the time between the samples.
    fn part(&self, share: f64) -> Span {
        Span::from(self.seconds() * share)
    }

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
            Origin::ForkTimer,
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
                Origin::Untimed,
                Work::Computing,
                &self.during,
                Span::FOREVER,
                stall,
            )
        })
    }

    fn pause(&self) -> Option<Clue> {
        let stall = Stall {
            command: Some("CLIENT PAUSE".into()),
            ..stall(
                StallCause::Command,
                "CLIENT PAUSE or FAILOVER held the server's clients back.".into(),
            )
        };
        let pauses = self
            .new
            .chores
            .pauses
            .saturating_sub(self.old.chores.pauses);
        // The server does not tell how long a pause was, so each one goes to the longest stall that is left.
        (pauses > 0).then(|| Clue {
            stalls_left: pauses,
            ..Clue::of(
                Origin::Untimed,
                Work::Believed,
                &self.during,
                Span::FOREVER,
                stall,
            )
        })
    }

    /// The time of each command, which also covers slow calls that SLOWLOG has not kept, and bursts of quick ones.
    fn commands(&self, evidence: &Evidence, usual: &UsualShares) -> Vec<Clue> {
        let mut clues = Vec::new();
        for (name, calls, time) in self.new.commands_since(self.old) {
            let stall = command_stall(name, calls, time, evidence);
            let clue = |work| Clue::of(Origin::Totals, work, &self.during, time, stall);
            let usual = usual.commands[name];
            if calls <= RARE_CALLS && time >= SLOW_CALL * calls {
                // Slow calls may follow each other, so all their time may lie in one stall.
                clues.push(clue(Work::Believed));
            } else if usual < BURST_SHARE && !evidence.own_commands.contains(name) {
                // The total of a command that runs all the time changes by more than a stall's length, even because of one.
                clues.push(clue(Work::Constant).in_pieces(calls, self.part(usual)));
            }
        }
        clues
    }

    fn chores(&self, usual: &UsualShares) -> Vec<Clue> {
        let clue = |cause, work, time, detail| {
            Clue::of(
                Origin::Totals,
                work,
                &self.during,
                time,
                stall(cause, detail),
            )
        };
        let mut clues = Vec::new();
        if let Some(time) = expiry_time(self.old, self.new) {
            let cycles = (self.new.chores.cycles_per_second.unwrap_or(1) as f64 * self.seconds())
                .ceil() as u64;
            let detail = format!(
                "Deleting expired keys took {} in that second.",
                millis(time)
            );
            clues.push(
                clue(StallCause::Expiry, Work::Computing, time, detail)
                    .in_pieces(cycles, self.part(usual.expiry)),
            );
        }
        if let Some(time) = aof_time(self.old, self.new) {
            let detail = format!(
                "Writing the append-only file took {} in that second, where {} is usual.",
                millis(time),
                millis(self.part(usual.aof))
            );
            clues.push(clue(
                StallCause::Fsync,
                Work::Believed,
                time - self.part(usual.aof * AOF_VARIATION),
                detail,
            ));
        }
        // A server does not time its evictions, so their CPU time is estimated.
        let eviction = |time, detail| Clue {
            is_cpu_time: true,
            ..clue(StallCause::Eviction, Work::Computing, time, detail)
        };
        if let Some(keys) = self.new.extra_evictions_since(self.old) {
            let detail = format!(
                "In that second the server evicted {} more keys than it ran commands.",
                grouped(keys)
            );
            clues.push(eviction(TIME_TO_EVICT * keys, detail));
        }
        if let Some(bytes) = self.new.freed_with_evictions_since(self.old) {
            let detail = format!(
                "In that second the server evicted keys, and its memory fell by {} MiB.",
                grouped(bytes >> 20)
            );
            clues.push(eviction(TIME_TO_FREE_MEBIBYTE * (bytes >> 20), detail));
        }
        clues
    }
}
