//! Numbered writes beside the load, to a counter on each shard, and what became of them.
//!
//! Each write depends on the reply to the one before, so they are made on blocking connections and not by a worker.

mod counter;
mod history;
mod replicas;
mod writer;

use std::sync::{Arc, Mutex};

use counter::{CounterError, ShardCounter};
use replicas::ReplicaStats;
use writer::Writer;

use crate::error::{Result, failed};
use crate::plan::drill::Audit;
use crate::plan::setting::AUDIT;
use crate::plan::{Address, Layout, Span};
use crate::results::audit::AuditResult;
use crate::system::clock::{Clock, Instant, RunClock};
use crate::system::side_task::{SideTask, in_parallel};
use crate::system::{Interrupt, lock};
use crate::target::{Servers, discovery};

const KEY_PREFIX: &str = "respbench:audit:";
/// The commands that the audit sends, under the names by which servers count them.
pub const COMMANDS: [&str; 6] = ["incrby", "mget", "del", "wait", "waitaof", "readonly"];
pub const MEMCACHE_COMMANDS: [&str; 4] = ["incr", "get", "set", "delete"];

pub struct Auditor {
    servers: Arc<Servers>,
    /// The Sentinels that were found at the start. The one that the user named may be gone by the end.
    sentinels: Vec<Address>,
    timeout: Span,
    /// The time between two writes to one shard.
    interval: Span,
    replica_stats: Arc<Mutex<ReplicaStats>>,
    /// Each shard's writer is in `idle` before `start` and after `stop`, and in `writing` between them.
    idle: Vec<Writer>,
    writing: Vec<SideTask<Writer>>,
}

/// Makes up one key for each primary, such that the primary holds it.
fn keys(servers: &Servers) -> Vec<String> {
    let topology = servers.topology();
    let audit_id = rand::random::<u32>();
    let key_on = |primary| {
        let mut keys = (0..1_000_000).map(|number| format!("{KEY_PREFIX}{audit_id:08x}:{number}"));
        keys.find(|key| topology.placement.primary_of(key.as_bytes(), false) == primary)
    };
    topology
        .primaries()
        .into_iter()
        .filter_map(key_on)
        .collect()
}

impl Auditor {
    pub fn connect(audit: &Audit, servers: &Arc<Servers>, timeout: Span) -> Result<Auditor> {
        let replica_stats = Arc::<Mutex<ReplicaStats>>::default();
        let writer = |key| {
            let counter = ShardCounter::new(servers.clone(), key, timeout.as_duration());
            Writer::new(counter, audit.wait, replica_stats.clone()).map_err(|failure| {
                let wait = audit.wait.map_or(String::new(), |wait| format!(", and {wait} to succeed"));
                let cause = failure.to_string();
                let cause = cause.trim_end_matches('.');
                failed!("{AUDIT} failed its trial write: {cause}; it needs to raise, read and delete {KEY_PREFIX}*{wait}")
            })
        };
        let idle: Vec<_> = keys(servers)
            .into_iter()
            .map(writer)
            .collect::<Result<_>>()?;
        Ok(Auditor {
            servers: servers.clone(),
            sentinels: discovery::sentinels(servers),
            timeout,
            interval: Span::from(idle.len() as f64 / audit.rate),
            replica_stats,
            idle,
            writing: Vec::new(),
        })
    }

    /// Makes each writer write for `length` from `start`. The run's clock must not stop again after `start`, because
    /// the writers go by the system's clock from then on.
    pub fn start(&mut self, clock: &Arc<RunClock>, start: Instant, length: Span) {
        let interval = self.interval;
        for mut writer in self.idle.drain(..) {
            self.writing.push(SideTask::spawn(clock, move |alarm| {
                if alarm.sleep_until(start) {
                    let start = alarm.clock().start().to_system(start);
                    writer.write_during(start, start + length, interval, alarm);
                }
                writer
            }));
        }
    }

    /// Ends the writes, which takes a moment. Call it before the servers are sampled for the last time.
    pub fn stop(&mut self) {
        self.idle
            .extend(SideTask::finish_all(self.writing.drain(..)));
    }

    /// Reads the counters back and removes them. Returns the audit's result, and notes for the run's report.
    pub fn finish(mut self, interrupt: &Interrupt) -> (AuditResult, Vec<String>) {
        let began = Clock::SYSTEM.now();
        let target = &self.servers.target;
        let has_time =
            |limit: Span| Clock::SYSTEM.now() - began < limit && interrupt.signal().is_none();
        // Until a failover is over, the old primary still has writes that are about to go.
        let mut is_failing_over = discovery::may_be_failing_over(&self.servers, &self.sentinels);
        while is_failing_over && has_time(self.timeout) && interrupt.sleep(Span::millis(50)) {
            is_failing_over = discovery::may_be_failing_over(&self.servers, &self.sentinels);
        }
        let may_fail_over = target.layout == Layout::Cluster || !target.is_private();
        let tries_again = |cause: &CounterError| {
            if may_fail_over || cause.has_code("LOADING") {
                has_time(self.timeout)
            } else {
                has_time(Span::SECOND)
            }
        };
        let failures = in_parallel(&mut self.idle, |writer| {
            if is_failing_over {
                return Some(CounterError::FailoverUnfinished);
            }
            writer.read_back(&tries_again).err()
        });

        let replica_stats = std::mem::take(&mut *lock(&self.replica_stats));
        let mut result = AuditResult {
            replica_reads: replica_stats.reads,
            stale_reads: (replica_stats.reads > 0).then_some(replica_stats.stale_reads),
            visibility_us: replica_stats.lags.summary(),
            visibility_histogram: replica_stats.lags.encode(),
            never_visible: replica_stats.never_visible,
            ..AuditResult::default()
        };
        let mut notes: Vec<_> = self
            .idle
            .into_iter()
            .zip(failures)
            .filter_map(|(writer, failure)| writer.account(failure, &mut result))
            .collect();
        if replica_stats.has_unread_replicas {
            notes.push(
                "The audit did not read the replicas. CLIENT INFO does not show that the primary was reached at its \
                 own address, so the addresses that it lists may be other machines here."
                    .into(),
            );
        }
        result
            .losses
            .sort_by(|a, b| a.start_seconds.total_cmp(&b.start_seconds));
        result
            .interruptions
            .sort_by(|a, b| a.start_seconds.total_cmp(&b.start_seconds));
        (result, notes)
    }
}
