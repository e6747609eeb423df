//! Starts spawned servers again on other data files.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::deployment::{LOG_FILE, Spawned, unwritable};
use super::error::SpawnError;
use super::program::ServerKind;
use super::waiting::WaitLimit;
use crate::error::{Result, failed};
use crate::plan::{Address, Layout, Target};
use crate::results::ErrorKind;
use crate::system::Interrupt;
use crate::target::client::Client;

/// The longest wait for a server to end, or to show any sign of life.
const PATIENCE: Duration = Duration::from_secs(120);

impl Spawned {
    /// The address and the folder of each primary and replica.
    pub fn folders(&self) -> impl Iterator<Item = (&Address, &Path)> {
        self.nodes[..self.data_nodes]
            .iter()
            .map(|node| (&node.address, node.folder.as_path()))
    }

    /// All that the first server has printed.
    pub fn log(&self) -> String {
        let bytes = std::fs::read(self.nodes[0].folder.join(LOG_FILE));
        String::from_utf8_lossy(&bytes.unwrap_or_default()).into()
    }

    /// Ends every server, and calls `change_files` with its index and its folder. Then it starts the servers with these
    /// further arguments, and waits until they have loaded their data. The deployment must have no replicas.
    pub fn restart(
        &self,
        target: &Target,
        arguments: &[&str],
        interrupt: &Interrupt,
        mut change_files: impl FnMut(usize, &Path) -> io::Result<()>,
    ) -> Result<()> {
        let is_interrupted = || interrupt.signal().is_some();
        let limit = WaitLimit::new(PATIENCE, &is_interrupted);
        // Redis would save a snapshot on SIGTERM. Another server may need that signal to leave its files whole.
        let signal = if self.kind == ServerKind::Redis {
            Signal::KILL
        } else {
            Signal::TERM
        };
        let mut restart = || {
            for (index, node) in self.nodes[..self.data_nodes].iter().enumerate() {
                self.group.signal(index, signal, &|| {});
                self.await_exit(index, &limit)?;
                change_files(index, &node.folder)
                    .map_err(|cause| unwritable(&node.folder, cause))?;
            }
            (0..self.data_nodes).try_for_each(|index| self.launch(index, arguments))?;
            (0..self.data_nodes).try_for_each(|index| self.await_loaded(index, target, &limit))
        };
        restart().map_err(|cause| failed!("the spawned server {cause}"))
    }

    /// A server that asks for a password or speaks TLS seems ready while it is still loading, so this logs in and asks.
    fn await_loaded(
        &self,
        index: usize,
        target: &Target,
        limit: &WaitLimit,
    ) -> Result<(), SpawnError> {
        self.await_ready(index, target, limit)?;
        let node = &self.nodes[index];
        let ask = || -> Result<(), SpawnError> {
            let mut client = Client::connect(target, &node.address, PATIENCE)?;
            let is_loading =
                |error: String| ErrorKind::of_reply(error.as_bytes()) == ErrorKind::Loading;
            while client.call(&["PING"])?.error().is_some_and(is_loading) {
                limit.pause(Instant::now())?;
            }
            let since = Instant::now();
            while target.layout == Layout::Cluster && !super::cluster::is_ok(&mut client)? {
                limit.pause(since)?;
            }
            Ok(())
        };
        ask().map_err(|cause| match self.group.exit_status(index) {
            Some(status) => SpawnError::EndedEarly {
                status,
                log: node.log_tail(),
            },
            None => cause,
        })
    }
}
