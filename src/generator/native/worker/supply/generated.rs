//! The supply that draws operations from templates, one for each ticket.

use super::super::execution::Execution;
use super::super::links::{Links, NodeDemand};
use super::super::pass::PassControl;
use super::super::sender::{FILL_BYTES, Sender, Tickets};
use super::Supply;
use super::linger::Linger;
use super::node_queues::{Drawn, NodeQueues};
use super::scheduler::Scheduler;
use crate::generator::meter::Meter;
use crate::generator::{Ending, Pass};
use crate::plan::Span;
use crate::system::clock::Instant;
use crate::workload::{Lineup, Ticket};

/// The most operations that are routed together, so that their keys stay in the cache.
const MAX_ROUTED: u64 = 128;

pub struct Generated {
    scheduler: Scheduler,
    linger: Linger,
    queues: NodeQueues,
    /// Space for the primaries of the operations that are being routed.
    primaries: Vec<usize>,
    /// Space for the batch that is being put together.
    lineup: Lineup,
    /// Whether there are several operations and all are plain, so that a batch may hold any of them.
    mixes_batches: bool,
}

impl Generated {
    /// How many new operations may start. In a closed loop, one that awaits a retry still takes up room.
    #[inline]
    fn vacancies(&self, links: &Links, meter: &Meter, pass: &PassControl) -> u64 {
        if pass.turn.is_over() {
            0
        } else if self.scheduler.is_paced() {
            u64::MAX
        } else {
            links.pools.concurrency().saturating_sub(meter.unfinished())
        }
    }

    /// How many new operations may start on the sender's connection.
    #[inline]
    fn room(&self, sender: &Sender, pass: &PassControl) -> u64 {
        let vacancies = self.vacancies(sender.links, sender.meter, pass);
        sender.connection().window.room().min(vacancies)
    }

    /// How many operations the sender's next batch may have.
    #[inline]
    fn batch_room(&self, sender: &Sender, pass: &PassControl) -> u64 {
        if sender.is_full() {
            return 0;
        }
        let fitting = sender.links.context.program.operations_within(FILL_BYTES);
        self.room(sender, pass).min(fitting)
    }

    #[inline]
    fn route(&self, operation: usize, ticket: Ticket, links: &mut Links) -> usize {
        links.route(operation, ticket, |node| !self.queues[node].is_empty())
    }

    /// Draws until the node has `room` operations queued, and returns whether they should be sent now.
    /// A closed loop waits for a full batch while one can still come.
    fn fill_queue(
        &mut self,
        node: usize,
        room: u64,
        links: &mut Links,
        meter: &mut Meter,
        pass: &PassControl,
        now: Instant,
    ) -> bool {
        let is_routed = links.router.only_node().is_none();
        while is_routed
            && links.pools[node].is_loaded
            && let lacking @ 1.. = room.saturating_sub(self.queues[node].len() as u64)
            && !self.queues.is_blocked(&links.pools, now)
            && !links.has_too_many_retries()
        {
            // Draws are spread over all the loaded nodes, so it takes that many times more to fill this node's queue.
            let most = (lacking * links.router.loaded().len() as u64).min(MAX_ROUTED);
            let Some(tickets) = self.scheduler.take(None, most, pass.catch_up.reach(now)) else {
                break;
            };
            self.enqueue(tickets, links, meter, now);
        }
        let can_fill_batch = is_routed
            && !self.scheduler.is_paced()
            && !self.scheduler.is_spent()
            && links.pools[node].health.outage().is_none();
        let needed = if can_fill_batch { room } else { 1 };
        self.queues[node].len() as u64 >= needed
    }

    /// Routes these tickets' operations, and queues each for its node.
    fn enqueue(
        &mut self,
        mut tickets: Tickets,
        links: &mut Links,
        meter: &mut Meter,
        now: Instant,
    ) {
        let due = tickets.due;
        while let Some((operation, alike)) = tickets.split_off_alike(&links.context.program) {
            let program = &links.context.program;
            let only_reads = program.operations[operation].read_only;
            let alike = alike.first.consecutive(alike.count);
            self.primaries.clear();
            links
                .router
                .find_primaries(program, operation, alike, |primary| {
                    self.primaries.push(primary)
                });
            for (ticket, &primary) in alike.iter().zip(&self.primaries) {
                let is_usable =
                    |node: usize| links.pools[node].is_routable(|| !self.queues[node].is_empty());
                let to = links
                    .router
                    .node_for(primary, only_reads, ticket.0, is_usable);
                let drawn = Drawn {
                    ticket,
                    operation,
                    due,
                };
                if self.queues.enqueue(to, drawn, &mut links.pools, now) {
                    links.connect_pool(to);
                } else {
                    meter.skipped(due.unwrap_or(now));
                }
            }
        }
    }

