//! The kernel's account of threads and processes: how long each has run, and has waited for a core.
//!
//! Only Linux gives it. Elsewhere, and for a process that has ended or is hidden, each function returns nothing.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use crate::plan::Span;

const CGROUPS: &str = "/sys/fs/cgroup";

/// A thread, by the id of its process and its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Thread {
    pub process: u32,
    pub id: u32,
}

/// A thread's running totals.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct ThreadTimes {
    pub running: Span,
    /// The time that the thread was ready to run and had no core.
    pub waiting: Span,
}

/// Some fields of proc_pid_stat(5).
#[derive(Debug, Clone)]
pub struct Stat {
    pub name: String,
    /// The letter for what the thread is doing: `R` if it can run, `D` if it waits for a disk, and `T` if a signal has
    /// stopped it.
    pub state: char,
    pub parent: u32,
    pub group: u32,
    /// The page faults of the children that have ended and been waited for. Every such child adds some.
    pub faults_of_children: u64,
    /// The CPU time, in clock ticks.
    pub ticks: u64,
    /// The resident memory of the whole process, in pages.
    pub resident_pages: u64,
    /// Whether children that end vanish at once, and leave no trace in `faults_of_children`.
    pub ignores_children: bool,
    /// The core that the thread last ran on.
    pub core: u32,
}

fn read_times(path: &str) -> Option<ThreadTimes> {
    let text = fs::read_to_string(path).ok()?;
    let mut times = text.split(' ').map(|field| field.parse().ok().map(Span));
    Some(ThreadTimes {
        running: times.next()??,
        waiting: times.next()??,
    })
}

fn read_stat(path: &str) -> Option<Stat> {
    let text = String::from_utf8_lossy(&fs::read(path).ok()?).into_owned();
    let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
    let fields: Vec<_> = rest.split_whitespace().collect();
    // The manual numbers the fields from 1, and the name is the second.
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    Some(Stat {
        name: name.into(),
        state: fields.first()?.chars().next()?,
        parent: field(4)? as u32,
        group: field(5)? as u32,
        faults_of_children: field(11)?,
        ticks: field(14)? + field(15)?,
        resident_pages: field(24)?,
        ignores_children: field(33)? & 1 << (libc::SIGCHLD - 1) != 0,
        core: field(39)? as u32,
    })
}

