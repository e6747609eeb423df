//! Holds runs to their requirements, and decides the exit code.

use crate::error::Exit;
use crate::plan::Requirement;
use crate::plan::requirement::Metric;
use crate::plan::setting::{AUDIT, DURATION, GROUP, RATE};
use crate::plan::units::grouped;
use crate::results::audit::Interruption;
use crate::results::latency::rank_of;
use crate::results::run::{Gate, Outage};
use crate::results::{ErrorKind, Latencies, Run, Status};

/// An operation that failed, was lost or was unsent is infinitely slow.
pub fn check(requirement: &Requirement, run: &Run, latencies: &Latencies) -> Gate {
    let ledger = &run.ledger;
    let deliveries = deliveries(requirement, run);
    let (latencies, due) = deliveries
        .as_ref()
        .map_or((latencies, ledger.due), |(own, due)| (own, *due));
    let failed = due.saturating_sub(latencies.len());
    let writes = run.checked_writes();
    let lacks_fault = requirement.metric.is_of_drill() && run.has_failed_fault();
    let value = match requirement.metric {
        _ if due == 0 && !(requirement.metric.is_of_drill() && writes.is_some()) => None,
        _ if lacks_fault => None,
        Metric::Percentile(percentile) => Some(
            latencies
                .at_rank(rank_of(percentile, due))
                .map_or(f64::INFINITY, |time| time.as_nanos() as f64),
        ),
        Metric::Mean if failed > 0 => Some(f64::INFINITY),
        Metric::Mean => latencies.mean(),
        Metric::Ops => run.ops_per_second,
        Metric::ErrorShare => Some(share_of(failed_operations(run), run)),
        Metric::ErrorCount => Some(failures(run) as f64),
        Metric::HitRate => ledger.hit_rate(),
        // A search that did not succeed found nothing.
        Metric::Recall => run.neighbours.and_then(|mut neighbours| {
            let unanswered = ledger
                .not_ok()
                .saturating_mul(run.plan.workload.dataset.top().into());
            neighbours.wanted = neighbours.wanted.saturating_add(unanswered);
            neighbours.recall()
        }),
        Metric::Outage => Some(run.longest_outage() * 1e9),
        // A write that could not be checked may be gone.
        Metric::LostWrites => {
            writes.map(|writes| writes.lost.saturating_add(writes.unchecked) as f64)
        }
    };
    let doubt = value
        .filter(|&value| requirement.is_met_by(value))
        .and_then(|_| doubt(requirement, run, due));
    let value = value.filter(|_| doubt.is_none());
    let measured = match (value, requirement.metric) {
        _ if let Some(doubt) = doubt => format!("unknown, as {doubt}"),
        _ if lacks_fault => "unknown, as a fault was not carried out".into(),
        (None, _) => "unknown".into(),
        (Some(f64::INFINITY), Metric::Outage) => "it outlasted the run".into(),
        (Some(nanos), Metric::Outage) => format!("{:.3} s", nanos / 1e9),
        (Some(most), Metric::LostWrites) => match writes.filter(|writes| writes.unchecked > 0) {
            Some(writes) => format!(
                "{}, and {} unchecked",
                grouped(writes.lost),
                grouped(writes.unchecked)
            ),
            None => grouped(most as u64),
        },
        (Some(f64::INFINITY), _) => {
            let fate = if deliveries.is_some() {
                "were not delivered"
            } else {
                "did not succeed"
            };
            format!(
                "infinite, as {} of {} {fate}",
                grouped(failed),
                grouped(due)
            )
        }
        (Some(nanos), Metric::Percentile(_) | Metric::Mean) => format!("{:.3} ms", nanos / 1e6),
        (Some(rate), Metric::Ops) => format!("{} a second", grouped(rate.round() as u64)),
        (Some(count), Metric::ErrorCount) => grouped(count as u64),
        (Some(share), Metric::Recall) if ledger.not_ok() > 0 => {
            format!(
                "{:.3}%, as {} did not succeed",
                share * 100.0,
                grouped(ledger.not_ok())
            )
        }
        (Some(share), Metric::ErrorShare | Metric::HitRate | Metric::Recall) => {
            format!("{:.3}%", share * 100.0)
        }
    };
    let scale = if requirement.metric.is_time() {
        1e3
    } else {
        1.0
    };
    Gate {
        requirement: requirement.to_string(),
        met: value.is_some_and(|value| requirement.is_met_by(value)),
        value: value
            .filter(|value| value.is_finite())
            .map(|value| value / scale),
        measured,
        group: None,
    }
}

