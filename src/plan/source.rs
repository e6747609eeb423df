//! Where a group's operations come from.

use std::path::PathBuf;
use std::sync::Arc;

use super::{Operation, Queue, Span};
use crate::choices;

/// Says what operation N of a group is.
#[derive(Debug, Clone, PartialEq)]
pub enum Source {
    Templates(Templates),
    Recording(Replay),
    /// The group sends nothing, and receives what another group publishes.
    Subscription(Subscribers),
    /// The group takes and acknowledges the jobs that another group enqueues.
    Consumption(Queue),
}

impl Default for Source {
    fn default() -> Source {
        Source::Templates(Templates::default())
    }
}

impl Source {
    /// A source that picks among these operations at random, by their weights.
    pub fn mix(operations: Vec<Operation>) -> Source {
        Source::Templates(Templates {
            operations,
            ..Templates::default()
        })
    }

    /// Whether the group only receives from another, so that its operations are not in the run's ledger.
    #[inline]
    pub fn is_receiver(&self) -> bool {
        matches!(self, Source::Subscription(_) | Source::Consumption(_))
    }
}

/// Commands with placeholders, which are filled in afresh for each operation.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Templates {
    pub operations: Vec<Operation>,
    /// Whether this is a built-in test, which is skipped on a target that lacks its command.
    pub builtin: bool,
    pub order: Order,
}

choices!(
    /// How a mix chooses the next operation.
    Order {
        Random = "random",
        /// Each operation as many times as its weight, in the order given.
        Cycle = "cycle",
    }
);

/// The recordings to send again, and how to treat their commands.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Replay {
    pub files: Vec<PathBuf>,
    /// How many times to go through the recording. `None` repeats it for as long as the run lasts.
    pub passes: Option<u64>,
    /// Whether commands that destroy data or reconfigure the server are sent too.
    pub sends_all: bool,
    /// Whether the user named a database, which then replaces the recorded one.
    pub has_database: bool,
    /// Whether the user gave a value size, which then replaces the sizes that the recording suggests.
    pub has_value_size: bool,
    /// Set when this replay is the prefill of another: how many operations, and how much of the
    /// recording's time, that other replay will reach.
    pub prefills_until: Option<(u64, Span)>,
    /// If this replay is the prefill of another, what it does not write.
    pub spared: Spared,
    /// The files and folders in which to look for the scripts that the recording runs only by their digests.
    pub scripts: Vec<PathBuf>,
    /// Whether a key is stored again after a miss, where the recorded application did so after its own misses.
    pub refills: bool,
}

/// The keys that the prefill of a replay leaves alone.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Spared {
    /// The sorted ids of the keys that a snapshot has supplied.
    pub keys: Arc<Vec<u64>>,
    /// The databases that the target lacks. Only a check goes on without them.
    pub databases: Vec<u32>,
}

/// Who receives what a group sends.
#[derive(Debug, Clone, PartialEq)]
pub enum Receivers {
    Subscribers(Subscribers),
    Consumers(Queue),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Subscribers {
    pub count: u32,
    pub listen: Listen,
    /// The patterns to subscribe to. Without any, subscribers name each channel that is published on.
    pub patterns: Vec<String>,
}

choices!(Listen {
    Channels = "channels",
    /// Channels that belong to one node, as keys do.
    Sharded = "sharded",
    /// The invalidations of client-side caching, for every key with the prefix.
    Invalidations = "invalidations",
});
