//! A process group and a temporary folder, neither of which outlives this process.

use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::TempDir;

use crate::plan::setting::SPAWN_CPUS;

/// Leads the group and blocks on a pipe that only we hold, which closes however we die.
/// While it lives the group's id cannot be reused, so a signal to the group reaches no stranger.
const WATCHDOG: &str = r#"trap '' HUP INT TERM; read -r _; rm -rf -- "$1"; kill -s TERM 0; kill -s CONT 0; sleep 1; rm -rf -- "$1"; kill -s KILL 0"#;
const GRACE: Duration = Duration::from_secs(2);

/// Being apart from the terminal's group, its members do not hear Ctrl-C, so a run can drain first.
pub struct ProcessGroup {
    watchdog: Child,
    members: Vec<Child>,
    /// Whether members get SIGTERM and a moment before SIGKILL, as a wrapper such as `docker run` needs.
    gentle: bool,
    folder: TempDir,
}

impl ProcessGroup {
    pub fn new(gentle: bool) -> Result<ProcessGroup, String> {
        let folder = (tempfile::Builder::new().prefix("respbench-").tempdir())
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
            members: Vec::new(),
            gentle,
            folder,
        })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn start(&mut self, mut command: Command, cpus: &[usize]) -> Result<(), String> {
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
        self.members.push(on_cores(cpus, start)??);
        Ok(())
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

    pub fn exit_status(&mut self, member: usize) -> Option<ExitStatus> {
        self.members[member].try_wait().ok().flatten()
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let group = Pid::from_child(&self.watchdog);
        self.thaw();
        if self.gentle && kill_process_group(group, Signal::TERM).is_ok() {
            let since = Instant::now();
            while since.elapsed() < GRACE
                && (0..self.members.len()).any(|at| self.exit_status(at).is_none())
            {
                std::thread::sleep(super::POLL);
            }
        }
        let _ = kill_process_group(group, Signal::KILL);
        for child in self.members.iter_mut().chain([&mut self.watchdog]) {
            // A member may have left the group.
            let _ = child.kill();
            let _ = child.wait();
        }
    }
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
