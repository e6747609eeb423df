//! Writes to one shard, one write at a time, and reads the counter back at the end.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::counter::{CounterError, ShardCounter};
use super::history::History;
use super::replicas::{ReplicaStats, Replicas};
use crate::plan::drill::{STALL, Wait};
use crate::plan::{Address, Span};
use crate::results::audit::{AuditResult, Interruption};
use crate::system::clock::{Clock, Instant};
use crate::system::side_task::Alarm;
use crate::target::client::{Client, KeepWaiting, SIDE_TIMEOUT};

const RETRY_PAUSE: Span = Span::millis(10);
/// How often to ask a primary for its replicas.
const REPLICA_POLL_PERIOD: Span = Span::SECOND;
/// The most interruptions that one writer reports. Beyond this, the shortest that recovered are dropped.
const MAX_INTERRUPTIONS: usize = 200;
/// How many connections are kept open for an answer that may yet come.
const MAX_ABANDONED: usize = 16;

pub struct Writer {
    counter: ShardCounter,
    wait: Option<Wait>,
    history: History,
    replicas: Replicas,
    replica_stats: Arc<Mutex<ReplicaStats>>,
    /// The server whose replicas are being read, and when to ask it for them again.
    primary: Option<Address>,
    next_replica_poll: Instant,
    start: Instant,
    /// While writes are failing: when the first failed attempt began, and why it failed.
    failing: Option<(Instant, String)>,
    interruptions: Vec<Interruption>,
    /// Whether the latest write was made, and not confirmed.
    is_unconfirmed: bool,
    /// The number and the open connection of each write that was given up on. If its reply comes late, the write counts
    /// as acknowledged, since an application that had waited longer would trust that reply.
    abandoned: Vec<(u64, Client)>,
    unanswered: u64,
    unconfirmed: u64,
    /// The id of the server's process and its count of evictions, when it was last asked.
    evictions: Option<(String, u64)>,
    /// The count of evictions from the question before that.
    older_evictions: Option<u64>,
    was_read_back: bool,
}

const FULL_WAIT: KeepWaiting = &|_| true;
const SHORT_WAIT: KeepWaiting = &|waited| waited < SIDE_TIMEOUT;

impl Writer {
    /// Makes a trial write, so that what cannot work is refused before the run.
    pub fn new(
        mut counter: ShardCounter,
        wait: Option<Wait>,
        replica_stats: Arc<Mutex<ReplicaStats>>,
    ) -> Result<Writer, CounterError> {
        counter.connect()?;
        let written = counter.add(1, FULL_WAIT)?;
        let confirmed = wait.map_or(Ok(()), |wait| counter.confirm(wait, FULL_WAIT));
        counter.connect()?;
        let read = counter.read(FULL_WAIT);
        counter.connect()?;
        counter.remove(FULL_WAIT)?;
        confirmed?;
        if (written, read?) != (1, 1) {
            return Err(CounterError::NotStored);
        }
        let mut writer = Writer {
            counter,
            wait,
            replica_stats,
            history: History::default(),
            replicas: Replicas::default(),
            primary: None,
            next_replica_poll: Instant::ZERO,
            start: Instant::ZERO,
            failing: None,
            interruptions: Vec::new(),
            is_unconfirmed: false,
            abandoned: Vec::new(),
            unanswered: 0,
            unconfirmed: 0,
            evictions: None,
            older_evictions: None,
            was_read_back: false,
        };
        writer.has_evicted();
        writer.follow_replicas();
        Ok(writer)
    }

