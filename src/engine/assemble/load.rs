//! The figures of one load: a run without named groups, or one such group.

use std::sync::atomic::Ordering::Relaxed;

use super::view::View;
use crate::analysis::{self, gate};
use crate::engine::failure::Failure;
use crate::engine::queue::{self, Remains};
use crate::generator::{GroupContext, Pass};
use crate::plan::requirement::Metric;
use crate::plan::{Source, Span};
use crate::results::totals::Totals;
use crate::results::{ErrorKind, Run};
use crate::workload::verify::Verifier;

/// Adds what follows only from all the threads together: what should have been delivered, and what
/// became of each job.
pub fn complete_totals(
    main: &GroupContext,
    view: View,
    remains: Option<&Remains>,
    totals: &mut Totals,
) {
    let workload = &main.plan.workload;
    let sent = view.record.timeline.handed_over(main);
    totals.deliveries.subscribers = workload.subscribers;
    totals.deliveries.expected = sent * u64::from(workload.subscribers);
    for replay in view.outcomes().flat_map(|outcome| &outcome.replay) {
        totals.replay.get_or_insert_default().add(replay);
    }
    if let Some(timed) = totals.timed.as_mut().filter(|_| !main.is_sender()) {
        let taken = main.handover(&Pass::default()).taken.load(Relaxed);
        timed.undelivered = sent.saturating_sub(taken);
    }
    if let Some((jobs, queue)) = totals.jobs.as_mut().zip(workload.queue) {
        jobs.counts.consumers = main.group.load.own_part().share(queue.consumers.into()) as u32;
        let (enqueued, consumed) = (view.jobs(Source::Templates), view.jobs(Source::Consumption));
        queue::account(&mut jobs.counts, &enqueued, &consumed, remains);
    }
}

pub fn verify(main: &GroupContext, view: View, totals: &mut Totals) -> Option<Failure> {
    // A lost operation, another part or another group may have moved a counter without our seeing it.
    let mut others = view.groups.iter().filter(|other| other.place != main.place);
    let saw_every_step = totals.ledger.lost == 0
        && main.group.load.own_part().of == 1
        && !others.any(|other| other.program.may_write());
    let faults = match saw_every_step {
        true => Verifier::audit(
            view.outcomes()
                .map(|outcome| outcome.verifier.clone())
                .collect(),
        ),
        false => Vec::new(),
    };
    let wrong_replies = totals
        .errors
        .get(&ErrorKind::Verify)
        .map_or(0, |(count, _)| count);
    totals.verification.get_or_insert_default().failed = wrong_replies.max(faults.len() as u64);
    let sample = faults.first().filter(|_| wrong_replies == 0)?;
    Some(Failure::WrongCounters {
        count: faults.len(),
        sample: sample.clone(),
    })
}

/// What goes by when operations fell due. The whole run lasted `lasted`.
pub fn add_course(
    run: &mut Run,
    main: &GroupContext,
    whole: &GroupContext,
    view: View,
    lasted: Span,
) {
    let (course, grid) = (&view.record.timeline.courses[main.place], &main.run.grid);
    for interval in run.timeline.iter_mut().filter(|_| main.keeps_course()) {
        let start = Span::from(interval.start_seconds);
        interval.due = Some(course.between(grid, start, start + Span::SECOND).due);
    }
    run.stages = analysis::stages(&whole.plan, &main.group.load, course, grid, lasted);
}

pub fn judge(run: &mut Run, main: &GroupContext, totals: &Totals) {
    // A part has only its share of the throughput, which is judged when the parts are merged.
    // The first part makes the audit.
    let part = main.group.load.own_part();
    let is_judged = |metric| {
        (metric != Metric::Ops || part.of == 1)
            && (metric != Metric::LostWrites || part.number == 1)
    };
    let judged = main
        .plan
        .requirements
        .iter()
        .filter(|required| is_judged(required.metric));
    run.requirements = judged
        .map(|required| gate::check(required, run, &totals.latencies))
        .collect();
}
