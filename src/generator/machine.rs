//! The machine that generates the load: what it is, its cores, and its limit on open files.

use std::path::Path;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::GroupContext;
use crate::error::{Result, failed, usage};
use crate::plan::setting::{CONNECTIONS, CPUS};
use crate::plan::{Group, Plan};
use crate::results::figures::Environment;
use crate::system::{cpu_layout, tuning};

/// Files that a run needs besides its load connections.
const SPARE_FILES: u64 = 64;
/// The most threads that are chosen by default, unless there are more nodes or an experiment has set more cores
/// aside. One thread keeps a single-threaded server busy, and a few more cover a threaded one.
pub const DEFAULT_THREADS: usize = 4;
/// A thread with fewer connections than this would mostly wait.
const CONNECTIONS_PER_THREAD: usize = 8;
/// The fewest connections that a thread gets when an experiment has set many cores aside. With two, the thread can send
/// on one while it awaits a reply on the other.
const FEWEST_CONNECTIONS_PER_THREAD: usize = 2;
pub const RATE_PER_THREAD: f64 = 50_000.0;

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Describes this machine, with the settings of the cores that the plan runs on.
pub fn describe(plan: &Plan) -> Environment {
    let root = Path::new("/");
    let cpus = pinned_cpus(plan).unwrap_or_else(cpu_layout::allowed_cpus);
    let system = rustix::system::uname();
    let text = |field: &std::ffi::CStr| field.to_string_lossy().into_owned();
    Environment {
        respbench: env!("CARGO_PKG_VERSION").into(),
        unoptimised: cfg!(debug_assertions),
        hostname: text(system.nodename()),
        os: format!(
            "{} {} {}",
            text(system.sysname()),
            text(system.release()),
            text(system.machine())
        ),
        cpu: cpu_model(),
        cores: cores() as u32,
        governor: tuning::governor(root, &cpus),
        turbo: tuning::turbo(root, &cpus),
        huge_pages: tuning::huge_pages(root),
        address_randomisation: tuning::address_randomisation(root),
        ..Environment::default()
    }
}

/// The CPUs of the plan's groups and of its spawned servers. Returns `None` unless all of those are pinned.
fn pinned_cpus(plan: &Plan) -> Option<Vec<usize>> {
    let of_groups = plan.groups.iter().map(|group| &group.load.cpus[..]);
    let of_servers = plan.target.spawn.iter().map(|spawn| &spawn.cpus[..]);
    let lists: Vec<_> = of_groups.chain(of_servers).collect();
    let all_are_pinned = lists.iter().all(|cpus| !cpus.is_empty());
    all_are_pinned.then(|| lists.concat())
}

#[cfg(target_os = "linux")]
fn cpu_model() -> Option<String> {
    use std::io::BufRead;
    let lines = std::io::BufReader::new(std::fs::File::open("/proc/cpuinfo").ok()?).lines();
    lines
        .map_while(std::io::Result::ok)
        .find_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1.into()))
}

#[cfg(not(target_os = "linux"))]
fn cpu_model() -> Option<String> {
    let output = std::process::Command::new("sysctl")
        .args(["-n", "machdep.cpu.brand_string"])
        .output()
        .ok()?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned()).filter(|name| !name.is_empty())
}

/// How many threads a group gets: the number asked for, or else as many as help while leaving each local server a core.
pub fn threads(context: &GroupContext) -> usize {
    let load = &context.group.load;
    let nodes = context.nodes().len();
    let connections = context.plan().local_connections() as usize;
    let groups = context.run.plan.groups.len();
    let threads = match (load.threads, load.cpus.len()) {
        (Some(threads), _) => threads as usize,
        (None, pinned @ 1..) if !load.cpus_are_chosen => {
            (pinned / groups).min(connections / nodes).max(1)
        }
        (None, pinned) => {
            let unpinned = |free: usize| (free / groups).min(DEFAULT_THREADS.max(nodes));
            let for_cores = match pinned {
                0 if context.topology().is_local() => unpinned(cores().saturating_sub(nodes)),
                0 => unpinned(cores()),
                // A container's quota may be less than the cores that it sees.
                chosen => share_of_chosen_cores(&context.run.plan, chosen.min(cores())),
            };
            let highest = context.group.schedule.highest_rate();
            let for_rate = highest.map_or(usize::MAX, |rate| {
                (rate / f64::from(context.part().of) / RATE_PER_THREAD).ceil() as usize
            });
            // More cores than the default are set aside only for servers with many threads, and all are needed then.
            let per_thread = if pinned > 0 && for_cores > DEFAULT_THREADS {
                FEWEST_CONNECTIONS_PER_THREAD
            } else {
                CONNECTIONS_PER_THREAD
            };
            let for_connections = connections / nodes.max(per_thread);
            for_cores.min(for_rate).min(for_connections).max(1)
        }
    };
    // Each thread keeps a connection to every node, even in the stage with the fewest connections.
    let Some(profile) = &load.connections_profile else {
        return threads;
    };
    let fewest = context.part().share(profile.fewest_in_use() as u64) as usize;
    threads.min(fewest / nodes).max(1)
}

