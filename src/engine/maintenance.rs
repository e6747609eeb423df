//! Sorts a run's slices by the routine work that the servers did in them, such as a save.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use crate::generator::{RunContext, SLICE};
use crate::plan::{Protocol, Span};
use crate::results::Run;
use crate::results::maintenance::{LoadDuring, MaintenanceLoad};
use crate::results::totals::Totals;
use crate::system::clock::Instant;
use crate::system::lock;
use crate::target::spawn::Spawned;
use crate::target::watch::maintenance::{Lookout, Tracker};

/// A slice is sorted only when this many have followed it, since work is noticed a little after it began.
const UNSORTED_SLICES: usize = 8;

/// Connects to the servers in order to watch them for routine work, unless that is turned off or left to another part.
pub fn lookout(context: &RunContext, spawned: Option<&Spawned>) -> Option<Lookout> {
    let target = &context.plan.target;
    let may_tell =
        target.watch && target.embedded.is_none() && target.protocol != Protocol::Memcache;
    (may_tell && context.plan.local_part().number == 1).then(|| {
        let spawned = spawned.filter(|_| target.spawn.is_some());
        Lookout::connect(
            context.servers.clone(),
            spawned.map(Spawned::server_addresses).unwrap_or_default(),
        )
    })
}

/// The sum of some slices, and the measured time that they cover.
#[derive(Default)]
struct SliceSum {
    totals: Totals,
    time: Span,
}

impl SliceSum {
    fn add(&mut self, totals: &Totals, time: Span) {
        self.totals.add(totals);
        self.time = self.time + time;
    }

    fn as_result(&self) -> LoadDuring {
        let ledger = &self.totals.ledger;
        LoadDuring {
            latency_us: self.totals.latencies.summary(),
            ops_per_second: (!self.time.is_zero())
                .then(|| ledger.ok as f64 / self.time.as_seconds()),
            not_ok: Some(ledger.not_ok()),
            redirects: self.totals.redirects(),
        }
    }
}

pub struct SliceSorter {
    tracker: Arc<Mutex<Tracker>>,
    start: Instant,
    /// When the oldest of the unsorted slices began.
    sorted_until: Instant,
    unsorted: VecDeque<Totals>,
    /// The slices of each piece of work, by its index in the tracker.
    by_work: Vec<SliceSum>,
    during: SliceSum,
    outside: SliceSum,
}

impl SliceSorter {
    pub fn new(tracker: Arc<Mutex<Tracker>>, start: Instant) -> SliceSorter {
        SliceSorter {
            tracker,
            start,
            sorted_until: start,
            unsorted: VecDeque::new(),
            by_work: Vec::new(),
            during: SliceSum::default(),
            outside: SliceSum::default(),
        }
    }

    /// Takes the totals of all the groups in the run's next slice.
    pub fn add(&mut self, slice: Totals) {
        self.unsorted.push_back(slice);
        if self.unsorted.len() > UNSORTED_SLICES {
            self.sort_oldest(Instant::NEVER);
        }
    }

    /// `end` is when the measured time ended.
    fn sort_oldest(&mut self, end: Instant) {
        let Some(slice) = self.unsorted.pop_front() else {
            return;
        };
        let start = self.sorted_until;
        self.sorted_until = start + SLICE;
        let time = self.sorted_until.min(end) - start;
        // An operation counts in the slice in which it ends, but the work may have held it up before that.
        let oldest_start = start - slice.latencies.percentile(100.0).unwrap_or_default();
        let tracker = lock(&self.tracker);
        self.by_work
            .resize_with(tracker.works().len(), SliceSum::default);
        let mut is_during = false;
        for (work, sum) in tracker.works().iter().zip(&mut self.by_work) {
            if work.span().start < self.sorted_until && oldest_start <= work.span().end {
                sum.add(&slice, time);
                is_during = true;
            }
        }
        match is_during {
            true => self.during.add(&slice, time),
            false => self.outside.add(&slice, time),
        }
    }

    /// Gives the run its routine work. The servers were watched until `watched_until`.
    pub fn fill(mut self, run: &mut Run, watched_until: Instant) {
        let end = self.start + Span::from(run.total.seconds.unwrap_or(0.0));
        while !self.unsorted.is_empty() {
            self.sort_oldest(end);
        }
        let mut tracker = lock(&self.tracker);
        if !tracker.is_informed() {
            return;
        }
        tracker.stop(watched_until);
        let mut works = Vec::new();
        for (work, sum) in tracker.works().iter().zip(&self.by_work) {
            let mut result = work.result(&(self.start..watched_until));
            result.load = sum.as_result();
            works.extend((work.span().end > self.start).then_some(result));
        }
        works.sort_by(|a, b| a.start_seconds.total_cmp(&b.start_seconds));
        run.maintenance_load = (!works.is_empty()).then(|| MaintenanceLoad {
            during: self.during.as_result(),
            outside: self.outside.as_result(),
        });
        run.maintenance = Some(works);
    }
}
