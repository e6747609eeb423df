//! Decides which of a machine's CPUs the generator and the servers get.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::demand::Demand;
use crate::system::cpu_layout::{Core, CpuLayout};

/// The numbers of the CPUs that the generator and the servers are each pinned to.
pub(super) struct CpuSplit {
    /// The generator's threads take these in order, so one CPU of each core comes before any sibling.
    pub generator: Vec<usize>,
    pub servers: Vec<usize>,
}

/// Returns `None` if there is not a CPU for each busy thread of the generator and of the servers.
pub(super) fn place(layout: &CpuLayout, demand: &Demand) -> Option<CpuSplit> {
    let mut placement = on_own_cores(layout, demand).or_else(|| on_siblings(layout, demand))?;
    placement.servers.sort_unstable();
    Some(placement)
}

/// Places the two sides on a machine that has a physical core for each busy thread.
fn on_own_cores(layout: &CpuLayout, demand: &Demand) -> Option<CpuSplit> {
    let cores = &layout.cores;
    let for_generator = demand.generators_share(cores.len())?;
    // Siblings stand in for spare cores, so that those do not spread the busy threads over another cache.
    let cpus_per_core = cores.iter().map(|core| core.cpus.len()).min()?;
    let for_servers = (demand.server_wants().div_ceil(cpus_per_core))
        .clamp(demand.server_threads, cores.len() - for_generator);
    let (generator, busy) = divide(layout, for_generator, for_servers)?;

    let is_near = |core: &Core| busy.iter().any(|other| cache_of(other) == cache_of(core));
    let mut servers = without(cores, &generator);
    let server_cpus = if demand.has_unknown_threads {
        usize::MAX
    } else {
        servers.retain(|core| is_near(core));
        servers.len().max(demand.server_wants())
    };
    // The generator takes siblings only if it could otherwise be the limit.
    let generator_cpus = if generator.len() <= demand.server_threads {
        demand.generator_wants
    } else {
        generator.len()
    };
    Some(CpuSplit {
        generator: spread(generator, generator_cpus),
        servers: spread(servers, server_cpus),
    })
}

/// Places the two sides on a machine on which busy threads must share physical cores. A core is split between the
/// sides only if no other division gives each thread a CPU.
fn on_siblings(layout: &CpuLayout, demand: &Demand) -> Option<CpuSplit> {
    let cpus_of = |cores: &[Core]| -> Vec<usize> {
        cores.iter().flat_map(|core| core.cpus.clone()).collect()
    };
    let mut cpus = cpus_of(&layout.cores);
    let share = demand.generators_share(cpus.len())?;
    let enough = demand.generator_needs..=cpus.len() - demand.server_threads;
    let between_cores = (1..layout.cores.len())
        .map(|count| layout.cores.split_at(count))
        .filter(|(generator, _)| enough.contains(&cpus_of(generator).len()))
        .min_by_key(|(generator, _)| cpus_of(generator).len().abs_diff(share));
    Some(match between_cores {
        Some((generator, servers)) => CpuSplit {
            generator: spread(generator.iter().collect(), usize::MAX),
            servers: cpus_of(servers),
        },
        None => CpuSplit {
            servers: cpus.split_off(share),
            generator: cpus,
        },
    })
}

/// Picks the cores of the generator and of the servers. It tries each NUMA node and the whole machine, with either side
/// choosing first, and keeps the division that spans the fewest NUMA nodes, and then the fewest caches.
fn divide(
    layout: &CpuLayout,
    for_generator: usize,
    for_servers: usize,
) -> Option<(Vec<&Core>, Vec<&Core>)> {
    let pools = layout.numa_nodes().chain([&layout.cores[..]]);
    let divisions = pools
        .filter(|pool| pool.len() >= for_generator + for_servers)
        .flat_map(|pool| {
            let (servers, generator) = pick_in_turn(pool, for_servers, for_generator);
            [
                pick_in_turn(pool, for_generator, for_servers),
                (generator, servers),
            ]
        });
    divisions.min_by_key(|(generator, servers)| {
        let numa_nodes = |cores: &[&Core]| distinct(cores, |core| core.numa_node);
        (
            numa_nodes(servers),
            numa_nodes(generator),
            numa_nodes(&[&generator[..], &servers[..]].concat()),
            distinct(servers, cache_of),
            distinct(generator, cache_of),
        )
    })
}

fn pick_in_turn(pool: &[Core], first: usize, second: usize) -> (Vec<&Core>, Vec<&Core>) {
    let first = pick(&Vec::from_iter(pool), first);
    let second = pick(&without(pool, &first), second);
    (first, second)
}

/// Picks `count` cores from the largest NUMA nodes, and within each from the largest caches.
fn pick<'a>(free: &[&'a Core], count: usize) -> Vec<&'a Core> {
    let numa_nodes = largest_first(free, |core| core.numa_node).into_iter();
    let caches = numa_nodes.flat_map(|cores| largest_first(cores, |core| core.cache));
    caches.flatten().copied().take(count).collect()
}

/// Cuts the cores into those that have a key in common, and puts the largest such set first.
fn largest_first<'a, 'b>(cores: &'b [&'a Core], key: fn(&Core) -> usize) -> Vec<&'b [&'a Core]> {
    let mut sets: Vec<_> = cores.chunk_by(|a, b| key(a) == key(b)).collect();
    sets.sort_by_key(|set| Reverse(set.len()));
    sets
}

fn without<'a>(cores: &'a [Core], taken: &[&Core]) -> Vec<&'a Core> {
    cores.iter().filter(|core| !taken.contains(core)).collect()
}

/// A cache that several NUMA nodes share counts once for each.
fn cache_of(core: &Core) -> (usize, usize) {
    (core.numa_node, core.cache)
}

fn distinct<T: Ord>(cores: &[&Core], key: fn(&Core) -> T) -> usize {
    BTreeSet::from_iter(cores.iter().map(|core| key(core))).len()
}

/// Lists up to `most` CPUs of these cores: the first of each, then the second of each, and so on.
fn spread(cores: Vec<&Core>, most: usize) -> Vec<usize> {
    let ranked = cores.iter().flat_map(|core| core.cpus.iter().enumerate());
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort_by_key(|&(rank, _)| rank);
    ranked.into_iter().map(|(_, &cpu)| cpu).take(most).collect()
}
