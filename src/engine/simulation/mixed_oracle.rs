//! What a run of several groups must report, worked out from its plan, its recording and the servers' log.

use std::collections::HashMap;

use super::mixed::{Case, Record, Traffic};
use super::recordings::Recording;
use super::servers::Request;
use super::{MS, SECOND};
use crate::analysis::gate;
use crate::error::Exit;
use crate::plan::requirement::Metric;
use crate::plan::{GroupPlan, Requirement};
use crate::results::figures::Gate;
use crate::results::{Measured, Status};

/// The manual calls a wait an outage from this length on.
const SHORTEST_OUTAGE: u64 = 100 * MS;
/// A server ends the wait of a command that blocks on a timer that ticks this often.
const SERVER_TICK: u64 = 100 * MS;
/// An allowance for the longest wait between two attempts to connect.
const MARGIN: u64 = 150 * MS;

/// One group, with what the run and the servers say of it.
struct ObservedGroup<'a> {
    plan: GroupPlan<'a>,
    traffic: Traffic<'a>,
    measured: Measured<'a>,
    requests: Vec<&'a Request>,
}

impl ObservedGroup<'_> {
    fn answered(&self) -> u64 {
        self.requests
            .iter()
            .filter(|request| request.answered.is_some())
            .count() as u64
    }

    fn failed(&self) -> u64 {
        self.measured.ledger.errors + self.requests.len() as u64 - self.answered()
    }
}

/// Checks the run against the servers' log, and returns the run's exit code.
pub(super) fn check(case: &Case, record: &Record) -> Result<Exit, String> {
    let groups: Vec<_> = (case
        .plan
        .group_plans()
        .zip(&case.traffic)
        .zip(record.run.groups()))
    .map(|((plan, &traffic), measured)| ObservedGroup {
        plan,
        traffic,
        measured,
        requests: record
            .requests
            .iter()
            .filter(|request| traffic.has_sent(request))
            .collect(),
    })
    .collect();
    let explained: usize = groups.iter().map(|group| group.requests.len()).sum();
    expect!(
        explained == record.requests.len(),
        "the servers got what no group may send"
    );
    for group in &groups {
        check_ledger(group)?;
        if let Traffic::Replay(recording, speed) = group.traffic {
            check_replay(case, record, group, recording, speed)?;
        }
    }
    expect!(
        record.run.total.ledger.ok == groups.iter().map(ObservedGroup::answered).sum::<u64>(),
        "the total is not the sum of the groups"
    );
    check_outage(case, record, &groups)?;
    let mut are_all_met = true;
    for group in &groups {
        for limit in &group.plan.requirements {
            let gate = verdict_on(limit, group, record)
                .ok_or(format!("{limit} of {} was not judged", group.plan.name()))?;
            let expected = is_met(limit, case, record, group, &groups);
            expect!(
                expected.is_none_or(|met| met == gate.met),
                "{limit} of {} must be {expected:?}",
                group.plan.name()
            );
            are_all_met &= gate.met;
        }
    }
    let exit = gate::exit_for(std::slice::from_ref(&record.run));
    // A limit on outages makes the run a drill, in which a fault may lose operations.
    let is_drill = case.plan.limits(|metric| metric == Metric::Outage) && !case.faults.is_empty();
    let is_allowed = |group: &ObservedGroup| {
        group.plan.limits(Metric::is_errors) || (is_drill && group.measured.ledger.errors == 0)
    };
    let has_unallowed_failures = groups
        .iter()
        .any(|group| group.failed() > 0 && !is_allowed(group));
    let is_right = match exit {
        Exit::Success => are_all_met && !has_unallowed_failures,
        Exit::GateFailed => !are_all_met && !has_unallowed_failures,
        _ => has_unallowed_failures || !case.faults.is_empty(),
    };
    expect!(is_right, "exit {exit:?}");
    Ok(exit)
}

