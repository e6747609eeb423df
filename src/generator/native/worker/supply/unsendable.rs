//! A recorded operation that fell due and cannot be sent to this target.

use crate::generator::meter::Batch;
use crate::plan::Span;
use crate::results::replay::SkipReason;
use crate::system::clock::Instant;
use crate::workload::{Program, Ticket};

pub struct Unsendable {
    pub operation: usize,
    pub pattern: u16,
    pub due: Instant,
    pub reason: SkipReason,
}

impl Unsendable {
    pub fn as_batch(&self) -> Batch {
        Batch {
            operation: self.operation,
            ticket: Ticket::new(self.pattern.into(), 0, false),
            count: 1,
            start: self.due,
            late: Span::ZERO,
        }
    }

    /// The text of the error, which names the command and its key's pattern.
    pub fn describe(&self, program: &Program) -> String {
        let command = &program.operations[self.operation].name;
        let pattern = program
            .patterns
            .get(usize::from(self.pattern))
            .map_or("", String::as_str);
        let advice = match self.reason {
            SkipReason::UnknownCommand => {
                format!("; {} sends them", crate::plan::setting::REPLAY_ALL)
            }
            _ => String::new(),
        };
        format!(
            "{command} on {pattern} was skipped, like all commands that {}{advice}",
            self.reason.in_words()
        )
    }
}
