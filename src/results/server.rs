//! What servers say about themselves.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ServerFacts {
    /// The kind of server: `redis`, `valkey`, `memcached`, `respbench`, or what the server calls itself.
    pub name: String,
    pub version: Option<String>,
    pub mode: Option<String>,
    /// The server's settings, without any that holds a password.
    pub settings: BTreeMap<String, String>,
    /// The commit that the server says it was built from.
    pub commit: Option<String>,
    /// The id that the server gives its build.
    pub build_id: Option<String>,
}

impl ServerFacts {
    /// Whether the server has the version that all of its development builds have.
    pub fn is_development_build(&self) -> bool {
        matches!(self.version.as_deref(), Some("255.255.255" | "unstable"))
    }

    /// The server's product and its version, as in `valkey 9.1.0`. A development build is named by its commit or,
    /// failing that, by its build id.
    pub fn title(&self) -> String {
        let version = match (self.is_development_build(), &self.commit, &self.build_id) {
            (true, Some(commit), _) => format!("at commit {commit}"),
            (true, None, Some(id)) => format!("build {id}"),
            _ => self.version.clone().unwrap_or_default(),
        };
        format!("{} {version}", self.name).trim().into()
    }
}

/// What the servers did during the measured part of a run. CPU figures are percentages of one core.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ServerStats {
    /// The CPU use of the server's main thread. Over several nodes, that of the busiest.
    pub main_thread_cpu_percent: Option<f64>,
    pub cpu_percent: Option<f64>,
    /// Threads that run commands: one, unless the server says otherwise.
    pub threads: Option<u64>,
    /// The memory in use at the end of the run.
    pub memory_bytes: Option<u64>,
    pub evictions: Option<u64>,
    pub expirations: Option<u64>,
    pub hits: Option<u64>,
    pub misses: Option<u64>,
    pub forks: Option<u64>,
    pub saves: Option<u64>,
    pub commands: Vec<ServerCommand>,
    /// The server's busiest thread. Over several nodes, the busiest of all.
    pub busiest_thread: Option<BusiestThread>,
    /// How much the memory in use grew during the run.
    pub memory_growth_bytes: Option<i64>,
    /// The resident memory at the end of the run: what the server really takes from its machine.
    pub rss_bytes: Option<u64>,
    /// The most resident memory during the run. Over several nodes, the sum of their peaks.
    pub peak_rss_bytes: Option<u64>,
    /// The resident memory divided by the memory in use, at the end of the run.
    pub fragmentation: Option<f64>,
    /// The most memory that was copied because a child process shared it. Null if no child ran.
    pub copy_on_write_bytes: Option<u64>,
    /// The time of the slowest fork. Null if there was none.
    pub longest_fork_us: Option<u64>,
    /// The connections that the servers accepted, from any client.
    pub connections_received: Option<u64>,
    /// The connections that the servers turned away, as they had too many.
    pub connections_rejected: Option<u64>,
}

impl ServerStats {
    /// Whether a peak of resident memory lies so far above the `last` amount that it is worth a figure of its own.
    /// An allocator gives back a few mebibytes at any time, which is a large share of a small server.
    pub fn is_clear_peak(peak: f64, last: f64) -> bool {
        const USUAL_FALL_BYTES: f64 = (4 << 20) as f64;
        peak - last > (last * 0.05).max(USUAL_FALL_BYTES)
    }

    /// Whether the resident memory was clearly higher at some time than at the end.
    pub fn has_fallen_from_peak(&self) -> bool {
        let sizes = self.peak_rss_bytes.zip(self.rss_bytes);
        sizes.is_some_and(|(peak, last)| ServerStats::is_clear_peak(peak as f64, last as f64))
    }

    /// Whether the resident memory exceeds the memory in use by more than a server's code and stacks explain.
    pub fn is_fragmented(&self) -> bool {
        const CODE_AND_STACKS_BYTES: u64 = 32 << 20;
        let sizes = self.rss_bytes.zip(self.memory_bytes);
        sizes.is_some_and(|(resident, used)| resident.saturating_sub(used) > CODE_AND_STACKS_BYTES)
    }
}