    /// Writes every `interval` from `start` to `end`, and past `end` for as long as writes fail. Both times are on the
    /// system's clock. Cancelling the alarm's task ends the writes sooner.
    pub fn write_during(&mut self, start: Instant, end: Instant, interval: Span, alarm: &Alarm) {
        let keep_waiting = |waited: Duration| waited < SIDE_TIMEOUT || !alarm.is_cancelled();
        let mut due = start;
        self.start = start;
        while (due < end || self.failing.is_some())
            && !self.history.is_full()
            && alarm.sleep(Clock::SYSTEM.until(due))
        {
            let began = Clock::SYSTEM.now();
            match self.write(&keep_waiting) {
                Ok(answered) => {
                    match self.failing.take() {
                        Some((since, cause)) => self.record_interruption(since, Some(cause), true),
                        None if answered - began >= STALL => {
                            self.record_interruption(began, None, true)
                        }
                        None => {}
                    }
                    self.follow_replicas();
                    due = (due + interval).max(Clock::SYSTEM.now());
                }
                Err(failure) => {
                    self.failing.get_or_insert((began, failure.to_string()));
                    due = Clock::SYSTEM.now() + RETRY_PAUSE;
                }
            }
        }
        if self.history.is_full() {
            self.failing.get_or_insert((
                Clock::SYSTEM.now(),
                "the audit gave up, after thousands of failures".into(),
            ));
        }
        if let Some((since, cause)) = self.failing.take() {
            self.record_interruption(since, Some(cause), false);
        }
        self.replicas.finish();
        self.take_late_answers();
    }

    fn take_late_answers(&mut self) {
        for (number, mut client) in self.abandoned.drain(..) {
            if client
                .await_reply(Some(&|_| false))
                .is_ok_and(|reply| reply.integer().is_some())
            {
                self.history.acknowledged_late(number, &client.address);
                self.unanswered -= 1;
            }
        }
    }

    /// Makes one write. Returns the time at which it was answered, which is before any WAIT has confirmed it.
    fn write(&mut self, keep_waiting: KeepWaiting) -> Result<Instant, CounterError> {
        let was_unconfirmed = std::mem::take(&mut self.is_unconfirmed);
        // Read the counter on each new connection. The fate of an unanswered write can only be told if the value before
        // it is known.
        if self.counter.connect()? {
            let value = self.counter.read(keep_waiting)?;
            self.observe(value);
        }
        let step = self.history.step();
        let sent = Clock::SYSTEM.now();
        let value = self
            .counter
            .add(step, keep_waiting)
            .inspect_err(|failure| {
                if failure.may_have_run() {
                    let number = self.history.unanswered(sent - self.start);
                    let may_be_acknowledged =
                        self.wait.is_none() && self.abandoned.len() < MAX_ABANDONED;
                    if let Some(client) = self.counter.abandoned.take()
                        && may_be_acknowledged
                    {
                        self.abandoned.push((number, client));
                    }
                    self.unanswered += 1;
                }
            })?;
        let answered = Clock::SYSTEM.now();
        let address = self.counter.address().cloned();
        self.observe(value.saturating_sub(step));
        let is_followed = address == self.primary;
        if is_followed {
            self.replicas.expect(value, sent, self.wait.is_none());
        }
        let confirmed = self
            .wait
            .map_or(Ok(()), |wait| self.counter.confirm(wait, keep_waiting));
        let acknowledged_by = if confirmed.is_ok() {
            address.as_ref()
        } else {
            None
        };
        self.history
            .applied(value, acknowledged_by, Clock::SYSTEM.now() - self.start);
        self.unconfirmed += u64::from(confirmed.is_err());
        self.is_unconfirmed = confirmed.is_err() || (was_unconfirmed && self.failing.is_some());
        confirmed?;
        if is_followed && self.wait.is_some() {
            self.replicas.confirmed(value);
        }
        Ok(answered)
    }

    fn observe(&mut self, value: u64) {
        if value < self.history.value() {
            self.replicas.forget();
            self.primary = None;
            if value == 0 && self.has_evicted() {
                self.history.evicted();
            }
        }
        self.history.observe(value);
    }

