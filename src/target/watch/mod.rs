//! Asks servers about themselves. Any question may be refused, ignored or cut off without harm.

mod change;
mod chores;
mod cpu;
pub mod maintenance;
mod memory;
mod process;
mod rests;
mod sample;
mod slow_events;
mod thread_log;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

pub use change::{change, cpu_seconds, over_run, second};
#[cfg(test)]
pub use process::{Process, ThreadTimes};
pub use rests::RestWork;
pub use sample::{Sample, Snapshot};
pub use slow_events::{SlowEvent, SlowEvents};
pub use thread_log::{ThreadLog, ThreadReading};

use super::client::{Client, SIDE_TIMEOUT};
use crate::error::Result;
use crate::plan::{Protocol, Span, secrets};
use crate::protocol::Value;
use crate::results::server::ServerFacts;
use crate::system::clock::{Clock, Instant, RunClock};
use crate::system::side_task::SideTask;
use crate::target::Servers;
use rests::Rests;

/// How many times, and how far apart, to check whether a server has seen the load's connections close.
const CLOSE_POLLS: usize = 5;
const CLOSE_POLL_PERIOD: Duration = Duration::from_millis(2);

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

/// The value of one of a server's settings, or `None` if the server does not show it.
pub fn setting(client: &mut Client, name: &str) -> Result<Option<String>> {
    Ok(info_fields(&client.call(&["CONFIG", "GET", name])?).remove(name))
}

/// Each database that the keyspace section of INFO lists with some keys, and the number of those keys.
pub fn key_counts(info: &Fields) -> Vec<(u32, u64)> {
    let count = |(name, value): (&String, &String)| {
        Some((
            name.strip_prefix("db")?.parse().ok()?,
            info_part(value, "keys")?.parse().ok()?,
        ))
    };
    info.iter()
        .filter_map(count)
        .filter(|&(_, keys)| keys > 0)
        .collect()
}

/// Reads the field of INFO with this name as a whole number. Returns `None` if it is missing or is no such number.
pub fn info_number(info: &Fields, name: &str) -> Option<u64> {
    info.get(name)?.trim().parse().ok()
}

/// One part of an INFO value such as `calls=3,usec=12`.
pub fn info_part<'a>(value: &'a str, name: &str) -> Option<&'a str> {
    value
        .split(',')
        .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

/// The name of the server's product, from its INFO. Most products also give a `redis_version` for clients that look for
/// one, so that field is tried last.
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

/// The connection on which one node is sampled, and its latest sample.
struct NodeSampler {
    timeout: Duration,
    client: Option<Client>,
    has_answered: bool,
    /// Whether the node failed to answer the first INFO. It is not sampled again then.
    is_mute: bool,
    latest: Option<Sample>,
}

impl NodeSampler {
    fn new(timeout: Duration) -> NodeSampler {
        NodeSampler {
            timeout,
            client: None,
            has_answered: false,
            is_mute: false,
            latest: None,
        }
    }

    fn sample(&mut self, servers: &Servers, node: usize, clock: &RunClock) -> Option<Sample> {
        let fields = self.info(servers, node)?;
        Some(self.take_sample(&fields, servers, node, clock.now()))
    }

    fn take_sample(
        &mut self,
        fields: &Fields,
        servers: &Servers,
        node: usize,
        now: Instant,
    ) -> Sample {
        let mut sample = Sample::read(fields, now, servers.target.database());
        if servers.topology().nodes[node].endpoint.is_local() {
            sample.add_process_times(fields);
        }
        if let Some(latest) = &self.latest {
            sample.follow(latest);
        }
        self.latest.insert(sample).clone()
    }

    fn ask(&mut self, servers: &Servers, node: usize, words: &[&str]) -> Option<Value> {
        let is_current =
            |client: &Client| client.endpoint == servers.topology().nodes[node].endpoint;
        let mut client = self
            .client
            .take()
            .filter(is_current)
            .or_else(|| servers.connect(node, self.timeout).ok())?;
        let reply = client.call(words).ok()?;
        self.client = Some(client);
        Some(reply)
    }

