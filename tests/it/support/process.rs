//! A server process with its own folder and log.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::wait_until;

/// Finds a program on PATH, or in the sbin folders that an ordinary user's PATH lacks.
pub fn program(name: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]);
    let found = folders
        .map(|folder| folder.join(name))
        .find(|file| file.is_file());
    found.unwrap_or_else(|| panic!("{name} is not installed; scripts/test installs it"))
}

/// In memory where possible: servers and respbench sync files, and a busy disk would stall them.
pub fn scratch_folder() -> TempDir {
    TempDir::new_in("/dev/shm")
        .or_else(|_| TempDir::new())
        .unwrap()
}

/// Signals a child that has not been waited for, whose id therefore is still its own.
pub fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).expect("cannot signal the child");
}

pub struct Process {
    command: Command,
    child: Child,
    port: u16,
    folder: TempDir,
}

impl Process {
    /// Runs `command` in `folder`, and returns once it listens on `port`.
    pub fn start(mut command: Command, folder: TempDir, port: u16) -> Process {
        let log = File::create(folder.path().join("log")).unwrap();
        command
            .current_dir(folder.path())
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        let child = command
            .spawn()
            .unwrap_or_else(|cause| panic!("cannot start {command:?}: {cause}"));
        let mut process = Process {
            command,
            child,
            port,
            folder,
        };
        process.wait_for_port();
        process
    }

    fn wait_for_port(&mut self) {
        wait_until("the server listens", || {
            if let Some(status) = self.child.try_wait().unwrap() {
                panic!("{:?} ended with {status}:\n{}", self.command, self.log());
            }
            TcpStream::connect(("127.0.0.1", self.port)).is_ok()
        });
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder().join("log")).unwrap()).into()
    }

    pub fn signal(&mut self, which: Signal) {
        assert!(
            self.child.try_wait().unwrap().is_none(),
            "the server has ended:\n{}",
            self.log()
        );
        signal(&self.child, which);
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Kills the process if it still runs, and starts it again on the same port.
    pub fn restart(&mut self) {
        self.kill();
        self.child = self.command.spawn().unwrap();
        self.wait_for_port();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