/// Why a figure that keeps its limit does not show that the limit was kept. `samples` is how many operations or deliveries it is of.
fn doubt(requirement: &Requirement, run: &Run, samples: u64) -> Option<String> {
    // A part has only its share of the samples. The merged run is judged on them all.
    let in_all_parts = samples.saturating_mul(run.plan.load.own_part().of.into());
    if in_all_parts < requirement.fewest_samples() {
        return Some(format!(
            "it takes {} samples to see that percentile, and there were {}",
            grouped(requirement.fewest_samples()),
            grouped(in_all_parts)
        ));
    }
    let unseen = run
        .unseen_outage_seconds
        .filter(|_| requirement.metric == Metric::Outage)?;
    (!requirement.is_met_by(unseen * 1e9)).then(|| {
        format!(
            "one of {unseen:.3} s could have gone unseen, with nothing sent for that long or only commands that may \
             block; add {AUDIT}, or a {GROUP} '-t ping {RATE} 100'"
        )
    })
}

/// Gives a run its groups' verdicts. Outages and lost writes are the whole run's, so those are judged once, here.
pub fn gather_groups(run: &mut Run) {
    let mut of_drill: Vec<Requirement> = Vec::new();
    for group in &mut run.groups {
        group
            .requirements
            .retain(|gate| match gate.requirement.parse::<Requirement>() {
                Ok(required) if required.metric.is_of_drill() => {
                    of_drill.extend((!of_drill.contains(&required)).then_some(required));
                    false
                }
                _ => true,
            });
    }
    run.gather_requirements();
    for required in of_drill {
        run.requirements
            .push(check(&required, run, &Latencies::default()));
    }
}

/// If the limit is on deliveries, as every latency's is with a queue: their latencies, and how many
/// there would have been had all gone well.
fn deliveries(requirement: &Requirement, run: &Run) -> Option<(Latencies, u64)> {
    let ledger = &run.ledger;
    let (histogram, summary, due) = match (&run.queue, &run.pubsub, &run.delivery) {
        (Some(queue), ..) if requirement.metric.is_latency() => (
            &queue.histogram,
            &queue.latency_us,
            ledger.due.saturating_add(queue.duplicates),
        ),
        _ if !requirement.is_of_deliveries => return None,
        (_, Some(pubsub), _) => {
            let unpublished = ledger.not_ok().saturating_mul(pubsub.subscribers.into());
            (
                &pubsub.histogram,
                &pubsub.latency_us,
                pubsub.expected.saturating_add(unpublished),
            )
        }
        (.., Some(timed)) => {
            // An operation may fail after it has read its timestamp.
            let without_any = ledger.due.saturating_sub(timed.delivered);
            let unread = timed.undelivered.max(ledger.not_ok().min(without_any));
            (
                &timed.histogram,
                &timed.latency_us,
                timed.delivered.saturating_add(unread),
            )
        }
        _ => return Some((Latencies::default(), 0)),
    };
    Some((
        Latencies::decode(histogram, summary).unwrap_or_default(),
        due,
    ))
}

/// Operations left unsent count when an outage held them back; a missed rate only warns.
fn failed_operations(run: &Run) -> u64 {
    run.ledger.errors
        + run.ledger.lost
        + if run.outages.is_empty() {
            0
        } else {
            run.ledger.unsent
        }
}

/// What a limit on `errors` counts.
pub fn failures(run: &Run) -> u64 {
    failed_operations(run).saturating_add(run.missing_deliveries())
}

/// The share of the run that these operations and its missing deliveries make up. Each counts against its
/// own total, so that many deliveries do not hide a few failed operations.
pub fn share_of(operations: u64, run: &Run) -> f64 {
    let undelivered = run.pubsub.as_ref().map_or(0.0, |pubsub| {
        pubsub.missing as f64 / pubsub.expected.max(1) as f64
    });
    let faults = run.queue.as_ref().map_or(0, |queue| queue.faults());
    (operations.saturating_add(faults) as f64 / run.ledger.due.max(1) as f64 + undelivered).min(1.0)
}

/// Why a run that went on to its end has failed all the same.
#[derive(Debug, thiserror::Error)]
pub enum Incomplete {
    #[error("{} was still out when the run ended: {}", .0.address, .0.cause)]
    StillOut(Outage),
    #[error("the audit's writes still failed when the run ended: {}", .0.cause.as_deref().unwrap_or_default())]
    StillFailing(Interruption),
    #[error("a fault was not carried out, so this is not the drill that was asked for")]
    FaultFailed,
    #[error("no operation fell due, so nothing was measured; raise {DURATION} or {RATE}")]
    NothingDue,
    #[error("no timestamp reached its consumers; check that they read the key that is written")]
    NothingDelivered,
}

