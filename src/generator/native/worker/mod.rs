//! The one worker loop. It does no I/O and reads no clock: a driver gives it bytes and the time.
//!
//! [`Worker`] only passes events among its parts, which make the decisions:
//!
//! - A [`Supply`] decides which operation goes next, and on which connection.
//! - [`Links`] opens, closes and times out connections, and retries what was redirected.
//! - A [`Receiver`] matches replies to operations.
//! - [`PassControl`] decides when a turn, or a phase of the pass, is over.

mod command_queue;
mod execution;
mod links;
mod pass;
mod reader;
mod receiver;
mod sender;
mod settings;
mod supply;
#[cfg(test)]
pub(crate) mod tests;
mod timers;

use std::sync::Arc;

use execution::Execution;
pub use links::Action;
use links::Links;
use pass::{PassControl, PassProgress, Transition};
use receiver::{Receiver, ReceiverState};
use sender::Sender;
pub use supply::{Generated, Recorded, Supply};
use timers::Timers;

use crate::generator::catch_up::CatchUp;
use crate::generator::load_threads::Turn;
use crate::generator::meter::Meter;
use crate::generator::{Assignment, Ending, GroupContext, Outcome, Pass, Slice};
use crate::plan::Span;
use crate::results::replay::ReplayResult;
use crate::system::clock::Instant;
use crate::workload::Outbox;

/// One thread's share of a group.
///
/// A driver repeats: carry out each [`poll_action`](Self::poll_action); wait for its sockets, but not
/// past [`deadline`](Self::deadline); report what happened through the `handle_*` methods; and call
/// [`handle_time`](Self::handle_time). The worker first connects, and finishes. Each
/// [`begin`](Self::begin) then starts a pass over the same connections, after which it finishes again.
pub struct Worker<S: ?Sized> {
    links: Links,
    receiver_state: ReceiverState,
    meter: Meter,
    pass: PassControl,
    timers: Timers,
    /// This field is last so that a simulation can hold workers of both kinds as `Worker<dyn Supply>`.
    supply: S,
}

impl<S: Supply + ?Sized> Worker<S> {
    pub fn new(context: Arc<GroupContext>, assignment: Assignment, now: Instant) -> Self
    where
        S: Sized,
    {
        let links = Links::new(context, assignment, now);
        let supply = S::new(&links);
        Worker {
            receiver_state: ReceiverState::new(supply.allows_unmet_conditions()),
            meter: Meter::new(&links.context),
            pass: PassControl::new(&links.settings, links.context.program.longest_pause),
            timers: Timers::new(links.settings.timeout, now),
            links,
            supply,
        }
    }

    pub fn connection_count(&self) -> usize {
        self.links.connections.ids().len()
    }

    pub fn begin(&mut self, pass: Pass) {
        self.pass.begin(pass);
        self.pass.catch_up =
            CatchUp::during(pass.start..pass.schedule_ends_at(&self.links.context.plan()));
        self.supply.begin_pass(pass, &self.links);
        self.links.begin_pass(&pass);
        self.receiver_state.begin_pass();
        self.meter.begin_pass(pass.start);
        self.timers.begin_pass(pass.start);
        if self.links.context.is_stopped() {
            self.cut_short(pass.start);
        }
    }

    /// Goes on with the pass. No operation starts once the turn is over.
    pub fn begin_turn(&mut self, now: Instant, turn: Turn) {
        let began = now.max(self.pass.current().start);
        self.timers.skip_to(began);
        if !turn.lead_in.is_zero() {
            self.meter.begin_lead_in(began + turn.lead_in);
        }
        self.supply.lengthen_pass(turn.lengthens_pass);
        let transition = self
            .pass
            .begin_turn(turn, self.meter.latest_service_time(), now);
        self.carry_out(transition, now);
    }

    /// Whether the worker's turn is over and all its replies are in. A pause between steps goes on in the next turn.
    pub fn is_resting(&self) -> bool {
        self.pass.may_rest()
            && self.meter.in_progress() <= self.links.paused_operations()
            && !self.links.is_renewing()
    }

