//! Starts a deployment's servers, and waits until they are ready.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::built::check_uses_build;
use super::command::ServerCommandLine;
use super::error::{Milestone, SpawnError};
use super::port::ReservedPort;
use super::process_group::ProcessGroup;
use super::program::ServerKind;
use super::waiting::{WaitLimit, try_greeting};
use super::{cluster, log, mesh, replication, sentinel};
use crate::error::{Error, Result, failed, usage};
use crate::plan::setting::SPAWN;
use crate::plan::slots::initial_slots;
use crate::plan::{Address, Layout, Protocol, Secret, Spawn, Target, secrets};
use crate::system::source::Pipes;
use crate::target::network::{Relay, RelayUsage};
use crate::workload::placement::tag_of_slot;

const GREETING_WAIT: Duration = Duration::from_secs(2);
pub(super) const LOG_FILE: &str = "log";
const SENTINEL_FILE: &str = "sentinel.conf";

/// Running servers. They stop, and their folder is removed, when this is dropped or this process dies.
pub struct Spawned {
    pub(super) group: ProcessGroup,
    /// The nodes in this order: each shard's initial primary, the replicas dealt out to the shards in turn, any idle
    /// spares, and any Sentinels.
    pub(super) nodes: Vec<SpawnedNode>,
    pub(super) shards: usize,
    /// How many of the nodes are primaries or replicas from the start.
    pub(super) data_nodes: usize,
    /// How many of the nodes are servers, rather than Sentinels. The spares are among them.
    pub(super) servers: usize,
    /// The relay that carries all that the nodes send each other, if a simulated network lies between them.
    pub(super) mesh: Option<Relay>,
    pub(super) kind: ServerKind,
    cpus: Vec<usize>,
    started: std::time::Instant,
    /// Sentences that say how the servers' configuration differs from the user's files.
    notes: Vec<String>,
    password: Option<Secret>,
}

pub(super) struct SpawnedNode {
    pub(super) address: Address,
    pub(super) folder: PathBuf,
    words: Vec<String>,
    _port: ReservedPort,
}

/// Refuses a `--spawn` that cannot work, without starting anything. Its revision, if it has one, must have been built.
pub fn check(target: &Target, pipes: &Pipes) -> Result<()> {
    target.spawn.as_ref().map_or(Ok(()), |spawn| {
        check_uses_build(spawn)?;
        ServerCommandLine::parse(spawn, target, pipes).map(drop)
    })
}

impl Spawned {
    /// Starts the servers and waits until they are ready. Each wait may last `timeout`, but at least ten seconds,
    /// unless `cancelled` ends it.
    pub fn start_within(
        target: &Target,
        pipes: &Pipes,
        timeout: Duration,
        cancelled: &dyn Fn() -> bool,
    ) -> Result<Spawned> {
        let spawn = target
            .spawn
            .as_ref()
            .ok_or_else(|| usage!("there is no {SPAWN} to start"))?;
        let template = ServerCommandLine::parse(spawn, target, pipes)?;
        let target = &Target {
            password: target.password.clone().or(template.password()),
            ..target.clone()
        };
        let limit = WaitLimit::new(timeout, cancelled);
        let failed = |cause: SpawnError| {
            let mut message = format!(
                "{SPAWN} '{}' {cause}",
                secrets::redact_shell_line(&spawn.command)
            );
            for secret in secrets::in_shell_line(&spawn.command)
                .iter()
                .chain(&target.password)
                .chain(template.secrets())
            {
                message = secret.scrub(&message);
            }
            Error::Failed(message)
        };
        // Redis saves a snapshot on SIGTERM, which takes long and which nobody will read.
        let group = ProcessGroup::new(template.kind == ServerKind::Other).map_err(failed)?;
        let mut spawned = Spawned {
            group,
            nodes: Vec::new(),
            shards: spawn.nodes as usize,
            data_nodes: spawn.data_nodes() as usize,
            servers: (spawn.data_nodes() + spawn.spares) as usize,
            mesh: spawn
                .is_meshed()
                .then(|| mesh::start(spawn))
                .transpose()
                .map_err(failed)?,
            kind: template.kind,
            cpus: spawn.cpus.clone(),
            started: std::time::Instant::now(),
            notes: template.notes(),
            password: template.password(),
        };
        spawned
            .start_servers(&template, target, &limit)
            .map_err(failed)?;
        if let Layout::Sentinel(name) = &target.layout {
            spawned
                .start_sentinels(name, &template, target, &limit)
                .map_err(failed)?;
        }
        Ok(spawned)
    }

