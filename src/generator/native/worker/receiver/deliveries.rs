//! Counts the messages that a worker's subscribers get, and says when to stop waiting for more.

use crate::generator::Pauses;
use crate::plan::Span;
use crate::protocol::{Reply, Value, bulk_strings};
use crate::results::recorder::Recorder;
use crate::system::clock::Instant;
use crate::workload::field::read_stamp;
use crate::workload::timestamp::Timestamp;

/// With publishing over, messages that have not come after this much quiet are missing.
const PATIENCE: Span = Span::SECOND;

/// Counts the messages that have come, to tell when no more need be awaited.
#[derive(Debug, Default)]
pub struct DeliveryTracker {
    count: u64,
    quiet_since: Instant,
}

/// What a server tells a subscriber unasked.
pub enum Notification<'a> {
    Message(&'a [u8]),
    /// These keys have changed. The list is empty if the server was flushed.
    Invalidation(&'a [Value]),
    /// A sharded channel has gone to another node.
    Moved,
}

fn is_message(kind: &[u8]) -> bool {
    matches!(kind, b"message" | b"smessage" | b"pmessage")
}

impl Notification<'_> {
    /// Finds a published message in the bytes of a whole reply, without decoding them.
    #[inline]
    pub fn message_in<'a>(reply: &Reply, bytes: &'a [u8]) -> Option<Notification<'a>> {
        let mut strings = bulk_strings(bytes);
        strings.next()?.filter(|kind| is_message(kind))?;
        let body = strings.nth(reply.elements.checked_sub(2)? as usize)??;
        Some(Notification::Message(body))
    }

    /// Returns `None` if the value is an ordinary reply.
    pub fn of(value: &Value) -> Option<Notification<'_>> {
        let (kind, rest) = value.items().split_first()?;
        match (kind.bytes()?, rest) {
            (kind, [.., Value::Bulk(body)]) if is_message(kind) => {
                Some(Notification::Message(body))
            }
            (b"invalidate", [keys]) => Some(Notification::Invalidation(keys.items())),
            (b"sunsubscribe", _) => Some(Notification::Moved),
            _ => None,
        }
    }
}

impl DeliveryTracker {
    /// Times the messages that this pass of this run sent, and only counts the others. The notification came
    /// `times` times. `run_id` is the number that tells this run's timestamps from those of other runs.
    pub fn take(
        &mut self,
        notification: &Notification,
        times: u64,
        run_id: u32,
        is_warmup: bool,
        arrived: Instant,
        recorder: &mut Recorder,
    ) {
        let mut record = |start: Option<Instant>| match start {
            Some(start) => {
                self.count += times;
                self.quiet_since = arrived;
                recorder.deliveries.record(arrived - start, times);
            }
            None => recorder.other_deliveries += times,
        };
        match notification {
            Notification::Message(body) => record(read_stamp(body, run_id, is_warmup)),
            Notification::Invalidation(keys) => {
                for key in keys.iter().filter_map(Value::bytes) {
                    let stamp = Timestamp::find(key, run_id)
                        .filter(|stamp| stamp.ticket.is_warmup() == is_warmup);
                    record(stamp.map(|stamp| stamp.start));
                }
            }
            Notification::Moved => {}
        }
    }

    /// Restarts the wait for missing messages, which should count only from the end of publishing.
    pub fn keep_waiting(&mut self, now: Instant) {
        self.quiet_since = now;
    }

    pub fn are_over(&self, expected: Option<u64>, pauses: &Pauses, now: Instant) -> bool {
        expected.is_some_and(|expected| self.count >= expected)
            || now >= pauses.excuse(self.quiet_since + PATIENCE)
    }
}

#[cfg(test)]
mod tests {
    use super::super::super::tests::at;
    use super::*;

    /// Published with the run id 7, a millisecond after time 0.
    const STAMPED: &[u8] = b"0000000700000000000f4240";

    #[test]
    fn only_this_passes_own_messages_count() {
        let (mut deliveries, mut recorder) = (DeliveryTracker::default(), Recorder::default());
        for (run_id, is_warmup) in [(8, false), (7, true), (7, false)] {
            deliveries.take(
                &Notification::Message(STAMPED),
                1,
                run_id,
                is_warmup,
                at(3),
                &mut recorder,
            );
        }
        assert_eq!(
            (recorder.deliveries.len(), recorder.other_deliveries),
            (1, 2)
        );
        assert_eq!(recorder.deliveries.percentile(100.0), Some(Span::millis(2)));
        assert!(deliveries.are_over(Some(1), &Pauses::new(Span::SECOND), at(3)));
    }

    #[test]
    fn missing_messages_are_awaited_for_a_second_of_quiet() {
        let (mut deliveries, pauses) = (DeliveryTracker::default(), Pauses::new(Span::SECOND));
        deliveries.keep_waiting(at(5000));
        assert_eq!(
            [5999, 6000].map(|millis| deliveries.are_over(Some(1), &pauses, at(millis))),
            [false, true]
        );
    }
}
