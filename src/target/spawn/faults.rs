//! Kills, stops, restarts and freezes spawned servers, and fails them over.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::deployment::Spawned;
use super::error::SpawnError;
use super::replication::{self, ask, port_of};
use super::sentinel;
use super::waiting::{WaitLimit, try_greeting};
use crate::error::Error;
use crate::plan::drill::{Action, Fault, Role, Victim};
use crate::plan::{Address, Layout};
use crate::target::Servers;

/// How long a server that should be gone or frozen is given to answer all the same.
const SILENCE: Duration = Duration::from_millis(50);

/// Why a fault was not carried out, or not in full.
#[derive(Debug, thiserror::Error)]
pub enum FaultError {
    #[error("not done, as the run ended first")]
    RunEnded,
    #[error("there is no {} {}", .0.role, .0.number)]
    NoSuchServer(Victim),
    #[error("{0} is down")]
    AlreadyDown(Address),
    #[error("{0} is not frozen")]
    NotFrozen(Address),
    /// The server did not end, freeze or come back as it should.
    #[error("{address} {}", on_one_line(cause))]
    Server { address: Address, cause: SpawnError },
    #[error("no replica is up to take over")]
    NoReplica,
    #[error(transparent)]
    Failover(#[from] SpawnError),
}

impl From<Error> for FaultError {
    fn from(cause: Error) -> FaultError {
        FaultError::Failover(cause.into())
    }
}

/// An event's result has one line, so only the last line of a server's log is kept.
fn on_one_line(cause: &SpawnError) -> String {
    let text = cause.to_string();
    let mut lines = text.lines().map(str::trim);
    let first = lines.next().unwrap_or_default();
    match lines.next_back() {
        Some(last) => format!("{first} {last}"),
        None => first.into(),
    }
}

/// A server that an earlier fault has left down or frozen.
struct Casualty {
    node: usize,
    named: Victim,
    is_frozen: bool,
}

/// Carries out a run's faults, one after another.
pub struct Faults {
    spawned: Arc<Spawned>,
    servers: Arc<Servers>,
    timeout: Duration,
    casualties: Vec<Casualty>,
}

impl Faults {
    pub fn new(spawned: Arc<Spawned>, servers: Arc<Servers>, timeout: Duration) -> Faults {
        Faults {
            spawned,
            servers,
            timeout,
            casualties: Vec::new(),
        }
    }

    /// Carries out one fault, and returns a sentence that says what was done. `on_begin` is called just before the fault
    /// takes effect, and `cancelled` ends any wait.
    pub fn apply(
        &mut self,
        fault: Fault,
        on_begin: &dyn Fn(),
        cancelled: &dyn Fn() -> bool,
    ) -> Result<String, FaultError> {
        let limit = &WaitLimit::new(self.timeout, cancelled);
        let (node, named) = self.victim(fault)?;
        let spawned = self.spawned.clone();
        let address = self.address(node);
        let casualty = self.casualties.iter().find(|it| it.node == node);
        let is_down = casualty.is_some_and(|it| !it.is_frozen);
        let signal = |signal| spawned.group.signal(node, signal, on_begin);
        let check_silent =
            || match try_greeting(&address, spawned.greeting(&self.servers.target), SILENCE) {
                Ok(reply) if !reply.is_empty() => Err(SpawnError::SurvivedSignal),
                _ => Ok(()),
            };
        let outcome = match fault.action {
            Action::Failover => {
                on_begin();
                return self.fail_over(node, named.role, limit);
            }
            Action::Kill | Action::Stop | Action::Freeze | Action::Thaw if is_down => {
                return Err(FaultError::AlreadyDown(address));
            }
            Action::Thaw if casualty.is_none() => return Err(FaultError::NotFrozen(address)),
            Action::Thaw => {
                signal(Signal::CONT);
                self.rejoin(node, limit).map(|()| "goes on")
            }
            Action::Freeze => {
                signal(Signal::STOP);
                check_silent().map(|()| "was frozen")
            }
            Action::Kill => {
                signal(Signal::KILL);
                let exited = spawned.await_exit(node, limit);
                exited.and_then(|()| check_silent()).map(|()| "was killed")
            }
            Action::Stop => self
                .stop(node, on_begin, limit)
                .map(|()| "shut down cleanly"),
            Action::Restart if is_down => {
                on_begin();
                self.restart(node, limit)
                    .map(|()| "was started again, on the same files")
            }
            Action::Restart => {
                let restarted = self
                    .stop(node, on_begin, limit)
                    .and_then(|()| self.restart(node, limit));
                restarted.map(|()| "shut down cleanly and was started again")
            }
        };
        // The process tells whether it is down, since a stop or a restart may have failed.
        let is_frozen = fault.action == Action::Freeze;
        self.casualties.retain(|it| it.node != node);
        if is_frozen || spawned.group.exit_status(node).is_some() {
            self.casualties.push(Casualty {
                node,
                named,
                is_frozen,
            });
        }
        match outcome {
            Ok(done) => Ok(format!("{address} {done}")),
            Err(cause) => Err(FaultError::Server { address, cause }),
        }
    }

    fn address(&self, node: usize) -> Address {
        self.spawned.nodes[node].address.clone()
    }

