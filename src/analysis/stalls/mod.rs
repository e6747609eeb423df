//! Names the cause of each of a node's stalls.
//!
//! A server times its work by the wall clock. If it is stopped or loses its core, it blames whatever it was doing just
//! then. So `clues` lists what the server says, and `scheduling` checks that against what its thread really did.

pub mod circumstances;
mod clues;
mod scheduling;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::ops::Range;

use clues::{Clue, Origin};
use scheduling::{Conduct, Scheduling};

use crate::plan::Span;
use crate::results::stall::{Stall, StallCause};
use crate::system::clock::Instant;
use crate::target::watch::{Sample, SlowEvents, ThreadReading};

/// A clue whose time is within this factor of a stall's length fits it closely.
const CLOSE_FIT: f64 = 1.25;

/// What is known of one node during a run.
pub struct Evidence<'a> {
    /// The node's INFO, about once a second.
    pub samples: Vec<&'a Sample>,
    pub slow_events: SlowEvents,
    /// The kernel's account of the node's main thread. It is empty unless the node is on this machine.
    pub readings: &'a [ThreadReading],
    /// Converts a reading of the run's clock to seconds since the Unix epoch.
    pub unix_seconds: &'a dyn Fn(Instant) -> f64,
    /// When the measured time began, in seconds since the Unix epoch.
    pub began: f64,
    /// The names, in lower case, of the commands that the run itself sends.
    pub own_commands: &'a BTreeSet<String>,
}

impl<'a> Evidence<'a> {
    /// Each sample with the one that follows it, unless the server restarted between them.
    fn sample_pairs(&self) -> impl Iterator<Item = (&'a Sample, &'a Sample)> + Clone {
        let pairs = self.samples.windows(2).map(|pair| (pair[0], pair[1]));
        pairs.filter(|(old, new)| new.continues(old) && new.at > old.at)
    }

    fn in_unix_seconds(&self, times: &Range<Instant>) -> Range<f64> {
        (self.unix_seconds)(times.start)..(self.unix_seconds)(times.end)
    }
}

/// Returns a stall for each silence, in which only the cause and the words about it are filled in.
/// The silences are in order of time, and do not overlap.
pub fn explain(silences: &[Range<Instant>], evidence: &Evidence) -> Vec<Stall> {
    let scheduling = Scheduling::of(evidence, silences);
    let conducts: Vec<_> = silences
        .iter()
        .map(|silence| scheduling.during(silence))
        .collect();
    let times: Vec<_> = silences
        .iter()
        .map(|silence| evidence.in_unix_seconds(silence))
        .collect();
    let mut clues = clues::gather(evidence, &times);

    let mut matches = Vec::new();
    for (silence, conduct) in conducts.iter().enumerate() {
        for (index, clue) in clues.iter().enumerate() {
            if clue.overlaps(&times[silence]) && conduct.allows(clue.work) {
                let ratio = clue.longest.as_seconds() / conduct.length.as_seconds();
                matches.push((ratio.max(1.0 / ratio), silence, index));
            }
        }
    }
    // Clues are timed only to the second, so each goes first to the stall whose length it fits.
    let rank =
        |&(misfit, _, index): &(f64, usize, usize)| (misfit > CLOSE_FIT, clues[index].origin);
    matches.sort_by(|a, b| rank(a).cmp(&rank(b)).then(a.0.total_cmp(&b.0)));

    let mut stalls: Vec<Option<Stall>> = vec![None; silences.len()];
    for (_, silence, index) in matches {
        let conduct = &conducts[silence];
        if stalls[silence].is_none() && clues[index].explains(conduct) {
            let stall = clues[index].stall.clone();
            use_up(&mut clues, index, &times[silence], conduct);
            stalls[silence] = Some(stall);
        }
    }
    let or_by_conduct = |(stall, conduct): (Option<Stall>, &Conduct)| {
        stall.unwrap_or_else(|| without_clue(conduct, evidence))
    };
    stalls
        .into_iter()
        .zip(&conducts)
        .map(or_by_conduct)
        .collect()
}

/// Takes a stall's time out of the clue that explains it, and out of each other origin's account of the same work.
fn use_up(clues: &mut [Clue], chosen: usize, time: &Range<f64>, conduct: &Conduct) {
    let subject = (
        clues[chosen].stall.cause,
        clues[chosen].stall.command.clone(),
    );
    let mut origins = BTreeSet::<Origin>::new();
    for index in std::iter::once(chosen).chain(0..clues.len()) {
        let clue = &mut clues[index];
        let is_same_work = (clue.stall.cause, &clue.stall.command) == (subject.0, &subject.1)
            && clue.overlaps(time);
        if is_same_work && clue.explains(conduct) && origins.insert(clue.origin) {
            clue.use_for(conduct);
        }
    }
}

/// Describes a stall of which the server itself tells nothing that can be believed.
fn without_clue(conduct: &Conduct, evidence: &Evidence) -> Stall {
    let has_aof = evidence.samples.iter().any(|sample| sample.chores.has_aof);
    let has_monitor = evidence
        .samples
        .iter()
        .any(|sample| sample.chores.cycles_per_second.is_some());
    let advice = match evidence.slow_events.threshold {
        None if has_monitor => " It may tell more with its latency-monitor-threshold set to 10.",
        _ => "",
    };
    let (cause, detail) = if conduct.was_stopped {
        (
            StallCause::Unknown,
            "A signal from outside had stopped the server's process.".into(),
        )
    } else if conduct.waited * 2 >= conduct.length {
        (
            StallCause::WaitingForCore,
            format!(
                "The server was ready to run, and waited {} for a core.",
                millis(conduct.waited)
            ),
        )
    } else if conduct.was_ready && (conduct.waited + conduct.stolen) * 2 >= conduct.length {
        (
            StallCause::WaitingForCore,
            format!(
                "The hypervisor took the server's core away for about {}.",
                millis(conduct.stolen)
            ),
        )
    } else if conduct.awaited_disk && has_aof {
        (
            StallCause::Fsync,
            "The server waited for its disk, and it keeps an append-only file.".into(),
        )
    } else if evidence.samples.is_empty() {
        (
            StallCause::Unknown,
            "The server was not asked about itself, or did not answer.".into(),
        )
    } else {
        (
            StallCause::Unknown,
            format!("Nothing that the server reports explains it.{advice}"),
        )
    };
    stall(cause, detail)
}

fn stall(cause: StallCause, detail: String) -> Stall {
    Stall {
        cause,
        detail,
        ..Stall::default()
    }
}

fn millis(time: Span) -> String {
    format!("{:.0}ms", time.as_millis())
}
