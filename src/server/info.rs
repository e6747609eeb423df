//! What the server counts, and the reply to INFO.

use rustix::time::{ClockId, clock_gettime};

use super::keyspace::Keyspace;
use super::request::ClientRequest;
use super::store::Lookups;
use crate::plan::Embedded;

/// The Redis whose behaviour the commands follow. Client libraries choose features by it.
pub const REDIS_VERSION: &str = "7.0.0";

#[derive(Debug, Default)]
pub struct Stats {
    pub connections: u64,
    pub accepted: u64,
    pub bytes_received: u64,
    pub bytes_sent: u64,
    pub lookups: Lookups,
}

#[derive(Debug, Default)]
pub struct CommandStats {
    pub name: String,
    pub calls: u64,
    pub rejected: u64,
    pub failed: u64,
}

impl CommandStats {
    pub fn reset(&mut self) {
        self.calls = 0;
        self.rejected = 0;
        self.failed = 0;
    }
}

/// The parts of the server's state that INFO reports.
pub struct InfoInput<'a> {
    pub kind: Embedded,
    pub stats: &'a Stats,
    pub commands: Vec<&'a CommandStats>,
    pub databases: &'a [Keyspace],
    pub memory: usize,
    pub memory_limit: usize,
}

/// The text of the reply to INFO. Call it on the server's thread, because it reports the calling thread's CPU time.
pub fn render(server: &InfoInput, request: ClientRequest) -> String {
    let asked = |name: &str| (1..request.count()).any(|index| request.word_is(index, name));
    let is_default = request.count() == 1 || asked("default");
    let is_wanted = |name| {
        asked(name) || asked("all") || asked("everything") || (is_default && name != "Commandstats")
    };
    let sections = sections(server)
        .into_iter()
        .filter(|(name, _)| is_wanted(name));
    let texts: Vec<_> = sections
        .map(|(name, lines)| format!("# {name}\n{}", lines.concat()))
        .collect();
    texts.join("\n").replace('\n', "\r\n")
}

fn sections(server: &InfoInput) -> [(&'static str, Vec<String>); 9] {
    let field = |name: &str, value: &dyn std::fmt::Display| format!("{name}:{value}\n");
    let InfoInput {
        stats,
        commands,
        databases,
        ..
    } = server;
    let identity = vec![
        field("redis_version", &REDIS_VERSION),
        field("server_name", &"respbench"),
        field("respbench_version", &env!("CARGO_PKG_VERSION")),
        field("respbench_kind", &server.kind),
        field("redis_mode", &"standalone"),
        field("process_id", &std::process::id()),
    ];
    let counters = vec![
        field("total_connections_received", &stats.accepted),
        field(
            "total_commands_processed",
            &commands.iter().map(|command| command.calls).sum::<u64>(),
        ),
        field("total_net_input_bytes", &stats.bytes_received),
        field("total_net_output_bytes", &stats.bytes_sent),
        field(
            "expired_keys",
            &databases.iter().map(|keys| keys.expired).sum::<u64>(),
        ),
        field("evicted_keys", &0),
        field("keyspace_hits", &stats.lookups.hits),
        field("keyspace_misses", &stats.lookups.misses),
    ];
    // Only this thread's time is reported, since a load generator may share the process.
    let (user, system) = thread_cpu_seconds();
    let cpu = ["", "_main_thread"]
        .map(|scope| format!("used_cpu_sys{scope}:{system:.6}\nused_cpu_user{scope}:{user:.6}\n"));
    // Timing a command would cost more than most commands do, so there is no `usec`.
    let calls = commands
        .iter()
        .filter(|command| command.calls + command.rejected > 0)
        .map(|command| {
            let CommandStats {
                name,
                calls,
                rejected,
                failed,
            } = command;
            format!(
                "cmdstat_{name}:calls={calls},rejected_calls={rejected},failed_calls={failed}\n"
            )
        });
    let totals = databases
        .iter()
        .map(|keys| keys.totals)
        .enumerate()
        .filter(|(_, totals)| totals.keys > 0);
    let keys = totals.map(|(number, totals)| {
        format!(
            "db{number}:keys={},expires={}\n",
            totals.keys, totals.expiring
        )
    });
    [
        ("Server", identity),
        (
            "Clients",
            vec![field("connected_clients", &stats.connections)],
        ),
        (
            "Memory",
            vec![
                field("used_memory", &server.memory),
                field("maxmemory", &server.memory_limit),
            ],
        ),
        ("Stats", counters),
        (
            "Replication",
            vec![field("role", &"master"), field("connected_slaves", &0)],
        ),
        ("CPU", cpu.into()),
        ("Commandstats", calls.collect()),
        ("Cluster", vec![field("cluster_enabled", &0)]),
        ("Keyspace", keys.collect()),
    ]
}

/// The calling thread's user and system time. Their sum is exact; where the split is unknown, all of it counts as user.
fn thread_cpu_seconds() -> (f64, f64) {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    let total = time.tv_sec as f64 + time.tv_nsec as f64 / 1e9;
    let system = total * system_share().unwrap_or(0.0);
    (total - system, system)
}

fn system_share() -> Option<f64> {
    let stat = std::fs::read_to_string("/proc/thread-self/stat").ok()?;
    let mut ticks = stat
        .rsplit_once(')')?
        .1
        .split_whitespace()
        .skip(11)
        .map(str::parse::<f64>);
    let user = ticks.next()?.ok()?;
    let system = ticks.next()?.ok()?;
    (system > 0.0).then(|| system / (user + system))
}

#[cfg(target_os = "linux")]
pub fn machine_memory() -> usize {
    let machine = rustix::system::sysinfo();
    let installed = (machine.totalram as usize).saturating_mul(machine.mem_unit as usize);
    let container = std::fs::read_to_string("/sys/fs/cgroup/memory.max").ok();
    container
        .and_then(|limit| limit.trim().parse().ok())
        .unwrap_or(usize::MAX)
        .min(installed)
}

/// Assumes 8 GiB, as on the smallest Mac.
#[cfg(not(target_os = "linux"))]
pub fn machine_memory() -> usize {
    8 << 30
}
