//! Finds out how a recording makes keys expire. Only short turns need that, so it takes a reading of its own.

use super::Survey;
use crate::traffic::horizon::Reach;
use crate::traffic::kinds::RecordedCommand;
use crate::traffic::sift::{Envelope, Visitor};
use crate::workload::commands::Lifetimes;

struct LifetimeSearch {
    found: Lifetimes,
    reach: Reach,
}

impl Visitor for LifetimeSearch {
    fn operation(&mut self, envelope: &Envelope, commands: &[RecordedCommand]) {
        self.reach.advance(envelope);
        for command in commands {
            self.found.add(command.lifetimes());
        }
    }

    fn has_enough(&self) -> bool {
        self.reach.is_at_horizon()
    }
}

impl Survey {
    pub fn lifetimes(&self) -> Lifetimes {
        *self.lifetimes.get_or_init(|| {
            let mut search = LifetimeSearch {
                found: Lifetimes::default(),
                reach: Reach::new(self.horizon),
            };
            // A file that can no longer be read is reported when it is replayed.
            let _ = self.play(&mut search);
            for code in self.scripts.stored().chain(self.scripts.noted_libraries()) {
                search.found.add(Lifetimes::of_text(code));
            }
            search.found
        })
    }
}
