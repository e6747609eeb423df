//! Kills, stops, restarts and freezes spawned servers, and fails them over.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::deployment::Spawned;
use super::replication::{self, ask, port_of};
use super::sentinel;
use super::waiting::{Patience, try_greeting};
use crate::plan::drill::{Action, Fault, Role, Victim};
use crate::plan::{Address, Layout};
use crate::target::Servers;

/// How long a server that should be gone or frozen is given to answer all the same.
const SILENCE: Duration = Duration::from_millis(50);
const ESCAPED: &str = "still answers, so the signal did not reach the server itself; spawn it directly, and not through a daemon such as Docker";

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

    /// Says what was done. `begins` is called just before it takes effect, and `cancelled` ends any wait.
    pub fn apply(
        &mut self,
        fault: Fault,
        begins: &dyn Fn(),
        cancelled: &dyn Fn() -> bool,
    ) -> Result<String, String> {
        let patience = &Patience::new(self.timeout, cancelled);
        let (node, named) = self.victim(fault)?;
        let (spawned, address) = (self.spawned.clone(), self.address(node));
        let earlier = self
            .casualties
            .iter()
            .find(|it| it.node == node)
            .map(|it| it.is_frozen);
        let signal = |signal| spawned.group.signal(node, signal, begins);
        let is_silent = || {
            !try_greeting(&address, spawned.greeting(&self.servers.target), SILENCE)
                .is_ok_and(|reply| !reply.is_empty())
        };
        let outcome = match (fault.action, earlier) {
            (Action::Failover, _) => {
                begins();
                return self.fail_over(node, named.role, patience);
            }
            (Action::Kill | Action::Stop | Action::Freeze | Action::Thaw, Some(false)) => {
                return Err(format!("{address} is down"));
            }
            (Action::Thaw, None) => return Err(format!("{address} is not frozen")),
            (Action::Thaw, _) => {
                signal(Signal::CONT);
                self.rejoin(node, patience).map(|()| "goes on")
            }
            (Action::Freeze, _) => {
                signal(Signal::STOP);
                is_silent().then_some("was frozen").ok_or(ESCAPED.into())
            }
            (Action::Kill, _) => {
                signal(Signal::KILL);
                spawned
                    .await_exit(node, patience)
                    .and_then(|()| is_silent().then_some("was killed").ok_or(ESCAPED.into()))
            }
            (Action::Stop, _) => self
                .stop(node, begins, patience)
                .map(|()| "shut down cleanly"),
            (Action::Restart, Some(false)) => {
                begins();
                self.restart(node, patience)
                    .map(|()| "was started again, on the same files")
            }
            (Action::Restart, _) => {
                let restarted = self
                    .stop(node, begins, patience)
                    .and_then(|()| self.restart(node, patience));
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
        outcome
            .map(|done| format!("{address} {done}"))
            .map_err(|cause| {
                // An event has one line, so of a server's log it keeps the last.
                let mut lines = cause.lines().map(str::trim);
                let ends = [lines.next(), lines.next_back()].into_iter().flatten();
                format!("{address} {}", Vec::from_iter(ends).join(" "))
            })
    }

    fn address(&self, node: usize) -> Address {
        self.spawned.nodes[node].address.clone()
    }

    /// `restart` and `thaw` mean the server that had that name when it was struck, whatever its role is now.
    fn victim(&self, fault: Fault) -> Result<(usize, Victim), String> {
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
            .ok_or_else(|| format!("there is no {} {}", named.role, named.number))?;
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

    fn stop(&self, node: usize, begins: &dyn Fn(), patience: &Patience) -> Result<(), String> {
        self.spawned.group.signal(node, Signal::TERM, begins);
        self.spawned.group.signal(node, Signal::CONT, &|| ());
        self.spawned.await_exit(node, patience)
    }

    /// Where no Sentinel or cluster does it, makes a primary that was replaced while it was frozen follow the new one.
    fn rejoin(&self, node: usize, patience: &Patience) -> Result<(), String> {
        let (target, primary) = (
            &self.servers.target,
            self.primary_of(node % self.spawned.shards),
        );
        if primary == node || matches!(target.layout, Layout::Cluster | Layout::Sentinel(_)) {
            return Ok(());
        }
        replication::follow(
            target,
            &self.address(node),
            &self.address(primary),
            patience,
        )
    }

    fn restart(&self, node: usize, patience: &Patience) -> Result<(), String> {
        let (target, primary) = (
            &self.servers.target,
            self.primary_of(node % self.spawned.shards),
        );
        // A node of a cluster has its role in its files.
        let follows =
            (primary != node && target.layout != Layout::Cluster).then(|| self.address(primary));
        self.spawned
            .relaunch(node, follows.as_ref(), target, patience)
    }

    fn fail_over(&self, node: usize, role: Role, patience: &Patience) -> Result<String, String> {
        let (target, shard) = (&self.servers.target, node % self.spawned.shards);
        let (old, is_alive) = (
            self.address(self.primary_of(shard)),
            self.is_up(self.primary_of(shard)),
        );
        if let Layout::Sentinel(name) = &target.layout {
            let mut client = sentinel::connect(target, &target.address(), patience)?;
            client
                .demand(&["SENTINEL", "FAILOVER", name])
                .map_err(|cause| cause.to_string())?;
            return Ok(format!("a Sentinel was told to replace {old}"));
        }
        let others: Vec<_> = self
            .replicas_of(shard)
            .into_iter()
            .filter(|&other| self.is_up(other))
            .map(|other| self.address(other))
            .collect();
        let reached = |address: &&Address| {
            replication::state(target, address, patience)
                .ok()
                .as_ref()
                .and_then(replication::offset)
        };
        let candidates = others
            .iter()
            .filter(|&other| role == Role::Primary || *other == self.address(node));
        let new = candidates
            .max_by_key(reached)
            .ok_or("no replica is up to take over")?;
        if target.layout == Layout::Cluster {
            let words = ["CLUSTER", "FAILOVER", "FORCE"];
            ask(
                target,
                new,
                &words[..if is_alive { 2 } else { 3 }],
                patience,
            )?;
            return Ok(format!("{new} was told to replace {old}"));
        }
        if is_alive {
            ask(
                target,
                &old,
                &["FAILOVER", "TO", "127.0.0.1", &port_of(new)],
                patience,
            )?;
            let since = Instant::now();
            while !replication::is_primary(&replication::state(target, new, patience)?) {
                patience.pause(since)?;
            }
        } else {
            ask(target, new, &["REPLICAOF", "NO", "ONE"], patience)?;
        }
        self.servers.move_to(new.clone());
        // The next fault goes by the roles that the load knows.
        let since = Instant::now();
        while self.address(self.primary_of(shard)) != *new {
            patience.pause(since)?;
        }
        others
            .iter()
            .filter(|&other| other != new)
            .try_for_each(|other| replication::follow(target, other, new, patience))?;
        Ok(format!("{new} was promoted in place of {old}"))
    }
}
