//! Watches the servers for routine work, such as a save or a replica's sync, whoever causes it.
//!
//! The servers tell of such work only in whole seconds, so it is timed here by asking them often. Each node has a thread
//! of its own, so that one which hangs does not blind the others. A quiet node is asked only for INFO's cheapest sections.

mod reading;
#[cfg(test)]
mod tests;
mod tracker;
mod work_log;

use std::sync::{Arc, Mutex};

use reading::{Reading, node_name};
pub use tracker::Tracker;

use super::{Fields, info_fields, info_number};
use crate::error::Error;
use crate::plan::{Address, Layout, Span};
use crate::protocol::{Value, encode};
use crate::system::clock::RunClock;
use crate::system::lock;
use crate::system::side_task::{Alarm, SideTask, in_parallel};
use crate::target::client::{Client, SIDE_TIMEOUT};
use crate::target::topology::{Endpoint, Node};
use crate::target::{Servers, endpoint_of};

/// How often a node is asked while it does no routine work. The start of such work is known to half of this.
const QUIET_PERIOD: Span = Span::millis(40);
const BUSY_PERIOD: Span = Span::millis(10);
/// With more nodes than this, each is asked less often in proportion.
const NODES_AT_FULL_RATE: usize = 16;
/// How often to look for nodes that have joined, and to try a node that turned the connection away.
const SLOW_PERIOD: Span = Span::millis(250);

/// The connections on which the nodes are asked. They are opened before the run, so that they count in none of its figures.
pub struct Lookout {
    servers: Arc<Servers>,
    pub tracker: Arc<Mutex<Tracker>>,
    pollers: Vec<NodePoller>,
}

impl Lookout {
    /// Connects to the nodes of the topology, and to the `spawned` servers that are not in it.
    pub fn connect(servers: Arc<Servers>, spawned: Vec<Address>) -> Lookout {
        let topology = servers.topology();
        let others = spawned
            .into_iter()
            .filter(|address| topology.find(address).is_none());
        let others = others
            .filter_map(|address| Some(Node::new(address.clone(), endpoint_of(&address).ok()?)));
        let tracker = Arc::<Mutex<Tracker>>::default();
        let pollers = in_parallel(topology.nodes.iter().cloned().chain(others), |node| {
            let mut poller = NodePoller::new(servers.clone(), tracker.clone(), node);
            poller.client = poller.connect().ok();
            poller
        });
        Lookout {
            servers,
            tracker,
            pollers,
        }
    }

    /// Asks the nodes until the returned task is finished. A node that joins the topology is asked too.
    pub fn watch(self, clock: &Arc<RunClock>) -> SideTask<()> {
        let Lookout {
            servers,
            tracker,
            mut pollers,
        } = self;
        let poller_clock = clock.clone();
        SideTask::spawn(clock, move |alarm| {
            let mut known: Vec<Endpoint> = Vec::new();
            let mut tasks = Vec::new();
            loop {
                known.extend(pollers.iter().map(|poller| poller.node.endpoint.clone()));
                let slowdown = known.len().div_ceil(NODES_AT_FULL_RATE) as u64;
                for poller in pollers.drain(..) {
                    tasks.push(SideTask::spawn(&poller_clock, move |alarm| {
                        poller.run(alarm, slowdown)
                    }));
                }
                if !alarm.sleep(SLOW_PERIOD.as_duration()) {
                    break;
                }
                let topology = servers.topology();
                let joined = topology
                    .nodes
                    .iter()
                    .filter(|node| !known.contains(&node.endpoint));
                pollers.extend(
                    joined.map(|node| {
                        NodePoller::new(servers.clone(), tracker.clone(), node.clone())
                    }),
                );
            }
            SideTask::finish_all(tasks);
        })
    }
}

struct NodePoller {
    servers: Arc<Servers>,
    tracker: Arc<Mutex<Tracker>>,
    node: Node,
    name: String,
    client: Option<Client>,
    /// The latest reading on the present connection.
    latest: Option<Reading>,
    has_told_of_work: bool,
}

impl NodePoller {
    fn new(servers: Arc<Servers>, tracker: Arc<Mutex<Tracker>>, node: Node) -> NodePoller {
        let name = match &node.endpoint {
            Endpoint::Tcp(address) => node_name(&address.ip().to_string(), address.port()),
            Endpoint::Unix(_) => node.address.to_string(),
        };
        NodePoller {
            servers,
            tracker,
            node,
            name,
            client: None,
            latest: None,
            has_told_of_work: false,
        }
    }

    fn connect(&self) -> Result<Client, Error> {
        let Servers { target, tls, .. } = &*self.servers;
        let mut client = Client::connect_to_node(target, tls.as_ref(), &self.node, SIDE_TIMEOUT)?;
        // The TLS handshake is made with the first command, and a server counts the connection only then.
        if tls.is_some() {
            client.call(&["INFO", "persistence"])?;
        }
        // A server may be blocked by the very work that is being timed, so only the end of the run ends a wait.
        client.timeout = Span::seconds(86_400).as_duration();
        Ok(client)
    }

