//! What a run must report, worked out from its plan and the servers' log with none of the engine's code.

use super::servers::{NodeFault, Request};
use super::{Case, MS, Record, SECOND};
use crate::analysis::gate;
use crate::error::Exit;
use crate::plan::requirement::Metric;
use crate::plan::{Arrivals, Group, Plan};
use crate::results::Status;

/// An allowance for the longest wait between two attempts to connect.
const MARGIN: u64 = 150 * MS;

/// The share of the plan's work that falls to the simulated part (process) of the run.
struct Asked {
    requests: Option<u64>,
    duration: Option<u64>,
    /// The rate of all the parts together, this part's index, and the number of parts.
    rate: Option<(u64, u64, u64)>,
    is_even: bool,
}

impl Asked {
    fn of(plan: &Plan) -> Asked {
        let Group { load, schedule, .. } = &plan.groups[0];
        let (index, parts) = plan.part.map_or((0, 1), |part| {
            (u64::from(part.number - 1), u64::from(part.of))
        });
        Asked {
            requests: load.requests.map(|all| (all + parts - 1 - index) / parts),
            duration: load.duration.map(|span| span.0),
            rate: schedule.mean_rate().map(|rate| (rate as u64, index, parts)),
            is_even: schedule.is_paced() && schedule.arrivals() == Arrivals::Constant,
        }
    }

    /// When this part's operations fall due, if they are evenly spaced.
    fn arrivals(&self) -> Vec<u64> {
        let Some((rate, index, parts)) = self.rate else {
            return Vec::new();
        };
        let times = (0..self.requests.unwrap_or(u64::MAX))
            .map(|number| (number * parts + index) * SECOND / rate);
        times
            .take_while(|&at| self.duration.is_none_or(|duration| at < duration))
            .collect()
    }
}

/// Checks the run against the servers' log. Returns the expected exit code, if only one is right.
pub(super) fn check(case: &Case, record: &Record) -> Result<Option<Exit>, String> {
    let asked = Asked::of(&case.plan);
    check_ledger(case, record)?;
    check_due(case, record, &asked)?;
    check_time(record, &asked)?;
    let (actual, expected) = (
        gate::exit_for(std::slice::from_ref(&record.run)),
        exit(case, record, &asked),
    );
    expect!(
        expected.is_none_or(|expected| expected == actual),
        "exit {actual:?}, not {expected:?}"
    );
    Ok(expected)
}

fn successes(record: &Record) -> u64 {
    record
        .requests
        .iter()
        .filter(|request| request.answered.is_some())
        .count() as u64
}

fn check_ledger(case: &Case, record: &Record) -> Result<(), String> {
    let (ledger, sent, ok) = (
        &record.run.total.ledger,
        record.requests.len() as u64,
        successes(record),
    );
    expect!(
        (ledger.ok, ledger.errors, ledger.lost) == (ok, 0, sent - ok),
        "the servers answered {ok} of {sent}"
    );
    expect!(
        ledger.due == sent + ledger.unsent,
        "the ledger does not balance"
    );
    let in_timeline = record
        .run
        .total
        .timeline
        .iter()
        .fold((0, 0, 0), |(ok, lost, unsent), second| {
            (ok + second.ok, lost + second.lost, unsent + second.unsent)
        });
    expect!(
        in_timeline == (ledger.ok, ledger.lost, ledger.unsent),
        "the timeline holds {in_timeline:?}"
    );

    let mut changes: Vec<_> = record
        .requests
        .iter()
        .flat_map(|request| [(request.received, 1), (request.ended, -1)])
        .collect();
    changes.sort_unstable();
    let most = changes
        .iter()
        .fold((0, 0), |(now, most), (_, change)| {
            (now + change, i64::max(most, now + change))
        })
        .1;
    expect!(
        most as u64 <= record.connections * u64::from(case.plan.groups[0].load.pipeline),
        "{most} were in flight"
    );
    Ok(())
}

fn check_due(case: &Case, record: &Record, asked: &Asked) -> Result<(), String> {
    let (run, due) = (&record.run, record.run.total.ledger.due);
    let was_cut_short = run
        .total
        .failure
        .as_ref()
        .is_some_and(|cause| !cause.contains("still out") && !cause.contains("fell due"));
    expect!(
        asked.requests.is_none_or(|requests| due <= requests),
        "more fell due than were asked for"
    );
    expect!(
        was_cut_short || asked.duration.is_some() || Some(due) == asked.requests,
        "the count was not reached"
    );
    let arrivals = asked.arrivals();
    match asked.rate {
        Some(_) if asked.is_even && !was_cut_short => {
            expect!(due == arrivals.len() as u64, "{} fell due", arrivals.len())
        }
        Some(_) if asked.is_even => {
            let first_fault = case
                .faults
                .iter()
                .map(|fault| fault.during.start)
                .min()
                .unwrap_or(u64::MAX);
            let surely = arrivals
                .iter()
                .filter(|&&at| record.start + at < first_fault)
                .count();
            expect!(
                (surely..=arrivals.len()).contains(&(due as usize)),
                "{surely} to {} fell due",
                arrivals.len()
            );
        }
        Some(_) => {
            let mean = arrivals.len() as f64;
            expect!(
                was_cut_short || (due as f64 - mean).abs() <= 6.0 * mean.sqrt() + 6.0,
                "about {mean} fell due"
            );
        }
        None => expect!(
            run.total.ledger.unsent == 0 || (case.nodes > 1 && !case.faults.is_empty()),
            "nothing held them back"
        ),
    }
    let has_room = arrivals
        .windows(2)
        .all(|pair| pair[1] - pair[0] > case.latency);
    if asked.is_even && has_room && case.faults.is_empty() {
        let mut sends: Vec<_> = record
            .requests
            .iter()
            .map(|request| request.received - record.start)
            .collect();
        sends.sort_unstable();
        let is_punctual = sends.len() == arrivals.len()
            && sends
                .iter()
                .zip(&arrivals)
                .all(|(sent, due)| sent.abs_diff(*due) <= 1);
        expect!(
            is_punctual,
            "they were sent at {sends:?}, not at {arrivals:?}"
        );
    }
    Ok(())
}

