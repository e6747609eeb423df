//! Holds runs to their requirements, and decides the exit code.

use std::borrow::Cow;

use super::own_delay;
use crate::error::Exit;
use crate::plan::requirement::Metric;
use crate::plan::setting::{AT, AUDIT, CONNECTIONS, DURATION, GROUP, RATE, REQUIRE, SNAPSHOT};
use crate::plan::units::grouped;
use crate::plan::{Dataset, Requirement};
use crate::results::answers::Figure;
use crate::results::audit::Interruption;
use crate::results::connecting::Connecting;
use crate::results::deliveries::Deliveries;
use crate::results::figures::{Gate, Outage};
use crate::results::latency::rank_of;
use crate::results::{ErrorKind, Latencies, Measured, Run, Status};

/// The operations, deliveries or attempts to connect that a limit is judged on.
struct Samples<'a> {
    latencies: Cow<'a, Latencies>,
    /// How many there should have been.
    due: u64,
    succeeded: u64,
    are_deliveries: bool,
    /// Whether the generator fell behind its schedule, so that its own delays count.
    includes_generator: bool,
}

impl<'a> Samples<'a> {
    fn of(requirement: &Requirement, measured: Measured, latencies: &'a Latencies) -> Samples<'a> {
        if requirement.metric.is_of_connecting() {
            return Samples::of_connecting(measured.connecting.clone().unwrap_or_default());
        }
        let includes_generator =
            requirement.metric.is_latency() && own_delay::fell_behind(measured);
        let deliveries = deliveries(requirement, measured);
        let are_deliveries = deliveries.is_some();
        let (latencies, succeeded, due) = match deliveries {
            Some((delivered, succeeded, due)) => (Cow::Owned(delivered), succeeded, due),
            None if includes_generator => {
                let seen = measured.seen_latencies().unwrap_or_default();
                (Cow::Owned(seen), measured.ledger.ok, measured.ledger.due)
            }
            None => (
                Cow::Borrowed(latencies),
                measured.ledger.ok,
                measured.ledger.due,
            ),
        };
        // Only a run in turns leaves successes out of its latencies.
        let has_left_out = measured.counted_turns.is_some() && !latencies.is_empty();
        Samples {
            succeeded: if has_left_out {
                succeeded
            } else {
                latencies.len()
            },
            latencies,
            due,
            are_deliveries,
            includes_generator,
        }
    }

    fn of_connecting(connecting: Connecting) -> Samples<'a> {
        let latencies = Latencies::decode(&connecting.histogram, &connecting.latency_us);
        Samples {
            latencies: Cow::Owned(latencies.unwrap_or_default()),
            due: connecting.attempts(),
            succeeded: connecting.opened,
            are_deliveries: false,
            includes_generator: false,
        }
    }

    fn failed(&self) -> u64 {
        self.due.saturating_sub(self.succeeded)
    }

    /// The number of latencies, with the failures as infinite ones. Where successes were left out, the failures keep
    /// their share.
    fn count(&self) -> u64 {
        let kept = self.latencies.len();
        if kept >= self.succeeded {
            return self.due;
        }
        let failures =
            (u128::from(self.failed()) * u128::from(kept)).div_ceil(self.succeeded.into());
        kept.saturating_add(failures as u64)
    }
}