    fn send_queued(&mut self, node: usize, sender: &mut Sender, pass: &PassControl) {
        let room = self.room(sender, pass);
        if room == 0 || !self.fill_queue(node, room, sender.links, sender.meter, pass, sender.now) {
            return;
        }
        let counts_streams_apart = !sender.links.context.program.patterns.is_empty();
        while let most @ 1.. = self.batch_room(sender, pass)
            && let Some(first) = self.queues[node].front().copied()
        {
            let goes_with_first = |next: &Drawn| {
                next.due == first.due
                    && (!counts_streams_apart || next.ticket.stream() == first.ticket.stream())
            };
            let queue = &mut self.queues[node];
            self.lineup.clear();
            while let Some(&Drawn { operation, .. }) =
                queue.front().filter(|next| goes_with_first(next))
                && let left @ 1.. = most as usize - self.lineup.tickets().len()
                && (self.mixes_batches || self.lineup.tickets().is_empty())
            {
                let is_alike = |next: &&Drawn| next.operation == operation && goes_with_first(next);
                let count = queue.iter().take(left).take_while(is_alike).count();
                self.lineup
                    .push(operation, queue.drain(..count).map(|drawn| drawn.ticket));
            }
            sender.start_lineup(&mut self.lineup, first.due);
        }
    }

    /// Sends tickets without queueing them, as only one node takes load.
    #[inline]
    fn send_unrouted(&mut self, ordinal: usize, sender: &mut Sender, pass: &PassControl) {
        while let most @ 1.. = self.batch_room(sender, pass) {
            let reach = pass.catch_up.reach(sender.now);
            let Some(mut tickets) = self.scheduler.take(Some(ordinal), most, reach) else {
                break;
            };
            let is_mixed = self.mixes_batches && tickets.count > 1;
            self.lineup.clear();
            while let Some((operation, alike)) =
                tickets.split_off_alike(&sender.links.context.program)
            {
                if is_mixed {
                    self.lineup
                        .push(operation, alike.first.consecutive(alike.count).iter());
                } else {
                    sender.start(operation, alike);
                }
            }
            if is_mixed {
                sender.start_lineup(&mut self.lineup, tickets.due);
            }
        }
    }
}

impl Supply for Generated {
    fn new(links: &Links) -> Generated {
        let settings = &links.settings;
        let operations = &links.context.program.operations;
        let mut queues = NodeQueues::new(settings.pipeline, settings.is_paced);
        queues.resize(links.pools.nodes().len());
        Generated {
            scheduler: Scheduler::default(),
            linger: Linger::new(settings.linger),
            queues,
            primaries: Vec::new(),
            lineup: Lineup::default(),
            mixes_batches: operations.len() > 1
                && operations.iter().all(|operation| operation.is_plain),
        }
    }

    fn begin_pass(&mut self, pass: Pass, links: &Links) {
        self.scheduler = Scheduler::new(&links.context, &links.assignment, pass);
        self.queues.begin_pass(pass.requests.is_some());
    }

    fn lengthen_pass(&mut self, by: Span) {
        self.scheduler.lengthen_pass(by);
    }

    fn oldest_due(&self) -> Instant {
        self.scheduler.next_due().min(self.queues.oldest_due())
    }

