//! A real cluster of three primaries.

use super::redis::Builder;
use super::{Redis, Reply, wait_until};

const SLOTS: [&str; 3] = ["0 5460", "5461 10922", "10923 16383"];

pub struct Cluster {
    pub primaries: Vec<Redis>,
    /// None, or the replica of each primary in the same order.
    pub replicas: Vec<Redis>,
    node: Builder,
}

impl Cluster {
    pub fn start() -> Cluster {
        Cluster::start_from(Redis::builder(), false)
    }

    pub fn with_replicas() -> Cluster {
        Cluster::start_from(Redis::builder(), true)
    }

    pub fn start_from(node: Builder, with_replicas: bool) -> Cluster {
        let cluster = Cluster::form(node, with_replicas);
        cluster.wait_until_agreed();
        cluster
    }

    /// Its replicas stay at offset 0, which keeps them out of CLUSTER SLOTS.
    pub fn with_unwritten_replicas(node: Builder) -> Cluster {
        let cluster = Cluster::form(
            node.args("--repl-ping-replica-period 3600 --repl-timeout 7200"),
            true,
        );
        for mut client in cluster.nodes().map(Redis::client) {
            wait_until("every node knows the replicas", || {
                client
                    .run("CLUSTER INFO")
                    .text()
                    .contains("cluster_state:ok")
                    && client.run("CLUSTER NODES").text().matches("slave").count() == 3
            });
        }
        cluster
    }

    fn form(node: Builder, with_replicas: bool) -> Cluster {
        let node = node.cluster_node();
        let start = |count| (0..count).map(|_| node.start()).collect();
        let cluster = Cluster {
            primaries: start(3),
            replicas: start(if with_replicas { 3 } else { 0 }),
            node,
        };
        for (primary, slots) in cluster.primaries.iter().zip(SLOTS) {
            primary
                .client()
                .run(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
        }
        for (index, node) in cluster.nodes().enumerate() {
            node.client()
                .run(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
        }
        for (index, node) in cluster.nodes().enumerate() {
            cluster
                .nodes()
                .take(index)
                .for_each(|other| meet(node, other));
        }
        for (replica, primary) in cluster.replicas.iter().zip(&cluster.primaries) {
            let (mut client, command) = (
                replica.client(),
                format!("CLUSTER REPLICATE {}", id(primary)),
            );
            wait_until("the replica knows its primary", || {
                !matches!(client.ask(&command), Reply::Error(_))
            });
        }
        cluster
            .replicas
            .iter()
            .for_each(Redis::wait_until_replicating);
        cluster
    }

    fn wait_until_agreed(&self) {
        let entry_length = if self.replicas.is_empty() { 3 } else { 4 };
        for node in self.nodes() {
            let mut client = node.client();
            wait_until("every node knows the whole cluster", || {
                client
                    .run("CLUSTER INFO")
                    .text()
                    .contains("cluster_state:ok")
                    && client
                        .run("CLUSTER SLOTS")
                        .items()
                        .iter()
                        .all(|e| e.items().len() == entry_length)
            });
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Redis> {
        self.primaries.iter().chain(&self.replicas)
    }

    /// The first primary's port.
    pub fn port(&self) -> u16 {
        self.primaries[0].port()
    }

    pub fn dbsize(&self) -> u64 {
        self.primaries
            .iter()
            .map(|node| node.client().dbsize())
            .sum()
    }

    /// How often the primaries ran `command`.
    pub fn calls(&self, command: &str) -> u64 {
        self.primaries
            .iter()
            .map(|node| node.client().calls(command))
            .sum()
    }

    /// Adds a primary that has no slots yet, and returns its index.
    pub fn add_primary(&mut self) -> usize {
        let new = self.node.start();
        self.nodes().for_each(|other| meet(&new, other));
        let knows = |node: &Redis, other| {
            node.client()
                .run("CLUSTER NODES")
                .text()
                .contains(&id(other))
        };
        wait_until("the new node has joined", || {
            self.nodes()
                .all(|node| knows(node, &new) && knows(&new, node))
                && new
                    .client()
                    .run("CLUSTER INFO")
                    .text()
                    .contains("cluster_state:ok")
        });
        self.primaries.push(new);
        self.primaries.len() - 1
    }

    /// Moves a slot between two primaries a key at a time. `midway` runs when the keys have
    /// moved and the slot has not, so that requests for them get ASK.
    pub fn migrate(&self, slot: u16, from: usize, to: usize, midway: impl FnOnce()) {
        let (from, to) = (&self.primaries[from], &self.primaries[to]);
        let mut source = from.client();
        to.client()
            .run(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(from)));
        source.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(to)));
        while let [key] = source
            .run(&format!("CLUSTER GETKEYSINSLOT {slot} 1"))
            .items()
        {
            source.run(&format!(
                "MIGRATE 127.0.0.1 {} '{}' 0 10000",
                to.port(),
                key.text()
            ));
        }
        midway();
        for node in [to, from] {
            node.client()
                .run(&format!("CLUSTER SETSLOT {slot} NODE {}", id(to)));
        }
    }
}

fn id(node: &Redis) -> String {
    node.client().run("CLUSTER MYID").text()
}

fn meet(node: &Redis, other: &Redis) {
    node.client().run(&format!(
        "CLUSTER MEET 127.0.0.1 {} {}",
        other.port(),
        other.bus_port()
    ));
}