/// Judges one requirement. An operation that failed, was lost or was unsent counts as infinitely slow.
pub fn check(requirement: &Requirement, measured: Measured, latencies: &Latencies) -> Gate {
    let ledger = &measured.ledger;
    let samples = Samples::of(requirement, measured, latencies);
    let (latencies, due, failed) = (&samples.latencies, samples.due, samples.failed());
    // A delivery is timed from when it was sent, and a generator that fell behind sent it late.
    let lag = |of_lag: &dyn Fn(&Latencies) -> Option<f64>| {
        if !(samples.are_deliveries && samples.includes_generator) {
            return 0.0;
        }
        let lags = Latencies::decode(&measured.send_lag_histogram, &measured.send_lag_us).ok();
        lags.and_then(|lags| of_lag(&lags)).unwrap_or(0.0)
    };
    let writes = measured.checked_writes();
    let lacks_fault =
        requirement.metric.is_drill_metric() && measured.run.is_some_and(Run::has_failed_fault);
    let of_servers = |figure| measured.run?.memory_figure(figure);
    let value = match requirement.metric {
        Metric::Refused => measured.connecting.as_ref().map(|it| it.refused as f64),
        Metric::Memory => of_servers(Figure::Memory),
        Metric::PeakRss => of_servers(Figure::PeakRss),
        Metric::Fragmentation => of_servers(Figure::Fragmentation),
        Metric::CopyOnWrite => of_servers(Figure::CopyOnWrite),
        Metric::ForkTime => of_servers(Figure::ForkTime).map(|micros| micros * 1e3),
        _ if due == 0 && !(requirement.metric.is_drill_metric() && writes.is_some()) => None,
        _ if lacks_fault => None,
        Metric::Percentile(percentile) | Metric::ConnectPercentile(percentile) => Some(
            latencies
                .at_rank(rank_of(percentile, samples.count()))
                .map_or(f64::INFINITY, |time| time.as_nanos() as f64)
                + lag(&|lags| Some(lags.percentile(percentile)?.as_nanos() as f64)),
        ),
        Metric::Mean if failed > 0 => Some(f64::INFINITY),
        Metric::Mean => latencies.mean().map(|mean| mean + lag(&Latencies::mean)),
        Metric::ServerCpu => measured
            .run
            .and_then(|run| Some(run.server_cpu_us_per_op? * 1e3)),
        Metric::Ops => measured.ops_per_second,
        Metric::ErrorShare => Some(share_of(failed_operations(measured), measured)),
        Metric::ErrorCount => Some(failures(measured) as f64),
        Metric::HitRate => ledger.hit_rate(),
        // A search that did not succeed found nothing.
        Metric::Recall => measured.neighbours.and_then(|mut neighbours| {
            let top = measured
                .group
                .map_or(Dataset::default().top(), |group| group.data.dataset.top());
            let unanswered = ledger.not_ok().saturating_mul(top.into());
            neighbours.wanted = neighbours.wanted.saturating_add(unanswered);
            neighbours.recall()
        }),
        Metric::Outage => measured.run.map(|run| run.longest_outage() * 1e9),
        // Writes that could not be checked count as lost, since they may have been.
        Metric::LostWrites => {
            writes.map(|writes| writes.lost.saturating_add(writes.unchecked) as f64)
        }
    };
    let is_met = value.is_some_and(|value| requirement.is_met_by(value));
    let doubt = if is_met {
        doubt(requirement, measured, samples.count())
    } else {
        None
    };
    let value = if doubt.is_some() { None } else { value };
    let in_words = match (value, requirement.metric) {
        _ if let Some(doubt) = doubt => format!("unknown, as {doubt}"),
        _ if lacks_fault => "unknown, as a fault was not carried out".into(),
        (None, Metric::ServerCpu)
            if measured.server().is_some_and(|it| it.cpu_percent.is_some()) && ledger.ok > 0 =>
        {
            "unknown, as the server also worked for other clients".into()
        }
        (None, Metric::CopyOnWrite | Metric::ForkTime)
            if measured.server().is_some_and(|it| it.forks == Some(0)) =>
        {
            format!("unknown, as the server did not fork; add {AT} 1s:BGSAVE")
        }
        (None, Metric::CopyOnWrite) if of_servers(Figure::ForkTime).is_some() => {
            format!("unknown, as the child had not reported it by the end; raise {DURATION}")
        }
        (None, metric) if metric.is_of_servers() && ledger.ok > 0 => {
            "unknown, as the server does not tell it".into()
        }
        (None, _) => "unknown".into(),
        (Some(nanos), Metric::ServerCpu) => format!("{:.3} µs an operation", nanos / 1e3),
        (Some(ratio), Metric::Fragmentation) => format!("{ratio:.2}"),
        (Some(bytes), Metric::Memory | Metric::PeakRss | Metric::CopyOnWrite) => {
            format!("{:.1} MiB", bytes / 1024.0 / 1024.0)
        }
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
            let fate = if samples.are_deliveries {
                "were not delivered"
            } else if requirement.metric.is_of_connecting() {
                "attempts to connect were refused or failed"
            } else {
                "did not succeed"
            };
            format!(
                "infinite, as {} of {} {fate}",
                grouped(failed),
                grouped(due)
            )
        }
        (Some(nanos), Metric::Percentile(_) | Metric::Mean)
            if samples.includes_generator && own_delay::is_notable(measured) =>
        {
            format!(
                "{:.3} ms, with the delays of a generator that fell behind",
                nanos / 1e6
            )
        }
        (
            Some(nanos),
            Metric::Percentile(_) | Metric::Mean | Metric::ForkTime | Metric::ConnectPercentile(_),
        ) => {
            format!("{:.3} ms", nanos / 1e6)
        }
        (Some(rate), Metric::Ops) => format!("{} a second", grouped(rate.round() as u64)),
        (Some(count), Metric::ErrorCount | Metric::Refused) => grouped(count as u64),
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
        measured: in_words,
        group: None,
    }
}

