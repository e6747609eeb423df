//! The partitions that a run's faults have made and not yet healed.

use std::sync::Arc;

use super::deployment::Spawned;
use crate::plan::drill::{Fault, Modifier};
use crate::target::Servers;
use crate::target::network::Simulation;
use crate::target::topology::resolve;

pub(super) struct Partitions {
    spawned: Arc<Spawned>,
    servers: Arc<Servers>,
    /// The simulated network between the load and the servers.
    load_network: Option<Arc<Simulation>>,
    /// Each node that is cut off, with the fault that did it.
    cuts: Vec<(usize, Fault)>,
}

impl Partitions {
    pub fn new(
        spawned: Arc<Spawned>,
        servers: Arc<Servers>,
        load_network: Option<Arc<Simulation>>,
    ) -> Partitions {
        Partitions {
            spawned,
            servers,
            load_network,
            cuts: Vec::new(),
        }
    }

    /// Whether this node is cut off from the other nodes.
    pub fn isolates(&self, node: usize) -> bool {
        self.cuts
            .iter()
            .any(|(cut, fault)| *cut == node && !fault.is_of_clients())
    }

    pub fn cut(&mut self, nodes: &[usize], fault: Fault) {
        self.cuts.extend(nodes.iter().map(|&node| (node, fault)));
        self.enforce();
    }

    /// Ends the partitions that a `heal` names, or all if it names none. Returns the nodes that they had cut off.
    pub fn heal(&mut self, heal: Fault) -> Vec<usize> {
        let mut healed: Vec<_> = self
            .cuts
            .extract_if(.., |(_, partition)| heal.heals(partition))
            .map(|(node, _)| node)
            .collect();
        healed.sort_unstable();
        healed.dedup();
        self.enforce();
        healed
    }

    fn enforce(&self) {
        let cut_off = |is_from_clients: bool| {
            let cuts = self
                .cuts
                .iter()
                .filter(|(_, fault)| fault.is_of_clients() == is_from_clients);
            let addresses = cuts.map(|&(node, _)| &self.spawned.nodes[node].address);
            addresses
                .filter_map(|address| resolve(address).ok())
                .flatten()
                .collect()
        };
        if let Some(relay) = &self.spawned.mesh {
            relay.simulation.set_cut_off(cut_off(false));
        }
        if let Some(network) = &self.load_network {
            network.set_cut_off(cut_off(true));
        }
        let keeps_clients =
            |(_, fault): &(usize, Fault)| fault.modifier == Some(Modifier::WithClients);
        self.servers
            .hold_topology(self.cuts.iter().any(keeps_clients));
    }
}
