use std::collections::BTreeSet;
use std::fs;

use tempfile::TempDir;

use super::Cores;
use super::machines::{ALTRA, EPYC, Machine, XEON};
use crate::plan::units::{cpu_list, cpu_ranges};
use crate::plan::{Plan, Spawn};
use crate::system::cpu_layout::{CpuLayout, cpu_folder};
use crate::system::source::Pipes;

fn plan(command: &str) -> Plan {
    let mut plan = Plan::default();
    plan.target.spawn = Some(Spawn {
        command: command.into(),
        ..Spawn::default()
    });
    plan
}

fn with_io_threads(count: usize) -> Plan {
    plan(&format!("redis-server --io-threads {count}"))
}

fn changed(change: impl FnOnce(&mut Plan)) -> Plan {
    let mut plan = plan("redis-server");
    change(&mut plan);
    plan
}

/// The CPUs of the generator and of the server for a plain Redis that is compared with `other`.
fn cpus(layout: &CpuLayout, other: &Plan) -> (Vec<usize>, Vec<usize>) {
    let mut first = plan("redis-server");
    if let Some(cores) = Cores::among([&first, other].into_iter(), layout, &Pipes::default()) {
        cores.give_to(&mut first);
    }
    (
        first.groups.remove(0).load.cpus,
        first.target.spawn.unwrap().cpus,
    )
}

/// Writes the generator's CPUs, and then the server's.
fn placed(layout: &CpuLayout, other: &Plan) -> String {
    match cpus(layout, other) {
        (generator, servers) if generator.is_empty() && servers.is_empty() => "unpinned".into(),
        (generator, servers) => format!("{} | {}", cpu_ranges(&generator), cpu_ranges(&servers)),
    }
}

/// A machine whose sysfs tells nothing.
fn plain(count: usize) -> CpuLayout {
    CpuLayout::read(TempDir::new().unwrap().path(), &Vec::from_iter(0..count))
}

/// A virtual machine whose siblings have neighbouring numbers.
fn with_siblings(cpus: usize) -> CpuLayout {
    let machine = Machine {
        cpus,
        core: |cpu| cpu / 2,
        ..ALTRA
    };
    machine.layout()
}

#[test]
fn the_generator_gets_what_its_busiest_side_needs_and_servers_the_rest() {
    let redis = plan("redis-server");
    assert_eq!(placed(&plain(3), &redis), "0 | 1,2");
    assert_eq!(placed(&plain(4), &redis), "0,1 | 2,3");
    assert_eq!(placed(&plain(12), &redis), "0-3 | 4-11");
    let three = changed(|plan| plan.groups[0].load.threads = Some(3));
    assert_eq!(placed(&plain(4), &three), "0-2 | 3");
}

#[test]
fn two_cpus_are_divided_alike_whatever_they_share() {
    let apart = Machine { cpus: 2, ..XEON };
    for layout in [plain(2), with_siblings(2), apart.layout()] {
        for command in ["redis-server", "memcached", "kvrocks --port {port}"] {
            assert_eq!(placed(&layout, &plan(command)), "0 | 1");
        }
        assert_eq!(placed(&layout, &with_io_threads(2)), "unpinned");
    }
}

#[test]
fn each_node_and_each_of_its_threads_has_a_core_or_nothing_is_pinned() {
    let nodes = changed(|plan| plan.target.spawn.as_mut().unwrap().nodes = 3);
    for other in [nodes, with_io_threads(3)] {
        assert_eq!(placed(&plain(4), &other), "0 | 1-3");
        assert_eq!(placed(&plain(3), &other), "unpinned");
    }
}

#[test]
fn no_side_is_pinned_unless_all_can_be() {
    let cases = [
        (0, plan("redis-server")),
        (1, plan("redis-server")),
        (2, changed(|plan| plan.groups[0].load.threads = Some(2))),
        (4, changed(|plan| plan.groups[0].load.cpus = vec![1])),
        (4, changed(|plan| plan.target.spawn = None)),
        (4, with_io_threads(usize::MAX)),
    ];
    for (count, other) in cases {
        assert_eq!(placed(&plain(count), &other), "unpinned");
    }
}

#[test]
fn several_groups_leave_a_server_its_spare_cores() {
    let groups = changed(|plan| plan.groups = vec![plan.groups[0].clone(); 3]);
    assert_eq!(placed(&plain(8), &groups), "0-4 | 5-7");
    assert_eq!(placed(&plain(32), &groups), "0-11 | 12-31");
}

#[test]
fn a_xeon_keeps_both_sides_on_one_socket_until_each_needs_its_own() {
    let xeon = XEON.layout();
    assert_eq!(
        placed(&xeon, &with_io_threads(1)),
        "0,2,4,6 | 8,10,12,14,16,18,20,22"
    );
    assert_eq!(
        placed(&xeon, &with_io_threads(8)),
        "0,2,4,6,8,10,12,14 | 1,3,5,7,9,11,13,15,17,19,21,23"
    );
}