    /// Ends a turn, once the worker is resting. What fell due since the turn was over has waited for its last replies.
    pub fn end_turn(&mut self, now: Instant) {
        self.links.end_wait(now);
        self.meter.end_turn();
    }

    pub fn is_busy(&self) -> bool {
        self.pass.is_busy()
    }

    /// Whether connections that the stages ask for are being opened.
    #[inline]
    pub fn is_in_storm(&self) -> bool {
        self.links.is_in_storm()
    }

    pub fn is_finished(&self) -> bool {
        self.pass.is_finished()
    }

    #[inline]
    pub fn has_slice(&self) -> bool {
        self.meter.has_slice()
    }

    pub fn poll_slice(&mut self) -> Option<Slice> {
        self.meter.poll_slice()
    }

    pub fn take_outcome(&mut self) -> Outcome {
        Outcome {
            downtimes: self.links.pools.take_downtimes(),
            silences: self.links.pools.take_silences(),
            served_at: self.links.pools.served_at(),
            verifier: self.receiver_state.take_verifier(),
            jobs: self.meter.take_jobs(),
            replay: self
                .supply
                .take_result(&self.links)
                .map(|replay| ReplayResult {
                    refills: self.receiver_state.refills,
                    ..replay
                }),
            longest_pause: self.timers.pauses().longest(),
            reply_waits: self.timers.take_tick_waits(),
            connections: Some((*self.links.log).clone()),
            ..self.pass.outcome()
        }
    }

    #[inline]
    pub fn poll_action(&mut self, now: Instant) -> Option<Action> {
        if let Some(action) = self.links.next_close_or_connect(now) {
            return Some(action);
        }
        if !self.links.connections.have_writes() {
            self.notice_pause(now);
            let ending =
                self.supply
                    .wake_connections(&mut self.links, &mut self.meter, &self.pass, now);
            self.end_if(ending, now);
            if self.links.settings.is_paced {
                let is_held_back =
                    self.links.has_too_many_retries() || self.supply.is_blocked(&self.links);
                self.links.hold_back(is_held_back, now);
            }
        }
        self.links.connections.next_to_write().map(Action::Write)
    }

    /// When the driver must call `handle_time` even if nothing else happens.
    #[inline]
    pub fn deadline(&self) -> Instant {
        let timers = self.timers.next().min(self.meter.next_slice());
        timers
            .min(self.links.deadline())
            .min(self.phase_deadline())
            .min(self.pass.turn.deadline())
            .min(self.pass.catch_up.send_time(self.next_send()))
    }

    /// Whether the driver should tell how long input lay unread, by the kernel's timestamps.
    pub fn reads_timestamps(&self) -> bool {
        self.links.settings.reads_timestamps
    }

    /// Until when the driver may sleep. Returns `None` if it should only poll.
    #[inline]
    pub fn wake_time(&self, now: Instant) -> Option<Instant> {
        let deadline = self.deadline();
        let spins = self.links.settings.spins && !self.pass.is_connecting();
        (deadline > now && !spins).then_some(deadline)
    }

    #[inline]
    pub fn handle_time(&mut self, now: Instant) {
        self.notice_pause(now);
        self.meter.cut_slice_if_due(now);
        if now >= self.pass.turn.deadline() {
            self.review_turn(now);
        }
        while let Some(id) = self.timers.take_resumption(now) {
            if let Some(execution) = self.links.connections[id].resume(now) {
                self.resume(id, execution, now);
            }
        }
        self.links.follow_roster_if_due(&self.pass, now);
        self.links.check_silences_if_due(now);
        if self.timers.take_tick(now) {
            self.tick(now);
        }
        if self.links.alarm.take(now) {
            self.handle_alarm(now);
        }
        if !self.pass.is_sending() || now >= self.phase_deadline() {
            self.advance_phase(now);
        }
    }

    pub fn handle_connected(&mut self, id: usize, now: Instant) {
        let ending = self.links.connected(id, now);
        self.end_if(ending, now);
    }

