//! What a run of several loads must report, worked out from its plan, its recording and the servers' log.

use crate::plan::GroupPlan;
use crate::results::Measured;
use std::collections::HashMap;

use super::mixed::{Case, Record, Traffic};
use super::recordings::Recording;
use super::servers::Request;
use super::{MS, SECOND};
use crate::analysis::gate;
use crate::error::Exit;
use crate::plan::Requirement;
use crate::plan::requirement::Metric;
use crate::results::Status;
use crate::results::figures::Gate;

/// The manual calls a wait an outage from this length on.
const SHORTEST_OUTAGE: u64 = 100 * MS;
/// A server ends the wait of a command that blocks on a timer that ticks this often.
const SERVER_TICK: u64 = 100 * MS;
/// Covers the longest wait between two attempts to connect.
const MARGIN: u64 = 150 * MS;

/// One load, with what the run and the servers say of it.
struct Seen<'a> {
    plan: GroupPlan<'a>,
    traffic: Traffic<'a>,
    run: Measured<'a>,
    requests: Vec<&'a Request>,
}

impl Seen<'_> {
    fn answered(&self) -> u64 {
        self.requests
            .iter()
            .filter(|request| request.answered.is_some())
            .count() as u64
    }

    fn failed(&self) -> u64 {
        self.run.ledger.errors + self.requests.len() as u64 - self.answered()
    }
}

/// Returns the run's exit code, once all that it rests on has been checked.
pub(super) fn check(case: &Case, record: &Record) -> Result<Exit, String> {
    let loads: Vec<_> = (case
        .plan
        .group_plans()
        .zip(&case.traffic)
        .zip(record.run.groups()))
    .map(|((plan, &traffic), run)| Seen {
        plan,
        traffic,
        run,
        requests: record
            .requests
            .iter()
            .filter(|request| traffic.has_sent(request))
            .collect(),
    })
    .collect();
    let explained: usize = loads.iter().map(|load| load.requests.len()).sum();
    expect!(
        explained == record.requests.len(),
        "the servers got what no load may send"
    );
    for load in &loads {
        check_ledger(load)?;
        if let Traffic::Replay(recording, speed) = load.traffic {
            check_replay(case, record, load, recording, speed)?;
        }
    }
    expect!(
        record.run.total.ledger.ok == loads.iter().map(Seen::answered).sum::<u64>(),
        "the total is not the sum of the groups"
    );
    check_outage(case, record, &loads)?;
    let mut are_all_met = true;
    for load in &loads {
        for limit in &load.plan.requirements {
            let gate = verdict_on(limit, load, record)
                .ok_or(format!("{limit} of {} was not judged", load.plan.name()))?;
            let expected = is_met(limit, case, record, load, &loads);
            expect!(
                expected.is_none_or(|met| met == gate.met),
                "{limit} of {} must be {expected:?}",
                load.plan.name()
            );
            are_all_met &= gate.met;
        }
    }
    let exit = gate::exit_for(std::slice::from_ref(&record.run));
    // A limit on outages makes the run a drill, in which a fault may lose operations.
    let is_drill = case.plan.limits(|metric| metric == Metric::Outage) && !case.faults.is_empty();
    let is_allowed = |load: &Seen| {
        load.plan.limits(Metric::is_errors) || (is_drill && load.run.ledger.errors == 0)
    };
    let has_unallowed_failures = loads
        .iter()
        .any(|load| load.failed() > 0 && !is_allowed(load));
    let is_right = match exit {
        Exit::Success => are_all_met && !has_unallowed_failures,
        Exit::GateFailed => !are_all_met && !has_unallowed_failures,
        _ => has_unallowed_failures || !case.faults.is_empty(),
    };
    expect!(is_right, "exit {exit:?}");
    Ok(exit)
}

fn verdict_on<'a>(limit: &Requirement, load: &Seen, record: &'a Record) -> Option<&'a Gate> {
    record.run.total.requirements.iter().find(|gate| {
        gate.requirement == limit.to_string()
            && gate
                .group
                .as_ref()
                .is_none_or(|group| *group == load.plan.name())
    })
}