/// Explains why a figure that is within its limit still does not prove the requirement. `samples` is the number of
/// operations or deliveries behind the figure.
fn doubt(requirement: &Requirement, measured: Measured, samples: u64) -> Option<String> {
    // A part has only its share of the samples. The merged run is judged on them all.
    let in_all_parts = samples.saturating_mul(measured.plan.local_part().of.into());
    if in_all_parts < requirement.fewest_samples() {
        return Some(format!(
            "it takes {} samples to see that percentile, and there were {}",
            grouped(requirement.fewest_samples()),
            grouped(in_all_parts)
        ));
    }
    if requirement.metric == Metric::HitRate || requirement.metric.is_of_memory() {
        return Some(format!(
            "{}; add {SNAPSHOT}",
            measured.run?.data_shortage()?
        ));
    }
    if requirement.metric != Metric::Outage {
        return None;
    }
    let unseen = measured.run?.unseen_outage_seconds?;
    (!requirement.is_met_by(unseen * 1e9)).then(|| {
        format!(
            "one of {unseen:.3} s could have gone unseen, with nothing sent for that long or only commands that may \
             block; add {AUDIT}, or a {GROUP} '-t ping {RATE} 100'"
        )
    })
}

/// Adds the verdicts of a run's named groups to its total. Outages, lost writes and the servers' figures are the whole
/// run's, so limits on those are judged once, here.
pub fn gather_groups(run: &mut Run) {
    let mut whole_run_limits: Vec<Requirement> = Vec::new();
    for (figures, group) in run.by_group.iter_mut().zip(&run.plan.groups) {
        figures
            .requirements
            .retain(|gate| match gate.requirement.parse::<Requirement>() {
                Ok(required) if required.metric.is_of_whole_run() => {
                    if !whole_run_limits.contains(&required) {
                        whole_run_limits.push(required);
                    }
                    false
                }
                _ => true,
            });
        let named = figures.requirements.iter().map(|gate| Gate {
            group: Some(group.name.clone()),
            ..gate.clone()
        });
        run.total.requirements.extend(named);
    }
    for required in whole_run_limits {
        let gate = check(&required, run.measured_total(), &Latencies::default());
        run.total.requirements.push(gate);
    }
}

