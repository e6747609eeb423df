//! Subscribers: counts this run's messages as they arrive, and waits for the last of them.

use super::Worker;
use crate::plan::units::SECOND;
use crate::protocol::Value;
use crate::system::lock;
use crate::workload::template::read_stamp;

/// With publishing over, messages that have not come after this much quiet are missing.
const PATIENCE: u64 = SECOND;

#[derive(Debug, Default)]
pub struct Listening {
    /// Commands that succeeded. With subscribers, each of them is a PUBLISH.
    pub published: u64,
    delivered: u64,
    heard_at: u64,
}

impl Worker {
    pub(super) fn add_subscribers(&mut self) {
        let primaries = self.routes.topology.primaries();
        for number in self.assignment.subscribers.clone() {
            self.add_connection(primaries[number as usize % primaries.len()], 0, true);
        }
    }

    /// Whether this is a published message. Those of other publishers are passed over.
    pub(super) fn take_delivery(&mut self, value: &Value, now: u64) -> bool {
        let [Value::Bulk(kind), _, Value::Bulk(message)] = value.items() else { return false };
        if let Some(start) = read_stamp(message, self.context.program.mark, self.pass.is_warmup) {
            self.recorder.deliveries.record(now.saturating_sub(start), 1);
            self.listening.delivered += 1;
            self.listening.heard_at = now;
        }
        kind == b"message"
    }

    pub(super) fn finish_publishing(&mut self, now: u64) {
        let (workers, messages) = &mut lock(&self.context.published)[usize::from(self.pass.is_warmup)];
        (*workers, *messages) = (*workers + 1, *messages + self.listening.published);
        self.listening.heard_at = now;
    }

    pub(super) fn has_heard_everything(&mut self, now: u64) -> bool {
        let subscribers = self.assignment.subscribers.end - self.assignment.subscribers.start;
        if subscribers == 0 {
            return true;
        }
        let (workers, messages) = lock(&self.context.published)[usize::from(self.pass.is_warmup)];
        if workers < self.assignment.thread.of && !self.context.is_stopped() {
            self.listening.heard_at = now;
        }
        (workers == self.assignment.thread.of && self.listening.delivered >= messages * subscribers)
            || now >= (self.listening.heard_at + PATIENCE).max(self.pauses.excused_until)
    }
}
