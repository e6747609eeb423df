//! Fits the settings of data files and vectors to the commands that use them.

use crate::dataset::VectorData;
use crate::plan::dataset::Vectors;
use crate::plan::line::Input;
use crate::plan::requirement::Metric;
use crate::plan::{Arrivals, Dataset, Plan, Span, Streams, Workload};

/// `plans` are the tests that one set of settings gives. `seed` is the user's.
pub fn fit(plans: &mut [Plan], seed: Option<u64>) -> Result<(), String> {
    let any_measures_recall = plans.iter().any(|plan| plan.workload.measures_recall());
    let any_searches = plans.iter().any(|plan| plan.workload.needs_vector_set());
    for plan in plans {
        plan.workload.dataset = in_use(&plan.workload, seed);
        if any_measures_recall && !plan.workload.measures_recall() {
            plan.requirements
                .retain(|limit| limit.metric != Metric::Recall);
        }
        if plan.workload.builds_vector_set() {
            add_each_once(plan, any_searches)?;
        }
    }
    Ok(())
}

/// Only what its commands use, so that one file can serve some tests or groups and not others.
fn in_use(workload: &Workload, seed: Option<u64>) -> Dataset {
    let (given, has_set) = (workload.dataset.clone(), workload.uses(Input::VectorSet));
    let has_vectors = has_set || workload.uses(Input::Vector) || workload.uses(Input::Query);
    let has_table = !workload.columns().is_empty() || (workload.uses(Input::Row) && !has_vectors);
    let scores = workload.measures_recall();
    let mut vectors = given.vectors.or(has_set.then_some(Vectors::USUAL));
    if let Some(Vectors::Generated { seed: own, .. }) = &mut vectors {
        own.get_or_insert(seed.unwrap_or(0));
    }
    let has_vectors = has_vectors || (workload.uses(Input::Row) && given.file.is_none());
    Dataset {
        file: given.file.filter(|_| has_table),
        order: given
            .order
            .filter(|_| (has_table || has_vectors) && !workload.builds_vector_set()),
        rows: given.rows.filter(|_| has_table || has_vectors),
        vectors: vectors.filter(|_| has_vectors),
        queries: given.queries.filter(|_| has_vectors),
        hold_out: given.hold_out.filter(|_| has_vectors),
        neighbours: given.neighbours.filter(|_| scores),
        top: given.top.filter(|_| scores || workload.uses(Input::Top)),
        ef: given.ef.filter(|_| workload.uses(Input::Ef)),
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
fn add_each_once(plan: &mut Plan, is_searched: bool) -> Result<(), String> {
    let count = VectorData::of(&plan.workload.dataset)?.map_or(0, |data| data.indexed() as u64);
    let load = &mut plan.load;
    if is_searched {
        (load.requests, load.duration, load.arrivals) = (None, None, Arrivals::Constant);
        (load.rate, load.rate_profile, load.connections_profile) = (None, None, None);
        load.linger = Span::ZERO;
        load.set_warmup(Some(Span::ZERO));
        plan.workload.streams = Streams::Shared;
    }
    if load.profiles().next().is_none() {
        load.requests.get_or_insert(count);
    }
    plan.workload.prefill = false;
    Ok(())
}
