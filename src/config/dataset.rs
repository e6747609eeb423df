//! Fits the settings of data files and vectors to the commands that use them.

use crate::dataset::Datasets;
use crate::error::Result;
use crate::plan::dataset::Vectors;
use crate::plan::line::Input;
use crate::plan::requirement::Metric;
use crate::plan::{Dataset, Plan, Span, Streams};
use crate::plan::{Group, Prepare, Schedule, Warmup};

/// `plans` are the tests that one set of settings gives, each of one group. `seed` is the user's.
pub fn fit(plans: &mut [Plan], seed: Option<u64>, datasets: &Datasets) -> Result<()> {
    let any_measures_recall = plans.iter().any(|plan| plan.groups[0].measures_recall());
    let any_searches = plans.iter().any(|plan| plan.groups[0].needs_vector_set());
    for plan in plans {
        let group = &mut plan.groups[0];
        group.data.dataset = in_use(group, seed);
        if any_measures_recall && !group.measures_recall() {
            group
                .requirements
                .retain(|limit| limit.metric != Metric::Recall);
        }
        if group.builds_vector_set() {
            add_each_once(plan, any_searches, datasets)?;
        }
    }
    Ok(())
}

/// Only what its commands use, so that one file can serve some tests or groups and not others.
fn in_use(group: &Group, seed: Option<u64>) -> Dataset {
    let (given, has_set) = (group.data.dataset.clone(), group.uses(Input::VectorSet));
    let has_vectors = has_set || group.uses(Input::Vector) || group.uses(Input::Query);
    let has_table = !group.columns().is_empty() || (group.uses(Input::Row) && !has_vectors);
    let scores = group.measures_recall();
    let mut vectors = given.vectors.or(has_set.then_some(Vectors::USUAL));
    if let Some(Vectors::Generated { seed: own, .. }) = &mut vectors {
        own.get_or_insert(seed.unwrap_or(0));
    }
    let has_vectors = has_vectors || (group.uses(Input::Row) && given.file.is_none());
    Dataset {
        file: given.file.filter(|_| has_table),
        order: given
            .order
            .filter(|_| (has_table || has_vectors) && !group.builds_vector_set()),
        rows: given.rows.filter(|_| has_table || has_vectors),
        vectors: vectors.filter(|_| has_vectors),
        queries: given.queries.filter(|_| has_vectors),
        hold_out: given.hold_out.filter(|_| has_vectors),
        neighbours: given.neighbours.filter(|_| scores),
        top: given.top.filter(|_| scores || group.uses(Input::Top)),
        ef: given.ef.filter(|_| group.uses(Input::Ef)),
        index: if has_set {
            given.index
        } else {
            Default::default()
        },
        recall_prefix: given.recall_prefix.filter(|_| scores),
    }
}

/// A second VADD of a vector is an update, which costs something else. A search needs them all, so
/// before one the run's length and pace are the search's alone.
fn add_each_once(plan: &mut Plan, is_searched: bool, datasets: &Datasets) -> Result<()> {
    let group = &mut plan.groups[0];
    let count = datasets
        .vectors(&group.data.dataset)?
        .map_or(0, |data| data.indexed() as u64);
    if is_searched {
        plan.warmup = Warmup::default();
        if group.schedule.is_paced() {
            group.schedule = Schedule::ClosedLoop;
        }
        group.load.requests = None;
        group.load.duration = None;
        group.load.connections_profile = None;
        group.load.linger = Span::ZERO;
        group.data.streams = Streams::Shared;
    }
    if group.profiles().next().is_none() {
        group.load.requests.get_or_insert(count);
    }
    group.prepare.set(Prepare::Prefill, false);
    Ok(())
}
