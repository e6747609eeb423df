//! Sorts saved runs into tests, and refuses those that are not parts of one run.

use std::collections::BTreeMap;

use serde_json::Value;

use super::SavedPart;
use crate::error::{Result, usage};
use crate::plan::setting::{JSON, PART};
use crate::plan::{Io, Plan};
use crate::results::saved::SavedPlan;
use crate::results::{Ledger, Run};

/// Far above any real count, and low enough that adding two cannot overflow.
const LARGEST_TOTAL: u128 = 1 << 60;

/// The parts of each test, by part number.
pub fn group_by_test(inputs: &[SavedPart]) -> Result<Vec<Vec<&Run>>> {
    if let Some(input) = inputs.iter().find(|input| is_experiment(input)) {
        return Err(usage!(
            "{} is the result of an experiment, not a part; merge joins results of respbench run {PART}",
            input.origin
        ));
    }
    let tests = inputs
        .iter()
        .map(|input| input.result.runs.len())
        .max()
        .unwrap_or(0);
    if tests == 0 {
        return Err(usage!(
            "there is no run to merge; save each part with {JSON}"
        ));
    }
    (0..tests).map(|test| parts_of(inputs, test)).collect()
}

fn is_experiment(input: &SavedPart) -> bool {
    let result = &input.result;
    let has_answer =
        result.sweep.is_some() || result.search.is_some() || result.explanation.is_some();
    has_answer || !result.comparisons.is_empty()
}

fn parts_of(inputs: &[SavedPart], test: usize) -> Result<Vec<&Run>> {
    let mut found: Vec<(&Run, &str)> = inputs
        .iter()
        .filter_map(|input| Some((input.result.runs.get(test)?, &*input.origin)))
        .collect();
    found.sort_by_key(|&(run, origin)| (run.plan.local_part(), origin));
    let (first, first_origin) = found[0];
    let expected = shared_settings(&first.plan);
    let part_count = first.plan.local_part().of;
    for (&(previous, previous_origin), &(run, origin)) in found.iter().zip(&found[1..]) {
        let part = run.plan.local_part();
        if let Some(difference) = first_difference(&expected, &shared_settings(&run.plan)) {
            return Err(usage!(
                "{first_origin} and {origin} ran different plans: {difference}; \
                 merge only parts that were given the same flags"
            ));
        }
        if let Some(input) = differing_input(previous, run) {
            return Err(usage!(
                "{previous_origin} and {origin} read different {input} under one name; give every part a copy of the same file"
            ));
        }
        if part.of != part_count {
            return Err(usage!(
                "{first_origin} is part {} but {origin} is part {part}, so they come from different plans; \
                 merge only the parts of one run, all at once",
                first.plan.local_part()
            ));
        }
        if part == previous.plan.local_part() {
            let fix = match part_count {
                1 => {
                    format!("each is a whole run, so divide the run with {PART} 1/2 and {PART} 2/2")
                }
                _ => "give each part once".into(),
            };
            return Err(usage!(
                "duplicate part {part}, in {previous_origin} and {origin}; {fix}"
            ));
        }
    }
    let total: u128 = found
        .iter()
        .map(|(run, _)| sum_of_counts(&run.total.ledger))
        .sum();
    if total > LARGEST_TOTAL {
        return Err(usage!(
            "the counts of {} are impossibly large; a result is damaged",
            first.name
        ));
    }
    if let Some((_, origin)) = found.iter().find(|(run, _)| !run.total.ledger.balances()) {
        return Err(usage!(
            "the ledger in {origin} does not balance; the result is damaged"
        ));
    }
    Ok(found.into_iter().map(|(run, _)| run).collect())
}

/// Names the kind of file whose contents differed between two parts. A part saved without digests is taken to match.
fn differing_input(first: &Run, second: &Run) -> Option<&'static str> {
    let differ = |a: Option<&String>, b: Option<&String>| a.zip(b).is_some_and(|(a, b)| a != b);
    for (ours, theirs) in first.groups().zip(second.groups()) {
        let [a, b] = [ours, theirs].map(|group| group.figures.replay.as_ref()?.digest.as_ref());
        if differ(a, b) {
            return Some("recordings");
        }
        let [a, b] = [ours, theirs].map(|group| group.figures.dataset.as_ref()?.digest.as_ref());
        if differ(a, b) {
            return Some("data or vectors");
        }
    }
    None
}

fn sum_of_counts(ledger: &Ledger) -> u128 {
    let Ledger {
        due,
        ok,
        errors,
        lost,
        unsent,
        retries,
        hits,
        misses,
        aborted,
        commands,
    } = *ledger;
    let counts = [due, ok, errors, lost, unsent, retries, aborted, commands];
    counts
        .into_iter()
        .chain(hits)
        .chain(misses)
        .map(u128::from)
        .sum()
}

/// Every setting by its path, less those that belong to one machine or one part.
fn shared_settings(plan: &Plan) -> BTreeMap<String, Value> {
    let mut plan = plan.clone();
    plan.part = None;
    plan.start_at = None;
    plan.seeds_mut().for_each(|seed| *seed = 0);
    for load in plan.loads_mut() {
        load.threads = None;
        load.io = Io::Auto;
        load.cpus.clear();
    }
    if let Some(tls) = &mut plan.target.tls {
        (tls.cacert, tls.cacertdir, tls.cert, tls.key) = (None, None, None, None);
    }
    if plan.target.is_private() {
        plan.target.addresses.clear();
    }
    let mut settings = BTreeMap::new();
    flatten(
        "",
        serde_json::to_value(SavedPlan::from(&plan)).unwrap_or_default(),
        &mut settings,
    );
    settings
}

/// Adds each scalar within `value` to `into`, under its dotted path.
pub fn flatten(path: &str, value: Value, into: &mut BTreeMap<String, Value>) {
    match value {
        Value::Object(fields) => {
            for (name, value) in fields {
                flatten(&format!("{path}.{name}"), value, into);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.into_iter().enumerate() {
                flatten(&format!("{path}[{index}]"), item, into);
            }
        }
        Value::Null => {}
        leaf => drop(into.insert(path.trim_start_matches('.').into(), leaf)),
    }
}

fn first_difference(
    ours: &BTreeMap<String, Value>,
    theirs: &BTreeMap<String, Value>,
) -> Option<String> {
    let path = ours
        .keys()
        .chain(theirs.keys())
        .find(|&path| ours.get(path) != theirs.get(path))?;
    let shown = |value: Option<&Value>| {
        value.map_or("unset".into(), |it| format!("{:.80}", it.to_string()))
    };
    Some(format!(
        "{path} is {} in one and {} in the other",
        shown(ours.get(path)),
        shown(theirs.get(path))
    ))
}
