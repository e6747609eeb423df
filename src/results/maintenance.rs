//! The routine work that the servers did beside the load, such as a save or a replica's sync, and what it cost.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Summary;
use crate::choices;

choices!(WorkKind {
    Save = "save",
    Rewrite = "rewrite",
    Load = "load",
    FullSync = "full-sync",
    PartialSync = "partial-sync",
    Reshard = "reshard",
});

impl WorkKind {
    /// The work's name in a sentence.
    pub fn noun(self) -> &'static str {
        match self {
            WorkKind::Rewrite => "AOF rewrite",
            WorkKind::Load => "data load",
            WorkKind::FullSync => "full sync",
            WorkKind::PartialSync => "partial sync",
            WorkKind::Save | WorkKind::Reshard => self.name(),
        }
    }
}

/// One piece of routine work, whoever caused it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Maintenance {
    pub kind: WorkKind,
    /// The node that did the work. For a sync it is the replica, and for a reshard the first node that was seen in it.
    pub address: String,
    pub start_seconds: f64,
    pub seconds: f64,
    /// The most by which `seconds` may be wrong, since the servers are only asked from time to time.
    pub uncertainty_seconds: f64,
    /// Whether the work was already under way when the measured time began.
    pub began_earlier: bool,
    /// False if the work failed, or outlasted the run.
    pub finished: bool,
    /// For a full sync, the time until the primary had sent all its data.
    pub transfer_seconds: Option<f64>,
    /// For a sync, whether the replica itself was watched. If not, a full sync ends when the primary has sent its data.
    pub replica_watched: Option<bool>,
    /// The load during the work.
    #[serde(flatten)]
    pub load: LoadDuring,
    /// The most memory in use on any node that took part.
    pub peak_memory_bytes: Option<u64>,
    /// The most memory in buffers for replicas, the append-only file and slot migrations, on any node that took part.
    pub peak_buffer_bytes: Option<u64>,
    /// The most memory that a child process reported as copied.
    pub copy_on_write_bytes: Option<u64>,
}

impl Maintenance {
    /// Whether the work both began and finished in the measured time.
    pub fn is_whole(&self) -> bool {
        self.finished && !self.began_earlier
    }

    pub fn is_under_way_at(&self, seconds: f64) -> bool {
        (self.start_seconds..=self.start_seconds + self.seconds).contains(&seconds)
    }

    /// Whether the uncertainty is so large that the time is only a rough bound.
    pub fn is_rough(&self) -> bool {
        self.uncertainty_seconds > self.seconds / 2.0
    }
}

/// What became of the load in some of a run's quarters of a second.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LoadDuring {
    pub latency_us: Summary,
    /// The throughput. This and the counts are null in a merged run, as only its first part has them.
    pub ops_per_second: Option<f64>,
    /// Operations that failed, were lost or were unsent.
    pub not_ok: Option<u64>,
    /// Null outside a cluster, and with a client library.
    pub redirects: Option<Redirects>,
}

/// The replies for which operations were sent again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Redirects {
    pub moved: u64,
    pub asked: u64,
    /// TRYAGAIN, and NOSCRIPT from a node that lacked a script.
    pub other: u64,
}

impl Redirects {
    pub fn total(self) -> u64 {
        self.moved
            .saturating_add(self.asked)
            .saturating_add(self.other)
    }
}

/// A run's load, divided by whether any routine work was under way.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct MaintenanceLoad {
    pub during: LoadDuring,
    pub outside: LoadDuring,
}