    /// Whether the server has evicted keys without a time to live, since it was last asked.
    fn has_evicted(&mut self) -> bool {
        let info = self.counter.info("default");
        let first = |names: [&str; 2]| names.into_iter().find_map(|name| info.get(name));
        let Some(count) =
            first(["evicted_keys", "evictions"]).and_then(|count| count.trim().parse().ok())
        else {
            return false;
        };
        let process = first(["run_id", "pid"]).cloned().unwrap_or_default();
        let previous = match self.evictions.replace((process.clone(), count)) {
            Some((previous_process, previous)) if previous_process == process => Some(previous),
            _ => None,
        };
        // Compare with the count before the previous one. The key was written again just before the server was
        // last asked, and may have been evicted between that write and the question.
        let older = std::mem::replace(&mut self.older_evictions, previous);
        let baseline = match previous {
            Some(previous) => older.unwrap_or(previous),
            None => 0,
        };
        let spares_lasting_keys = info
            .get("maxmemory_policy")
            .is_some_and(|policy| !policy.starts_with("allkeys"));
        count > baseline && !spares_lasting_keys
    }

    fn follow_replicas(&mut self) {
        let now = Clock::SYSTEM.now();
        let has_moved = self.counter.address() != self.primary.as_ref();
        if has_moved {
            self.replicas.forget();
            self.primary = self.counter.address().cloned();
        }
        if (has_moved || now >= self.next_replica_poll) && !self.counter.is_memcache() {
            let info = self.counter.info("replication");
            self.replicas.add(&info, &self.counter, &self.replica_stats);
            // A server that does not tell is not asked again.
            self.next_replica_poll = if info.is_empty() {
                Instant::NEVER
            } else {
                now + REPLICA_POLL_PERIOD
            };
        }
    }

    fn record_interruption(&mut self, since: Instant, cause: Option<String>, recovered: bool) {
        self.interruptions.push(Interruption {
            start_seconds: since.seconds_since(self.start),
            seconds: Clock::SYSTEM.now().seconds_since(since),
            cause,
            recovered,
            unconfirmed: std::mem::take(&mut self.is_unconfirmed),
        });
        if self.interruptions.len() > MAX_INTERRUPTIONS {
            self.interruptions.sort_by(|a, b| {
                a.recovered
                    .cmp(&b.recovered)
                    .then(b.seconds.total_cmp(&a.seconds))
            });
            self.interruptions.pop();
        }
    }

    /// Reads the counter from its primary, and removes it. After each failure, `tries_again` decides whether to retry.
    pub fn read_back(
        &mut self,
        tries_again: &dyn Fn(&CounterError) -> bool,
    ) -> Result<(), CounterError> {
        loop {
            match self.read_from_primary() {
                Err(cause) if tries_again(&cause) => std::thread::sleep(RETRY_PAUSE.as_duration()),
                outcome => return outcome,
            }
        }
    }

    fn read_from_primary(&mut self) -> Result<(), CounterError> {
        self.counter.connect()?;
        let value = self.counter.read(SHORT_WAIT)?;
        if !self.was_read_back {
            // A primary that has stepped down still answers reads, with writes that are about to go.
            if self
                .counter
                .info("replication")
                .get("role")
                .is_some_and(|role| role != "master")
            {
                return Err(self.counter.give_up(CounterError::PrimaryDemoted));
            }
            self.observe(value);
            self.was_read_back = true;
        }
        self.counter.remove(SHORT_WAIT).inspect_err(|failure| {
            // READONLY also shows that the server has become a replica, where INFO is not available.
            if failure.has_code("READONLY") {
                self.was_read_back = false;
            }
        })
    }

    /// Adds this shard's figures to `result`. `failure` says why the final read or removal of the counter failed, if it
    /// did. Returns a note for the user if the key may be left on a server that outlives the run.
    pub fn account(
        self,
        failure: Option<CounterError>,
        result: &mut AuditResult,
    ) -> Option<String> {
        self.history.account(self.was_read_back, result);
        result.unanswered += self.unanswered;
        result.unconfirmed += self.unconfirmed;
        result.interruptions.extend(self.interruptions);
        let failure = failure?;
        if !self.was_read_back && result.unread_because.is_none() {
            result.unread_because = Some(failure.to_string());
        }
        if self.counter.servers.target.is_private() {
            return None;
        }
        let key = &self.counter.key;
        Some(format!(
            "The audit could not remove its key {key}: {failure}."
        ))
    }
}