    fn start_servers(
        &mut self,
        template: &ServerCommandLine,
        target: &Target,
        limit: &WaitLimit,
    ) -> Result<(), SpawnError> {
        for index in 0..self.servers {
            self.add_node(|port, folder| template.fill(port, folder))?;
            let folder = &self.nodes[index].folder;
            template.write_configurations(folder).map_err(|cause| {
                SpawnError::ConfigurationNotCopied {
                    folder: folder.clone(),
                    cause,
                }
            })?;
            self.launch(index, &[])?;
        }
        for index in 0..self.servers {
            self.await_ready(index, target, limit)?;
        }
        let addresses = self.addresses_of(0..self.data_nodes);
        let (primaries, replicas) = addresses.split_at(self.shards);
        for index in 0..self.servers {
            self.give_password(index, target, limit)?;
        }
        if target.layout == Layout::Cluster {
            cluster::form(target, primaries, replicas, limit)
                .map_err(|cause| self.nodes[0].missed(Milestone::ClusterFormed, cause))?;
        } else {
            for (replica, primary) in replicas.iter().zip(primaries.iter().cycle()) {
                replication::follow(target, replica, primary, limit)?;
            }
        }
        if !self.has_replicas() {
            return Ok(());
        }
        self.await_replicas(target, limit)?;
        // After a full copy, a primary may hold back its writes for a second. Only a write shows that they flow.
        for (shard, primary) in primaries.iter().enumerate() {
            let key = format!(
                "respbench:{{{}}}",
                tag_of_slot(initial_slots(shard, self.shards).start).escape_ascii()
            );
            for words in [&["SET", &key, "1"][..], &["DEL", &key]] {
                replication::ask(target, primary, words, limit)?;
            }
        }
        self.await_replicas(target, limit)
    }

    fn start_sentinels(
        &mut self,
        name: &str,
        template: &ServerCommandLine,
        target: &Target,
        limit: &WaitLimit,
    ) -> Result<(), SpawnError> {
        let indexes = self.servers..self.servers + sentinel::COUNT;
        for _ in indexes.clone() {
            self.add_node(|port, folder| template.sentinel(port, &folder.join(SENTINEL_FILE)))?;
        }
        let down_after = target
            .spawn
            .as_ref()
            .and_then(|spawn| spawn.down_after)
            .unwrap_or(Spawn::DOWN_AFTER);
        let sentinels = sentinel::SentinelSet {
            name,
            members: &self.addresses_of(0..self.data_nodes),
            sentinels: &self.addresses_of(indexes.clone()),
            down_after,
        };
        for (nth, index) in indexes.clone().enumerate() {
            let folder = &self.nodes[index].folder;
            fs::write(
                folder.join(SENTINEL_FILE),
                sentinels.configuration(nth, target, limit)?,
            )
            .map_err(|cause| unwritable(folder, cause))?;
            self.launch(index, &[])?;
        }
        for index in indexes {
            self.await_ready(index, target, limit)?;
        }
        sentinels
            .await_ready(target, limit)
            .map_err(|cause| self.nodes[self.servers].missed(Milestone::SentinelsReady, cause))
    }

