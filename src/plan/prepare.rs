//! What can be done to the servers before any load.

use std::path::PathBuf;
use std::sync::Arc;

use super::{Data, Load, Schedule, Source, Span};

/// One kind of preparation. `engine/prepare/` carries each out.
#[derive(Debug, Clone, PartialEq)]
pub enum Prepare {
    /// Checks that the servers have every database that a recording uses.
    CheckDatabases,
    /// Reads the plan's snapshot, so that a bad file is refused before anything is flushed.
    ReadSnapshot,
    /// Empties each database that the load uses.
    Flush,
    /// Gives the servers the data of a snapshot. Its keys do not expire yet, and a spawned server evicts none.
    Snapshot(SnapshotFile),
    /// Loads function libraries from their source.
    Functions(Vec<String>),
    /// Loads the scripts that a group's commands, or its recording, run by their digests.
    Scripts,
    /// Sends the commands of `--setup`.
    SetUp(Vec<String>),
    /// Skips the run if the server lacks one of the commands that the plan sends.
    RequireCommands,
    /// Gives a spawned server these settings, or compares them with those of any other server.
    Configure(Vec<(String, String)>),
    /// Sends a load that is not measured.
    Preload(Box<Preload>),
    /// Sends a benchmark specification's `init_commands`, which may be many and binary.
    InitCommands(Arc<Vec<Vec<Vec<u8>>>>),
    /// Reports how many keys the servers hold, and fails the run if another number was expected.
    CountKeys { expected: Option<u64> },
    /// Writes each key that a group's operations read.
    Prefill,
    /// Readies a group's vector set, and works out the true neighbours of its queries.
    Vectors,
    /// Starts the times to live of the snapshot's keys, and gives a spawned server its memory limit back.
    ReleaseSnapshot,
    /// Waits until the replicas hold what the preparations before this one wrote.
    AwaitReplicas,
}

/// An RDB file whose data a run begins with.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct SnapshotFile {
    pub path: PathBuf,
    /// The command of a server that can load the file, if the user named one.
    pub reader: Option<String>,
    /// Whether other runs will begin with the same data, so that a copy of a loaded server's files is worth keeping.
    pub is_repeated: bool,
    /// A time that is added to every time to live.
    pub extra_lifetime: Span,
}

/// A load that fills a server before a benchmark specification is measured. It is no `Group`, since a group
/// holds preparations and the two modules would import each other.
#[derive(Debug, Clone, PartialEq)]
pub struct Preload {
    pub load: Load,
    pub schedule: Schedule,
    pub source: Source,
    pub data: Data,
}

/// Preparations are carried out in this order. Within one rank, the plan's come first, and then each group's.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Check,
    Empty,
    Snapshot,
    SetUp,
    Specification,
    Prefill,
    Vectors,
    Release,
    Replication,
}

impl Prepare {
    /// Whether the preparation only checks the servers, or gives them their first data.
    pub fn is_up_to_snapshot(&self) -> bool {
        self.rank() <= Rank::Snapshot
    }

    pub(super) fn rank(&self) -> Rank {
        match self {
            Prepare::CheckDatabases | Prepare::ReadSnapshot => Rank::Check,
            Prepare::Snapshot(_) => Rank::Snapshot,
            Prepare::ReleaseSnapshot => Rank::Release,
            Prepare::Flush => Rank::Empty,
            Prepare::Functions(_) | Prepare::Scripts | Prepare::SetUp(_) => Rank::SetUp,
            Prepare::RequireCommands
            | Prepare::Configure(_)
            | Prepare::Preload(_)
            | Prepare::InitCommands(_)
            | Prepare::CountKeys { .. } => Rank::Specification,
            Prepare::Prefill => Rank::Prefill,
            Prepare::Vectors => Rank::Vectors,
            Prepare::AwaitReplicas => Rank::Replication,
        }
    }
}

/// The preparations that a plan or a group asks for.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Preparations(Vec<Prepare>);

impl Preparations {
    /// What the settings `--flush`, `--function`, `--setup` and `--prefill` ask for.
    pub fn of_settings(
        flush: bool,
        functions: Vec<String>,
        setup: Vec<String>,
        prefill: bool,
    ) -> Preparations {
        let mut preparations = Preparations::default();
        preparations.set(Prepare::Flush, flush);
        if !functions.is_empty() {
            preparations.add(Prepare::Functions(functions));
        }
        preparations.set_setup(setup);
        preparations.set(Prepare::Prefill, prefill);
        preparations
    }

    pub fn iter(&self) -> impl Iterator<Item = &Prepare> {
        self.0.iter()
    }

    pub fn add(&mut self, prepare: Prepare) {
        self.0.push(prepare);
        self.0.sort_by_key(Prepare::rank);
    }

    pub fn has(&self, prepare: &Prepare) -> bool {
        self.0.contains(prepare)
    }

    /// Adds or removes one preparation.
    pub fn set(&mut self, prepare: Prepare, is_wanted: bool) {
        self.0.retain(|other| *other != prepare);
        if is_wanted {
            self.add(prepare);
        }
    }

    /// The commands of `--setup`.
    pub fn setup(&self) -> &[String] {
        let commands = self.iter().find_map(|prepare| match prepare {
            Prepare::SetUp(commands) => Some(commands.as_slice()),
            _ => None,
        });
        commands.unwrap_or_default()
    }

    pub fn set_setup(&mut self, commands: Vec<String>) {
        self.0.retain(|other| !matches!(other, Prepare::SetUp(_)));
        if !commands.is_empty() {
            self.add(Prepare::SetUp(commands));
        }
    }

    pub fn snapshot(&self) -> Option<&SnapshotFile> {
        self.iter().find_map(|prepare| match prepare {
            Prepare::Snapshot(file) => Some(file),
            _ => None,
        })
    }

    pub fn snapshot_mut(&mut self) -> Option<&mut SnapshotFile> {
        self.0.iter_mut().find_map(|prepare| match prepare {
            Prepare::Snapshot(file) => Some(file),
            _ => None,
        })
    }

    pub fn set_snapshot(&mut self, file: Option<SnapshotFile>) {
        self.0
            .retain(|other| !matches!(other, Prepare::Snapshot(_)));
        if let Some(file) = file {
            self.add(Prepare::Snapshot(file));
        }
    }

    /// The source of each function library.
    pub fn functions(&self) -> &[String] {
        let sources = self.iter().find_map(|prepare| match prepare {
            Prepare::Functions(sources) => Some(sources.as_slice()),
            _ => None,
        });
        sources.unwrap_or_default()
    }
}
