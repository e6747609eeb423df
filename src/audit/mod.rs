//! Numbered writes beside the load, to a counter on each shard, and what became of them.
//!
//! Each write depends on the reply to the one before, so they are made on blocking connections and not by a worker.

mod counter;
mod history;
mod replicas;
mod writer;

use std::panic::resume_unwind;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use counter::Counter;
use replicas::Sightings;
use writer::Writer;

use crate::error::{Error, Result};
use crate::plan::drill::Audit;
use crate::plan::setting::AUDIT;
use crate::plan::{Address, Layout, Span};
use crate::results::audit::AuditResult;
use crate::system::clock::{Clock, Instant, RunClock};
use crate::system::{Interrupt, lock};
use crate::target::{Servers, discovery};

const KEY_PREFIX: &str = "respbench:audit:";
/// The commands that it sends, as servers count them.
pub const COMMANDS: [&str; 6] = ["incrby", "mget", "del", "wait", "waitaof", "readonly"];
pub const MEMCACHE_COMMANDS: [&str; 4] = ["incr", "get", "set", "delete"];

pub struct Auditor {
    servers: Arc<Servers>,
    /// Those known at the start, since the one that was named may be gone by the end.
    sentinels: Vec<Address>,
    timeout: Span,
    /// Between two writes to one shard.
    interval: Span,
    sightings: Arc<Mutex<Sightings>>,
    ready: Vec<Writer>,
    /// Dropping the sender stops the thread.
    writing: Vec<(Sender<()>, JoinHandle<Writer>)>,
}

/// A key for each primary.
fn keys(servers: &Servers) -> Vec<String> {
    let (topology, mark) = (servers.topology(), rand::random::<u32>());
    let key_on = |primary| {
        let mut keys = (0..1_000_000).map(|number| format!("{KEY_PREFIX}{mark:08x}:{number}"));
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
        let sightings = Arc::<Mutex<Sightings>>::default();
        let writer = |key| {
            let counter = Counter::new(servers.clone(), key, timeout.as_duration());
            Writer::new(counter, audit.wait, sightings.clone()).map_err(|failure| {
                let wait = audit.wait.map_or(String::new(), |wait| format!(", and {wait} to succeed"));
                Error::Failed(format!("{AUDIT} failed its trial write: {}; it needs to raise, read and delete {KEY_PREFIX}*{wait}", failure.cause().trim_end_matches('.')))
            })
        };
        let ready: Vec<_> = keys(servers)
            .into_iter()
            .map(writer)
            .collect::<Result<_>>()?;
        Ok(Auditor {
            servers: servers.clone(),
            sentinels: discovery::sentinels(servers),
            timeout,
            interval: Span::from(ready.len() as f64 / audit.rate),
            sightings,
            ready,
            writing: Vec::new(),
        })
    }

    /// The run's clock must not stop again after `start`.
    pub fn start(&mut self, clock: &Arc<RunClock>, start: Instant, length: Span) {
        for mut writer in self.ready.drain(..) {
            let ((writing, stop), interval, clock) = (channel(), self.interval, clock.clone());
            let thread = std::thread::spawn(move || {
                if clock.sleep_until(start, &stop) {
                    let start = clock.start().to_system(start);
                    writer.write_during((start, start + length), interval, &stop);
                }
                writer
            });
            self.writing.push((writing, thread));
        }
    }

    /// Ends the writes, which takes a moment. It comes before the servers' last sample.
    pub fn stop(&mut self) {
        let threads: Vec<_> = self.writing.drain(..).map(|(_, thread)| thread).collect();
        self.ready.extend(
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic))),
        );
    }

    /// Reads the counters back and removes them. Also gives notes for the run.
    pub fn finish(mut self, interrupt: &Interrupt) -> (AuditResult, Vec<String>) {
        let (began, target) = (Clock::SYSTEM.now(), &self.servers.target);
        let has_time =
            |limit: Span| Clock::SYSTEM.now() - began < limit && interrupt.signal().is_none();
        // Until a failover is over, the old primary still has writes that are about to go.
        let mut is_unsettled = discovery::may_be_failing_over(&self.servers, &self.sentinels);
        while is_unsettled && has_time(self.timeout) && interrupt.sleep(Span::millis(50)) {
            is_unsettled = discovery::may_be_failing_over(&self.servers, &self.sentinels);
        }
        let may_fail_over = target.layout == Layout::Cluster || !target.is_private();
        let tries_again = |cause: &str| {
            has_time(if may_fail_over || cause.starts_with("LOADING") {
                self.timeout
            } else {
                Span::SECOND
            })
        };
        let read_back = |writer: &mut Writer| match is_unsettled {
            true => Some("the Sentinels did not agree on a primary".into()),
            false => writer.read_back(&tries_again).err(),
        };
        let failures: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> = self
                .ready
                .iter_mut()
                .map(|writer| scope.spawn(|| read_back(writer)))
                .collect();
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
                .collect()
        });

        let sightings = std::mem::take(&mut *lock(&self.sightings));
        let mut result = AuditResult {
            replica_reads: sightings.reads,
            stale_reads: (sightings.reads > 0).then_some(sightings.stale_reads),
            visibility_us: sightings.lags.summary(),
            visibility_histogram: sightings.lags.encode(),
            never_visible: sightings.never_visible,
            ..AuditResult::default()
        };
        let mut notes: Vec<_> = self
            .ready
            .into_iter()
            .zip(failures)
            .filter_map(|(writer, failure)| writer.account(failure, &mut result))
            .collect();
        if sightings.has_unread_replicas {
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
