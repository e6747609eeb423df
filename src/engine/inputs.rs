//! What one command has read from the user's files and pipes, and from the calendar.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;

use crate::dataset::Datasets;
use crate::plan::Secret;
use crate::profiler::Binaries;
use crate::revisions::Revisions;
use crate::snapshot::Snapshots;
use crate::system::source::Pipes;
use crate::traffic::Recordings;

/// The inputs that are read only once, however many plans, trials and groups use them: a pipe cannot be read again, and
/// a large file is slow to read. Each invocation of respbench makes one `Inputs`, whose clones share what has been
/// read.
#[derive(Clone)]
pub struct Inputs {
    pub pipes: Pipes,
    pub datasets: Datasets,
    pub recordings: Recordings,
    pub snapshots: Snapshots,
    pub revisions: Revisions,
    /// The symbols of the servers that are profiled.
    pub binaries: Binaries,
    /// The password in each password file, by the file's path.
    pub passwords: Arc<Mutex<BTreeMap<String, Secret>>>,
    /// When the command began, in seconds since the Unix epoch, so that `+30s` is the same moment in every plan.
    pub now: f64,
}

impl Inputs {
    /// `announce` tells the user that a recording takes long to read through.
    pub fn new(announce: Option<fn(&str)>) -> Inputs {
        let pipes = Pipes::default();
        Inputs {
            datasets: Datasets::new(pipes.clone()),
            recordings: Recordings::new(pipes.clone(), announce),
            snapshots: Snapshots::new(pipes.clone()),
            revisions: Revisions::default(),
            pipes,
            passwords: Arc::default(),
            binaries: Binaries::default(),
            now: Timestamp::now().as_duration().as_secs_f64(),
        }
    }
}

impl Default for Inputs {
    fn default() -> Inputs {
        Inputs::new(None)
    }
}
