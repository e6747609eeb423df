//! Gathers the threads' slices (their counts for a fixed fraction of a second) into each group's totals, and into a
//! series of seconds. A slice is closed once every thread has moved past it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::maintenance::SliceSorter;
use super::turn_log::TurnSum;
use crate::analysis::SliceHistory;
use crate::generator::{GroupContext, Pass, SLICE, Slice};
use crate::plan::{Source, Span};
use crate::results::course::Course;
use crate::results::figures::{Interval, add_depths};
use crate::results::totals::Totals;
use crate::results::{Latencies, Ledger};

const SLICES_PER_SECOND: u64 = Span::SECOND.div_floor(SLICE);

pub struct Timeline {
    /// The totals of the closed slices, for each of `contexts`.
    pub groups: Vec<Totals>,
    /// The time series of all the groups together.
    pub total: TimeSeries,
    /// The time series of each named group. It is empty if the plan has none.
    pub named: Vec<TimeSeries>,
    /// For each of the plan's groups, its operations counted by when they fell due.
    pub courses: Vec<Course>,
    /// What has been reported of the present turn, if the run takes turns.
    pub turn: Option<TurnSum>,
    /// What sorts the slices by the servers' routine work, if that is being watched.
    pub sorter: Option<SliceSorter>,
    contexts: Vec<Arc<GroupContext>>,
    /// For each context, empty totals that give its rows and say which figures it can know.
    templates: Vec<Totals>,
    empty: Vec<Totals>,
    /// For each thread, the index of its context in `contexts`.
    thread_contexts: Vec<usize>,
    /// For each thread, the first slice that it may still report.
    frontiers: Vec<u64>,
    /// How many slices are closed.
    closed: u64,
    /// The totals of the slices that are not yet closed, by the slice's index and then by context.
    open: BTreeMap<u64, Vec<Totals>>,
}

/// What one or more groups did, slice by slice and second by second.
#[derive(Default)]
pub struct TimeSeries {
    pub slices: Vec<Ledger>,
    slice_p99s: Vec<Option<Span>>,
    intervals: Vec<Interval>,
    /// The totals of the second that is being gathered.
    second: Totals,
    empty: Totals,
}

/// Converts the totals of a queue's consumers, whose operations count as consumed jobs and not in the ledger.
fn as_counted(context: &GroupContext, totals: Totals) -> Totals {
    match context.group.source {
        Source::Consumption(_) => totals.into_consumption(),
        _ => totals,
    }
}

/// The items that belong to the group with this index and to its companion.
fn of_group<'a>(
    contexts: &'a [Arc<GroupContext>],
    items: &'a [Totals],
    index: usize,
) -> impl Iterator<Item = &'a Totals> {
    let pairs = contexts.iter().zip(items);
    pairs.filter_map(move |(context, item)| (context.index == index).then_some(item))
}

impl Timeline {
    pub fn new(contexts: &[Arc<GroupContext>], thread_contexts: Vec<usize>) -> Timeline {
        let templates: Vec<_> = contexts
            .iter()
            .map(|context| context.empty_totals())
            .collect();
        let empty: Vec<_> = (contexts.iter().zip(&templates))
            .map(|(context, template)| as_counted(context, template.clone()))
            .collect();
        let plan = &contexts[0].run.plan;
        let named_groups = if plan.has_named_groups() {
            plan.groups.len()
        } else {
            0
        };
        Timeline {
            groups: empty.clone(),
            total: TimeSeries::new(empty.iter().sum()),
            named: (0..named_groups)
                .map(|index| TimeSeries::new(of_group(contexts, &empty, index).sum()))
                .collect(),
            courses: vec![Course::default(); plan.groups.len()],
            turn: None,
            sorter: None,
            contexts: contexts.to_vec(),
            templates,
            empty,
            frontiers: vec![0; thread_contexts.len()],
            thread_contexts,
            closed: 0,
            open: BTreeMap::new(),
        }
    }

    pub fn thread_contexts(&self) -> &[usize] {
        &self.thread_contexts
    }

    /// The totals of the group with this index and of its companion.
    pub fn with_companion(&self, index: usize) -> Totals {
        of_group(&self.contexts, &self.groups, index).sum()
    }

    /// How much time the totals cover.
    pub fn covered(&self) -> Span {
        SLICE * self.closed
    }

    /// The messages or jobs that the servers took from the groups with these indexes, in all slices reported so far.
    pub fn handed_over(&self, senders: &[usize]) -> u64 {
        let lists = [&self.groups].into_iter().chain(self.open.values());
        let pairs = lists.flat_map(|groups| self.contexts.iter().zip(groups));
        let of_senders = pairs.filter(|(context, _)| senders.contains(&context.index));
        of_senders.map(|(_, totals)| totals.accepted).sum()
    }

