//! Tracks what servers do while a run rests between its turns. That work is left out of the run's figures, and shows
//! whether a server goes on working in the background.

use super::sample::Snapshot;
use crate::system::clock::Instant;

/// What the servers did in a run's rests.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct RestWork {
    pub seconds: f64,
    /// The CPU time of the busiest node in each rest, summed over the rests.
    pub cpu_seconds: f64,
    /// Whether a child process was saving a snapshot or rewriting the append-only file.
    pub has_saved: bool,
}

#[derive(Default)]
pub struct Rests {
    /// The servers' totals as the present rest began, and when that was by the system's clock.
    began: Option<(Snapshot, Instant)>,
    /// The totals that count toward the run, which leave out earlier rests, as the latest rest began.
    run_totals: Snapshot,
    /// The servers' totals as the latest rest ended.
    resumed: Option<Snapshot>,
    has_gap: bool,
    work: RestWork,
}

impl Rests {
    pub fn is_under_way(&self) -> bool {
        self.began.is_some()
    }

    /// Whether no server answered at the start or the end of some rest. The run's figures cannot be worked out then,
    /// and asking again could cost a second each turn.
    pub fn has_gap(&self) -> bool {
        self.has_gap
    }

    pub fn work(&self) -> RestWork {
        self.work
    }

    pub fn begin(&mut self, totals: Snapshot, now: Instant) {
        self.note_gaps(&totals);
        self.run_totals = self.leave_out(totals.clone());
        self.began = Some((totals, now));
    }

    pub fn end(&mut self, totals: Snapshot, now: Instant) {
        self.note_gaps(&totals);
        let Some((before, began)) = self.began.take() else {
            return;
        };
        let seconds = now.seconds_since(began);
        let pairs = || {
            before
                .iter()
                .zip(&totals)
                .filter_map(|(old, new)| old.as_ref().zip(new.as_ref()))
        };
        let used = pairs().filter_map(|(old, new)| new.work_since(old, seconds));
        self.work.seconds += seconds;
        self.work.cpu_seconds += used.fold(0.0, f64::max);
        self.work.has_saved |= pairs().any(|(old, new)| new.has_saved_since(old));
        self.resumed = Some(totals);
    }

    fn note_gaps(&mut self, totals: &Snapshot) {
        self.has_gap |= totals.iter().all(Option::is_none);
    }

    /// Takes the work of all rests out of totals that were sampled within a turn.
    pub fn leave_out(&self, mut totals: Snapshot) -> Snapshot {
        let Some(resumed) = &self.resumed else {
            return totals;
        };
        for (node, sample) in totals.iter_mut().enumerate() {
            match (
                sample.as_mut(),
                resumed.get(node),
                self.run_totals.get(node),
            ) {
                (Some(sample), Some(Some(from)), Some(Some(onto))) => sample.rebase(from, onto),
                _ => *sample = None,
            }
        }
        totals
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Fields, Sample, change};
    use super::*;
    use crate::plan::Span;

    fn at(millis: u64) -> Instant {
        Instant::after_zero(Span::millis(millis))
    }

    fn totals(own_millis: u64, gets: u64, cpu: f64) -> Snapshot {
        let fields = Fields::from([
            ("cmdstat_get".into(), format!("calls={gets},usec={gets}")),
            ("keyspace_hits".into(), gets.to_string()),
            ("used_cpu_user".into(), cpu.to_string()),
            ("used_cpu_sys".into(), "0.001".into()),
        ]);
        vec![Some(Sample::read(&fields, at(own_millis), 0))]
    }

    #[test]
    fn what_a_server_does_in_a_rest_is_counted_apart() {
        let mut rests = Rests::default();
        let first = totals(0, 100, 1.0);
        rests.begin(totals(100, 110, 1.05), at(100));
        rests.end(totals(100, 5000, 1.25), at(500));
        rests.begin(totals(200, 5020, 1.30), at(600));
        rests.end(totals(200, 9000, 1.50), at(1000));
        let last = rests.leave_out(totals(300, 9030, 1.55));

        let own = change(&first, &last, &[0]).unwrap();
        assert_eq!((own.hits, own.commands[0].calls), (Some(60), 60));
        assert_eq!(own.cpu_percent.unwrap().round(), 50.0);
        let work = rests.work();
        assert_eq!((100.0 * work.cpu_seconds / work.seconds).round(), 50.0);
    }

    #[test]
    fn a_missed_sample_leaves_the_figures_unknown() {
        let mut rests = Rests::default();
        rests.begin(totals(100, 110, 1.05), at(100));
        rests.end(vec![None], at(500));
        assert!(rests.has_gap() && rests.leave_out(totals(200, 200, 1.1))[0].is_none());
    }
}