fn verdict_on<'a>(
    limit: &Requirement,
    group: &ObservedGroup,
    record: &'a Record,
) -> Option<&'a Gate> {
    record.run.total.requirements.iter().find(|gate| {
        gate.requirement == limit.to_string()
            && gate
                .group
                .as_ref()
                .is_none_or(|name| *name == group.plan.name())
    })
}

fn check_ledger(group: &ObservedGroup) -> Result<(), String> {
    let ledger = &group.measured.ledger;
    let sent = group.requests.len() as u64;
    let name = group.plan.name();
    expect!(
        (ledger.ok, ledger.lost) == (group.answered(), sent - group.answered()),
        "the servers answered {} of {sent} of {name}",
        group.answered()
    );
    expect!(
        ledger.due == sent + ledger.errors + ledger.unsent,
        "the ledger of {name} does not balance"
    );
    expect!(
        ledger.errors == 0 || matches!(group.traffic, Traffic::Replay(..)),
        "{name} has errors"
    );
    Ok(())
}

/// Checks that each recorded operation was sent once, complete, in its client's order and on time. An operation that a
/// cluster cannot take must count as an error.
fn check_replay(
    case: &Case,
    record: &Record,
    group: &ObservedGroup,
    recording: &Recording,
    speed: Option<u64>,
) -> Result<(), String> {
    let places: HashMap<_, _> = recording
        .operations
        .iter()
        .enumerate()
        .map(|(place, own)| (own.key.as_str(), place))
        .collect();
    let mut latest = HashMap::new();
    for request in &group.requests {
        let place = places[request.key.as_str()];
        let recorded = &recording.operations[place];
        expect!(
            request.commands == recorded.commands,
            "{recorded:?} was sent as {request:?}"
        );
        expect!(
            !recorded.is_apart || case.nodes == 1,
            "{recorded:?} was sent to a cluster"
        );
        expect!(
            latest.insert((recorded.client, request.node), place) < Some(place),
            "{recorded:?} was sent out of order"
        );
        if let Some(speed) = speed {
            let due = record.start + recorded.at / speed;
            let is_punctual = request.received.abs_diff(due) <= 2;
            expect!(
                is_punctual || (request.received > due && !case.faults.is_empty()),
                "{recorded:?} was sent at {}",
                request.received - record.start
            );
        }
    }
    let ledger = &group.measured.ledger;
    let duration = group.plan.load.duration.unwrap().0;
    let due: Vec<_> = recording
        .operations
        .iter()
        .filter(|own| speed.is_none_or(|speed| own.at / speed < duration))
        .collect();
    let apart = due
        .iter()
        .filter(|own| own.is_apart && case.nodes > 1)
        .count() as u64;
    expect!(
        ledger.due <= due.len() as u64 && ledger.errors <= apart,
        "more fell due or failed than was recorded"
    );
    if speed.is_some() && record.run.total.status == Status::Complete {
        expect!(ledger.due == due.len() as u64, "{} fell due", due.len());
        expect!(
            ledger.errors == apart || ledger.unsent > 0,
            "{apart} could not be sent"
        );
    }
    Ok(())
}

/// The longest that a fault kept any group waiting beyond what a healthy server takes.
fn longest_wait(case: &Case, record: &Record) -> u64 {
    // What happens after the sending has ended is no part of the run, unless it delays a reply that was plainly due.
    let end = record.start + case.plan.groups[0].load.duration.unwrap().0;
    let pops = case
        .plan
        .group_plans()
        .zip(&case.traffic)
        .find(|(_, traffic)| matches!(traffic, Traffic::Pops(_)));
    let pipeline_of_pops = pops.map_or(0, |(plan, _)| u64::from(plan.load.pipeline));
    let delay = |request: &Request| {
        let is_plain = request.answered.is_some() && request.commands != ["BLPOP"];
        let until = if is_plain {
            request.ended
        } else {
            request.ended.min(end)
        };
        // Only chance decides whether another group asks the same node while a command blocks there. Without that, a
        // delay shows only if it is longer than the server's timer allows each command of a pipeline.
        let is_sole_witness = request.commands == ["BLPOP"] && case.nodes > 1;
        let allowed = if is_sole_witness {
            SERVER_TICK * pipeline_of_pops
        } else {
            0
        };
        until.saturating_sub(request.promised + allowed)
    };
    let frozen = record.requests.iter().map(delay).max().unwrap_or(0);
    // A node that lost an operation was out at least until it was started again.
    let killed = case.faults.iter().filter(|fault| {
        let is_its_loss = |request: &Request| {
            request.node == fault.node
                && request.answered.is_none()
                && request.ended == fault.during.start
        };
        fault.is_kill && record.requests.iter().any(is_its_loss)
    });
    let end = end.min(record.start + (record.run.total.seconds.unwrap_or(0.0) * 1e9) as u64);
    killed
        .map(|fault| fault.during.end.min(end).saturating_sub(fault.during.start))
        .fold(frozen, u64::max)
}

