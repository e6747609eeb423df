//! Finds which of the machine's CPUs share a physical core, an L3 cache and a NUMA node.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// A physical core.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Core {
    pub numa_node: usize,
    /// The core's L3 cache, by the lowest number among the CPUs that share it.
    pub cache: usize,
    /// The core's hardware threads that this process may use. There is at least one.
    pub cpus: Vec<usize>,
}

/// The physical cores that this process may use, in the order of their NUMA nodes, their caches and their numbers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CpuLayout {
    pub cores: Vec<Core>,
}

impl CpuLayout {
    pub fn of_this_machine() -> CpuLayout {
        CpuLayout::read(Path::new("/"), &allowed_cpus())
    }

    /// Reads the layout of these CPUs from the sysfs under `root`. Where the kernel does not tell, each CPU is taken
    /// to be a core, each socket to have one cache, and the machine to have one socket and one NUMA node.
    pub fn read(root: &Path, cpus: &[usize]) -> CpuLayout {
        let mut cores: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for &cpu in cpus {
            let folder = cpu_folder(root, cpu);
            let core = lowest_listed(&folder.join("topology/thread_siblings_list"));
            let socket = || lowest_listed(&folder.join("topology/core_siblings_list"));
            let place = (
                numa_node(&folder).unwrap_or(0),
                l3_cache(&folder).or_else(socket).unwrap_or(0),
                core.unwrap_or(cpu),
            );
            cores.entry(place).or_default().push(cpu);
        }
        let core = |((numa_node, cache, _), cpus)| Core {
            numa_node,
            cache,
            cpus,
        };
        CpuLayout {
            cores: cores.into_iter().map(core).collect(),
        }
    }

    /// The cores of each NUMA node.
    pub fn numa_nodes(&self) -> impl Iterator<Item = &[Core]> {
        self.cores.chunk_by(|a, b| a.numa_node == b.numa_node)
    }
}

/// The folder in which the sysfs under `root` describes one CPU.
pub fn cpu_folder(root: &Path, cpu: usize) -> PathBuf {
    root.join(format!("sys/devices/system/cpu/cpu{cpu}"))
}

/// The first number in a file that lists CPUs, as in `0-7,128-135`.
fn lowest_listed(file: &Path) -> Option<usize> {
    let list = fs::read_to_string(file).ok()?;
    list.trim().split([',', '-']).next()?.parse().ok()
}

fn numa_node(cpu_folder: &Path) -> Option<usize> {
    let mut entries = fs::read_dir(cpu_folder).ok()?.flatten();
    entries.find_map(|entry| {
        entry
            .file_name()
            .to_str()?
            .strip_prefix("node")?
            .parse()
            .ok()
    })
}

fn l3_cache(cpu_folder: &Path) -> Option<usize> {
    let is_l3 =
        |cache: &PathBuf| fs::read_to_string(cache.join("level")).is_ok_and(|it| it.trim() == "3");
    let entries = fs::read_dir(cpu_folder.join("cache")).ok()?.flatten();
    let cache = entries.map(|entry| entry.path()).find(is_l3)?;
    lowest_listed(&cache.join("shared_cpu_list"))
}

/// The numbers of the CPUs that this process may use.
#[cfg(target_os = "linux")]
pub fn allowed_cpus() -> Vec<usize> {
    use rustix::thread::{CpuSet, sched_getaffinity};
    let allowed = sched_getaffinity(None).unwrap_or_default();
    (0..CpuSet::MAX_CPU)
        .filter(|&cpu| allowed.is_set(cpu))
        .collect()
}

/// Lists no CPUs, as only Linux can pin a thread to one.
#[cfg(not(target_os = "linux"))]
pub fn allowed_cpus() -> Vec<usize> {
    Vec::new()
}
