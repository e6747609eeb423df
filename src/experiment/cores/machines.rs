//! The layouts of real machines, for tests. Each is written out as a sysfs, and read back from there.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::system::cpu_layout::{CpuLayout, cpu_folder};

/// Says which core, L3 cache and NUMA node each CPU belongs to.
pub struct Machine {
    pub cpus: usize,
    pub core: fn(usize) -> usize,
    pub cache: fn(usize) -> usize,
    pub numa_node: fn(usize) -> usize,
}

/// Two Xeon Gold 6126 of 12 cores each, from the output of `lscpu` in a report to the inxi project. It lists the even
/// CPUs on one NUMA node and the odd ones on the other. It does not list siblings or caches, so those are assumed: Linux
/// numbers siblings half the machine apart, and such a Xeon has one L3 cache.
pub const XEON: Machine = Machine {
    cpus: 48,
    core: |cpu| cpu % 24,
    cache: |cpu| cpu % 2,
    numa_node: |cpu| cpu % 2,
};

/// Two EPYC 7T83 of 64 cores each, from the output of `lscpu` and the sysfs files in plantegg's published comparison of
/// processors. There `0,128` share a core, `0-7,128-135` an L3 cache, and `0-31,128-159` the first of four NUMA nodes.
pub const EPYC: Machine = Machine {
    cpus: 256,
    core: |cpu| cpu % 128,
    cache: |cpu| cpu % 128 / 8,
    numa_node: |cpu| cpu % 128 / 32,
};

/// An Ampere Altra on Azure, from the output of `lscpu` in a report to the archspec project. It has 64 ARM cores without
/// SMT, on one NUMA node and with 32 MiB of L3 cache, which is taken to be one cache.
pub const ALTRA: Machine = Machine {
    cpus: 64,
    core: |cpu| cpu,
    cache: |_| 0,
    numa_node: |_| 0,
};

impl Machine {
    pub fn write_sysfs(&self) -> TempDir {
        let root = TempDir::new().unwrap();
        let write = |file: PathBuf, text: String| {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text + "\n").unwrap();
        };
        for cpu in 0..self.cpus {
            let sharing = |part: fn(usize) -> usize| {
                list((0..self.cpus).filter(|&other| part(other) == part(cpu)))
            };
            let folder = cpu_folder(root.path(), cpu);
            write(
                folder.join("topology/thread_siblings_list"),
                sharing(self.core),
            );
            for (level, part) in [(2, self.core), (3, self.cache)] {
                let cache = folder.join(format!("cache/index{level}"));
                write(cache.join("level"), level.to_string());
                write(cache.join("shared_cpu_list"), sharing(part));
            }
            fs::create_dir(folder.join(format!("node{}", (self.numa_node)(cpu)))).unwrap();
        }
        root
    }

    pub fn layout(&self) -> CpuLayout {
        self.layout_of(&Vec::from_iter(0..self.cpus))
    }

    /// The layout that a process sees if it may use only these CPUs.
    pub fn layout_of(&self, allowed: &[usize]) -> CpuLayout {
        CpuLayout::read(self.write_sysfs().path(), allowed)
    }
}

fn list(cpus: impl Iterator<Item = usize>) -> String {
    crate::plan::units::cpu_ranges(&Vec::from_iter(cpus))
}