    /// The seconds by which the server's clock is ahead of ours. Its reading is taken as made halfway through the round
    /// trip.
    fn clock_offset(&mut self, servers: &Servers, node: usize) -> Option<f64> {
        let mut reading = || {
            let asked = Clock::SYSTEM.now();
            let reply = self.ask(servers, node, &["TIME"])?;
            let trip = Clock::SYSTEM.now() - asked;
            let [seconds, micros] = reply.items() else {
                return None;
            };
            let server_time = seconds.integer()? as f64 + micros.integer()? as f64 / 1e6;
            Some((
                trip,
                server_time - Clock::SYSTEM.unix_seconds(asked + trip / 2),
            ))
        };
        (0..3)
            .map_while(|_| reading())
            .min_by_key(|&(trip, _)| trip)
            .map(|(_, offset)| offset)
    }

    fn info(&mut self, servers: &Servers, node: usize) -> Option<Fields> {
        let chores = self.latest.as_ref().map(|sample| &sample.chores);
        let words: &[&str] = if servers.target.protocol == Protocol::Memcache {
            &["stats"]
        } else if chores.is_some_and(|chores| chores.has_aof && chores.has_debug_section) {
            &["INFO", "all", "debug"]
        } else {
            &["INFO", "all"]
        };
        if self.is_mute {
            return None;
        }
        let fields = self
            .ask(servers, node, words)
            .map(|reply| info_fields(&reply))
            .filter(|fields| !fields.is_empty());
        self.has_answered |= fields.is_some();
        self.is_mute = !self.has_answered;
        fields
    }
}

/// Samples all the nodes of a target, on connections that carry no load.
pub struct Watch {
    servers: Arc<Servers>,
    clock: Arc<RunClock>,
    nodes: Vec<NodeSampler>,
    rests: Rests,
    /// How long a node may take to answer, before its connection is given up.
    timeout: Duration,
}

impl Watch {
    pub fn new(servers: Arc<Servers>, clock: Arc<RunClock>) -> Watch {
        Watch {
            servers,
            clock,
            nodes: Vec::new(),
            rests: Rests::default(),
            timeout: SIDE_TIMEOUT,
        }
    }

    /// Waits at least this long for each answer, on the connections that are opened from now on.
    pub fn be_patient(&mut self, timeout: Duration) {
        self.timeout = self.timeout.max(timeout);
    }

    fn first_primary(&mut self) -> Option<(&Servers, usize, &mut NodeSampler)> {
        if !self.servers.target.watch {
            return None;
        }
        let node = *self.servers.topology().primaries().first()?;
        self.nodes.resize_with(self.nodes.len().max(node + 1), || {
            NodeSampler::new(self.timeout)
        });
        Some((&self.servers, node, &mut self.nodes[node]))
    }

    /// The product, version and settings of the first primary, without any secrets.
    pub fn facts(&mut self) -> Option<ServerFacts> {
        let now = self.clock.now();
        let (servers, node, watch) = self.first_primary()?;
        let is_memcache = servers.target.protocol == Protocol::Memcache;
        let info = watch.info(servers, node).unwrap_or_default();
        // The sample tells which process the server is, before any load is sent.
        if !info.is_empty() {
            watch.take_sample(&info, servers, node, now);
        }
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
        // A server that was built outside a repository gives zeros for its commit.
        let commit =
            first(&["redis_git_sha1", "git_sha1"]).filter(|id| !id.trim_matches('0').is_empty());
        (!info.is_empty() || !settings.is_empty()).then_some(ServerFacts {
            name,
            version,
            mode,
            settings,
            commit,
            build_id: first(&["redis_build_id"]),
        })
    }

    /// The seconds by which the first primary's clock is ahead of ours.
    pub fn clock_offset(&mut self) -> Option<f64> {
        let (servers, node, watch) = self
            .first_primary()
            .filter(|(servers, ..)| servers.target.protocol != Protocol::Memcache)?;
        watch.clock_offset(servers, node)
    }

    /// Marks the start of a rest: a time between the run's turns. What the servers do in it is left out of the run's
    /// figures.
    pub fn rest(&mut self) {
        let snapshot = self.raw_snapshot();
        self.rests.begin(snapshot, Clock::SYSTEM.now());
    }

    /// Marks the end of a rest, if one has begun.
    pub fn resume(&mut self) {
        if self.rests.is_under_way() {
            let snapshot = self.raw_snapshot();
            self.rests.end(snapshot, Clock::SYSTEM.now());
        }
    }

    pub fn rest_work(&self) -> RestWork {
        self.rests.work()
    }

    /// The `run_id` of each server that reported one. It identifies the process, whatever address leads to it.
    pub fn run_ids(&self) -> Vec<String> {
        self.nodes
            .iter()
            .filter_map(|node| node.latest.as_ref()?.run_id.clone())
            .collect()
    }