/// For a limit on the latency of deliveries, returns their latencies, how many came and how many were expected. With a
/// queue, every limit on latency is such a limit.
fn deliveries(requirement: &Requirement, measured: Measured) -> Option<(Latencies, u64, u64)> {
    let ledger = &measured.ledger;
    if !requirement.metric.is_latency() {
        return None;
    }
    let Some(deliveries) = measured.limited_deliveries(requirement.is_of_deliveries) else {
        return requirement.is_of_deliveries.then(Default::default);
    };
    let due = match deliveries {
        Deliveries::Jobs(jobs) => ledger.due.saturating_add(jobs.duplicates),
        Deliveries::Messages(messages) => {
            let unpublished = ledger.not_ok().saturating_mul(messages.subscribers.into());
            messages.expected.saturating_add(unpublished)
        }
        Deliveries::Timestamps(timestamps) => {
            // An operation may fail after it has read its timestamp.
            let without_any = ledger.due.saturating_sub(timestamps.delivered);
            let unread = timestamps.undelivered.max(ledger.not_ok().min(without_any));
            timestamps.delivered.saturating_add(unread)
        }
    };
    let (histogram, summary) = deliveries.latencies();
    Some((
        Latencies::decode(histogram, summary).unwrap_or_default(),
        deliveries.delivered(),
        due,
    ))
}

/// Operations left unsent count when an outage held them back; a missed rate only warns.
fn failed_operations(measured: Measured) -> u64 {
    let ledger = &measured.ledger;
    if measured.outages.is_empty() {
        ledger.errors + ledger.lost
    } else {
        ledger.not_ok()
    }
}

/// The number that a limit on `errors` is about: failed operations and missing deliveries.
pub fn failures(measured: Measured) -> u64 {
    failed_operations(measured).saturating_add(measured.missing_deliveries())
}

/// The share of the run that `operations` and the missing deliveries make up. Each kind is divided by its own total, so
/// that many deliveries do not hide a few failed operations.
pub fn share_of(operations: u64, measured: Measured) -> f64 {
    let undelivered = measured.messages().map_or(0.0, |pubsub| {
        pubsub.missing as f64 / pubsub.expected.max(1) as f64
    });
    let faults = measured.jobs().map_or(0, |queue| queue.faults());
    (operations.saturating_add(faults) as f64 / measured.ledger.due.max(1) as f64 + undelivered)
        .min(1.0)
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
    #[error(
        "the server refused {} of {} attempts to connect; raise its maxclients, lower {CONNECTIONS}, or allow some with \
         {REQUIRE} 'refused<N'",
        grouped(.0.refused),
        grouped(.0.attempts())
    )]
    ConnectionsRefused(Box<Connecting>),
    #[error("no operation fell due, so nothing was measured; raise {DURATION} or {RATE}")]
    NothingDue,
    #[error("no timestamp reached its consumers; check that they read the key that is written")]
    NothingDelivered,
}

pub fn why_incomplete(measured: Measured) -> Option<Incomplete> {
    if let Some(outage) = measured.outages.iter().find(|outage| !outage.recovered) {
        return Some(Incomplete::StillOut(outage.clone()));
    }
    if let Some(cause) = measured.run.and_then(why_drill_incomplete) {
        return Some(cause);
    }
    let allows_refusals =
        measured.plan.expects_outage() || measured.plan.limits(Metric::is_of_connecting);
    // A server that goes away also hangs up on new connections, so around an outage it must confirm the refusals.
    let rejected = measured
        .run
        .and_then(|run| run.server.as_ref()?.connections_rejected);
    let are_real = measured.outages.is_empty() || rejected > Some(0);
    if let Some(connecting) = &measured.connecting
        && connecting.refused > 0
        && measured
            .planned_groups()
            .iter()
            .any(|group| group.load.has_connection_stages())
        && are_real
        && !allows_refusals
    {
        return Some(Incomplete::ConnectionsRefused(Box::new(connecting.clone())));
    }
    if measured.ledger.due > 0 || !should_have_sent(measured) {
        return None;
    }
    match measured.jobs_left() {
        0 => Some(Incomplete::NothingDue),
        _ => Some(Incomplete::NothingDelivered),
    }
}

