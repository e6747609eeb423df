//! Finds the processes that `--profile` is to sample.

use super::contexts::Contexts;
use crate::error::{Result, usage};
use crate::plan::CpuSampling;
use crate::plan::setting::{PROFILE, SPAWN};
use crate::profiler::{self, Binaries, Profiler};
use crate::system::scheduler;
use crate::target::spawn::Spawned;
use crate::target::watch::Watch;

/// Refuses a plan that asks for a profile which its servers could not give. Call it before anything changes them.
pub fn check(contexts: &Contexts, spawned: Option<&Spawned>, binaries: &Binaries) -> Result<()> {
    match contexts.run.plan.sampling {
        CpuSampling::Off => Ok(()),
        _ => profiler::check(&processes(contexts, spawned)?, binaries),
    }
}

/// Attaches a profiler to the servers, if the plan is to be sampled.
pub fn attach(
    contexts: &Contexts,
    spawned: Option<&Spawned>,
    binaries: &Binaries,
) -> Result<Option<Profiler>> {
    let attach = |period| Profiler::attach(&processes(contexts, spawned)?, period, binaries);
    contexts.run.plan.sampling.period().map(attach).transpose()
}

/// The process of each node that takes load.
fn processes(contexts: &Contexts, spawned: Option<&Spawned>) -> Result<Vec<u32>> {
    let run = &contexts.run;
    let samples = Watch::new(run.servers.clone(), run.clock.clone()).snapshot();
    let mut processes = Vec::new();
    for node in contexts.nodes() {
        let sample = samples.get(node).and_then(Option::as_ref);
        let node = &run.topology().nodes[node];
        let address = &node.address;
        match (sample.and_then(|it| it.process_id()), spawned) {
            (Some(process), _) => processes.push(process),
            _ if !node.endpoint.is_local() => {
                return Err(usage!(
                    "{PROFILE} samples a server on this machine, and {address} is not a local address; run respbench on the \
                     server's machine and give it 127.0.0.1, or start a copy here with {SPAWN}"
                ));
            }
            _ if sample.is_some_and(|it| it.reports_process) => {
                return Err(usage!(
                    "{PROFILE} cannot find the process of {address}, which seems to be in a container or behind a tunnel; \
                     run respbench beside it, or give {SPAWN} the server's own program"
                ));
            }
            (None, Some(spawned)) if run.plan.target.spawn.is_some() => {
                return Ok(innermost_processes(spawned));
            }
            (None, _) => {
                return Err(usage!(
                    "{PROFILE} cannot find the process of {address}, which was not asked for it or does not tell it in INFO; \
                     let respbench start the server with {SPAWN}"
                ));
            }
        }
    }
    Ok(processes)
}

/// The spawned processes that have no children, which leaves out any script that only starts a server.
fn innermost_processes(spawned: &Spawned) -> Vec<u32> {
    let group = spawned.process_group();
    let stats = scheduler::processes().filter_map(|id| Some((id, scheduler::stat_of(id)?)));
    let members: Vec<_> = stats
        .filter(|(id, stat)| stat.group == group && *id != group)
        .collect();
    let is_childless = |id: &u32| members.iter().all(|(_, stat)| stat.parent != *id);
    members
        .iter()
        .map(|&(id, _)| id)
        .filter(is_childless)
        .collect()
}