#[test]
fn an_epyc_gives_each_side_the_fewest_caches() {
    let epyc = EPYC.layout();
    assert_eq!(placed(&epyc, &with_io_threads(1)), "0-3 | 8-15");
    assert_eq!(placed(&epyc, &with_io_threads(8)), "0-7 | 8-15,136,137");
    assert_eq!(placed(&epyc, &with_io_threads(12)), "0-11 | 16-31");
    assert_eq!(placed(&epyc, &with_io_threads(24)), "0-23 | 32-55,160,161");
}

#[test]
fn an_arm_server_gives_the_generator_a_core_for_each_of_the_servers_threads() {
    let altra = ALTRA.layout();
    assert_eq!(placed(&altra, &with_io_threads(1)), "0-3 | 4-63");
    assert_eq!(placed(&altra, &plan("memcached -t 16")), "0-15 | 16-63");
    assert_eq!(placed(&altra, &with_io_threads(48)), "0-15 | 16-63");
}

#[test]
fn a_cpuset_is_divided_along_the_caches_that_it_cuts_through() {
    let within = |list| EPYC.layout_of(&cpu_list(list).unwrap());
    let redis = plan("redis-server");
    assert_eq!(placed(&within("5-11,133-139"), &redis), "8-11 | 5-7");
    assert_eq!(placed(&within("30-43"), &redis), "32-35 | 36-39");
    assert_eq!(placed(&within("4,5,132,133"), &redis), "4,132 | 5,133");
}

#[test]
fn a_server_whose_threads_are_unknown_gets_half_the_machine() {
    let epyc = EPYC.layout();
    for command in [
        "dragonfly --port {port}",
        "memcached",
        "keydb-server",
        "redis-server --loadmodule search.so",
    ] {
        assert_eq!(placed(&epyc, &plan(command)), "0-63 | 64-127,192-255");
    }
    let mut few = plan("memcached");
    few.groups[0].load.threads = Some(2);
    assert_eq!(placed(&epyc, &few), "0-3 | 4-127,132-255");
}

#[test]
fn a_core_is_split_between_the_sides_only_as_a_last_resort() {
    let small = with_siblings(8);
    assert_eq!(placed(&small, &with_io_threads(1)), "0,2 | 4-6");
    assert_eq!(placed(&small, &with_io_threads(5)), "0,1 | 2-7");
    assert_eq!(placed(&small, &with_io_threads(7)), "0 | 1-7");
    assert_eq!(cpus(&small, &with_io_threads(4)).0, [0, 2, 1, 3]);
}

#[test]
fn every_number_of_threads_is_placed_by_the_same_rules() {
    for machine in [XEON, EPYC, ALTRA] {
        let layout = machine.layout();
        let all = |part: fn(usize) -> usize, cpus: &[usize]| -> BTreeSet<usize> {
            cpus.iter().map(|&cpu| part(cpu)).collect()
        };
        let every_cpu = Vec::from_iter(0..machine.cpus);
        let cores = all(machine.core, &every_cpu).len();
        for threads in 1..machine.cpus - 1 {
            let (generator, servers) = cpus(&layout, &with_io_threads(threads));
            let case = format!("{threads} threads: {generator:?} and {servers:?}");
            let [of_generator, of_servers] = [&generator, &servers].map(|it| all(machine.core, it));
            assert!(!generator.is_empty() && servers.len() >= threads, "{case}");
            assert!(of_generator.is_disjoint(&of_servers), "{case}");
            assert!(of_servers.len() >= threads || threads >= cores, "{case}");
            if 2 * threads + 2 > cores {
                continue;
            }
            assert_eq!(of_generator.len(), threads.max(4), "{case}");
            assert_eq!(generator.len(), of_generator.len(), "{case}");
            assert!(servers.len() >= threads + 2, "{case}");
            for part in [machine.cache, machine.numa_node] {
                let size = cores / all(part, &every_cpu).len();
                if threads <= size {
                    assert_eq!(all(part, &generator).len(), 1, "{case}");
                    assert_eq!(all(part, &servers).len(), 1, "{case}");
                }
            }
        }
    }
}

#[test]
fn a_socket_stands_in_for_a_cache_that_the_kernel_does_not_list() {
    let machine = Machine { cpus: 16, ..ALTRA };
    let root = machine.write_sysfs();
    for cpu in 0..16 {
        let folder = cpu_folder(root.path(), cpu);
        fs::remove_dir_all(folder.join("cache/index3")).unwrap();
        fs::remove_dir(folder.join("node0")).unwrap();
        let socket = if cpu < 8 { "0-7\n" } else { "8-15\n" };
        fs::write(folder.join("topology/core_siblings_list"), socket).unwrap();
    }
    let layout = CpuLayout::read(root.path(), &Vec::from_iter(0..16));
    assert_eq!(placed(&layout, &plan("redis-server")), "0-3 | 8-15");
}