    /// Whether the node still belongs to the target. An address that the target has left may be another server's by now.
    fn is_of_target(&self) -> bool {
        let is_this_node = |node: &Node| node.endpoint == self.node.endpoint;
        self.servers.target.is_private() || self.servers.topology().nodes.iter().any(is_this_node)
    }

    /// Asks the node until the task is cancelled, or until the node turns out not to tell of its work.
    fn run(mut self, alarm: &Alarm, slowdown: u64) {
        loop {
            let now = alarm.clock().now();
            let was_busy = lock(&self.tracker).is_busy(&self.name, now);
            if self.client.is_none() && !self.is_of_target() {
                if !alarm.sleep(SLOW_PERIOD.as_duration()) {
                    return;
                }
                continue;
            }
            let period = match self.client.take().map_or_else(|| self.connect(), Ok) {
                Ok(client) => match self.ask(client, was_busy, alarm) {
                    Some(reading) => {
                        let mut tracker = lock(&self.tracker);
                        tracker.observe(&self.name, reading);
                        if tracker.is_busy(&self.name, now) {
                            BUSY_PERIOD
                        } else {
                            QUIET_PERIOD
                        }
                    }
                    None if alarm.is_cancelled() || !self.has_told_of_work => return,
                    None => self.lose(alarm, QUIET_PERIOD),
                },
                // A server loads its data as soon as it listens, so one that is down is tried often.
                Err(Error::Unreachable { .. }) => self.lose(alarm, BUSY_PERIOD),
                Err(_) if self.has_told_of_work => self.lose(alarm, SLOW_PERIOD),
                Err(_) => return,
            };
            if !alarm.sleep((period * slowdown).as_duration()) {
                return;
            }
        }
    }

    /// Notes that the node could not be asked, and returns the pause before the next attempt.
    fn lose(&mut self, alarm: &Alarm, pause: Span) -> Span {
        self.latest = None;
        lock(&self.tracker).lose(&self.name, alarm.clock().now());
        pause
    }

    /// The sections of INFO that can show what the node may begin or is doing. Each costs the server some microseconds.
    fn sections(&self, is_busy: bool) -> Vec<&'static str> {
        let mut sections = vec!["persistence", "replication"];
        if self.latest.is_none() {
            sections.push("server");
        }
        if self.latest.as_ref().is_none_or(|latest| latest.has_backlog) {
            sections.push("stats");
        }
        if self.servers.target.layout == Layout::Cluster {
            sections.push("commandstats");
        }
        if is_busy {
            sections.push("memory");
        }
        sections
    }

    /// Takes a reading, and keeps the connection if that worked.
    fn ask(&mut self, mut client: Client, is_busy: bool, alarm: &Alarm) -> Option<Reading> {
        let keep_waiting = |_| !alarm.is_cancelled();
        // Only Redis 7 and later take several sections in one command, so the commands are sent together.
        let sections = self.sections(is_busy);
        let protocol = self.servers.target.protocol;
        let asked_at = alarm.clock().now();
        client.send(
            sections
                .iter()
                .flat_map(|section| encode(protocol, &["INFO", section]))
                .collect(),
        );
        let mut fields = Fields::new();
        for _ in &sections {
            fields.extend(info_fields(&client.await_reply(Some(&keep_waiting)).ok()?));
        }
        // A server creates its replication backlog when its first replica connects. That replica's sync may be over
        // already, and then only the counters in the section `stats` show it.
        if !sections.contains(&"stats") && info_number(&fields, "repl_backlog_active") > Some(0) {
            let stats = client.ask_while(&["INFO", "stats"], Some(&keep_waiting));
            fields.extend(info_fields(&stats.ok()?));
        }
        let mut reading = Reading::of(&fields, asked_at, alarm.clock().now());
        info_number(&fields, "rdb_bgsave_in_progress")?;
        self.has_told_of_work = true;
        let earlier = self.latest.take().unwrap_or_default();
        // The counts of syncs are left out while the node has no backlog, and cannot change without one.
        reading.full_syncs = reading.full_syncs.or(earlier.full_syncs);
        reading.partial_syncs = reading.partial_syncs.or(earlier.partial_syncs);
        if earlier.is_migrating || reading.atomic_migration_calls > earlier.atomic_migration_calls {
            let mut ask = |words: &[&str]| client.ask_while(words, Some(&keep_waiting)).ok();
            reading.is_migrating = has_valkey_job(&ask(&["CLUSTER", "GETSLOTMIGRATIONS"])?)
                || info_number(
                    &info_fields(&ask(&["CLUSTER", "INFO"])?),
                    "cluster_slot_migration_active_tasks",
                ) > Some(0);
        }
        self.client = Some(client);
        Some(self.latest.insert(reading).clone())
    }
}

/// Whether Valkey's list of slot migrations has one that has not ended.
fn has_valkey_job(jobs: &Value) -> bool {
    let mut jobs = jobs.items().iter().map(info_fields);
    jobs.any(|job| job.contains_key("state") && migration_succeeded(&job).is_none())
}

/// Whether an atomic slot migration that a server lists has succeeded. It is `None` while the migration goes on.
pub fn migration_succeeded(job: &Fields) -> Option<bool> {
    match job.get("state")?.as_str() {
        "success" | "completed" => Some(true),
        "failed" | "cancelled" | "canceled" => Some(false),
        _ => None,
    }
}