pub fn why_incomplete(run: &Run) -> Option<Incomplete> {
    if let Some(outage) = run.outages.iter().find(|outage| !outage.recovered) {
        return Some(Incomplete::StillOut(outage.clone()));
    }
    let sent_nothing =
        (run.ledger.due == 0 && should_have_sent(run)).then(|| match run.jobs_left() {
            0 => Incomplete::NothingDue,
            _ => Incomplete::NothingDelivered,
        });
    why_drill_incomplete(run).or(sent_nothing)
}

/// The reasons that concern a whole run, and none of its groups.
pub fn why_drill_incomplete(run: &Run) -> Option<Incomplete> {
    let mut of_audit = run.audit.iter().flat_map(|audit| &audit.interruptions);
    let still_failing = of_audit
        .find(|it| !it.recovered && !it.unconfirmed)
        .cloned()
        .map(Incomplete::StillFailing);
    run.has_failed_fault()
        .then_some(Incomplete::FaultFailed)
        .or(still_failing)
}

/// Whether the run should have sent anything. Idle runs do not, and one part of a small run may
/// have nothing to send; the merge judges the whole.
fn should_have_sent(run: &Run) -> bool {
    let load = &run.plan.load;
    !load.idle && !run.unsupported && (load.own_part().of == 1 || run.ledger.due > 0)
}

/// Whether the run failed, was incomplete, read wrong values, or had failed operations or lost writes that nothing allows.
pub fn is_broken(run: &Run) -> bool {
    let plan = &run.plan;
    let allows_loss = plan.limits(|metric| metric == Metric::LostWrites);
    run.has_failed()
        || run
            .loads()
            .iter()
            .any(|load| is_load_broken(load, plan.expects_outage() && run.had_outage()))
        || (run.audit.as_ref().is_some_and(|audit| audit.lost > 0) && !allows_loss)
        || run
            .loads()
            .iter()
            .any(|load| has_lost_jobs(load) && !allows_loss)
}

/// A job that is gone also counts as an error. A limit on errors does not excuse it, but may be the gate that it fails.
fn has_lost_jobs(load: &Run) -> bool {
    let missing = load.queue.as_ref().and_then(|queue| queue.missing);
    let fails_gate =
        load.plan.limits(Metric::is_errors) && load.requirements.iter().any(|gate| !gate.met);
    missing > Some(0) && !fails_gate
}

/// Whether all that is wrong with a run is recorded work that its target could not be sent.
pub fn only_skipped_work(run: &Run) -> bool {
    let only_skips = run
        .errors
        .iter()
        .all(|group| group.kind == ErrorKind::Skipped);
    !is_broken(run)
        || (only_skips
            && run.status == Status::Complete
            && failures(run) == run.ledger.errors
            && run.audit.is_none())
}

fn is_load_broken(run: &Run, had_planned_outage: bool) -> bool {
    // A drill's outage fails operations, and loses messages, as it is meant to.
    let has_allowance = run.plan.limits(Metric::is_errors)
        || (run.plan.load.expects_disconnects
            && run
                .errors
                .iter()
                .all(|group| group.kind == ErrorKind::Disconnect))
        || (had_planned_outage
            && run
                .errors
                .iter()
                .all(|group| group.kind.comes_with_outage()));
    !run.unsupported
        && (run.status == Status::Failed
            || (run.status == Status::Complete && why_incomplete(run).is_some())
            || (failures(run) > 0 && !has_allowance)
            || run
                .verification
                .as_ref()
                .is_some_and(|verification| verification.failed > 0))
}

/// The exit code that these runs earn, signals aside. A failed run outranks a missed requirement.
pub fn exit_for(runs: &[Run]) -> Exit {
    let misses_requirement = |run: &Run| run.requirements.iter().any(|gate| !gate.met);
    let had_no_success =
        |run: &Run| run.status == Status::Complete && run.ledger.ok == 0 && should_have_sent(run);
    if runs.iter().any(is_broken) || (!runs.is_empty() && runs.iter().all(|run| run.unsupported)) {
        Exit::Failed
    } else if runs.iter().any(misses_requirement) {
        Exit::GateFailed
    } else if runs.iter().flat_map(Run::loads).any(had_no_success) {
        Exit::Failed
    } else {
        Exit::Success
    }
}