fn check_time(record: &Record, asked: &Asked) -> Result<(), String> {
    let run = &record.run;
    let Some((seconds, throughput)) = run.total.seconds.zip(run.total.ops_per_second) else {
        expect!(run.total.ledger.due == 0, "operations fell due in no time");
        return Ok(());
    };
    expect!(
        (throughput * seconds - successes(record) as f64).abs() < 1e-6,
        "throughput times time is not the successes"
    );
    let latest = |time: fn(&Request) -> Option<u64>| {
        record
            .requests
            .iter()
            .filter_map(time)
            .max()
            .map_or(0, |at| at - record.start)
    };
    let (last_reply, last_end) = (
        latest(|request| request.answered),
        latest(|request| Some(request.ended)),
    );
    let (measured, duration) = (
        (seconds * 1e9).round() as u64,
        asked.duration.unwrap_or(u64::MAX),
    );
    let at_least = last_end.min(duration).max(last_reply);
    expect!(
        (at_least..=duration.max(last_reply)).contains(&measured),
        "{measured} ns were measured, not {at_least} or more"
    );
    let was_given_up = run.total.status == Status::Failed && asked.requests.is_none();
    if was_given_up
        || run.total.status == Status::Complete
        || run
            .total
            .failure
            .as_ref()
            .is_some_and(|cause| cause.contains("still out"))
    {
        let intervals = asked
            .rate
            .filter(|_| asked.is_even)
            .map_or(0, |(rate, _, parts)| {
                run.total.ledger.due * parts * SECOND / rate
            });
        let expected = match asked.requests == Some(run.total.ledger.due) {
            true => at_least.max(intervals.min(duration)),
            false => duration.max(last_reply),
        };
        // The log does not show when unsent operations were given up.
        let is_exact = run.total.ledger.unsent == 0 && run.total.outages.is_empty()
            || asked.requests.is_none();
        expect!(
            measured + 2 >= expected && (!is_exact || measured <= expected + 2),
            "{measured} ns were measured, not {expected}"
        );
    }
    Ok(())
}

fn exit(case: &Case, record: &Record, asked: &Asked) -> Option<Exit> {
    let plan = &case.plan;
    let ledger = &record.run.total.ledger;
    let (ok, lost) = (
        successes(record),
        record.requests.len() as u64 - successes(record),
    );
    let seconds = record.run.total.seconds.unwrap_or(0.0);
    let end = record.start + (seconds * 1e9) as u64;
    if ledger.due == 0 {
        return plan.part.is_none().then_some(Exit::Failed);
    }
    let last_end = record
        .requests
        .iter()
        .map(|request| request.ended)
        .fold(end, u64::max);
    let faults: Vec<_> = case
        .faults
        .iter()
        .filter(|fault| fault.during.start <= last_end + MARGIN)
        .collect();
    let on_node = |fault: &NodeFault| {
        let node = fault.node;
        record
            .requests
            .iter()
            .filter(move |request| request.node == node)
    };
    // Awaiting one node's late replies lengthens the run, but asks nothing more of the others.
    let scheduled = asked
        .requests
        .and(asked.arrivals().last().copied())
        .or(asked.duration);
    let load_end = scheduled.map_or(end, |length| end.min(record.start + length));
    let is_out_at_end = |fault: &&NodeFault| {
        let has_shown = match fault.is_kill {
            true => {
                fault.during.start + MARGIN < load_end
                    && (asked.requests.is_none() || asked.is_even)
            }
            false => {
                on_node(fault).any(|request| request.received > fault.during.start)
                    && !case.faults.iter().any(|other| other.is_kill)
            }
        };
        has_shown && fault.during.end > end + 20 * SECOND
    };
    let limit = |is_wanted: fn(Metric) -> bool| {
        plan.groups[0]
            .requirements
            .iter()
            .find(|gate| is_wanted(gate.metric))
            .map(|gate| gate.limit)
    };
    let allowance = limit(|metric| metric == Metric::ErrorCount);
    if faults.iter().any(is_out_at_end) || (lost > 0 && allowance.is_none()) {
        return Some(Exit::Failed);
    }
    // A run survives one short fault that comes well after the first answer and well before the end.
    let is_survived = |fault: &&NodeFault| {
        let during = &fault.during;
        let is_brief = during.end - during.start + 2 * MARGIN < plan.groups[0].load.timeout.0;
        is_brief
            && during.end + 2 * MARGIN < end
            && on_node(fault).any(|request| request.answered.is_some_and(|at| at < during.start))
    };
    if faults.len() > 1
        || !faults.iter().all(is_survived)
        || (ledger.unsent > 0 && !faults.is_empty())
    {
        return None;
    }
    let least_rate = limit(|metric| metric == Metric::Ops).filter(|_| plan.part.is_none());
    let breaks_gate = allowance.is_some_and(|most| lost as f64 >= most)
        || least_rate.is_some_and(|least| ok as f64 / seconds <= least);
    Some(if breaks_gate {
        Exit::GateFailed
    } else if ok == 0 {
        Exit::Failed
    } else {
        Exit::Success
    })
}
