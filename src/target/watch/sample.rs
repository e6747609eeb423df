//! A server's running totals at one moment, and how they have grown since an earlier one.

use std::collections::BTreeMap;

use super::chores::Chores;
use super::cpu::CpuTimes;
use super::memory::Residence;
use super::process::Process;
use super::{Fields, info_part, product};
use crate::plan::Span;
use crate::system::clock::Instant;
use crate::system::scheduler;

/// Less memory for data than this is not reported. Redis takes up to 0.2 MB on first use, mostly for each command's
/// histogram, and INFO does not set that apart. It would be over a tenth of a smaller figure.
const MIN_DATA_MEMORY: u64 = 2_000_000;

/// A command whose calls have taken less than this in all is left out of the samples between a run's first and last.
const CHEAP_MICROS: u64 = 1000;

/// The sample of each node at one moment, by the node's index. A node that gave none has `None`.
pub type Snapshot = Vec<Option<Sample>>;

#[derive(Debug, Clone, Copy, Default)]
pub struct Calls {
    pub calls: u64,
    pub(super) micros: Option<u64>,
}

#[derive(Debug, Clone, Default)]
pub struct Sample {
    pub at: Instant,
    /// The server's run id or process id, which changes when it restarts.
    process_identity: Option<String>,
    pub run_id: Option<String>,
    pub uptime_seconds: Option<u64>,
    pub port: Option<u64>,
    pub role: Option<String>,
    /// How many times the server was seen to restart or to reset its statistics.
    resets: u32,
    pub(super) cpu: CpuTimes,
    /// The keys in the load's database.
    pub keys: Option<u64>,
    /// Calls of the commands with which nodes move whole slots.
    pub migration_calls: u64,
    pub(super) connections_received: Option<u64>,
    pub(super) connections_rejected: Option<u64>,
    pub(super) threads: Option<u64>,
    pub memory: Option<u64>,
    /// The bytes that hold data: the server's memory without its buffers and without what it uses when empty.
    pub data_memory: Option<u64>,
    /// The keys in all databases.
    pub all_keys: Option<u64>,
    pub clients: Option<u64>,
    pub(super) evictions: Option<u64>,
    pub(super) expirations: Option<u64>,
    pub(super) hits: Option<u64>,
    pub(super) misses: Option<u64>,
    pub(super) forks: Option<u64>,
    pub(super) saves: Option<u64>,
    pub(super) saving: Option<bool>,
    processed: Option<u64>,
    pub commands: Option<BTreeMap<String, Calls>>,
    /// Whether the server told its process id and its CPU time, by which its process is found if it is on this machine.
    pub reports_process: bool,
    pub residence: Residence,
    pub chores: Chores,
}

impl Sample {
    /// Reads the fields of INFO, or of memcached's `stats`.
    pub fn read(fields: &Fields, at: Instant, database: u32) -> Sample {
        let count = |names: &[&str]| {
            names
                .iter()
                .find_map(|&name| fields.get(name)?.trim().parse::<u64>().ok())
        };
        let threads = count(&["threads", "thread_count", "server_threads"]);
        let within = |name: &str, wanted: &str| part_of(fields.get(name)?, wanted);
        let migrations = ["syncslots", "migrateslots", "migration"]
            .map(|verb| format!("cmdstat_cluster|{verb}"));
        let is_memcache = fields.contains_key("cmd_get");
        let buffers = [
            "mem_clients_normal",
            "mem_clients_slaves",
            "mem_aof_buffer",
            "mem_replication_backlog",
            "mem_cluster_links",
        ];
        let overhead = count(&["used_memory_startup"]).map(|startup| {
            buffers
                .iter()
                .filter_map(|name| count(&[name]))
                .fold(startup, u64::saturating_add)
        });
        let databases = fields.keys().filter(|name| name.starts_with("db"));
        Sample {
            at,
            data_memory: match overhead {
                Some(overhead) => count(&["used_memory"])
                    .and_then(|used| used.checked_sub(overhead))
                    .filter(|&data| data >= MIN_DATA_MEMORY),
                None => count(&["bytes"]),
            },
            all_keys: databases
                .filter_map(|name| within(name, "keys"))
                .reduce(u64::saturating_add)
                .or(count(&["curr_items"])),
            clients: count(&["connected_clients"]),
            process_identity: ["run_id", "pid"]
                .iter()
                .find_map(|&name| fields.get(name))
                .cloned(),
            run_id: fields.get("run_id").cloned(),
            uptime_seconds: count(&["uptime_in_seconds"]),
            port: count(&["tcp_port"]),
            role: fields.get("role").cloned(),
            resets: 0,
            reports_process: count(&["process_id", "pid"]).is_some()
                && ["used_cpu_user", "rusage_user"]
                    .iter()
                    .any(|&name| fields.contains_key(name)),
            residence: Residence::read(fields),
            chores: Chores::read(fields),
            cpu: CpuTimes::read(fields, threads),
            keys: within(&format!("db{database}"), "keys").or(count(&["curr_items"])),
            migration_calls: migrations
                .iter()
                .filter_map(|name| within(name, "calls"))
                .sum(),
            connections_received: count(&["total_connections_received", "total_connections"]),
            connections_rejected: count(&["rejected_connections"]),
            threads,
            memory: count(&["used_memory", "bytes"]),
            evictions: count(&["evicted_keys", "evictions"]),
            expirations: count(&["expired_keys", "get_expired"]),
            hits: count(&["keyspace_hits", "get_hits"]),
            misses: count(&["keyspace_misses", "get_misses"]),
            forks: count(&["total_forks"]),
            saves: count(&["rdb_saves"]).map(|saves| saves + count(&["aof_rewrites"]).unwrap_or(0)),
            saving: count(&["rdb_bgsave_in_progress"])
                .map(|busy| busy + count(&["aof_rewrite_in_progress"]).unwrap_or(0) > 0),
            processed: count(&["total_commands_processed", "cmd_get"]),
            commands: if is_memcache {
                Some(memcache_commands(fields))
            } else {
                redis_commands(fields)
            },
        }
    }

