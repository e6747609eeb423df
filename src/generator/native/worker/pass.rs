//! The course of one pass: send, drain, and hand over what was measured.

use super::Worker;
use super::connection::State;
use super::outage::Symptom;
use super::source::Source;
use crate::generator::{BRIEF_DRAIN, Outcome, Pass, SLICE, Slice, TICK};
use crate::plan::units::MILLISECOND;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stage {
    Connecting,
    Sending,
    /// Awaiting the last replies until this time.
    Draining(u64),
    /// Finding out whether a node that closed its connections at the very end is still there.
    Reconnecting,
    /// Awaiting the last deliveries to subscribers.
    Listening,
    /// Reading on until this time, since a reply too many shows only after the last one.
    Lingering(u64),
    Finished,
}

impl Worker {
    pub fn begin(&mut self, pass: Pass) {
        self.source = Source::new(&self.context, &self.assignment, &pass);
        (self.pass, self.stage) = (pass, Stage::Sending);
        self.next_slice = pass.start + SLICE;
        // The wait between two passes is no pause.
        self.next_tick = pass.start;
        self.pauses.longest = 0;
        self.recorder.take();
        self.listening = Default::default();
        self.set_alarm(pass.start);
        if self.context.is_stopped() {
            self.wind_down(pass.start);
        }
        for id in 0..self.connections.len() {
            if self.connections[id].state == State::Ready && !self.connections[id].is_idle {
                self.want_write(id);
            }
        }
    }

    pub fn is_finished(&self) -> bool {
        self.stage == Stage::Finished
    }

    /// Whether it is still sending, or awaiting replies.
    pub fn is_busy(&self) -> bool {
        matches!(self.stage, Stage::Sending | Stage::Draining(_))
    }

    #[inline]
    pub fn poll_slice(&mut self) -> Option<Slice> {
        self.slices.pop_front()
    }

    pub fn take_outcome(&mut self) -> Outcome {
        Outcome {
            ending: self.health.ending.clone(),
            downtimes: std::mem::take(&mut self.health.downtimes),
            verifier: std::mem::take(&mut self.verifier),
            ended_at: self.ended_at,
            longest_pause: self.pauses.longest,
            published: self.listening.published,
        }
    }

    /// A worker wakes at least once a tick, so a tick that is long overdue shows a pause.
    #[inline]
    pub(super) fn notice_pause(&mut self, now: u64) {
        let Some(length) = self.pauses.notice(self.next_tick, now, self.context.plan.load.timeout.0) else {
            return;
        };
        self.next_tick = now;
        for pool in &mut self.pools {
            pool.heard_at = now.min(pool.heard_at + length);
        }
    }

    #[inline]
    pub fn handle_time(&mut self, now: u64) {
        self.notice_pause(now);
        if now >= self.next_slice {
            self.cut_slice(now);
        }
        if now >= self.next_tick {
            self.tick(now);
        }
        if now >= self.next_alarm {
            self.sound_alarms(now);
        }
        if self.stage != Stage::Sending || self.source.is_spent() || now >= self.stage_deadline() {
            self.advance_stage(now);
        }
    }

    fn tick(&mut self, now: u64) {
        self.next_tick = now + TICK;
        if self.context.is_stopped() {
            self.wind_down(now);
        }
        self.follow_topology(now);
        self.count_concurrency(now);
        if now >= self.pauses.excused_until {
            self.abandon_dead_pools(now);
        }
    }

    #[inline]
    pub(super) fn stage_deadline(&self) -> u64 {
        match self.stage {
            Stage::Sending if self.has_nothing_left() => self.source.ends_at(),
            Stage::Sending => self.pass.closes_at(self.source.is_paced()),
            Stage::Draining(until) => until.max(self.pauses.excused_until),
            Stage::Lingering(until) => until,
            Stage::Connecting if self.opening == 0 && self.to_open.is_empty() => 0,
            _ => u64::MAX,
        }
    }

    /// Whether every operation of the pass has been sent, and has ended.
    #[inline]
    fn has_nothing_left(&self) -> bool {
        self.source.is_spent() && self.unfinished == 0 && self.pools.iter().all(|pool| pool.queue.is_empty())
    }

