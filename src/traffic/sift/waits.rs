//! Operations that stay open until their client's next command, or until a deadline if that comes first.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::held::HeldCommand;
use crate::plan::Span;

pub enum PendingOperation {
    /// A blocking command. The log shows when its wait began, and not when it ended.
    Blocked(HeldCommand),
    /// MULTI, EXEC, and the commands that have followed them. Dragonfly logs a transaction in that order.
    LateTransaction {
        commands: Vec<HeldCommand>,
        /// The longest pause between two of its commands, once the first has shown their pace.
        longest_gap: Option<Span>,
    },
}

/// When a wait ends, with the file and line on which it began. Those settle the order of waits that end at the same
/// time.
type Deadline = (Span, (usize, u64));

#[derive(Default)]
pub struct Waits {
    by_client: HashMap<u64, (Deadline, PendingOperation)>,
    by_deadline: BTreeMap<Deadline, u64>,
}

impl Waits {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.by_client.is_empty()
    }

    pub fn len(&self) -> usize {
        self.by_client.len()
    }

    /// Adds a wait for a client that has no other.
    pub fn add(&mut self, client: u64, deadline: Deadline, pending: PendingOperation) {
        self.by_deadline.insert(deadline, client);
        self.by_client.insert(client, (deadline, pending));
    }

    pub fn has(&self, client: u64) -> bool {
        self.by_client.contains_key(&client)
    }

    pub fn take_of_if(
        &mut self,
        client: u64,
        is_over: impl FnOnce(&PendingOperation) -> bool,
    ) -> Option<PendingOperation> {
        let (_, pending) = self.by_client.get(&client)?;
        if is_over(pending) {
            self.take_of(client)
        } else {
            None
        }
    }

    pub fn take_of(&mut self, client: u64) -> Option<PendingOperation> {
        let (deadline, pending) = self.by_client.remove(&client)?;
        self.by_deadline.remove(&deadline);
        Some(pending)
    }

    /// Takes the wait with the earliest deadline, if that is no later than `until`.
    pub fn take_earliest(&mut self, until: Span) -> Option<(Span, PendingOperation)> {
        let (&(time, _), &client) = self
            .by_deadline
            .first_key_value()
            .filter(|((time, _), _)| *time <= until)?;
        Some((time, self.take_of(client)?))
    }
}
