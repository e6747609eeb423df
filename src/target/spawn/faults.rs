//! Carries out faults on spawned servers: signals, failovers and partitions, and routine work such as adding a replica.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::deployment::Spawned;
use super::error::{Milestone, SpawnError};
use super::fault_error::FaultError;
use super::mesh::peer_host;
use super::partitions::Partitions;
use super::replication::{self, ask, port_of};
use super::reshard::Reshard;
use super::roles::Roles;
use super::waiting::{WaitLimit, try_greeting};
use super::{cluster, sentinel};
use crate::plan::drill::{Action, Fault, Modifier, Role, Victim};
use crate::plan::slots::SlotOwners;
use crate::plan::{Address, Layout};
use crate::target::Servers;
use crate::target::network::Simulation;

/// How long a server that should be gone or frozen is given to answer all the same.
const SILENCE: Duration = Duration::from_millis(50);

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
    roles: Roles,
    slots: SlotOwners,
    casualties: Vec<Casualty>,
    partitions: Partitions,
}

impl Faults {
    /// `load_network` is the simulated network between the load and the servers, if the run has one.
    pub fn new(
        spawned: Arc<Spawned>,
        servers: Arc<Servers>,
        load_network: Option<Arc<Simulation>>,
        timeout: Duration,
    ) -> Faults {
        Faults {
            roles: Roles::new(spawned.clone(), servers.clone()),
            slots: SlotOwners::initial(spawned.shards),
            partitions: Partitions::new(spawned.clone(), servers.clone(), load_network),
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
        let victim = fault.victim.unwrap_or_default();
        // A signal takes effect only once its processes have been found, so `strike` calls this again.
        on_begin();
        match fault.action {
            Action::Failover => self.fail_over(self.roles.find(victim)?, victim.role, limit),
            Action::Partition => self.partition(fault),
            Action::Heal => self.heal(fault, limit),
            Action::AddReplica => self.add_replica(self.roles.find(victim)?, limit),
            Action::AddNode => self.add_node(limit),
            Action::Reshard => self.reshard(fault, limit),
            Action::Kill | Action::Stop | Action::Restart | Action::Freeze | Action::Thaw => {
                self.strike(fault, on_begin, limit)
            }
        }
    }

    /// Carries out a fault that acts on a server's process.
    fn strike(
        &mut self,
        fault: Fault,
        on_begin: &dyn Fn(),
        limit: &WaitLimit,
    ) -> Result<String, FaultError> {
        let (node, named) = self.victim(fault)?;
        let spawned = self.spawned.clone();
        let address = self.roles.address(node);
        let casualty = self.casualties.iter().find(|it| it.node == node);
        let is_down = casualty.is_some_and(|it| !it.is_frozen);
        let signal = |signal| spawned.group.signal(node, signal, on_begin);
        let check_silent =
            || match try_greeting(&address, spawned.greeting(&self.servers.target), SILENCE) {
                Ok(reply) if !reply.is_empty() => Err(SpawnError::SurvivedSignal),
                _ => Ok(()),
            };
        let outcome = match fault.action {
            Action::Restart if is_down => self
                .restart(node, fault, limit)
                .map(|()| "was started again, on the same files"),
            Action::Restart => {
                let restarted = self
                    .stop(node, on_begin, limit)
                    .and_then(|()| self.restart(node, fault, limit));
                restarted.map(|()| "shut down cleanly and was started again")
            }
            _ if is_down => return Err(FaultError::AlreadyDown(address)),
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
            _ => self
                .stop(node, on_begin, limit)
                .map(|()| "shut down cleanly"),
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
            Ok(done) if fault.modifier == Some(Modifier::AsPrimary) => {
                Ok(format!("{address} {done}, as a primary"))
            }
            Ok(done) => Ok(format!("{address} {done}")),
            Err(cause) => Err(FaultError::Server { address, cause }),
        }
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
        let named = fault.victim.unwrap_or_default();
        Ok((self.roles.find(named)?, named))
    }

    fn is_up(&self, node: usize) -> bool {
        self.casualties.iter().all(|it| it.node != node)
    }

    /// The addresses of those of the nodes that run, and that the other nodes can reach.
    fn reachable(&self, nodes: impl IntoIterator<Item = usize>) -> Vec<Address> {
        let is_reachable = |&node: &usize| self.is_up(node) && !self.partitions.isolates(node);
        let nodes = nodes.into_iter().filter(is_reachable);
        nodes.map(|node| self.roles.address(node)).collect()
    }

    /// Whether Sentinels or a cluster decide the roles. Otherwise the faults have to set them.
    fn elects_primaries(&self) -> bool {
        matches!(
            self.servers.target.layout,
            Layout::Cluster | Layout::Sentinel(_)
        )
    }

    /// The address of the primary of this node's shard, unless the node is that primary.
    fn other_primary(&self, node: usize) -> Option<Address> {
        let primary = self.roles.primary_of(self.roles.shard_of(node));
        (primary != node).then(|| self.roles.address(primary))
    }

    fn stop(&self, node: usize, on_begin: &dyn Fn(), limit: &WaitLimit) -> Result<(), SpawnError> {
        self.spawned.group.signal(node, Signal::TERM, on_begin);
        self.spawned.group.signal(node, Signal::CONT, &|| ());
        self.spawned.await_exit(node, limit)
    }

    /// Where no Sentinel or cluster does it, makes a node that was frozen or cut off follow the present primary.
    fn rejoin(&self, node: usize, limit: &WaitLimit) -> Result<(), SpawnError> {
        match self.other_primary(node) {
            Some(primary) if !self.elects_primaries() => replication::follow(
                &self.servers.target,
                &self.roles.address(node),
                &primary,
                limit,
            ),
            _ => Ok(()),
        }
    }

    fn restart(&self, node: usize, fault: Fault, limit: &WaitLimit) -> Result<(), SpawnError> {
        let target = &self.servers.target;
        let successor = self.other_primary(node);
        let is_stale_primary = fault.modifier == Some(Modifier::AsPrimary) && successor.is_some();
        // A node of a cluster has its role in its files.
        let follows = successor.filter(|_| !is_stale_primary && target.layout != Layout::Cluster);
        self.spawned
            .relaunch(node, follows.as_ref(), target, limit)?;
        if !is_stale_primary || self.elects_primaries() {
            return Ok(());
        }
        let shard = self.roles.shard_of(node);
        let others = self.reachable(self.roles.shards[shard].clone());
        self.hand_over(&self.roles.address(node), &others, limit)
    }

    fn fail_over(&self, node: usize, role: Role, limit: &WaitLimit) -> Result<String, FaultError> {
        let target = &self.servers.target;
        let shard = self.roles.shard_of(node);
        let primary = self.roles.primary_of(shard);
        let old = self.roles.address(primary);
        let is_alive = !self.reachable([primary]).is_empty();
        if let Layout::Sentinel(name) = &target.layout {
            let mut client = sentinel::connect(target, &target.address(), limit)?;
            client.demand(&["SENTINEL", "FAILOVER", name])?;
            return Ok(format!("a Sentinel was told to replace {old}"));
        }
        let others = self.reachable(self.roles.replicas_of(shard));
        let offset = |address: &&Address| {
            replication::state(target, address, limit)
                .ok()
                .as_ref()
                .and_then(replication::offset)
        };
        let candidates = others
            .iter()
            .filter(|&other| role == Role::Primary || *other == self.roles.address(node));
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
                &["FAILOVER", "TO", &peer_host(target), &port_of(new)],
                limit,
            )?;
            let since = Instant::now();
            while !replication::is_primary(&replication::state(target, new, limit)?) {
                limit.pause(since)?;
            }
        } else {
            ask(target, new, &["REPLICAOF", "NO", "ONE"], limit)?;
        }
        self.hand_over(new, &others, limit)?;
        Ok(format!("{new} was promoted in place of {old}"))
    }

    /// Sends the load to a shard's new primary, and makes the `others` follow it.
    fn hand_over(
        &self,
        new: &Address,
        others: &[Address],
        limit: &WaitLimit,
    ) -> Result<(), SpawnError> {
        self.servers.move_to(new.clone());
        self.await_move(limit)?;
        for other in others.iter().filter(|&other| other != new) {
            replication::follow(&self.servers.target, other, new, limit)?;
        }
        Ok(())
    }

    /// Waits until the load's topology shows a promoted primary, because faults take the roles from there. A load that
    /// stays with a node which is cut off learns of it only when the partition heals.
    fn await_move(&self, limit: &WaitLimit) -> Result<(), SpawnError> {
        let since = Instant::now();
        while self.servers.pending_move().is_some() && !self.servers.holds_topology() {
            limit.pause(since)?;
        }
        Ok(())
    }

    fn partition(&mut self, fault: Fault) -> Result<String, FaultError> {
        if fault.is_of_clients() && fault.victim.is_none() {
            self.partitions
                .cut(&Vec::from_iter(0..self.spawned.servers), fault);
            return Ok("the load was cut off from every server".into());
        }
        let node = self.roles.find(fault.victim.unwrap_or_default())?;
        self.partitions.cut(&[node], fault);
        let address = self.roles.address(node);
        Ok(match fault.modifier {
            Some(Modifier::Clients) => format!("the load was cut off from {address}"),
            Some(_) => {
                format!("{address} was cut off from the other nodes, and the load stays with it")
            }
            None => format!("{address} was cut off from the other nodes"),
        })
    }

    fn heal(&mut self, fault: Fault, limit: &WaitLimit) -> Result<String, FaultError> {
        let mut isolated: Vec<_> = self
            .roles
            .members()
            .filter(|&node| self.partitions.isolates(node))
            .collect();
        let healed = self.partitions.heal(fault);
        self.await_move(limit)?;
        isolated.retain(|&node| self.is_up(node) && !self.partitions.isolates(node));
        for node in isolated {
            self.rejoin(node, limit)?;
        }
        match healed[..] {
            [] => Err(FaultError::NotPartitioned),
            [node] => Ok(format!("{} can be reached again", self.roles.address(node))),
            _ => Ok("the servers can be reached again".into()),
        }
    }

    /// Makes a spare server a replica. Its sync goes on while later faults are carried out.
    fn add_replica(&mut self, primary: usize, limit: &WaitLimit) -> Result<String, FaultError> {
        let (node, shard) = (self.roles.next_spare(), self.roles.shard_of(primary));
        let [address, primary] = [node, primary].map(|node| self.roles.address(node));
        match self.servers.target.layout {
            Layout::Cluster => self.join_cluster(node, Some(&primary), limit)?,
            _ => replication::follow(&self.servers.target, &address, &primary, limit)?,
        }
        self.roles.shards[shard].push(node);
        Ok(format!("{address} was made a replica of {primary}"))
    }

    fn add_node(&mut self, limit: &WaitLimit) -> Result<String, FaultError> {
        let node = self.roles.next_spare();
        self.join_cluster(node, None, limit)?;
        self.roles.shards.push(vec![node]);
        self.slots.add_empty_shard();
        Ok(format!(
            "{} joined the cluster, with no slots",
            self.roles.address(node)
        ))
    }

    fn join_cluster(
        &self,
        node: usize,
        primary: Option<&Address>,
        limit: &WaitLimit,
    ) -> Result<(), FaultError> {
        let address = self.roles.address(node);
        if let Some(primary) = primary
            && !self.reachable(self.roles.members()).contains(primary)
        {
            return Err(FaultError::AlreadyDown(primary.clone()));
        }
        let members = self.reachable(self.roles.members());
        cluster::join(&self.servers.target, &address, &members, primary, limit).map_err(|cause| {
            let cause = self.spawned.nodes[node].missed(Milestone::Joined, cause);
            FaultError::Server { address, cause }
        })
    }

    fn reshard(&mut self, fault: Fault, limit: &WaitLimit) -> Result<String, FaultError> {
        let shards = 0..self.roles.shards.len();
        let primaries = shards.map(|shard| self.roles.address(self.roles.primary_of(shard)));
        let reshard = Reshard::connect(&self.servers.target, &Vec::from_iter(primaries), limit)?;
        let is_by_key = fault.modifier == Some(Modifier::ByKey);
        let outcome = reshard.run(&mut self.slots, fault.slots, is_by_key);
        self.servers.doubt_topology(None);
        outcome
    }
}