    fn advance_stage(&mut self, now: u64) {
        let timeout = self.context.plan.load.timeout.0;
        if self.stage == Stage::Connecting && now >= self.stage_deadline() {
            self.stage = Stage::Finished;
        }
        if self.stage == Stage::Sending && now >= self.stage_deadline() {
            self.stop_sending(now, now + timeout);
        }
        if matches!(self.stage, Stage::Draining(_)) && (self.unfinished == 0 || now >= self.stage_deadline())
        {
            self.abandon_unfinished(now);
            self.finish_publishing(now);
            self.ended_at = now.min(self.pass.expires_at());
            self.stage = Stage::Reconnecting;
            self.set_alarm(now);
        }
        if self.stage == Stage::Reconnecting && self.conclude_outages(now) {
            self.stage = Stage::Listening;
        }
        if self.stage == Stage::Listening && self.has_heard_everything(now) {
            let wait = (2 * self.health.latest_service_time + 2 * MILLISECOND).min(100 * MILLISECOND);
            self.stage = Stage::Lingering(now + if self.pass.is_warmup { 0 } else { wait });
        }
        if matches!(self.stage, Stage::Lingering(until) if now >= until) {
            self.cut_slice(now);
            (self.stage, self.next_slice) = (Stage::Finished, u64::MAX);
        }
    }

    fn stop_sending(&mut self, now: u64, drain_until: u64) {
        let queued: usize = self.pools.iter_mut().map(|pool| std::mem::take(&mut pool.queue).len()).sum();
        let backlog = self.source.close(now);
        // In a closed loop nothing is due until it is sent.
        if self.source.is_paced() {
            self.count_unsent(backlog + queued as u64);
        }
        self.stage = Stage::Draining(drain_until);
    }

    /// Stops early, after a signal or a failure.
    pub(super) fn wind_down(&mut self, now: u64) {
        let until = now + BRIEF_DRAIN.min(self.context.plan.load.timeout.0);
        match self.stage {
            Stage::Connecting => self.stage = Stage::Finished,
            Stage::Sending => self.stop_sending(now, until),
            Stage::Draining(later) => self.stage = Stage::Draining(later.min(until)),
            _ => {}
        }
    }

    fn abandon_unfinished(&mut self, now: u64) {
        for id in 0..self.connections.len() {
            if self.connections[id].in_flight > 0 {
                let old = self.close(id, now);
                let cause = format!(
                    "{} had not answered when the run ended",
                    self.routes.topology.nodes[old.node].address
                );
                if self.pools[old.node].is_silent(now) {
                    self.open_outage(old.node, Symptom::IgnoresRequests, &cause, now);
                }
                self.lose(&old, "timeout", &cause);
            }
        }
        let parked = std::mem::take(&mut self.parked).into_iter().map(|parked| parked.job);
        let retries: Vec<_> =
            self.pools.iter_mut().flat_map(|pool| pool.retries.drain(..)).chain(parked).collect();
        retries.into_iter().for_each(|job| self.abandon_retry(job));
    }

    /// Ends the outages that are still open. False while a node has yet to be tried again.
    fn conclude_outages(&mut self, now: u64) -> bool {
        // An outage in the warm-up goes on into the measured pass.
        if self.pass.is_warmup {
            return true;
        }
        if !self.context.is_stopped() && self.pools.iter().any(|pool| pool.awaits_reconnection()) {
            return false;
        }
        for (node, pool) in self.pools.iter_mut().enumerate() {
            self.health.downtimes.extend(pool.outage.take().map(|outage| outage.cut_off(node, now)));
        }
        true
    }

    pub(super) fn cut_slice(&mut self, now: u64) {
        let index = (self.next_slice - self.pass.start) / SLICE - 1;
        self.slices.push_back(Slice { index, recorder: self.recorder.take() });
        self.next_slice = self.pass.start + (now.saturating_sub(self.pass.start) / SLICE + 1) * SLICE;
    }
}