    #[inline]
    fn next_due(&self, links: &Links, meter: &Meter, pass: &PassControl) -> Instant {
        let can_start = links.pools.have_idle_connection()
            && !self.is_blocked(links)
            && !links.has_too_many_retries()
            && self.vacancies(links, meter, pass) > 0;
        if can_start {
            self.scheduler.next_due()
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
        !self.queues.can_take_more(&links.pools)
    }

    /// Wakes one idle connection for each node that has something to send.
    #[inline]
    fn wake_connections(
        &mut self,
        links: &mut Links,
        meter: &mut Meter,
        pass: &PassControl,
        now: Instant,
    ) -> Option<Ending> {
        let next_due = self.scheduler.next_due();
        let reach = pass.catch_up.reach(now);
        let lingers = self.linger.holds(next_due, reach);
        for node in links.pools.nodes() {
            let Some(&id) = links.pools[node].idle.front() else {
                continue;
            };
            let has_retries = !links.pools[node].retries.is_empty();
            if lingers && !has_retries && self.queues[node].is_empty() {
                continue;
            }
            let is_due = links.router.only_node() == Some(node) && next_due <= reach;
            let room = links.connections[id]
                .window
                .room()
                .min(self.vacancies(links, meter, pass));
            if has_retries
                || (room > 0 && (is_due || self.fill_queue(node, room, links, meter, pass, now)))
            {
                links.pools[node].idle.pop_front();
                links.connections[id].is_idle = false;
                links.connections.want_write(id);
            }
        }
        None
    }

    #[inline]
    fn send(&mut self, sender: &mut Sender, pass: &PassControl) {
        let id = sender.id;
        let node = sender.connection().node;
        let ordinal = sender.connection().ordinal;
        let is_only_node = sender.links.router.only_node() == Some(node);
        if !is_only_node || !self.queues[node].is_empty() {
            self.send_queued(node, sender, pass);
        }
        if is_only_node {
            self.send_unrouted(ordinal, sender, pass);
        }
        sender.set_timeout();

        let is_full = sender.is_full();
        let connection = &mut sender.links.connections[id];
        if connection.window.room() == 0 {
            if std::mem::take(&mut connection.is_idle) {
                sender.links.pools[node].remove_idle(id);
            }
        } else if is_full {
            sender.links.connections.want_write(id);
        } else if !connection.is_idle {
            let has_spent_its_stream = is_only_node && self.scheduler.is_spent_only_for(ordinal);
            if !has_spent_its_stream {
                connection.is_idle = true;
                sender.links.pools[node].idle.push_back(id);
            }
        }
    }

    #[inline]
    fn done_at(&self) -> Option<Instant> {
        let is_done = self.scheduler.is_spent() && self.queues.are_empty();
        is_done.then(|| self.scheduler.ends_at())
    }

    fn demand(&self, node: usize) -> NodeDemand {
        NodeDemand {
            is_spent: self.scheduler.is_spent(),
            has_queued: !self.queues[node].is_empty(),
            loads_any_node: false,
        }
    }

    fn route_again(&self, execution: &Execution, links: &mut Links) -> usize {
        self.route(execution.operation, execution.ticket, links)
    }

    fn resize(&mut self, nodes: usize) {
        self.queues.resize(nodes);
    }

    fn reroute(&mut self, node: usize, links: &mut Links) {
        for drawn in std::mem::take(&mut self.queues[node]) {
            let to = self.route(drawn.operation, drawn.ticket, links);
            self.queues[to].push_back(drawn);
        }
    }

    fn abandon_if_down(
        &mut self,
        node: usize,
        links: &Links,
        meter: &mut Meter,
        now: Instant,
    ) -> Option<Ending> {
        let timeout = links.settings.timeout;
        let outage = links.pools[node].health.outage_of_at_least(timeout, now)?;
        if self.queues.is_stuck_on(node) {
            let cause = outage.cause.clone();
            return Some(Ending::Unconnected { timeout, cause });
        }
        if self.scheduler.is_spent() {
            for drawn in self.queues[node].drain(..) {
                meter.skipped(drawn.due.unwrap_or(now));
            }
        }
        None
    }

    fn stop_sending(&mut self, links: &Links, meter: &mut Meter, now: Instant) {
        // In a closed loop nothing is due until it is sent.
        for due in self.queues.drain().filter_map(|drawn| drawn.due) {
            meter.unsent(due);
        }
        self.scheduler
            .close(now, &links.context.run.grid, &mut meter.recorder);
    }
}

#[cfg(test)]
mod tests {
    use super::super::super::tests::{Parts, at, counted, paced_load, plan};
    use super::*;
    use crate::plan::Load;

    fn begin(load: impl Into<crate::plan::Group>) -> (Generated, Parts) {
        let parts = Parts::sending(&plan("PING", load));
        let mut supply = Generated::new(&parts.links);
        supply.begin_pass(*parts.pass.current(), &parts.links);
        (supply, parts)
    }

    #[test]
    fn a_closed_loop_fills_each_window_until_the_count_is_reached() {
        let (mut supply, mut parts) = begin(counted(2, 4, 6));
        parts.fill(0, &mut supply);
        assert_eq!((parts.meter.unfinished(), supply.done_at()), (4, None));
        parts.fill(1, &mut supply);
        assert_eq!(
            (parts.meter.unfinished(), supply.done_at()),
            (6, Some(at(0)))
        );
    }

    #[test]
    fn an_idle_connection_is_woken_when_an_operation_falls_due() {
        let (mut supply, mut parts) = begin(paced_load(
            100.0,
            1,
            Load {
                connections: 1,
                pipeline: 2,
                ..Load::default()
            },
        ));
        parts.fill(0, &mut supply);
        let Parts { links, meter, pass } = &mut parts;
        assert_eq!(supply.next_due(links, meter, pass), at(10));
        for (millis, woken) in [(9, None), (10, Some(0))] {
            supply.wake_connections(links, meter, pass, at(millis));
            assert_eq!(links.connections.next_to_write(), woken);
        }
    }
}