    /// Adds the kernel's figures for a server on this machine. The embedded server is skipped,
    /// since it shares our process.
    pub fn add_process_times(&mut self, fields: &Fields) {
        let id = ["process_id", "pid"]
            .iter()
            .find_map(|&name| fields.get(name)?.trim().parse().ok());
        if let Some(process) = id
            .filter(|&id| id != std::process::id())
            .and_then(Process::read)
        {
            self.adopt(process, fields);
        }
        if let Some(resident) = self.process_id().and_then(scheduler::resident_memory_of) {
            self.residence.adopt(resident);
        }
    }

    /// Adds the kernel's figures for `process`, if they show it to be this server.
    pub fn adopt(&mut self, process: Process, fields: &Fields) {
        self.cpu.adopt(process, product(fields));
    }

    /// The id of the server's process, if that is on this machine.
    pub fn process_id(&self) -> Option<u32> {
        self.cpu.process_id()
    }

    /// Counts any restart or reset since `previous`. Later on, the totals could have grown enough to hide it.
    pub fn follow(&mut self, previous: &Sample) {
        self.resets = previous.resets;
        self.resets += u32::from(!self.continues(previous));
    }

    /// Replaces each running total with its value in `onto`, plus its growth since `from`. The CPU time that went into
    /// answering INFO is left out.
    pub fn rebase(&mut self, from: &Sample, onto: &Sample) {
        type Accessor = fn(&mut Sample) -> &mut Option<u64>;
        let counters: [Accessor; 8] = [
            |sample| &mut sample.evictions,
            |sample| &mut sample.expirations,
            |sample| &mut sample.hits,
            |sample| &mut sample.misses,
            |sample| &mut sample.forks,
            |sample| &mut sample.saves,
            |sample| &mut sample.chores.expiry_millis,
            |sample| &mut sample.chores.aof_micros,
        ];
        let rebased = |now: Option<u64>, from: Option<u64>, onto: Option<u64>| {
            onto?.checked_add(now?.checked_sub(from?)?)
        };
        let mut from = from.clone();
        let mut onto = onto.clone();
        for field in counters {
            *field(self) = rebased(*field(self), *field(&mut from), *field(&mut onto));
        }
        let info_micros = self.info_micros().saturating_sub(from.info_micros());
        self.cpu
            .rebase(&from.cpu, &onto.cpu, info_micros as f64 / 1e6);
        for (name, now) in self.commands.iter_mut().flatten() {
            let none = Calls {
                calls: 0,
                micros: Some(0),
            };
            let [from, onto] = [&from, &onto].map(|sample| sample.calls(name).unwrap_or(none));
            now.calls = onto.calls + now.calls.saturating_sub(from.calls);
            now.micros = rebased(now.micros, from.micros, onto.micros);
        }
    }

    /// Drops the counts of the commands that have taken too little time to have caused a stall.
    pub fn drop_cheap_commands(&mut self) {
        if let Some(commands) = &mut self.commands {
            commands.retain(|_, total| total.micros >= Some(CHEAP_MICROS));
        }
    }

    /// The calls of a command since `earlier`, and the time that they took.
    pub fn command_since(&self, name: &str, earlier: &Sample) -> Option<(u64, Span)> {
        let (now, then) = (self.calls(name)?, earlier.calls(name).unwrap_or_default());
        let micros = now.micros?.checked_sub(then.micros.unwrap_or(0))?;
        Some((now.calls.checked_sub(then.calls)?, Span::micros(1) * micros))
    }

