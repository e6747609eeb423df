//! Operations that stay open until their client's next command, or until a deadline if that comes first.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::held::Held;
use crate::plan::Span;

pub enum Waiting {
    /// A blocking command. The log shows when its wait began, and not when it ended.
    Blocked(Held),
    /// MULTI, EXEC, and the commands that have followed them. Dragonfly logs a transaction in that order.
    LateTransaction {
        commands: Vec<Held>,
        /// The longest pause between two of its commands, once the first has shown their pace.
        longest_gap: Option<Span>,
    },
}

/// The line on which a wait began settles the order of those with the same deadline.
type Deadline = (Span, (usize, u64));

#[derive(Default)]
pub struct Waits {
    by_client: HashMap<u64, (Deadline, Waiting)>,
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

    /// The client must have no other wait.
    pub fn add(&mut self, client: u64, deadline: Deadline, waiting: Waiting) {
        self.by_deadline.insert(deadline, client);
        self.by_client.insert(client, (deadline, waiting));
    }

    pub fn has(&self, client: u64) -> bool {
        self.by_client.contains_key(&client)
    }

    pub fn take_of_if(
        &mut self,
        client: u64,
        is_over: impl FnOnce(&Waiting) -> bool,
    ) -> Option<Waiting> {
        let (_, waiting) = self.by_client.get(&client)?;
        if is_over(waiting) {
            self.take_of(client)
        } else {
            None
        }
    }

    pub fn take_of(&mut self, client: u64) -> Option<Waiting> {
        let (deadline, waiting) = self.by_client.remove(&client)?;
        self.by_deadline.remove(&deadline);
        Some(waiting)
    }

    /// Takes the wait with the earliest deadline, if that is no later than `until`.
    pub fn take_earliest(&mut self, until: Span) -> Option<(Span, Waiting)> {
        let (&(time, _), &client) = self
            .by_deadline
            .first_key_value()
            .filter(|((time, _), _)| *time <= until)?;
        Some((time, self.take_of(client)?))
    }
}