/// Checks the faults and the audit, which belong to the whole run and to none of its groups.
pub fn why_drill_incomplete(run: &Run) -> Option<Incomplete> {
    if run.has_failed_fault() {
        return Some(Incomplete::FaultFailed);
    }
    let mut interruptions = run.audit.as_ref()?.interruptions.iter();
    let still_failing = interruptions.find(|it| !it.recovered && !it.unconfirmed)?;
    Some(Incomplete::StillFailing(still_failing.clone()))
}

/// Whether the run should have sent anything. Idle runs do not, and one part of a small run may
/// have nothing to send; the merge judges the whole.
fn should_have_sent(measured: Measured) -> bool {
    !measured.is_idle()
        && !measured.is_unsupported()
        && (measured.plan.local_part().of == 1 || measured.ledger.due > 0)
}

/// Whether the run failed, was incomplete, read wrong values, or had failed operations or lost writes that nothing allows.
pub fn is_broken(run: &Run) -> bool {
    let plan = &run.plan;
    let allows_loss = plan.limits(|metric| metric == Metric::LostWrites);
    let audit_lost_writes = run.audit.as_ref().is_some_and(|audit| audit.lost > 0);
    let has_loss = audit_lost_writes || run.groups().any(has_lost_jobs);
    let had_planned_outage = plan.expects_outage() && run.had_outage();
    let has_broken_group = run
        .groups()
        .any(|group| is_group_broken(group, had_planned_outage));
    run.has_failed() || has_broken_group || (has_loss && !allows_loss)
}

/// Whether a queue lost jobs in a way that fails the run. A lost job also counts as an error, so if the group limits
/// errors and misses a requirement, that miss is reported instead.
fn has_lost_jobs(group: Measured) -> bool {
    let missing = group.jobs().and_then(|queue| queue.missing);
    let fails_gate = limits_errors(group) && group.requirements.iter().any(|gate| !gate.met);
    missing > Some(0) && !fails_gate
}

/// Whether the run is sound, apart from recorded commands that could not be sent to its target.
pub fn only_skipped_work(run: &Run) -> bool {
    let only_skips = run
        .total
        .errors
        .iter()
        .all(|group| group.kind == ErrorKind::Skipped);
    !is_broken(run)
        || (only_skips
            && run.total.status == Status::Complete
            && failures(run.measured_total()) == run.total.ledger.errors
            && run.audit.is_none())
}

fn is_group_broken(measured: Measured, had_planned_outage: bool) -> bool {
    let error_kinds = || measured.errors.iter().map(|errors| &errors.kind);
    let only_disconnected = error_kinds().all(|kind| *kind == ErrorKind::Disconnect);
    // A drill's outage fails operations, and loses messages, as it is meant to.
    let allows_failures = limits_errors(measured)
        || (measured.load().expects_disconnects && only_disconnected)
        || (had_planned_outage && error_kinds().all(ErrorKind::comes_with_outage));
    let verification = measured.verification.as_ref();
    !measured.is_unsupported()
        && (measured.status == Status::Failed
            || (measured.status == Status::Complete && why_incomplete(measured).is_some())
            || (failures(measured) > 0 && !allows_failures)
            || verification.is_some_and(|it| it.failed > 0))
}

/// The exit code that these runs earn, signals aside. A failed run outranks a missed requirement.
pub fn exit_for(runs: &[Run]) -> Exit {
    let misses_requirement = |run: &Run| run.total.requirements.iter().any(|gate| !gate.met);
    let had_no_success = |group: Measured| {
        group.status == Status::Complete && group.ledger.ok == 0 && should_have_sent(group)
    };
    if runs.iter().any(is_broken) || (!runs.is_empty() && runs.iter().all(|run| run.unsupported)) {
        Exit::Failed
    } else if runs.iter().any(misses_requirement) {
        Exit::GateFailed
    } else if runs.iter().flat_map(Run::groups).any(had_no_success) {
        Exit::Failed
    } else {
        Exit::Success
    }
}

fn limits_errors(measured: Measured) -> bool {
    let mut groups = measured.planned_groups().iter();
    groups.any(|group| group.limits(Metric::is_errors))
}