/// The numbers that name entries of a folder.
fn ids_in(folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

impl Thread {
    /// The main thread of a process, which has the same id as the process.
    pub fn main_of(process: u32) -> Thread {
        Thread {
            process,
            id: process,
        }
    }

    pub fn times(self) -> Option<ThreadTimes> {
        read_times(&format!(
            "/proc/{}/task/{}/schedstat",
            self.process, self.id
        ))
    }

    pub fn stat(self) -> Option<Stat> {
        read_stat(&format!("/proc/{}/task/{}/stat", self.process, self.id))
    }
}

pub fn processes() -> impl Iterator<Item = u32> {
    ids_in("/proc")
}

/// These processes, and then their descendants.
pub fn with_descendants(mut family: Vec<u32>) -> Vec<u32> {
    let parents: Vec<_> = processes()
        .filter_map(|id| Some((id, stat_of(id)?.parent)))
        .collect();
    while let Some(&(child, _)) = parents
        .iter()
        .find(|(id, parent)| family.contains(parent) && !family.contains(id))
    {
        family.push(child);
    }
    family
}

/// The numbers of the cores that are online, which are those that `/proc/stat` lists.
pub fn online_cores() -> Vec<u32> {
    stolen_times().into_keys().collect()
}

pub fn threads_of(process: u32) -> impl Iterator<Item = Thread> {
    ids_in(&format!("/proc/{process}/task")).map(move |id| Thread { process, id })
}

pub fn stat_of(process: u32) -> Option<Stat> {
    read_stat(&format!("/proc/{process}/stat"))
}

/// A process's resident memory.
#[derive(Debug, Clone, Copy)]
pub struct Resident {
    pub bytes: u64,
    /// The most that the process has held since it started.
    pub peak_bytes: u64,
}

pub fn resident_memory_of(process: u32) -> Option<Resident> {
    let status = fs::read(format!("/proc/{process}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let bytes = |name: &str| {
        let value = status.lines().find_map(|line| line.strip_prefix(name))?;
        Some(value.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
    };
    Some(Resident {
        bytes: bytes("VmRSS:")?,
        peak_bytes: bytes("VmHWM:")?,
    })
}

/// The id that was last given to a new process or thread.
pub fn newest_id() -> Option<u32> {
    let text = fs::read_to_string("/proc/loadavg").ok()?;
    text.split_whitespace().nth(4)?.parse().ok()
}

/// The folder of the cgroup that holds a process's CPU quota, from the text of its `/proc/PID/cgroup`. Version 1 of
/// cgroups has a tree for each controller. Version 2 has one tree, whose line names no controller.
fn cpu_cgroup(memberships: &str) -> Option<PathBuf> {
    let folder_for = |controller: &str| {
        memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let folder = Path::new(CGROUPS).join(controller);
            (controllers.split(',').any(|name| name == controller))
                .then(|| folder.join(path.trim_start_matches('/')))
        })
    };
    folder_for("cpu").or_else(|| folder_for(""))
}

/// The files that count how often a cgroup has used up its CPU quota, for each cgroup that holds the first of two
/// processes and not the second. The processes are given by the text of their `/proc/PID/cgroup`.
fn unshared_quota_files(memberships: &str, others: &str) -> Option<Vec<PathBuf>> {
    let (own, other) = (cpu_cgroup(memberships)?, cpu_cgroup(others)?);
    // A cgroup outside this process's namespace is written with "..", and its files cannot be reached.
    if own.components().any(|part| part == Component::ParentDir) {
        return None;
    }
    let unshared = own.ancestors().take_while(|it| !other.starts_with(it));
    Some(unshared.map(|folder| folder.join("cpu.stat")).collect())
}

/// The files that count how often the process has used up a CPU quota that this process does not share.
pub fn quota_files_of(process: u32) -> Vec<PathBuf> {
    let [theirs, ours] = [process, std::process::id()]
        .map(|id| fs::read_to_string(format!("/proc/{id}/cgroup")).unwrap_or_default());
    unshared_quota_files(&theirs, &ours).unwrap_or_default()
}

pub fn times_throttled(quota_file: &Path) -> Option<u64> {
    let text = fs::read_to_string(quota_file).ok()?;
    text.lines()
        .find_map(|line| line.strip_prefix("nr_throttled "))?
        .parse()
        .ok()
}

/// The time for which a hypervisor has kept each core from running, by the core's number. It grows in clock ticks.
pub fn stolen_times() -> BTreeMap<u32, Span> {
    let text = fs::read_to_string("/proc/stat").unwrap_or_default();
    let tick = Span::SECOND / rustix::param::clock_ticks_per_second();
    let of_core = |line: &str| {
        let mut fields = line.strip_prefix("cpu")?.split(' ');
        Some((
            fields.next()?.parse().ok()?,
            tick * fields.nth(7)?.parse::<u64>().ok()?,
        ))
    };
    text.lines().filter_map(of_core).collect()
}

/// How long the calling thread has waited for a core while ready to run.
pub fn thread_starvation() -> Option<Span> {
    Some(read_times("/proc/thread-self/schedstat")?.waiting)
}

/// The id of the calling thread.
pub fn thread_id() -> Option<u32> {
    let path = fs::read_link("/proc/thread-self").ok()?;
    path.file_name()?.to_str()?.parse().ok()
}

/// The exact CPU time of a process, with that of its threads that have ended.
#[cfg(target_os = "linux")]
pub fn cpu_time_of(process: u32) -> Option<Span> {
    let mut clock = 0;
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: each call writes only to the variable that it is given.
    let has_time = unsafe {
        libc::clock_getcpuclockid(process as libc::pid_t, &raw mut clock) == 0
            && libc::clock_gettime(clock, &raw mut time) == 0
    };
    has_time.then(|| Span::seconds(time.tv_sec as u64) + Span(time.tv_nsec as u64))
}

#[cfg(not(target_os = "linux"))]
pub fn cpu_time_of(_process: u32) -> Option<Span> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(server: &str, generator: &str) -> Vec<String> {
        let files = unshared_quota_files(server, generator).unwrap_or_default();
        let files = files.iter().map(|file| file.strip_prefix(CGROUPS).unwrap());
        files.map(|file| file.display().to_string()).collect()
    }

    #[test]
    fn a_servers_own_quotas_are_found_in_both_versions_of_cgroups() {
        assert_eq!(
            files("0::/pods/a/redis\n", "0::/pods/b\n"),
            ["pods/a/redis/cpu.stat", "pods/a/cpu.stat"]
        );
        assert_eq!(
            files(
                "3:cpuset:/x\n2:cpu,cpuacct:/redis\n0::/\n",
                "3:cpuset:/\n2:cpu,cpuacct:/\n0::/\n"
            ),
            ["cpu/redis/cpu.stat"]
        );
    }

    #[test]
    fn a_shared_or_hidden_quota_is_not_the_servers_own() {
        for server in ["0::/job\n", "0::/\n", "0::/../other\n", ""] {
            assert_eq!(files(server, "0::/job\n"), [""; 0], "{server}");
        }
    }
}
