//! The supply that replays a recording. Operations come encoded, and each waits for its client's connection.

use super::super::execution::{Execution, RecordedOperation};
use super::super::links::{Awaited, Links, NodeDemand};
use super::super::pass::PassControl;
use super::super::sender::{FILL_BYTES, Sender, Tickets};
use super::Supply;
use super::linger::Linger;
use super::playback::Playback;
use super::unsendable::Unsendable;
use crate::generator::meter::Meter;
use crate::generator::{Ending, Pass};
use crate::results::replay::ReplayResult;
use crate::system::clock::Instant;
use crate::traffic::feed::Encoded;
use crate::workload::Ticket;

pub struct Recorded {
    playback: Playback,
    linger: Linger,
    /// Whether a pass has begun whose result is yet to be taken.
    has_result: bool,
    /// Whether the recording repeats for as long as the pass lasts.
    loops: bool,
    /// The earliest end of the pass, once the recording has run out.
    ends_at: Instant,
}

#[inline]
fn can_deal(links: &Links, pass: &PassControl) -> bool {
    pass.is_sending() && !pass.turn.is_over() && !links.has_too_many_retries()
}

/// Chooses the connection that an operation is to wait for, and wakes it if it has room.
#[inline(always)]
fn choose_connection(first: &Encoded, bytes: &[u8], links: &mut Links) -> usize {
    let node = links
        .router
        .only_node()
        .unwrap_or_else(|| links.route_recorded(first, bytes));
    let id = links.connection_of(first.client, node);
    wake_if_it_has_room(id, links);
    id
}

#[inline(always)]
fn wake_if_it_has_room(id: usize, links: &mut Links) {
    if links.connections[id].window.room() > 0 {
        links.connections.want_write(id);
    }
}

impl Supply for Recorded {
    fn new(links: &Links) -> Recorded {
        let replay = links.context.group.replay();
        Recorded {
            playback: Playback::default(),
            linger: Linger::new(links.settings.linger),
            has_result: false,
            loops: replay.is_some_and(|replay| replay.passes.is_none()),
            ends_at: Instant::ZERO,
        }
    }

    fn begin_pass(&mut self, pass: Pass, links: &Links) {
        let is_paced = links.settings.is_paced;
        let worker = links.assignment.thread.index() as usize;
        let feed = links
            .context
            .player
            .as_ref()
            .and_then(|player| player.take_feed(worker));
        self.playback = Playback::new(feed, worker, pass, is_paced);
        self.has_result = true;
        let fills_time =
            pass.is_warmup || (self.loops && pass.requests.is_none() && pass.duration.is_some());
        self.ends_at = if fills_time && is_paced {
            pass.expires_at()
        } else {
            pass.start
        };
    }

    fn oldest_due(&self) -> Instant {
        self.playback.oldest_due()
    }

    #[inline]
    fn next_due(&self, links: &Links, _meter: &Meter, pass: &PassControl) -> Instant {
        if can_deal(links, pass) && !self.is_blocked(links) {
            self.playback.next_due()
        } else {
            Instant::NEVER
        }
    }

    #[inline]
    fn linger(&self) -> &Linger {
        &self.linger
    }

    #[inline]
    fn is_blocked(&self, links: &Links) -> bool {
        self.playback.is_full(links.pools.concurrency())
    }

    fn wake_connections(
        &mut self,
        links: &mut Links,
        meter: &mut Meter,
        pass: &PassControl,
        now: Instant,
    ) -> Option<Ending> {
        let reach = pass.catch_up.reach(now);
        if !can_deal(links, pass) || self.linger.holds(self.playback.next_due(), reach) {
            return None;
        }
        let unsendable = self
            .playback
            .deal(reach, links.pools.concurrency(), |first, bytes| {
                choose_connection(first, bytes, links)
            });
        for id in self.playback.release() {
            wake_if_it_has_room(id, links);
        }
        let mut cause = self.playback.take_read_failure();
        if let Some(first) = unsendable.first() {
            let text = first.describe(&links.context.program);
            meter.could_not_send(unsendable.iter().map(Unsendable::as_batch), &text, now);
            if links.settings.stops_on_error {
                cause.get_or_insert(text);
            }
        }
        cause.map(Ending::Recording)
    }

