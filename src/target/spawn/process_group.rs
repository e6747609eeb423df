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

use super::error::SpawnError;
use crate::system::lock;

/// The script of a shell that leads the group. It blocks on a pipe that only respbench holds, which closes however
/// respbench dies, and then cleans up. While the shell lives the group's id cannot be reused, so a signal to the group
/// reaches no unrelated process.
const WATCHDOG: &str = r#"trap '' HUP INT TERM; read -r _; rm -rf -- "$1"; kill -s TERM 0; kill -s CONT 0; sleep 1; rm -rf -- "$1"; kill -s KILL 0"#;
const GRACE: Duration = Duration::from_secs(2);

/// The spawned processes. They are outside the terminal's process group, so Ctrl-C does not reach them and a run can
/// drain first.
pub struct ProcessGroup {
    watchdog: Child,
    members: Mutex<Vec<Member>>,
    /// Whether members get SIGTERM and a moment before SIGKILL, as a wrapper such as `docker run` needs.
    gentle: bool,
    folder: TempDir,
}

struct Member {
    child: Child,
    /// Whether respbench has sent the process SIGKILL or SIGTERM.
    was_ended: bool,
}

impl ProcessGroup {
    pub fn new(gentle: bool) -> Result<ProcessGroup, SpawnError> {
        let folder = tempfile::Builder::new()
            .prefix("respbench-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .map_err(SpawnError::NoTemporaryFolder)?;
        let watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG, "respbench-watchdog"])
            .arg(folder.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map_err(SpawnError::NoShell)?;
        Ok(ProcessGroup {
            watchdog,
            members: Mutex::default(),
            gentle,
            folder,
        })
    }

    pub fn id(&self) -> u32 {
        self.watchdog.id()
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Starts the member with this index. If an earlier one had the index, it must have ended.
    pub fn start(
        &self,
        index: usize,
        mut command: Command,
        cpus: &[usize],
    ) -> Result<(), SpawnError> {
        command.process_group(self.watchdog.id() as i32);
        // A child inherits the cores of the thread that starts it.
        let start = || {
            command.spawn().map_err(|cause| {
                let program = command.get_program().display().to_string();
                match cause.kind() {
                    ErrorKind::NotFound => SpawnError::ProgramNotFound(program),
                    _ => SpawnError::CannotStart { program, cause },
                }
            })
        };
        let member = Member {
            child: on_cores(cpus, start)??,
            was_ended: false,
        };
        let members = &mut *lock(&self.members);
        match members.get_mut(index) {
            Some(earlier) => *earlier = member,
            None => members.push(member),
        }
        Ok(())
    }

    /// Signals a member and its descendants, since the server may run under a wrapper. `on_begin` is called just before.
    pub fn signal(&self, index: usize, signal: Signal, on_begin: &dyn Fn()) {
        let parents = parents();
        let member = &mut lock(&self.members)[index];
        // A process that has exited is left out, since its id may belong to another by now.
        let mut family = Vec::new();
        if matches!(member.child.try_wait(), Ok(None)) {
            family.push(member.child.id());
        }
        let mut searched = 0;
        while let Some(&parent) = family.get(searched) {
            family.extend(
                parents
                    .iter()
                    .filter(|&&(_, its_parent)| its_parent == parent)
                    .map(|&(child, _)| child),
            );
            searched += 1;
        }
        member.was_ended |= !family.is_empty() && [Signal::KILL, Signal::TERM].contains(&signal);
        on_begin();
        for id in family.into_iter().filter_map(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process(id, signal);
        }
    }

    pub fn was_ended(&self, index: usize) -> bool {
        lock(&self.members)[index].was_ended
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

    pub fn exit_status(&self, index: usize) -> Option<ExitStatus> {
        lock(&self.members)[index].child.try_wait().ok().flatten()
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

/// The id of each process on the machine, with the id of its parent.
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
pub fn on_cores<T: Send>(cpus: &[usize], work: impl FnOnce() -> T + Send) -> Result<T, SpawnError> {
    let pinned = || pin_this_thread(cpus).map(|()| work());
    std::thread::scope(|scope| scope.spawn(pinned).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[cfg(target_os = "linux")]
fn pin_this_thread(cpus: &[usize]) -> Result<(), SpawnError> {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

    if cpus.is_empty() {
        return Ok(());
    }
    let mut wanted = CpuSet::new();
    for &cpu in cpus.iter().filter(|&&cpu| cpu < CpuSet::MAX_CPU) {
        wanted.set(cpu);
    }
    // The kernel drops cores that it does not have without a word, so read back what it granted.
    let granted = sched_setaffinity(None, &wanted)
        .and_then(|()| sched_getaffinity(None))
        .unwrap_or_default();
    match cpus
        .iter()
        .find(|&&cpu| cpu >= CpuSet::MAX_CPU || !granted.is_set(cpu))
    {
        Some(&cpu) => Err(SpawnError::CoreUnavailable(cpu)),
        None => Ok(()),
    }
}

#[cfg(not(target_os = "linux"))]
fn pin_this_thread(cpus: &[usize]) -> Result<(), SpawnError> {
    if cpus.is_empty() {
        Ok(())
    } else {
        Err(SpawnError::PinningUnsupported)
    }
}
