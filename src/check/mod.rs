//! Tells whether recorded traffic would work on other servers. It is played in order and untimed on a baseline and on
//! each candidate, and their replies and their data afterwards are compared.

mod data;
mod findings;
mod judge;
mod keys;
mod operation;
mod outcome;
mod play;
mod sameness;
mod side;

use self::findings::Findings;
use self::keys::KeyHistory;
use self::sameness::Sameness;
use self::side::{PreparedSide, Side};
use crate::engine::Inputs;
use crate::error::{Error, Result, failed, usage};

use crate::plan::setting::{REPLAY, SPAWN};
use crate::plan::{Group, Plan, Protocol};
use crate::results::check::Check;
use crate::results::progress::announce;
use crate::results::{Ledger, Observer, Phase, ResultFile};
use crate::system::Interrupt;

/// The most sides, with the baseline.
const MAX_SIDES: usize = 32;

pub fn not_one_recording() -> Error {
    usage!("check plays one recording, and no other load; give it with {REPLAY} FILE")
}

/// Refuses sides that cannot be checked against each other.
fn validate(sides: &[(String, Plan)]) -> Result<()> {
    let files = |plan: &Plan| {
        plan.unnamed_group()
            .and_then(Group::replay)
            .map(|replay| replay.files.clone())
    };
    let (_, baseline) = &sides[0];
    if sides.len() > MAX_SIDES {
        return Err(usage!(
            "there are more than {MAX_SIDES} sides, which is the limit"
        ));
    }
    for (index, (_, plan)) in sides.iter().enumerate() {
        let is_same_server = |(_, other): &(String, Plan)| {
            !plan.target.is_private()
                && !other.target.is_private()
                && plan.target.shares_address_with(&other.target)
        };
        let fault = if files(plan).is_none() {
            return Err(not_one_recording());
        } else if files(plan) != files(baseline) || plan.snapshot() != baseline.snapshot() {
            "the sides must have the same recording and snapshot; give those outside the sides"
                .into()
        } else if plan.target.protocol == Protocol::Memcache {
            "check compares servers that speak RESP, and memcached does not".into()
        } else if plan.has_requirements()
            || !plan.events.is_empty()
            || !plan.drill.is_empty()
            || plan.simulates_network()
        {
            "check is untimed, and has no limits, events, faults or simulated network; use respbench compare for those"
                .into()
        } else if sides[..index].iter().any(is_same_server) {
            format!("two sides are the same server; give each its own, as with {SPAWN}")
        } else {
            continue;
        };
        return Err(Error::Usage(fault));
    }
    Ok(())
}

/// Checks each side against the first. `shows_values` lets the findings hold the user's data.
pub fn run(
    sides: &[(String, Plan)],
    shows_values: bool,
    inputs: &Inputs,
    interrupt: &Interrupt,
    observer: &mut dyn Observer,
) -> Result<ResultFile> {
    validate(sides)?;
    let sameness = Sameness::from_now();
    let mut prepared = Vec::new();
    for (name, plan) in sides {
        prepared.push(PreparedSide::new(name, plan, inputs, interrupt, observer)?);
    }
    announce(&sides[0].1, Phase::Check, observer);
    let (check, ledgers) = compare(&prepared, sameness, shows_values).map_err(|cause| {
        let death = prepared.iter().find_map(PreparedSide::death);
        death.map_or(cause.clone(), |death| failed!("{cause}\n{death}"))
    })?;
    let runs = prepared
        .into_iter()
        .zip(ledgers)
        .map(|(side, ledger)| side.into_run(ledger));
    Ok(ResultFile {
        check: Some(check),
        ..ResultFile::new(runs.collect())
    })
}

/// Returns the answer, and how each side's operations ended.
fn compare(
    prepared: &[PreparedSide],
    mut sameness: Sameness,
    shows_values: bool,
) -> Result<(Check, Vec<Ledger>)> {
    let baseline = &prepared[0];
    sameness.has_scripts = baseline
        .survey()
        .kinds
        .all
        .iter()
        .any(|kind| kind.runs_script());
    let mut sides = prepared
        .iter()
        .map(|side| Side::connect(side, baseline))
        .collect::<Result<Vec<_>>>()?;
    let mut findings = Findings::new(prepared, shows_values);
    let mut keys = KeyHistory::default();
    let mut check = Check {
        baseline: baseline.name.clone(),
        snapshot_gaps: baseline.snapshot_gaps().iter().map(|gap| gap.count).sum(),
        ..Check::default()
    };
    for (index, side) in sides.iter().enumerate() {
        keys.add_incomplete(index, &side.prepared.incomplete_keys);
    }

    play::play(&mut sides, &mut keys, &mut findings, sameness, &mut check)?;
    data::compare(&mut sides, &keys, &mut findings, sameness, &mut check)?;
    for (index, side) in sides.iter().enumerate() {
        side.refuse_evictions()?;
        if index > 0 {
            findings.add_snapshot_gaps(index, side.prepared, baseline);
        }
        check.shards.extend(side.shards());
    }
    check.hottest_keys = keys.hottest();
    for side in &prepared[1..] {
        check.notes.extend(side.note_on_version(baseline)?);
    }
    check.notes.extend(baseline.survey().notes.iter().cloned());
    (check.candidates, check.findings) = findings.finish();
    Ok((check, sides.iter().map(|side| side.ledger).collect()))
}
