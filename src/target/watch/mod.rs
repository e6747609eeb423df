//! Asks servers about themselves. Any question may be refused, ignored or cut off without harm.

mod cpu;
mod process;
mod sample;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;

#[cfg(test)]
pub use process::{Process, ThreadTimes};
pub use sample::{Sample, Snapshot, change, second};

use super::client::{Client, SIDE_TIMEOUT};
use crate::plan::{Protocol, Span, secrets};
use crate::protocol::Value;
use crate::results::server::ServerFacts;
use crate::system::clock::{Clock, Instant, RunClock};
use crate::target::Servers;

pub type Fields = BTreeMap<String, String>;

/// The `name:value` lines of INFO, or the pairs of CONFIG GET or memcached's `stats`.
pub fn info_fields(reply: &Value) -> Fields {
    let text = reply.text().unwrap_or_default();
    let lines = text
        .lines()
        .filter_map(|line| line.split_once(':'))
        .map(|(name, value)| (name.into(), value.into()));
    let pairs = reply
        .pairs()
        .into_iter()
        .filter_map(|(name, value)| Some((name.text()?, value.text()?)));
    lines
        .chain(pairs)
        .filter(|(name, _): &(String, String)| !name.is_empty())
        .collect()
}

/// What a server calls itself. Most also give a `redis_version`, for clients that look for one.
pub fn product(info: &Fields) -> &str {
    let versioned = ["dragonfly", "kvrocks", "garnet", "redis"]
        .into_iter()
        .find(|name| info.contains_key(&format!("{name}_version")));
    match (info.get("server_name"), versioned) {
        (Some(name), _) => name,
        (None, Some("redis"))
            if info.contains_key("mvcc_depth") || info.contains_key("server_threads") =>
        {
            "keydb"
        }
        (None, Some(name)) => name,
        (None, None) if info.contains_key("cmd_get") => "memcached",
        (None, None) => "unknown",
    }
}

/// The side connection to one node.
#[derive(Default)]
struct NodeWatch {
    client: Option<Client>,
    has_told: bool,
    /// It did not answer the first question, so it is not asked again.
    is_mute: bool,
    latest: Option<Sample>,
}

impl NodeWatch {
    fn sample(&mut self, servers: &Servers, node: usize, clock: &RunClock) -> Option<Sample> {
        let fields = self.info(servers, node)?;
        let mut sample = Sample::read(&fields, clock.now(), servers.target.database());
        if servers.topology().nodes[node].endpoint.is_local() {
            sample.look_at_process(&fields);
        }
        if let Some(latest) = &self.latest {
            sample.follow(latest);
        }
        Some(self.latest.insert(sample).clone())
    }
    fn ask(&mut self, servers: &Servers, node: usize, words: &[&str]) -> Option<Value> {
        let is_current =
            |client: &Client| client.endpoint == servers.topology().nodes[node].endpoint;
        let mut client = self
            .client
            .take()
            .filter(is_current)
            .or_else(|| servers.connect(node, SIDE_TIMEOUT).ok())?;
        let reply = client.call(words).ok()?;
        self.client = Some(client);
        Some(reply)
    }

    fn info(&mut self, servers: &Servers, node: usize) -> Option<Fields> {
        let words: &[&str] = if servers.target.protocol == Protocol::Memcache {
            &["stats"]
        } else {
            &["INFO", "all"]
        };
        let reply = (!self.is_mute).then(|| self.ask(servers, node, words))?;
        let fields = reply
            .map(|reply| info_fields(&reply))
            .filter(|fields| !fields.is_empty());
        self.has_told |= fields.is_some();
        self.is_mute = !self.has_told;
        fields
    }
}

pub struct Watch {
    servers: Arc<Servers>,
    clock: Arc<RunClock>,
    nodes: Vec<NodeWatch>,
}

impl Watch {
    pub fn new(servers: Arc<Servers>, clock: Arc<RunClock>) -> Watch {
        Watch {
            servers,
            clock,
            nodes: Vec::new(),
        }
    }

    fn first_primary(&mut self) -> Option<(&Servers, usize, &mut NodeWatch)> {
        let node = *self
            .servers
            .topology()
            .primaries()
            .first()
            .filter(|_| self.servers.target.watch)?;
        self.nodes
            .resize_with(self.nodes.len().max(node + 1), NodeWatch::default);
        Some((&self.servers, node, &mut self.nodes[node]))
    }