/// How many of the cores that an experiment chose go to each group or companion that gives no number of threads. They
/// share what is left by those that give one, and by groups whose rate takes a single thread.
fn share_of_chosen_cores(plan: &Plan, chosen: usize) -> usize {
    let (mut left, mut sharers) = (chosen, 0);
    let companions: Vec<_> = plan.groups.iter().filter_map(Group::companion).collect();
    for group in plan.groups.iter().chain(&companions) {
        let rate = group.schedule.highest_rate();
        match group.load.threads {
            Some(threads) => left = left.saturating_sub(threads as usize),
            None if rate.is_some_and(|rate| rate <= RATE_PER_THREAD) => {
                left = left.saturating_sub(1)
            }
            None => sharers += 1,
        }
    }
    left / sharers.max(1)
}

/// How many sockets and other files a group holds open.
pub fn files_needed(context: &GroupContext) -> u64 {
    let threads = threads(context);
    let all_nodes = context.topology().nodes.len();
    // Each of a library's clients connects to every node.
    let sockets_per_client =
        if context.group.generator.clients().is_some() || context.listens_everywhere() {
            all_nodes as u64
        } else {
            1
        };
    let sockets = (u64::from(context.group.load.connections) * sockets_per_client)
        .max((threads * context.nodes().len()) as u64);
    // An embedded server holds the other end of each socket in this process.
    let ends = 1 + u64::from(context.target.embedded.is_some());
    sockets * ends + 2 * (threads + all_nodes) as u64
}

/// An upper bound on `files_needed` from the plan alone. Only a large cluster needs more.
pub fn most_files_needed(plan: &Plan) -> u64 {
    2 * u64::from(plan.total_load().connections) + SPARE_FILES
}

/// Raises the soft limit on open files if these sockets need it.
pub fn allow_files(sockets: u64) -> Result<()> {
    let needed = sockets + SPARE_FILES;
    let limit = getrlimit(Resource::Nofile);
    if limit.current.is_none_or(|current| current >= needed) {
        return Ok(());
    }
    let maximum = limit.maximum.map(|maximum| maximum.max(needed));
    setrlimit(Resource::Nofile, Rlimit { current: Some(needed), maximum }).map_err(|_| {
        failed!(
            "these connections need {needed} open files, and the hard limit is {}; raise it with ulimit -n {needed} as root, \
             in /etc/security/limits.conf or in the service's LimitNOFILE, or lower {CONNECTIONS}",
            limit.maximum.or(limit.current).unwrap_or(0)
        )
    })
}

#[cfg(target_os = "linux")]
pub fn pin(cpu: usize) -> std::io::Result<()> {
    let mut set = rustix::thread::CpuSet::new();
    set.set(cpu);
    Ok(rustix::thread::sched_setaffinity(None, &set)?)
}

#[cfg(not(target_os = "linux"))]
pub fn pin(_cpu: usize) -> std::io::Result<()> {
    Err(std::io::Error::other("pinning needs Linux"))
}

/// Checks that a thread can be pinned to each of these cores. It uses a temporary thread, so that the caller stays
/// unpinned.
pub fn check_cpus(cpus: &[usize]) -> Result<()> {
    if cpus.is_empty() {
        return Ok(());
    }
    let refused = std::thread::scope(|scope| {
        scope
            .spawn(|| cpus.iter().find_map(|&cpu| Some((cpu, pin(cpu).err()?))))
            .join()
    });
    match refused {
        Ok(Some((cpu, cause))) => Err(usage!(
            "{CPUS}: cannot run on core {cpu} ({cause}); name cores that this process may use"
        )),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{Receivers, Schedule, Spawn, Subscribers};

    #[test]
    fn the_chosen_cores_are_all_used_and_none_twice() {
        let mut plan = Plan::default();
        assert_eq!(share_of_chosen_cores(&plan, 16), 16);
        plan.groups[0].receivers = Some(Receivers::Subscribers(Subscribers::default()));
        assert_eq!(share_of_chosen_cores(&plan, 16), 8);
        plan.groups.resize(3, Group::default());
        plan.groups[1].load.threads = Some(3);
        plan.groups[2].schedule = Schedule::constant(100.0);
        assert_eq!(share_of_chosen_cores(&plan, 16), 6);
    }

    #[test]
    fn a_run_may_use_any_core_unless_its_generator_and_its_servers_are_pinned() {
        let mut plan = Plan::default();
        assert_eq!(pinned_cpus(&plan), None);
        plan.groups[0].load.cpus = vec![2];
        assert_eq!(pinned_cpus(&plan), Some(vec![2]));
        plan.target.spawn = Some(Spawn::default());
        assert_eq!(pinned_cpus(&plan), None);
        plan.target.spawn.as_mut().unwrap().cpus = vec![5];
        assert_eq!(pinned_cpus(&plan), Some(vec![2, 5]));
    }
}