    /// Reports that a socket failed to connect, or closed.
    pub fn handle_closed(&mut self, id: usize, cause: String, now: Instant) {
        if self.links.connections[id].is_open() {
            self.notice_pause(now);
            let ending = self
                .links
                .closed(id, cause, &self.pass, &mut self.meter, now);
            self.end_if(ending, now);
        }
    }

    /// Reports that a socket which could not act on an [`Action::Write`] now can.
    pub fn handle_writable(&mut self, id: usize) {
        self.links.connections.mark_filled(id);
        self.links.connections.want_write(id);
    }

    /// Reports that a socket which was full has taken the rest of its bytes. The server had not been reading.
    pub fn handle_drained(&mut self, now: Instant) {
        self.links.end_wait(now);
    }

    #[inline]
    pub fn handle_written(&mut self, bytes: usize) {
        self.meter.recorder.bytes_sent += bytes as u64;
    }

    /// Appends what this connection has to send, which may be nothing, to the empty `out`.
    #[inline]
    pub fn fill(&mut self, id: usize, now: Instant, out: &mut Outbox) {
        let sender = Sender::new(&mut self.links, &mut self.meter, out, id, now);
        let ending = sender.fill(&self.pass, |sender| self.supply.send(sender, &self.pass));
        self.end_if(ending, now);
    }

    /// Whether the kernel should drop this connection's values instead of copying them.
    #[inline]
    pub fn discards_values(&self, id: usize) -> bool {
        self.links.discards_values(id)
    }

    /// How many of the next bytes for [`handle_input`](Self::handle_input) will only be counted.
    pub fn unread_body(&self, id: usize) -> u64 {
        self.links.connections[id].reader.unread_body()
    }

    /// Reports bytes that were read `now`, after they had lain `unread` in the socket.
    #[inline]
    pub fn handle_input(&mut self, id: usize, bytes: &[u8], unread: Span, now: Instant) {
        self.notice_pause(now);
        self.meter.cut_slice_if_due(now);
        let ending = self.receiver().receive(id, bytes, unread, now);
        self.end_if(ending, now);
    }