    pub fn add(&mut self, thread: usize, slice: Slice) {
        self.frontiers[thread] = slice.index + u64::from(!slice.is_partial);
        let group = self.thread_contexts[thread];
        let context = &self.contexts[group];
        let topology = context.topology();
        let open = self
            .open
            .entry(slice.index)
            .or_insert_with(|| self.empty.clone());
        let lead_in = slice.lead_in.into_iter().map(|recorder| (recorder, false));
        for (recorder, is_steady) in lead_in.chain(slice.recorders.into_iter().map(|it| (it, true)))
        {
            self.courses[context.index].add(&recorder.course);
            let totals = self.templates[group]
                .with(recorder, |node| topology.nodes[node].address.to_string());
            let totals = as_counted(context, totals);
            open[group].add(&totals);
            if let Some(turn) = &mut self.turn {
                let turn = turn.group(context.index);
                turn.ok += totals.ledger.ok;
                if is_steady {
                    turn.steady.add(&totals);
                }
            }
        }
    }

    /// Notes that a thread has finished. Receivers whose senders have all finished then learn how much to expect.
    pub fn retire(&mut self, thread: usize, pass: &Pass) {
        self.frontiers[thread] = u64::MAX;
        let threads = self.thread_contexts.iter().zip(&self.frontiers);
        let running = threads.filter(|&(_, &frontier)| frontier < u64::MAX);
        let running = running.map(|(&owner, _)| &self.contexts[owner]);
        let sending: Vec<_> = running.filter(|context| context.is_sender()).collect();
        for receiver in self.contexts.iter().filter(|context| !context.is_sender()) {
            // A companion waits for the group that sends to it. Other consumers wait for every group that has no
            // companion.
            let keeps_it_waiting = |sender: &&Arc<GroupContext>| {
                if receiver.is_in_ledger() {
                    sender.group.receivers.is_none()
                } else {
                    sender.index == receiver.index
                }
            };
            if !sending.iter().any(keeps_it_waiting) {
                let sent = &receiver.handover(pass).sent;
                sent.get_or_init(|| self.handed_over(&receiver.inbox.senders));
            }
        }
    }

    /// Closes the slices that every thread is past. Returns the latencies of each group's successes in those slices, or
    /// `None` if no slice could be closed.
    pub fn advance(&mut self) -> Option<Vec<Latencies>> {
        let last = self.open.last_key_value().map(|(&index, _)| index + 1)?;
        let frontier = self.frontiers.iter().copied().fold(last, u64::min);
        if self.closed >= frontier {
            return None;
        }
        let mut recent = vec![Latencies::default(); self.courses.len()];
        while self.closed < frontier {
            let slices = self.open.remove(&self.closed).unwrap_or_default();
            self.total.add_slice(slices.iter());
            if let Some(sorter) = &mut self.sorter {
                sorter.add(
                    Vec::from_iter(slices.iter().map(Totals::in_brief))
                        .iter()
                        .sum(),
                );
            }
            for (index, seconds) in self.named.iter_mut().enumerate() {
                seconds.add_slice(of_group(&self.contexts, &slices, index));
            }
            for (group, slice) in slices.iter().enumerate() {
                self.groups[group].add(slice);
                recent[self.contexts[group].index].add(&slice.latencies);
            }
            self.closed += 1;
        }
        Some(recent)
    }
}

impl TimeSeries {
    fn new(empty: Totals) -> TimeSeries {
        TimeSeries {
            second: empty.clone(),
            empty,
            ..TimeSeries::default()
        }
    }

    pub fn history(&self) -> SliceHistory<'_> {
        SliceHistory {
            p99s: &self.slice_p99s,
            ledgers: &self.slices,
        }
    }

    fn add_slice<'a>(&mut self, groups: impl Iterator<Item = &'a Totals>) {
        let mut ledger = Ledger::default();
        let mut latencies = Latencies::default();
        for totals in groups {
            latencies.add(&totals.latencies);
            ledger.add(&totals.ledger);
            self.second.add(totals);
        }
        self.slices.push(ledger);
        self.slice_p99s.push(latencies.percentile(99.0));
        if (self.slices.len() as u64).is_multiple_of(SLICES_PER_SECOND) {
            self.close_second(1.0);
        }
    }

    /// Returns the series as intervals of a second. It ends `seconds` after its start, or with the last outcome if that
    /// is later.
    pub fn finish(&mut self, seconds: f64) -> Vec<Interval> {
        let has_outcomes = |interval: &Interval| {
            let jobs = interval.queue.as_ref().map_or(0, |queue| queue.consumed);
            interval.ok + interval.errors + interval.lost + interval.unsent + jobs > 0
        };
        self.close_second((seconds - self.intervals.len() as f64).clamp(1e-6, 1.0));
        let mut intervals = std::mem::take(&mut self.intervals);
        let is_empty_sliver =
            |last: &mut Interval| !has_outcomes(last) && seconds - last.start_seconds <= 0.1;
        while intervals.pop_if(is_empty_sliver).is_some() {}
        if let Some(last) = intervals.last_mut()
            && (last.start_seconds..last.start_seconds + last.seconds).contains(&seconds)
            && last.seconds == 1.0
            && seconds > last.start_seconds
        {
            last.seconds = seconds - last.start_seconds;
            let has_rate = last.seconds >= 0.1 || last.start_seconds == 0.0;
            last.ops_per_second = has_rate.then(|| last.ok as f64 / last.seconds);
        }
        add_depths(&mut intervals);
        intervals
    }

    fn close_second(&mut self, seconds: f64) {
        let second = std::mem::replace(&mut self.second, self.empty.clone());
        self.intervals
            .push(second.as_interval(self.intervals.len() as f64, seconds));
    }
}