    /// The index and the process of each node that was found on this machine.
    pub fn processes(&self) -> impl Iterator<Item = (usize, u32)> {
        let nodes = self.nodes.iter().enumerate();
        nodes.filter_map(|(node, watch)| Some((node, watch.latest.as_ref()?.process_id()?)))
    }

    /// What a node has logged of its own slow work. It is empty for a node that does not answer or may not be asked.
    pub fn slow_events(&mut self, node: usize) -> SlowEvents {
        let servers = &*self.servers;
        let watch = self.nodes.get_mut(node).filter(|watch| watch.has_answered);
        let Some(watch) = watch.filter(|_| servers.target.protocol != Protocol::Memcache) else {
            return SlowEvents::default();
        };
        let clock_offset = watch.clock_offset(servers, node).unwrap_or(0.0);
        SlowEvents::read(|words| watch.ask(servers, node, words), clock_offset)
    }

    /// The servers' totals, without what they did in the run's rests.
    pub fn snapshot(&mut self) -> Snapshot {
        let snapshot = self.raw_snapshot();
        self.rests.leave_out(snapshot)
    }

    /// The primaries' memory for data, divided by their keys. Call it once the load's connections, `closed` in number,
    /// are closed, as their buffers would pass for data.
    pub fn bytes_per_key(&mut self, closed: u64) -> Option<f64> {
        let primaries = self.servers.topology().primaries();
        let total = |snapshot: &Snapshot, field: fn(&Sample) -> Option<u64>| -> Option<u64> {
            primaries
                .iter()
                .map(|&node| field(snapshot.get(node)?.as_ref()?))
                .sum()
        };
        let mut snapshot: Snapshot = self.nodes.iter().map(|node| node.latest.clone()).collect();
        let key_count = |snapshot: &Snapshot| {
            total(snapshot, |sample| sample.all_keys.or(Some(0))).filter(|&keys| keys > 0)
        };
        // Do not wait for the connections to close if there will be no figure anyway.
        total(&snapshot, |sample| sample.data_memory)?;
        key_count(&snapshot)?;
        let left =
            total(&snapshot, |sample| sample.clients).map(|open| open.saturating_sub(closed));
        for _ in 0..CLOSE_POLLS {
            if total(&snapshot, |sample| sample.clients) <= left {
                break;
            }
            std::thread::sleep(CLOSE_POLL_PERIOD);
            snapshot = self.raw_snapshot();
        }
        let keys = key_count(&snapshot)?;
        Some(total(&snapshot, |sample| sample.data_memory)? as f64 / keys as f64)
    }

    /// Samples every node at once, so that one that hangs costs a second in all.
    fn raw_snapshot(&mut self) -> Snapshot {
        let servers = &*self.servers;
        self.nodes.resize_with(servers.topology().nodes.len(), || {
            NodeSampler::new(self.timeout)
        });
        if !servers.target.watch || self.rests.has_gap() {
            return Vec::new();
        }
        let clock = &*self.clock;
        let sample = |node: usize, watch: &mut NodeSampler| watch.sample(servers, node, clock);
        let mut snapshot: Snapshot = match &mut self.nodes[..] {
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

    /// Whether sampling is of any use: some server has answered, or has not been asked yet.
    pub fn is_answered(&self) -> bool {
        self.servers.target.watch && !self.nodes.iter().all(|watch| watch.is_mute)
    }

    /// A snapshot for the timeline, without the counts of cheap commands. Only a run's first and last snapshots need
    /// those, and a long run would pile them up.
    pub fn brief_snapshot(&mut self) -> Snapshot {
        let mut snapshot = self.snapshot();
        snapshot
            .iter_mut()
            .flatten()
            .for_each(Sample::drop_cheap_commands);
        snapshot
    }

    /// Takes a snapshot at each whole second after `start`, on a thread of its own.
    pub fn every_second(mut self, start: Instant) -> Sampling {
        SideTask::spawn(&self.clock.clone(), move |alarm| {
            let mut snapshots = Vec::new();
            let next_second = || {
                let seconds_passed = (alarm.clock().now() - start).div_floor(Span::SECOND);
                start + Span::SECOND * (seconds_passed + 1)
            };
            while self.is_answered() && alarm.sleep_until(next_second()) {
                snapshots.push(self.brief_snapshot());
            }
            (self, snapshots)
        })
    }
}

/// The task that samples once a second. Finishing it gives the `Watch` back, with the snapshots that it took.
pub type Sampling = SideTask<(Watch, Vec<Snapshot>)>;