/// The thread that comes nearest to limiting a server. Figures are percentages of the time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BusiestThread {
    /// The time that the thread worked on a core, without spinning. It is no less than the server's total, shared
    /// evenly among its threads or, where they are known, its cores.
    pub cpu_percent: Option<f64>,
    /// A lower bound on the time that the thread could take no more work: it was on a core, or waiting for a core or a
    /// disk.
    pub busy_percent: f64,
    /// An upper bound on the time that the thread could take no more work.
    pub busy_percent_at_most: f64,
    /// The time that the thread waited for a core. It is known only for a server on the generator's machine.
    pub starved_percent: Option<f64>,
}

impl BusiestThread {
    /// Takes in other evidence that the server was at least this busy.
    pub fn raise_to(&mut self, percent: f64) {
        self.busy_percent = self.busy_percent.max(percent);
        self.busy_percent_at_most = self.busy_percent_at_most.max(percent);
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ServerCommand {
    pub name: String,
    pub calls: u64,
    pub us_per_call: Option<f64>,
}

/// The servers during one second of the timeline.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ServerSample {
    pub main_thread_cpu_percent: Option<f64>,
    pub cpu_percent: Option<f64>,
    pub memory_bytes: Option<u64>,
    pub evictions: Option<u64>,
    pub forks: Option<u64>,
    /// Whether a snapshot or a rewrite of the append-only file was under way.
    pub saving: Option<bool>,
    pub rss_bytes: Option<u64>,
    /// What a child process that ran in this second had cost in copied memory so far.
    pub copy_on_write_bytes: Option<u64>,
    pub longest_fork_us: Option<u64>,
}

/// Our count of each command beside the servers'.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Reconciliation {
    /// Whether every count agrees. Null for one part of a run, whose counts are compared when the parts are merged.
    pub agrees: Option<bool>,
    pub counts: Vec<Count>,
}

/// How often one command ran, by our count and by the servers'.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Count {
    pub name: String,
    /// Replies that we received.
    pub ours: u64,
    /// The calls that the servers counted.
    pub server: u64,
    /// How many fewer calls the server may have run: those refused, or queued in a failed transaction.
    pub may_lack: u64,
    /// How many more calls the server may have run: those whose replies were lost. Null for any number, as when scripts
    /// call the command.
    pub may_exceed: Option<u64>,
    /// The servers' running total before the warm-up. Parts are reconciled from this and `server_after`.
    pub server_before: u64,
    /// The servers' running total at the end of the run.
    pub server_after: u64,
    /// Replies during the warm-up.
    pub warmup: u64,
}

impl Count {
    pub fn agrees(&self) -> bool {
        self.server + self.may_lack >= self.ours
            && self
                .may_exceed
                .is_none_or(|extra| self.server <= self.ours + extra)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_development_build_is_named_by_its_commit_or_its_build_id() {
        let title = |version: &str, commit: Option<&str>| {
            let facts = ServerFacts {
                name: "redis".into(),
                version: Some(version.into()),
                commit: commit.map(String::from),
                build_id: Some("77f0".into()),
                ..ServerFacts::default()
            };
            facts.title()
        };
        assert_eq!(title("8.0.0", Some("4f8cdc2a")), "redis 8.0.0");
        assert_eq!(
            title("255.255.255", Some("4f8cdc2a")),
            "redis at commit 4f8cdc2a"
        );
        assert_eq!(title("255.255.255", None), "redis build 77f0");
    }

    #[test]
    fn a_peak_is_clear_if_it_is_large_both_in_bytes_and_in_proportion() {
        assert!(ServerStats::is_clear_peak(110e6, 100e6));
        assert!(!ServerStats::is_clear_peak(18e6, 16e6));
        assert!(!ServerStats::is_clear_peak(1010e6, 1000e6));
    }
}
