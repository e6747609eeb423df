//! A process group and a temporary folder, neither of which outlives this process.

use std::fs::Permissions;
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use tempfile::TempDir;

use crate::plan::setting::SPAWN_CPUS;
use crate::system::lock;

/// Leads the group and blocks on a pipe that only we hold, which closes however we die.
/// While it lives the group's id cannot be reused, so a signal to the group reaches no stranger.
const WATCHDOG: &str = r#"trap '' HUP INT TERM; read -r _; rm -rf -- "$1"; kill -s TERM 0; kill -s CONT 0; sleep 1; rm -rf -- "$1"; kill -s KILL 0"#;
const GRACE: Duration = Duration::from_secs(2);

/// Being apart from the terminal's group, its members do not hear Ctrl-C, so a run can drain first.
pub struct ProcessGroup {
    watchdog: Child,
    members: Mutex<Vec<Member>>,
    /// Whether members get SIGTERM and a moment before SIGKILL, as a wrapper such as `docker run` needs.
    gentle: bool,
    folder: TempDir,
}

struct Member {
    child: Child,
    /// Whether it was sent a signal that ends it.
    was_ended: bool,
}

impl ProcessGroup {
    pub fn new(gentle: bool) -> Result<ProcessGroup, String> {
        let folder = (tempfile::Builder::new()
            .prefix("respbench-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir())
        .map_err(|cause| format!("has no temporary folder ({cause}); set TMPDIR"))?;
        let watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG, "respbench-watchdog"])
            .arg(folder.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map_err(|cause| format!("needs /bin/sh to watch over the server ({cause})"))?;
        Ok(ProcessGroup {
            watchdog,
            members: Mutex::default(),
            gentle,
            folder,
        })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Starts the next member, or one in the place of a member that has ended.
    pub fn start(&self, place: usize, mut command: Command, cpus: &[usize]) -> Result<(), String> {
        command.process_group(self.watchdog.id() as i32);
        // A child inherits the cores of the thread that starts it.
        let start = || {
            command.spawn().map_err(|cause| {
                let program = command.get_program().display();
                match cause.kind() {
                    ErrorKind::NotFound => {
                        format!(
                            "cannot start: {program} was not found; install it or give its path"
                        )
                    }
                    _ => format!("cannot start {program}: {cause}"),
                }
            })
        };
        let member = Member {
            child: on_cores(cpus, start)??,
            was_ended: false,
        };
        let members = &mut *lock(&self.members);
        match members.get_mut(place) {
            Some(earlier) => *earlier = member,
            None => members.push(member),
        }
        Ok(())
    }

    /// Signals a member and its descendants, since the server may run under a wrapper. `begins` is called just before.
    pub fn signal(&self, place: usize, signal: Signal, begins: &dyn Fn()) {
        let parents = parents();
        let member = &mut lock(&self.members)[place];
        // The id of one that was waited for may be a stranger's by now.
        let mut family =
            Vec::from_iter(matches!(member.child.try_wait(), Ok(None)).then(|| member.child.id()));
        let mut searched = 0;
        while let Some(&parent) = family.get(searched) {
            family.extend(
                parents
                    .iter()
                    .filter(|&&(_, own)| own == parent)
                    .map(|&(child, _)| child),
            );
            searched += 1;
        }
        member.was_ended |= !family.is_empty() && [Signal::KILL, Signal::TERM].contains(&signal);
        begins();
        for id in family.into_iter().filter_map(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process(id, signal);
        }
    }

    pub fn was_ended(&self, place: usize) -> bool {
        lock(&self.members)[place].was_ended
    }

    /// Stops every member and its children, but not the watchdog.
    pub fn freeze(&self) {
        let group = Pid::from_child(&self.watchdog);
        // Signalling fails only if all have ended.
        let _ = kill_process_group(group, Signal::STOP);
        let _ = kill_process(group, Signal::CONT);
    }

    pub fn thaw(&self) {
        let _ = kill_process_group(Pid::from_child(&self.watchdog), Signal::CONT);
    }

    pub fn exit_status(&self, place: usize) -> Option<ExitStatus> {
        lock(&self.members)[place].child.try_wait().ok().flatten()
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let group = Pid::from_child(&self.watchdog);
        let mut children: Vec<_> = lock(&self.members)
            .drain(..)
            .map(|member| member.child)
            .collect();
        self.thaw();
        if self.gentle && kill_process_group(group, Signal::TERM).is_ok() {
            let since = Instant::now();
            while since.elapsed() < GRACE
                && children
                    .iter_mut()
                    .any(|child| matches!(child.try_wait(), Ok(None)))
            {
                std::thread::sleep(super::waiting::POLL);
            }
        }
        let _ = kill_process_group(group, Signal::KILL);
        for child in children.iter_mut().chain([&mut self.watchdog]) {
            // A member may have left the group.
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

/// Each process of the machine with its parent.
fn parents() -> Vec<(u32, u32)> {
    let Ok(mut system) = System::new() else {
        return Vec::new();
    };
    system.refresh_processes_specifics(
        ProcessesToUpdate::All,
        false,
        ProcessRefreshKind::nothing().without_tasks(),
    );
    let processes = system.processes().values();
    processes
        .filter_map(|process| Some((process.pid().as_u32(), process.parent()?.as_u32())))
        .collect()
}

/// Does `work` on a thread with these cores, which the threads and children that it starts inherit.
pub fn on_cores<T: Send>(cpus: &[usize], work: impl FnOnce() -> T + Send) -> Result<T, String> {
    let pinned = || pin_this_thread(cpus).map(|()| work());
    std::thread::scope(|scope| scope.spawn(pinned).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[cfg(target_os = "linux")]
fn pin_this_thread(cpus: &[usize]) -> Result<(), String> {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

    if cpus.is_empty() {
        return Ok(());
    }
    let mut wanted = CpuSet::new();
    cpus.iter()
        .filter(|&&cpu| cpu < CpuSet::MAX_CPU)
        .for_each(|&cpu| wanted.set(cpu));
    // The kernel drops cores that it does not have without a word, so read back what it granted.
    let granted = sched_setaffinity(None, &wanted)
        .and_then(|()| sched_getaffinity(None))
        .unwrap_or_default();
    match cpus
        .iter()
        .find(|&&cpu| cpu >= CpuSet::MAX_CPU || !granted.is_set(cpu))
    {
        Some(cpu) => Err(format!(
            "cannot run on core {cpu}, which is not available; change {SPAWN_CPUS}"
        )),
        None => Ok(()),
    }
}

#[cfg(not(target_os = "linux"))]
fn pin_this_thread(cpus: &[usize]) -> Result<(), String> {
    if cpus.is_empty() {
        Ok(())
    } else {
        Err(format!(
            "can be pinned only on Linux; leave out {SPAWN_CPUS}"
        ))
    }
}