    /// The name of each command, with its calls since `earlier` and the time that they took.
    pub fn commands_since<'a>(
        &'a self,
        earlier: &'a Sample,
    ) -> impl Iterator<Item = (&'a str, u64, Span)> {
        self.commands.iter().flatten().filter_map(|(name, _)| {
            let (calls, time) = self.command_since(name, earlier)?;
            Some((name.as_str(), calls, time))
        })
    }

    /// The time of the latest fork, if that came after `earlier`.
    pub fn fork_micros_since(&self, earlier: &Sample) -> Option<u64> {
        // Redis before 6.2 does not count its forks.
        let has_forked = match self.forks {
            Some(_) => self.forks > earlier.forks,
            None => self.residence.latest_fork_us != earlier.residence.latest_fork_us,
        };
        if has_forked {
            self.residence.latest_fork_us
        } else {
            None
        }
    }

    /// The bytes by which the memory in use has fallen since `earlier`, if keys were evicted in that time.
    pub fn freed_with_evictions_since(&self, earlier: &Sample) -> Option<u64> {
        let freed = earlier.memory?.checked_sub(self.memory?)?;
        self.has_evicted_since(earlier).then_some(freed)
    }

    pub fn has_evicted_since(&self, earlier: &Sample) -> bool {
        self.evictions > earlier.evictions
    }

    /// The keys that were evicted since `earlier`, less one for each command, which may have had to make room.
    pub fn extra_evictions_since(&self, earlier: &Sample) -> Option<u64> {
        let evicted = self.evictions?.checked_sub(earlier.evictions?)?;
        evicted.checked_sub(self.processed?.checked_sub(earlier.processed?)?)
    }

    /// The CPU time that the main thread used since `earlier`, or that all threads used if the server does not tell it.
    pub fn running_since(&self, earlier: &Sample) -> Option<Span> {
        let seconds = self.at.seconds_since(earlier.at);
        let used = self.cpu.since(&earlier.cpu, seconds);
        Some(Span::from(
            used.main_thread.or(used.total)? * seconds / 100.0,
        ))
    }

    /// How long all the server's busy threads waited for a core since `earlier`, if the server has no main thread that
    /// runs all its commands.
    pub fn workers_wait_since(&self, earlier: &Sample) -> Option<Span> {
        self.cpu.workers_wait_since(&earlier.cpu).map(Span::from)
    }

    fn calls(&self, name: &str) -> Option<Calls> {
        self.commands.as_ref()?.get(name).copied()
    }

    /// The time that the server has spent on INFO.
    fn info_micros(&self) -> u64 {
        self.calls("info").and_then(|info| info.micros).unwrap_or(0)
    }

    /// The CPU seconds that the server used in the `seconds` since `earlier`, without those spent on INFO.
    pub fn work_since(&self, earlier: &Sample, seconds: f64) -> Option<f64> {
        let used = self.cpu.since(&earlier.cpu, seconds).total? * seconds / 100.0;
        let info_micros = self.info_micros().saturating_sub(earlier.info_micros());
        Some((used - info_micros as f64 / 1e6).max(0.0))
    }

    /// Whether the server is saving, or has forked since `earlier`.
    pub fn has_saved_since(&self, earlier: &Sample) -> bool {
        self.saving == Some(true) || self.forks > earlier.forks
    }

    /// Whether this sample's totals go on from those of `earlier`, with no restart or reset between.
    pub fn continues(&self, earlier: &Sample) -> bool {
        self.process_identity == earlier.process_identity
            && self.resets == earlier.resets
            && self.processed >= earlier.processed
            && self.connections_received >= earlier.connections_received
    }
}

/// One number of a field such as `calls=3,usec=12`.
fn part_of(text: &str, wanted: &str) -> Option<u64> {
    info_part(text, wanted)?.parse().ok()
}

/// The calls of each command, with subcommands counted under their command. Returns `None` if the server keeps no such
/// statistics.
fn redis_commands(fields: &Fields) -> Option<BTreeMap<String, Calls>> {
    let mut commands = BTreeMap::<String, Calls>::new();
    for (name, text) in fields
        .iter()
        .filter_map(|(name, text)| Some((name.strip_prefix("cmdstat_")?, text)))
    {
        let field = |wanted: &str| part_of(text, wanted);
        let entry = commands
            .entry(name.split('|').next().unwrap_or(name).to_lowercase())
            .or_default();
        entry.calls += field("calls").unwrap_or(0);
        entry.micros = field("usec").map(|micros| micros + entry.micros.unwrap_or(0));
    }
    (!commands.is_empty()).then_some(commands)
}

/// The calls of each memcached command. A `get` counts once for each of its keys.
fn memcache_commands(fields: &Fields) -> BTreeMap<String, Calls> {
    let count = |name: String| {
        fields
            .get(&name)
            .and_then(|text| text.parse::<u64>().ok())
            .unwrap_or(0)
    };
    let calls = |name: &str| match name {
        "get" | "set" => count(format!("cmd_{name}")),
        _ => count(format!("{name}_hits")) + count(format!("{name}_misses")),
    };
    ["get", "set", "incr", "decr", "delete"]
        .map(|name| {
            (
                name.into(),
                Calls {
                    calls: calls(name),
                    micros: None,
                },
            )
        })
        .into()
}