    /// Waits until every replica has all that its primary holds now.
    pub fn await_sync(
        &self,
        target: &Target,
        timeout: Duration,
        cancelled: &dyn Fn() -> bool,
    ) -> Result<()> {
        self.await_replicas(target, &WaitLimit::new(timeout, cancelled))
            .map_err(|cause| failed!("the spawned server {cause}"))
    }

    fn await_replicas(&self, target: &Target, limit: &WaitLimit) -> Result<(), SpawnError> {
        if !self.has_replicas() {
            return Ok(());
        }
        for shard in 0..self.shards {
            let first_replica = &self.nodes[self.shards + shard];
            replication::await_sync(target, &self.addresses_of(self.members(shard)), limit)
                .map_err(|cause| first_replica.missed(Milestone::ReplicasInSync, cause))?;
        }
        Ok(())
    }

    fn has_replicas(&self) -> bool {
        self.data_nodes > self.shards
    }

    /// The nodes that hold one shard's data at the start.
    pub(super) fn members(&self, shard: usize) -> impl Iterator<Item = usize> {
        (shard..self.data_nodes).step_by(self.shards)
    }

    fn addresses_of(&self, nodes: impl Iterator<Item = usize>) -> Vec<Address> {
        nodes.map(|node| self.nodes[node].address.clone()).collect()
    }

    /// The addresses that a client connects to first: a Sentinel's if there is one, or else those of the primaries.
    pub fn addresses(&self) -> Vec<Address> {
        match self.nodes.get(self.servers) {
            Some(sentinel) => vec![sentinel.address.clone()],
            None => self.addresses_of(0..self.shards),
        }
    }

    /// The address of every server and Sentinel.
    pub fn all_addresses(&self) -> Vec<Address> {
        self.addresses_of(0..self.nodes.len())
    }

    /// The address of every server, the spares included.
    pub fn server_addresses(&self) -> Vec<Address> {
        self.addresses_of(0..self.servers)
    }

    /// What the simulated network between the nodes has done since this was last called, if there is one.
    pub fn take_mesh_usage(&self) -> Option<RelayUsage> {
        Some(self.mesh.as_ref()?.take_usage())
    }

    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The password that the servers' configuration file sets.
    pub fn password(&self) -> Option<&Secret> {
        self.password.as_ref()
    }

    pub fn age(&self) -> Duration {
        self.started.elapsed()
    }

    /// The id of the process group that holds the servers and their children.
    pub fn process_group(&self) -> u32 {
        self.group.id()
    }

    pub fn freeze(&self) {
        self.group.freeze();
    }

    pub fn thaw(&self) {
        self.group.thaw();
    }

    /// Whether freezing surely stops the server. An unknown program may only pass its requests on,
    /// as `docker run` does.
    pub fn freezes_whole(&self) -> bool {
        self.kind != ServerKind::Other
    }

    /// The protocol, where the program's name decides it.
    pub fn protocol(&self) -> Option<Protocol> {
        (self.kind == ServerKind::Memcached).then_some(Protocol::Memcache)
    }

    /// Describes the first server that has exited without a signal from us, with the end of its log.
    pub fn death(&self) -> Option<String> {
        (0..self.nodes.len())
            .filter(|&index| !self.group.was_ended(index))
            .find_map(|index| {
                let status = self.group.exit_status(index)?;
                Some(format!(
                    "the spawned server ended ({status}){}",
                    self.nodes[index].log_tail()
                ))
            })
    }

    /// Makes a node's folder and picks its port. From those, `fill` makes the node's arguments and address.
    fn add_node(
        &mut self,
        fill: impl FnOnce(u16, &Path) -> (Vec<String>, Address),
    ) -> Result<(), SpawnError> {
        let folder = self.group.folder().join(self.nodes.len().to_string());
        fs::create_dir(&folder).map_err(|cause| unwritable(&folder, cause))?;
        let port = ReservedPort::any()?;
        if let Some(relay) = &self.mesh {
            mesh::add_node(relay, port.number)?;
        }
        let (words, address) = fill(port.number, &folder);
        self.nodes.push(SpawnedNode {
            address,
            folder,
            words,
            _port: port,
        });
        Ok(())
    }

