//! Fits the settings of data files and vectors to the commands that use them.

use crate::dataset::Datasets;
use crate::error::Result;
use crate::plan::dataset::Vectors;
use crate::plan::line::DataPlaceholder;
use crate::plan::requirement::Metric;
use crate::plan::{Dataset, Group, Plan, Prepare, Schedule, Span, Streams, Warmup};

/// Adjusts each plan's dataset settings to its commands. `plans` come from one set of settings and have one group
/// each. `seed` is the value of `--seed`, if it was given.
pub fn fit(plans: &mut [Plan], seed: Option<u64>, datasets: &Datasets) -> Result<()> {
    let any_measures_recall = plans.iter().any(|plan| plan.groups[0].measures_recall());
    let any_searches = plans.iter().any(|plan| plan.groups[0].needs_vector_set());
    for plan in plans {
        let group = &mut plan.groups[0];
        group.data.dataset = used_settings(group, seed);
        if any_measures_recall && !group.measures_recall() {
            group
                .requirements
                .retain(|limit| limit.metric != Metric::Recall);
        }
        if group.builds_vector_set() {
            add_each_vector_once(plan, any_searches, datasets)?;
        }
    }
    Ok(())
}

/// Returns the dataset settings that the group's commands use. The others are cleared, so that one file can serve
/// some tests or groups and not others.
fn used_settings(group: &Group, seed: Option<u64>) -> Dataset {
    let given = group.data.dataset.clone();
    let has_vector_set = group.uses(DataPlaceholder::VectorSet);
    let names_vectors =
        has_vector_set || group.uses(DataPlaceholder::Vector) || group.uses(DataPlaceholder::Query);
    let has_table =
        !group.columns().is_empty() || (group.uses(DataPlaceholder::Row) && !names_vectors);
    let has_vectors = names_vectors || (group.uses(DataPlaceholder::Row) && given.file.is_none());
    let has_rows = has_table || has_vectors;
    let measures_recall = group.measures_recall();
    let mut vectors = given.vectors.or(has_vector_set.then_some(Vectors::DEFAULT));
    if let Some(Vectors::Generated {
        seed: vector_seed, ..
    }) = &mut vectors
    {
        vector_seed.get_or_insert(seed.unwrap_or(0));
    }
    Dataset {
        file: keep_if(has_table, given.file),
        order: keep_if(has_rows && !group.builds_vector_set(), given.order),
        rows: keep_if(has_rows, given.rows),
        vectors: keep_if(has_vectors, vectors),
        queries: keep_if(has_vectors, given.queries),
        hold_out: keep_if(has_vectors, given.hold_out),
        neighbours: keep_if(measures_recall, given.neighbours),
        top: keep_if(
            measures_recall || group.uses(DataPlaceholder::Top),
            given.top,
        ),
        ef: keep_if(group.uses(DataPlaceholder::Ef), given.ef),
        index: keep_if(has_vector_set, given.index),
        recall_prefix: keep_if(measures_recall, given.recall_prefix),
    }
}

fn keep_if<T: Default>(is_used: bool, setting: T) -> T {
    if is_used { setting } else { T::default() }
}

/// By default, makes a VADD test add each vector once, since adding it again is an update with a different cost. If
/// a search follows (`is_searched`), it needs every vector, so the user's length and rate apply to the search only.
fn add_each_vector_once(plan: &mut Plan, is_searched: bool, datasets: &Datasets) -> Result<()> {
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