    /// Finds the node that a fault is aimed at, and the name by which it goes. `restart` and `thaw` mean the server
    /// that had that name when it was struck, whatever its role is now.
    fn victim(&self, fault: Fault) -> Result<(usize, Victim), FaultError> {
        let is_meant = |it: &&Casualty| {
            fault.victim.is_none_or(|named| named == it.named)
                && (fault.action == Action::Restart
                    || (fault.action == Action::Thaw && it.is_frozen))
        };
        if let Some(casualty) = self.casualties.iter().rfind(is_meant) {
            return Ok((casualty.node, casualty.named));
        }
        let named = fault.victim.unwrap_or(Victim::FIRST_PRIMARY);
        let shards = 0..self.spawned.shards;
        let all: Vec<_> = match named.role {
            Role::Primary => shards.map(|shard| self.primary_of(shard)).collect(),
            Role::Replica => shards.flat_map(|shard| self.replicas_of(shard)).collect(),
        };
        let node = all
            .get(named.number - 1)
            .ok_or(FaultError::NoSuchServer(named))?;
        Ok((*node, named))
    }

    fn primary_of(&self, shard: usize) -> usize {
        let topology = self.servers.topology();
        let is_primary = |&node: &usize| {
            topology
                .find(&self.address(node))
                .is_some_and(|at| topology.primaries().contains(&at))
        };
        self.spawned
            .members(shard)
            .find(is_primary)
            .unwrap_or(shard)
    }

    fn replicas_of(&self, shard: usize) -> Vec<usize> {
        let primary = self.primary_of(shard);
        self.spawned
            .members(shard)
            .filter(|&node| node != primary)
            .collect()
    }

    fn is_up(&self, node: usize) -> bool {
        self.casualties.iter().all(|it| it.node != node)
    }

    fn stop(&self, node: usize, on_begin: &dyn Fn(), limit: &WaitLimit) -> Result<(), SpawnError> {
        self.spawned.group.signal(node, Signal::TERM, on_begin);
        self.spawned.group.signal(node, Signal::CONT, &|| ());
        self.spawned.await_exit(node, limit)
    }

    /// Where no Sentinel or cluster does it, makes a primary that was replaced while it was frozen follow the new one.
    fn rejoin(&self, node: usize, limit: &WaitLimit) -> Result<(), SpawnError> {
        let target = &self.servers.target;
        let primary = self.primary_of(node % self.spawned.shards);
        if primary == node || matches!(target.layout, Layout::Cluster | Layout::Sentinel(_)) {
            return Ok(());
        }
        replication::follow(target, &self.address(node), &self.address(primary), limit)
    }

    fn restart(&self, node: usize, limit: &WaitLimit) -> Result<(), SpawnError> {
        let target = &self.servers.target;
        let primary = self.primary_of(node % self.spawned.shards);
        // A node of a cluster has its role in its files.
        let follows =
            (primary != node && target.layout != Layout::Cluster).then(|| self.address(primary));
        self.spawned.relaunch(node, follows.as_ref(), target, limit)
    }

    fn fail_over(&self, node: usize, role: Role, limit: &WaitLimit) -> Result<String, FaultError> {
        let target = &self.servers.target;
        let shard = node % self.spawned.shards;
        let primary = self.primary_of(shard);
        let old = self.address(primary);
        let is_alive = self.is_up(primary);
        if let Layout::Sentinel(name) = &target.layout {
            let mut client = sentinel::connect(target, &target.address(), limit)?;
            client.demand(&["SENTINEL", "FAILOVER", name])?;
            return Ok(format!("a Sentinel was told to replace {old}"));
        }
        let others: Vec<_> = self
            .replicas_of(shard)
            .into_iter()
            .filter(|&other| self.is_up(other))
            .map(|other| self.address(other))
            .collect();
        let offset = |address: &&Address| {
            replication::state(target, address, limit)
                .ok()
                .as_ref()
                .and_then(replication::offset)
        };
        let candidates = others
            .iter()
            .filter(|&other| role == Role::Primary || *other == self.address(node));
        let new = candidates.max_by_key(offset).ok_or(FaultError::NoReplica)?;
        if target.layout == Layout::Cluster {
            let mut words = vec!["CLUSTER", "FAILOVER"];
            if !is_alive {
                words.push("FORCE");
            }
            ask(target, new, &words, limit)?;
            return Ok(format!("{new} was told to replace {old}"));
        }
        if is_alive {
            ask(
                target,
                &old,
                &["FAILOVER", "TO", "127.0.0.1", &port_of(new)],
                limit,
            )?;
            let since = Instant::now();
            while !replication::is_primary(&replication::state(target, new, limit)?) {
                limit.pause(since)?;
            }
        } else {
            ask(target, new, &["REPLICAOF", "NO", "ONE"], limit)?;
        }
        self.servers.move_to(new.clone());
        // Wait until the topology shows the new primary, because the next fault finds its victim there.
        let since = Instant::now();
        while self.address(self.primary_of(shard)) != *new {
            limit.pause(since)?;
        }
        for other in others.iter().filter(|&other| other != new) {
            replication::follow(target, other, new, limit)?;
        }
        Ok(format!("{new} was promoted in place of {old}"))
    }
}
