//! Writes to one shard, one write at a time, and reads the counter back at the end.

use std::sync::mpsc::{Receiver, RecvTimeoutError, TryRecvError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::counter::{Counter, Failure, Patience};
use super::history::History;
use super::replicas::{Replicas, Sightings};
use crate::plan::drill::{STALL, Wait};
use crate::plan::{Address, Span};
use crate::results::audit::{AuditResult, Interruption};
use crate::system::clock::{Clock, Instant};
use crate::target::client::{Client, SIDE_TIMEOUT};

const RETRY_PAUSE: Span = Span::millis(10);
/// How often to ask a primary for its replicas.
const LOOK_PERIOD: Span = Span::SECOND;
/// The longest are kept.
const MOST_INTERRUPTIONS: usize = 200;
/// How many connections are kept open for an answer that may yet come.
const MOST_ABANDONED: usize = 16;

pub struct Writer {
    counter: Counter,
    wait: Option<Wait>,
    history: History,
    replicas: Replicas,
    sightings: Arc<Mutex<Sightings>>,
    /// The server whose replicas are being read, and when to ask it for them again.
    primary: Option<Address>,
    next_look: Instant,
    start: Instant,
    /// The first attempt since the latest acknowledgement, if it failed, and why.
    failing: Option<(Instant, String)>,
    interruptions: Vec<Interruption>,
    /// Whether the latest write was made, and not confirmed.
    is_unconfirmed: bool,
    /// Unanswered writes, by number. An application that had waited on would trust their answers.
    abandoned: Vec<(u64, Client)>,
    unanswered: u64,
    unconfirmed: u64,
    /// The server's process and its count of evictions, when it was last asked.
    evictions: Option<(String, u64)>,
    /// Its count the time before that.
    older_evictions: Option<u64>,
    was_read_back: bool,
}

const PATIENT: Patience = &|_| true;
const BRIEF: Patience = &|waited| waited < SIDE_TIMEOUT;

impl Writer {
    /// Makes a trial write, so that what cannot work is refused before the run.
    pub fn new(
        mut counter: Counter,
        wait: Option<Wait>,
        sightings: Arc<Mutex<Sightings>>,
    ) -> Result<Writer, Failure> {
        counter.connect()?;
        let written = counter.add(1, PATIENT)?;
        let confirmed = wait.map_or(Ok(()), |wait| counter.confirm(wait, PATIENT));
        counter.connect()?;
        let read = counter.read(PATIENT);
        counter.connect()?;
        counter.remove(PATIENT)?;
        confirmed?;
        if (written, read?) != (1, 1) {
            return Err(Failure::Refused(
                "the server does not keep what is written".into(),
            ));
        }
        let mut writer = Writer {
            counter,
            wait,
            sightings,
            history: History::default(),
            replicas: Replicas::default(),
            primary: None,
            next_look: Instant::ZERO,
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

    /// Writes every `interval` from `start` to `end`, and past that while writes fail, until the sender of `stop` is dropped.
    pub fn write_during(
        &mut self,
        (start, end): (Instant, Instant),
        interval: Span,
        stop: &Receiver<()>,
    ) {
        let patience = |waited: Duration| {
            waited < SIDE_TIMEOUT || stop.try_recv() != Err(TryRecvError::Disconnected)
        };
        let mut due = start;
        self.start = start;
        while (due < end || self.failing.is_some())
            && !self.history.is_full()
            && stop.recv_timeout(Clock::SYSTEM.until(due)) == Err(RecvTimeoutError::Timeout)
        {
            let began = Clock::SYSTEM.now();
            match self.write(&patience) {
                Ok(answered) => {
                    match self.failing.take() {
                        Some((since, cause)) => self.interrupted(since, Some(cause), true),
                        None if answered - began >= STALL => self.interrupted(began, None, true),
                        None => {}
                    }
                    self.follow_replicas();
                    due = (due + interval).max(Clock::SYSTEM.now());
                }
                Err(failure) => {
                    self.failing.get_or_insert((began, failure.cause()));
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
            self.interrupted(since, Some(cause), false);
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

    /// Returns when the write itself was answered, which is before any confirmation.
    fn write(&mut self, patience: Patience) -> Result<Instant, Failure> {
        let was_unconfirmed = std::mem::take(&mut self.is_unconfirmed);
        // A write that goes unanswered must begin from a value that is known.
        if self.counter.connect()? {
            let value = self.counter.read(patience)?;
            self.observe(value);
        }
        let (step, sent) = (self.history.step(), Clock::SYSTEM.now());
        let value = self.counter.add(step, patience).inspect_err(|failure| {
            if matches!(failure, Failure::Unanswered(_)) {
                let number = self.history.unanswered(sent - self.start);
                let may_be_acknowledged =
                    self.wait.is_none() && self.abandoned.len() < MOST_ABANDONED;
                self.abandoned.extend(
                    self.counter
                        .abandoned
                        .take()
                        .filter(|_| may_be_acknowledged)
                        .map(|client| (number, client)),
                );
                self.unanswered += 1;
            }
        })?;
        let (answered, address) = (Clock::SYSTEM.now(), self.counter.address().cloned());
        self.observe(value.saturating_sub(step));
        let is_followed = address == self.primary;
        if is_followed {
            self.replicas.expect(value, sent, self.wait.is_none());
        }
        let confirmed = self
            .wait
            .map_or(Ok(()), |wait| self.counter.confirm(wait, patience));
        self.history.applied(
            value,
            address.as_ref().filter(|_| confirmed.is_ok()),
            Clock::SYSTEM.now() - self.start,
        );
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
        let earlier = self
            .evictions
            .replace((process.clone(), count))
            .filter(|(known, _)| *known == process)
            .map(|(_, count)| count);
        // The key was written again just before the server was last asked, and may have gone in between.
        let older = std::mem::replace(&mut self.older_evictions, earlier);
        let spares_ours = info
            .get("maxmemory_policy")
            .is_some_and(|policy| !policy.starts_with("allkeys"));
        count > earlier.map_or(0, |earlier| older.unwrap_or(earlier)) && !spares_ours
    }

    fn follow_replicas(&mut self) {
        let (now, has_moved) = (
            Clock::SYSTEM.now(),
            self.counter.address() != self.primary.as_ref(),
        );
        if has_moved {
            self.replicas.forget();
            self.primary = self.counter.address().cloned();
        }
        if (has_moved || now >= self.next_look) && !self.counter.is_memcache() {
            let info = self.counter.info("replication");
            self.replicas.add(&info, &self.counter, &self.sightings);
            // A server that does not tell is not asked again.
            self.next_look = if info.is_empty() {
                Instant::NEVER
            } else {
                now + LOOK_PERIOD
            };
        }
    }

    fn interrupted(&mut self, since: Instant, cause: Option<String>, recovered: bool) {
        let (start_seconds, seconds) = (
            since.seconds_since(self.start),
            Clock::SYSTEM.now().seconds_since(since),
        );
        self.interruptions.push(Interruption {
            start_seconds,
            seconds,
            cause,
            recovered,
            unconfirmed: std::mem::take(&mut self.is_unconfirmed),
        });
        if self.interruptions.len() > MOST_INTERRUPTIONS {
            self.interruptions.sort_by(|a, b| {
                a.recovered
                    .cmp(&b.recovered)
                    .then(b.seconds.total_cmp(&a.seconds))
            });
            self.interruptions.pop();
        }
    }

    /// Reads the counter from its primary, and removes it. `tries_again` is told why that failed.
    pub fn read_back(&mut self, tries_again: &dyn Fn(&str) -> bool) -> Result<(), String> {
        loop {
            match self.read_from_primary().map_err(Failure::cause) {
                Err(cause) if tries_again(&cause) => std::thread::sleep(RETRY_PAUSE.as_duration()),
                outcome => return outcome,
            }
        }
    }

    fn read_from_primary(&mut self) -> Result<(), Failure> {
        self.counter.connect()?;
        let value = self.counter.read(BRIEF)?;
        if !self.was_read_back {
            // A primary that has stepped down still answers reads, with writes that are about to go.
            if self
                .counter
                .info("replication")
                .get("role")
                .is_some_and(|role| role != "master")
            {
                return Err(self
                    .counter
                    .give_up(Failure::Refused("its server has become a replica".into())));
            }
            self.observe(value);
            self.was_read_back = true;
        }
        self.counter.remove(BRIEF).inspect_err(|failure| {
            // This tells the same where INFO does not.
            self.was_read_back &=
                !matches!(failure, Failure::Refused(cause) if cause.starts_with("READONLY"));
        })
    }

    /// `failure` is that of reading back. Returns what the user should know besides.
    pub fn account(self, failure: Option<String>, result: &mut AuditResult) -> Option<String> {
        self.history.account(self.was_read_back, result);
        result.unanswered += self.unanswered;
        result.unconfirmed += self.unconfirmed;
        result.interruptions.extend(self.interruptions);
        let key = &self.counter.key;
        let is_left = failure
            .as_ref()
            .filter(|_| !self.counter.servers.target.is_private());
        let note =
            is_left.map(|cause| format!("The audit could not remove its key {key}: {cause}."));
        result.unread_because = result
            .unread_because
            .take()
            .or(failure.filter(|_| !self.was_read_back));
        note
    }
}
