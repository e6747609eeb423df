//! The figures of one group, together with its subscribers or consumers.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::GroupRecord;
use super::view::RunView;
use crate::analysis::{self, gate};
use crate::engine::failure::Failure;
use crate::engine::queue::{self, Remains};
use crate::engine::timeline::Timeline;
use crate::generator::{GroupContext, Pass};
use crate::plan::Span;
use crate::plan::requirement::Metric;
use crate::results::deliveries::Deliveries;
use crate::results::figures::Gate;
use crate::results::totals::Totals;
use crate::results::{ErrorKind, Figures, Measured};
use crate::workload::verify::Verifier;

/// Adds the figures that no single thread can know: how many messages should have been delivered, and what became of
/// each job.
pub fn complete_totals(
    context: &GroupContext,
    view: RunView,
    remains: Option<&Remains>,
    totals: &mut Totals,
) {
    for replay in view.outcomes().flat_map(|outcome| &outcome.replay) {
        totals.replay.get_or_insert_default().add(replay);
    }
    let timeline = &view.record.timeline;
    for deliveries in &mut totals.deliveries {
        match &mut deliveries.counts {
            Deliveries::Messages(messages) => {
                messages.subscribers = context.group.subscribers().map_or(0, |it| it.count);
                messages.expected =
                    timeline.handed_over(&[context.index]) * u64::from(messages.subscribers);
            }
            Deliveries::Jobs(jobs) => {
                let consumers = context.group.queue().map_or(0, |queue| queue.consumers);
                jobs.consumers = context.part().share(consumers.into()) as u32;
                let enqueued = view.jobs(GroupContext::is_in_ledger);
                let consumed = view.jobs(GroupContext::consumes_queue);
                queue::account(jobs, &enqueued, &consumed, remains);
            }
            Deliveries::Timestamps(timestamps) => {
                timestamps.undelivered = never_taken(context, timeline)
            }
        }
    }
}

/// Counts the replies and counters that did not verify. Returns a failure if only the counters' totals were wrong.
pub fn verify(context: &GroupContext, view: RunView, totals: &mut Totals) -> Option<Failure> {
    // A lost operation, another process of the run or another group may have moved a counter without our seeing it.
    let mut others = view
        .groups
        .iter()
        .filter(|other| other.index != context.index);
    let saw_every_step = totals.ledger.lost == 0
        && context.part().of == 1
        && !others.any(|other| other.program.may_write());
    let mut mismatches = Vec::new();
    if saw_every_step {
        let verifiers = view.outcomes().map(|outcome| outcome.verifier.clone());
        mismatches = Verifier::audit(verifiers.collect());
    }
    let wrong_replies = totals
        .errors
        .get(&ErrorKind::Verify)
        .map_or(0, |(count, _)| count);
    totals.verification.get_or_insert_default().failed = wrong_replies.max(mismatches.len() as u64);
    if wrong_replies > 0 {
        return None;
    }
    let sample = mismatches.first()?;
    Some(Failure::WrongCounters {
        count: mismatches.len(),
        sample: sample.clone(),
    })
}

/// Adds the figures that count operations by when they fell due: each second's due count, and the stages. `lasted` is
/// the length of the run.
pub fn add_course(figures: &mut Figures, context: &GroupContext, view: RunView, lasted: Span) {
    let course = &view.record.timeline.courses[context.index];
    let grid = &context.run.grid;
    if context.counts_by_due_time() {
        for interval in &mut figures.timeline {
            let start = Span::from(interval.start_seconds);
            interval.due = Some(course.between(grid, start, start + Span::SECOND).due);
        }
    }
    figures.stages = analysis::stages(&context.run.plan, &context.group, course, grid, lasted);
}

pub fn judge(measured: Measured, context: &GroupContext, totals: &Totals) -> Vec<Gate> {
    // When a run is split into parts (processes), each has only its share of the throughput, which is judged when the
    // parts are merged. Only the first part audits for lost writes.
    let part = context.part();
    let is_judged = |metric| {
        (metric != Metric::Ops || part.of == 1)
            && (metric != Metric::LostWrites || part.number == 1)
    };
    let judged = context
        .group
        .requirements
        .iter()
        .filter(|required| is_judged(required.metric));
    judged
        .map(|required| gate::check(required, measured, &totals.latencies))
        .collect()
}

/// Counts the timestamps that were sent to this group of consumers, or to groups that compete with it, and never
/// arrived.
fn never_taken(context: &GroupContext, timeline: &Timeline) -> u64 {
    let taken = context.handover(&Pass::default()).taken.load(Relaxed);
    timeline
        .handed_over(&context.inbox.senders)
        .saturating_sub(taken)
}

/// The totals of all the groups together.
pub(super) fn sum(groups: &[GroupRecord], timeline: &Timeline) -> Totals {
    let mut sum: Totals = groups.iter().map(|group| &group.totals).sum();
    // Groups that compete for the same jobs share an inbox, whose leftovers must count once.
    let mut teams: Vec<_> = groups.iter().map(|group| group.context).collect();
    teams.sort_by_key(|context| Arc::as_ptr(&context.inbox));
    teams.dedup_by_key(|context| Arc::as_ptr(&context.inbox));
    for deliveries in &mut sum.deliveries {
        if let Deliveries::Timestamps(timestamps) = &mut deliveries.counts {
            timestamps.undelivered = teams.iter().map(|it| never_taken(it, timeline)).sum();
        }
    }
    sum
}
