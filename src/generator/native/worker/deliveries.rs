//! Counts the messages that a worker's subscribers get, and says when to stop waiting for more.

use crate::generator::Pauses;
use crate::plan::Span;
use crate::protocol::Value;
use crate::system::clock::Instant;
use crate::workload::template::read_stamp;

/// With publishing over, messages that have not come after this much quiet are missing.
const PATIENCE: Span = Span::SECOND;

#[derive(Debug, Default)]
pub struct Deliveries {
    count: u64,
    quiet_since: Instant,
}

/// The body of a published message; `None` for any other reply.
pub fn message(value: &Value) -> Option<&[u8]> {
    match value.items() {
        [Value::Bulk(kind), _, Value::Bulk(message)] if kind == b"message" => Some(message),
        _ => None,
    }
}

impl Deliveries {
    /// How long the message took, unless it is from another publisher or another pass.
    pub fn take(
        &mut self,
        message: &[u8],
        mark: u32,
        is_warmup: bool,
        now: Instant,
    ) -> Option<Span> {
        let start = read_stamp(message, mark, is_warmup)?;
        self.count += 1;
        self.quiet_since = now;
        Some(now - start)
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
    use super::super::tests::at;
    use super::*;

    /// Published with the mark 7, a millisecond after time 0.
    const STAMPED: &[u8] = b"0000000700000000000f4240";

    #[test]
    fn only_this_passes_own_messages_count() {
        let mut deliveries = Deliveries::default();
        assert_eq!(deliveries.take(STAMPED, 8, false, at(3)), None);
        assert_eq!(deliveries.take(STAMPED, 7, true, at(3)), None);
        assert_eq!(
            deliveries.take(STAMPED, 7, false, at(3)),
            Some(Span::millis(2))
        );
        assert!(deliveries.are_over(Some(1), &Pauses::new(Span::SECOND), at(3)));
    }

    #[test]
    fn missing_messages_are_awaited_for_a_second_of_quiet() {
        let (mut deliveries, pauses) = (Deliveries::default(), Pauses::new(Span::SECOND));
        deliveries.keep_waiting(at(5000));
        assert_eq!(
            [5999, 6000].map(|millis| deliveries.are_over(Some(1), &pauses, at(millis))),
            [false, true]
        );
    }
}