/// Checks that the run neither invents an outage nor makes one much longer than it was.
fn check_outage(case: &Case, record: &Record, groups: &[ObservedGroup]) -> Result<(), String> {
    let reported = record.run.longest_outage();
    let faults = case
        .faults
        .iter()
        .map(|fault| fault.during.end - fault.during.start);
    let Some(all_faults) = faults.reduce(u64::saturating_add) else {
        expect!(reported == 0.0, "an outage of {reported} s without a fault");
        return Ok(());
    };
    // It takes a reply to show that a node is back, and a group may be slow to ask for one.
    let is_dense = |group: &ObservedGroup| {
        case.nodes == 1
            && matches!(group.traffic, Traffic::Increments)
            && group.plan.schedule.mean_rate().is_none()
    };
    if reported.is_finite() && groups.len() == 1 && is_dense(&groups[0]) {
        let most = all_faults.saturating_add(2 * (MARGIN + case.latency));
        expect!(reported * 1e9 <= most as f64, "an outage of {reported} s");
    }
    Ok(())
}

/// Whether the run must meet the limit, or `None` if either verdict could be right.
fn is_met(
    limit: &Requirement,
    case: &Case,
    record: &Record,
    group: &ObservedGroup,
    groups: &[ObservedGroup],
) -> Option<bool> {
    let ledger = &group.measured.ledger;
    let is_calm = case.faults.is_empty();
    match limit.metric {
        Metric::Outage => {
            let wait = longest_wait(case, record);
            let is_still_out = record.run.total.status == Status::Failed
                && record
                    .run
                    .total
                    .outages
                    .iter()
                    .any(|outage| !outage.recovered);
            let is_watchful = |group: &ObservedGroup| {
                matches!(group.traffic, Traffic::Increments)
                    && group
                        .plan
                        .schedule
                        .mean_rate()
                        .is_none_or(|rate| rate > 60.0)
            };
            if is_still_out || (wait >= SHORTEST_OUTAGE && wait as f64 > limit.limit + MS as f64) {
                Some(false)
            } else {
                (is_calm && groups.iter().any(is_watchful)).then_some(true)
            }
        }
        Metric::ErrorCount if group.failed() as f64 >= limit.limit => Some(false),
        Metric::ErrorCount => is_calm.then_some(true),
        Metric::Percentile(percentile) => {
            let in_time = |request: &&&Request| {
                request
                    .answered
                    .is_some_and(|at| ((at - request.received) as f64) < limit.limit)
            };
            // An operation may also have waited before it was sent, so these are the most that can have been in time.
            let most = group.requests.iter().filter(in_time).count() as u64;
            let percentile = percentile as u64;
            if ledger.due * (100 - percentile) < 100 || most * 100 < ledger.due * percentile {
                Some(false)
            } else {
                (is_calm
                    && most == ledger.due
                    && limit.limit >= (5 * SECOND) as f64
                    && group.plan.schedule.mean_rate().is_none())
                .then_some(true)
            }
        }
        _ => unreachable!("no other limit is drawn"),
    }
}