    pub fn facts(&mut self) -> Option<ServerFacts> {
        let (servers, node, watch) = self.first_primary()?;
        let is_memcache = servers.target.protocol == Protocol::Memcache;
        let info = watch.info(servers, node).unwrap_or_default();
        let words: &[&str] = if is_memcache {
            &["stats", "settings"]
        } else {
            &["CONFIG", "GET", "*"]
        };
        let mut settings = watch
            .ask(servers, node, words)
            .map(|reply| info_fields(&reply))
            .unwrap_or_default();
        settings.retain(|name, _| !crate::plan::password::names_a_secret(name));
        settings
            .values_mut()
            .for_each(|value| *value = secrets::redact_shell_line(value));
        let first = |names: &[&str]| names.iter().find_map(|&name| info.get(name)).cloned();
        let name = if is_memcache {
            "memcached"
        } else {
            product(&info)
        }
        .to_owned();
        let version = first(&[&format!("{name}_version"), "redis_version", "version"]);
        let mode = first(&["server_mode", "redis_mode"]);
        (!info.is_empty() || !settings.is_empty()).then_some(ServerFacts {
            name,
            version,
            mode,
            settings,
        })
    }

    /// The server's clock less ours, taking its reading as made halfway through the round trip.
    pub fn clock_offset(&mut self) -> Option<f64> {
        let (servers, node, watch) = self
            .first_primary()
            .filter(|(servers, ..)| servers.target.protocol != Protocol::Memcache)?;
        let mut reading = || {
            let asked = Clock::SYSTEM.now();
            let reply = watch.ask(servers, node, &["TIME"])?;
            let trip = Clock::SYSTEM.now() - asked;
            let [seconds, micros] = reply.items() else {
                return None;
            };
            Some((
                trip,
                seconds.integer()? as f64 + micros.integer()? as f64 / 1e6
                    - Clock::SYSTEM.unix_seconds(asked + trip / 2),
            ))
        };
        (0..3)
            .map_while(|_| reading())
            .min_by_key(|&(trip, _)| trip)
            .map(|(_, offset)| offset)
    }

    /// Samples every node at once, so that one that hangs costs a second in all.
    pub fn snapshot(&mut self) -> Snapshot {
        let (servers, topology) = (&*self.servers, self.servers.topology());
        self.nodes
            .resize_with(topology.nodes.len(), NodeWatch::default);
        let clock = &*self.clock;
        let sample = |node: usize, watch: &mut NodeWatch| watch.sample(servers, node, clock);
        let mut snapshot: Snapshot = match &mut self.nodes[..] {
            _ if !servers.target.watch => Vec::new(),
            [only] => vec![sample(0, only)],
            nodes => std::thread::scope(|scope| {
                let asking: Vec<_> = nodes
                    .iter_mut()
                    .enumerate()
                    .map(|(node, watch)| scope.spawn(move || sample(node, watch)))
                    .collect();
                asking
                    .into_iter()
                    .map(|thread| thread.join().ok().flatten())
                    .collect()
            }),
        };
        // One server behind two addresses would count twice in every total.
        let mut seen = BTreeSet::new();
        for sample in &mut snapshot {
            sample.take_if(|sample| sample.run_id.clone().is_some_and(|id| !seen.insert(id)));
        }
        snapshot
    }

    /// Takes a snapshot at each whole second after `start`, and one more when told to finish.
    pub fn every_second(mut self, start: Instant) -> Sampling {
        if !self.servers.target.watch || self.nodes.iter().all(|watch| watch.is_mute) {
            return Sampling(None);
        }
        let (running, finished) = channel();
        let thread = std::thread::spawn(move || {
            let mut snapshots = Vec::new();
            loop {
                let next =
                    start + Span::SECOND * ((self.clock.now() - start).whole(Span::SECOND) + 1);
                let is_last = !self.clock.sleep_until(next, &finished);
                let mut snapshot = self.snapshot();
                if !is_last {
                    // Only the ends need each command's counts, and a long run would pile them up.
                    snapshot
                        .iter_mut()
                        .flatten()
                        .for_each(|sample| sample.commands = None);
                }
                snapshots.push(snapshot);
                if is_last {
                    return snapshots;
                }
            }
        });
        Sampling(Some((running, thread)))
    }
}

pub struct Sampling(Option<(Sender<()>, JoinHandle<Vec<Snapshot>>)>);

impl Sampling {
    pub fn finish(self) -> Vec<Snapshot> {
        let Some((running, thread)) = self.0 else {
            return Vec::new();
        };
        drop(running);
        thread.join().unwrap_or_default()
    }
}