fn check_ledger(load: &Seen) -> Result<(), String> {
    let (ledger, sent, name) = (
        &load.run.ledger,
        load.requests.len() as u64,
        load.plan.name(),
    );
    expect!(
        (ledger.ok, ledger.lost) == (load.answered(), sent - load.answered()),
        "the servers answered {} of {sent} of {name}",
        load.answered()
    );
    expect!(
        ledger.due == sent + ledger.errors + ledger.unsent,
        "the ledger of {name} does not balance"
    );
    expect!(
        ledger.errors == 0 || matches!(load.traffic, Traffic::Replay(..)),
        "{name} has errors"
    );
    Ok(())
}

/// Each operation is sent once, whole, in its client's order and on time. One that a cluster cannot take is an error.
fn check_replay(
    case: &Case,
    record: &Record,
    load: &Seen,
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
    for request in &load.requests {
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
    let (ledger, duration) = (&load.run.ledger, load.plan.load.duration.unwrap().0);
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

/// The longest that a fault kept any load waiting beyond what a sound server takes.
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
        // Only chance decides whether another load asks the same node while a command blocks there. Alone, that command
        // shows what is later than a server's timer allows each command of a pipeline.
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

/// An outage is never invented, nor made much longer than it was.
fn check_outage(case: &Case, record: &Record, loads: &[Seen]) -> Result<(), String> {
    let reported = record.run.longest_outage();
    let faults = case
        .faults
        .iter()
        .map(|fault| fault.during.end - fault.during.start);
    let Some(all_faults) = faults.reduce(u64::saturating_add) else {
        expect!(reported == 0.0, "an outage of {reported} s without a fault");
        return Ok(());
    };
    // It takes a reply to show that a node is back, and a load may be slow to ask for one.
    let is_dense = |load: &Seen| {
        case.nodes == 1
            && matches!(load.traffic, Traffic::Increments)
            && load.plan.schedule.mean_rate().is_none()
    };
    if reported.is_finite() && loads.len() == 1 && is_dense(&loads[0]) {
        let most = all_faults.saturating_add(2 * (MARGIN + case.latency));
        expect!(reported * 1e9 <= most as f64, "an outage of {reported} s");
    }
    Ok(())
}

/// Whether the limit must be met, if only one verdict is right.
fn is_met(
    limit: &Requirement,
    case: &Case,
    record: &Record,
    load: &Seen,
    loads: &[Seen],
) -> Option<bool> {
    let (ledger, is_calm) = (&load.run.ledger, case.faults.is_empty());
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
            let is_watchful = |load: &Seen| {
                matches!(load.traffic, Traffic::Increments)
                    && load
                        .plan
                        .schedule
                        .mean_rate()
                        .is_none_or(|rate| rate > 60.0)
            };
            if is_still_out || (wait >= SHORTEST_OUTAGE && wait as f64 > limit.limit + MS as f64) {
                Some(false)
            } else {
                (is_calm && loads.iter().any(is_watchful)).then_some(true)
            }
        }
        Metric::ErrorCount if load.failed() as f64 >= limit.limit => Some(false),
        Metric::ErrorCount => is_calm.then_some(true),
        Metric::Percentile(percentile) => {
            let in_time = |request: &&&Request| {
                request
                    .answered
                    .is_some_and(|at| ((at - request.received) as f64) < limit.limit)
            };
            // An operation may also have waited before it was sent, so these are the most that can have been in time.
            let most = load.requests.iter().filter(in_time).count() as u64;
            let percentile = percentile as u64;
            if ledger.due * (100 - percentile) < 100 || most * 100 < ledger.due * percentile {
                Some(false)
            } else {
                (is_calm
                    && most == ledger.due
                    && limit.limit >= (5 * SECOND) as f64
                    && load.plan.schedule.mean_rate().is_none())
                .then_some(true)
            }
        }
        _ => unreachable!("no other limit is drawn"),
    }
}