    fn send(&mut self, sender: &mut Sender, pass: &PassControl) {
        let Sender { id, now, .. } = *sender;
        if self
            .playback
            .holds(id, sender.connection().window.room(), pass.turn.is_over())
        {
            return;
        }
        let settings = sender.links.settings;
        let queues = &mut self.playback.queues;
        while let room @ 1.. = sender.connection().window.room()
            && let Some(first) = queues.first(id)
        {
            if sender.is_full() {
                sender.links.connections.want_write(id);
                break;
            }
            let operation = first.operation.into();
            let mut tickets = Tickets {
                first: Ticket::new(first.pattern.into(), 0, false),
                count: 1,
                due: settings.is_paced.then(|| pass.current().start + first.due),
            };
            if first.steps > 1 {
                let batch = sender.admit(operation, tickets);
                let mut execution = Execution::new(&sender.links.context.program, batch, now);
                execution.recorded = queues.take_operation(id).map(Box::new);
                sender.send_steps(execution);
            } else {
                // A command is kept while it is in flight if a cluster may redirect it, or if its reply must be
                // matched to the keys that it asked for.
                let keeps = settings.is_cluster || first.asked > 0 || first.refills;
                let connection = &mut sender.links.connections[id];
                connection.select(first.database, settings.database, now, sender.out);
                let copies = keeps.then_some(&mut connection.flights.commands);
                let before = sender.out.len();
                tickets.count =
                    queues.take_alike(id, room, FILL_BYTES, &mut sender.out.bytes, copies);
                let batch = sender.admit(operation, tickets);
                let flights = &mut sender.links.connections[id].flights;
                if keeps {
                    flights.push_recorded(batch, now);
                } else {
                    flights.push(Awaited::Batch(batch), now);
                }
                sender.meter.tally(operation).bytes_sent += (sender.out.len() - before) as u64;
            }
        }
        sender.set_timeout();
    }

    #[inline]
    fn done_at(&self) -> Option<Instant> {
        self.playback.is_spent().then_some(self.ends_at)
    }

    fn demand(&self, _node: usize) -> NodeDemand {
        NodeDemand {
            is_spent: self.playback.is_spent(),
            has_queued: false,
            loads_any_node: true,
        }
    }

    fn route_again(&self, execution: &Execution, links: &mut Links) -> usize {
        match &execution.recorded {
            Some(recorded) => links.route_recorded(&recorded.commands[0], &recorded.bytes),
            None => links.route(execution.operation, execution.ticket, |_| false),
        }
    }

    fn reroute(&mut self, node: usize, links: &mut Links) {
        let queues = &mut self.playback.queues;
        for id in links.pools[node].connections() {
            for RecordedOperation { commands, bytes } in queues.take_all(id) {
                let to = choose_connection(&commands[0], &bytes, links);
                queues.push(to, &commands, &bytes);
            }
        }
    }

    fn abandon_if_down(
        &mut self,
        node: usize,
        links: &Links,
        meter: &mut Meter,
        now: Instant,
    ) -> Option<Ending> {
        let pools = &links.pools;
        let outage = pools[node].health.outage()?;
        // What waits for a node that is down must not hold up the other nodes' share of the recording.
        let holds_up_others = self.playback.is_full(pools.concurrency())
            && pools
                .iter()
                .any(|pool| pool.is_loaded && pool.health.outage().is_none());
        if holds_up_others || now >= outage.start + links.settings.timeout {
            self.playback.skip_queued(pools[node].connections(), meter);
        }
        None
    }

    fn stop_sending(&mut self, links: &Links, meter: &mut Meter, _now: Instant) {
        self.playback.leave_unsent(links.connections.ids(), meter);
    }

    fn end_pass(&mut self, stopped_sending_at: Instant, links: &Links, meter: &mut Meter) {
        self.playback
            .close(stopped_sending_at, &links.context, meter);
    }

    fn take_result(&mut self, links: &Links) -> Option<ReplayResult> {
        if !std::mem::take(&mut self.has_result) {
            return None;
        }
        let playback = std::mem::take(&mut self.playback);
        Some(playback.result(links.context.player.as_ref()?))
    }

    fn allows_unmet_conditions(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::super::super::tests::{Parts, at, counted, plan};
    use super::*;
    use crate::traffic::feed::Chunk;

    #[test]
    fn each_client_keeps_to_one_connection_and_to_its_order() {
        let mut parts = Parts::sending(&plan("PING", counted(2, 4, 9)));
        let mut supply = Recorded::new(&parts.links);
        let command = |client| Encoded {
            client,
            bytes: 1,
            steps: 1,
            ..Encoded::default()
        };
        supply.playback = Playback::of_chunk(Chunk {
            commands: [0, 1, 2, 1].map(command).into(),
            bytes: b"abcd".into(),
            ..Chunk::default()
        });
        supply.wake_connections(&mut parts.links, &mut parts.meter, &parts.pass, at(0));
        assert_eq!(parts.fill(0, &mut supply), b"ac");
        assert_eq!(supply.done_at(), None);
        assert_eq!(parts.fill(1, &mut supply), b"bd");
        assert_eq!(supply.done_at(), Some(at(0)));
    }
}