    #[inline]
    fn receiver(&mut self) -> Receiver<'_> {
        Receiver::new(
            &mut self.receiver_state,
            &mut self.links,
            &mut self.meter,
            &mut self.timers,
            &self.pass,
        )
    }

    fn resume(&mut self, id: usize, execution: Execution, now: Instant) {
        let ending = self.receiver().resume(id, execution, now);
        self.end_if(ending, now);
    }

    /// The point of the schedule at which the next operation is to be sent.
    #[inline]
    fn next_send(&self) -> Instant {
        let due = self.supply.next_due(&self.links, &self.meter, &self.pass);
        self.supply.linger().send_time(due)
    }

    #[inline]
    fn notice_pause(&mut self, now: Instant) {
        if let Some(pause) = self.timers.notice_pause(now) {
            self.links.pools.excuse(pause, now);
        }
        if self.links.settings.is_paced {
            let mut catch_up = self.pass.catch_up;
            catch_up.notice(now, || self.next_send());
            self.pass.catch_up = catch_up;
        }
    }

    /// Decides whether the turn goes on, once its time has run out.
    fn review_turn(&mut self, now: Instant) {
        let latency = self.links.latest_latency(&self.meter);
        let mut behind = Span::ZERO;
        if self.links.settings.is_paced {
            behind = now - self.supply.oldest_due() - self.links.settings.linger;
        }
        let oldest_send = self.links.oldest_send();
        let has_reopened = self.pass.turn.review(now, latency, oldest_send, behind);
        if !has_reopened {
            return;
        }
        // The generator stalled while the turn was over. Nothing could be sent then, so no catch-up has begun, and the
        // backlog would go out in one burst.
        let stalled_at = self.next_send();
        if stalled_at < now {
            self.pass.catch_up.resume(stalled_at, now);
        }
    }

    /// Looks at what other threads may have changed, and at nodes that are down.
    fn tick(&mut self, now: Instant) {
        if self.links.context.is_stopped() {
            self.cut_short(now);
            for id in self.links.connections.ids() {
                for execution in self.links.connections[id].cut_pauses(now) {
                    self.resume(id, execution, now);
                }
            }
        }
        self.pass.review_intake(&self.links.context, now);
        if self.links.router.is_stale(&self.links.context) {
            self.links.follow_topology(&self.meter, now);
            self.supply.follow_topology(&mut self.links, now);
        }
        self.links.pools.count_concurrency(now);
        if now >= self.timers.pauses().excuse(now) {
            for node in self.links.pools.nodes() {
                self.links.abandon_stuck_retries(node, &mut self.meter, now);
                let ending = self
                    .supply
                    .abandon_if_down(node, &self.links, &mut self.meter, now);
                self.end_if(ending, now);
            }
        }
    }

    /// Acts on every retry, timeout and reconnection that is due. Each of the others sets the alarm again.
    fn handle_alarm(&mut self, now: Instant) {
        for (execution, node) in self.links.take_due_retries(&mut self.meter, now) {
            self.supply.retry(execution, node, &mut self.links);
        }
        for id in self.links.connections.ids() {
            let demand = |node| self.supply.demand(node);
            let pauses = self.timers.pauses();
            let ending = self
                .links
                .review(id, demand, &self.pass, pauses, &mut self.meter, now);
            self.end_if(ending, now);
        }
        if self.pass.is_sending() {
            let ending = self.links.review_watchdog(self.timers.pauses(), now);
            self.end_if(ending, now);
        }
    }

    #[inline]
    fn phase_deadline(&self) -> Instant {
        let is_opening = || self.links.connections.are_any_opening();
        let done_at = || match self.meter.unfinished() {
            0 => self.supply.done_at(),
            _ => None,
        };
        self.pass
            .deadline(is_opening, done_at, self.timers.pauses())
    }

    /// Moves through as many phases as are over.
    fn advance_phase(&mut self, now: Instant) {
        loop {
            let progress = PassProgress {
                is_due: now >= self.phase_deadline(),
                unfinished: self.meter.unfinished(),
                in_progress: self.meter.in_progress(),
                service_time: self.meter.latest_service_time(),
                awaits_reconnection: self.links.awaits_reconnection(),
                awaits_deliveries: self.pass.is_listening()
                    && self.receiver_state.awaits_deliveries(
                        &self.links,
                        self.pass.current(),
                        self.timers.pauses(),
                        now,
                    ),
            };
            match self.pass.advance(&progress, now) {
                Transition::Stay => return,
                transition => self.carry_out(transition, now),
            }
        }
    }

    fn carry_out(&mut self, transition: Transition, now: Instant) {
        match transition {
            Transition::Stay | Transition::MoveOn => {}
            Transition::StopSending => self.supply.stop_sending(&self.links, &mut self.meter, now),
            Transition::EndDrain { stopped_sending_at } => {
                self.links.abandon_unfinished(&mut self.meter, now);
                self.supply
                    .end_pass(stopped_sending_at, &self.links, &mut self.meter);
                self.receiver_state.keep_waiting(now);
            }
            Transition::CutOffOutages => self.links.pools.cut_off_outages(now),
            Transition::Finish => self.meter.end_pass(),
        }
    }

    /// Stops the pass early, after a signal or a failure.
    fn cut_short(&mut self, now: Instant) {
        let transition = self.pass.cut_short(self.meter.latest_service_time(), now);
        self.carry_out(transition, now);
    }

    #[inline(always)]
    fn end_if(&mut self, ending: Option<Ending>, now: Instant) {
        if let Some(ending) = ending {
            self.end(ending, now);
        }
    }

    /// Ends the run for every generator. If only this group's commands go unanswered, it ends only this group.
    #[cold]
    fn end(&mut self, ending: Ending, now: Instant) {
        match ending {
            Ending::Unanswered(_) => self.links.context.give_up(),
            _ => self.links.context.run.stop(),
        }
        self.pass.note_ending(ending);
        self.cut_short(now);
    }
}