    pub(super) fn launch(&self, index: usize, extra_arguments: &[&str]) -> Result<(), SpawnError> {
        let SpawnedNode { folder, words, .. } = &self.nodes[index];
        let log = || {
            File::options()
                .create(true)
                .append(true)
                .open(folder.join(LOG_FILE))
                .map_err(|cause| unwritable(folder, cause))
        };
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .args(extra_arguments)
            .current_dir(folder);
        command.stdin(Stdio::null()).stdout(log()?).stderr(log()?);
        self.group.start(index, command, &self.cpus)
    }

    /// Starts a node that has ended, on the same files and port.
    pub(super) fn relaunch(
        &self,
        index: usize,
        primary: Option<&Address>,
        target: &Target,
        limit: &WaitLimit,
    ) -> Result<(), SpawnError> {
        match primary.map(replication::port_of) {
            Some(port) => self.launch(index, &["--replicaof", &mesh::peer_host(target), &port])?,
            None => self.launch(index, &[])?,
        }
        self.await_ready(index, target, limit)?;
        self.give_password(index, target, limit)
    }

    /// Gives a server the login for following a primary, unless the deployment can never have a replica.
    fn give_password(
        &self,
        index: usize,
        target: &Target,
        limit: &WaitLimit,
    ) -> Result<(), SpawnError> {
        if self.servers == self.shards {
            return Ok(());
        }
        replication::give_password(target, &self.nodes[index].address, limit)
    }

    pub(super) fn await_exit(&self, index: usize, limit: &WaitLimit) -> Result<(), SpawnError> {
        let since = Instant::now();
        while self.group.exit_status(index).is_none() {
            limit
                .pause(since)
                .map_err(|cause| self.nodes[index].missed(Milestone::Exited, cause))?;
        }
        Ok(())
    }

    /// A request that any live server answers. It is empty under TLS, where only connecting is tried.
    pub(super) fn greeting(&self, target: &Target) -> &'static [u8] {
        match self.protocol().unwrap_or(target.protocol) {
            _ if target.tls.is_some() => b"",
            Protocol::Memcache => b"version\r\n",
            _ => b"*1\r\n$4\r\nPING\r\n",
        }
    }

    pub(super) fn await_ready(
        &self,
        index: usize,
        target: &Target,
        limit: &WaitLimit,
    ) -> Result<(), SpawnError> {
        let node = &self.nodes[index];
        let mut since = Instant::now();
        loop {
            let answer = try_greeting(&node.address, self.greeting(target), GREETING_WAIT);
            // Checked after connecting, so that another process that took the port is not mistaken
            // for our server.
            if let Some(status) = self.group.exit_status(index) {
                let log = node.log_tail();
                return Err(SpawnError::EndedEarly { status, log });
            }
            match answer {
                Ok(reply) if reply.starts_with(b"-LOADING") => since = Instant::now(),
                Ok(_) => return Ok(()),
                Err(_) => {}
            }
            limit
                .pause(since)
                .map_err(|cause| node.missed(Milestone::Answering(node.address.clone()), cause))?;
        }
    }
}

pub(super) fn unwritable(folder: &Path, cause: io::Error) -> SpawnError {
    SpawnError::Unwritable {
        folder: folder.into(),
        cause,
    }
}

impl SpawnedNode {
    /// Adds to `cause` what was being waited for, and the end of this node's log.
    pub(super) fn missed(&self, missed: Milestone, cause: SpawnError) -> SpawnError {
        SpawnError::Missed {
            missed,
            cause: Box::new(cause),
            log: self.log_tail(),
        }
    }

    /// The last lines of the node's log, worded to follow a message.
    pub(super) fn log_tail(&self) -> String {
        log::tail(&self.folder.join(LOG_FILE))
    }
}
