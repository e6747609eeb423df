//! What can go wrong while servers are started, joined together or awaited.

use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use crate::error::Error;
use crate::plan::Address;
use crate::plan::setting::{SPAWN_CPUS, TIMEOUT};

/// Most messages lack a subject, because the caller puts the server's command line or address in front.
/// A `log` is the end of the server's log, worded to follow the message.
#[derive(Debug, thiserror::Error)]
pub enum SpawnError {
    /// A server could not be reached, or refused a command.
    #[error(transparent)]
    Command(#[from] Error),
    #[error("the run ended first")]
    Cancelled,
    #[error("gave up after {0:.0?} ({TIMEOUT} waits longer)")]
    TimedOut(Duration),
    #[error("has no temporary folder ({0}); set TMPDIR")]
    NoTemporaryFolder(io::Error),
    #[error("cannot write in {} ({cause}); set TMPDIR", folder.display())]
    Unwritable { folder: PathBuf, cause: io::Error },
    #[error("has no copy of its configuration in {} ({cause})", folder.display())]
    ConfigurationNotCopied { folder: PathBuf, cause: io::Error },
    #[error("needs /bin/sh to watch over the server ({0})")]
    NoShell(io::Error),
    #[error("cannot start: {0} was not found; install it or give its path")]
    ProgramNotFound(String),
    #[error("cannot start {program}: {cause}")]
    CannotStart { program: String, cause: io::Error },
    #[cfg(target_os = "linux")]
    #[error("cannot run on core {0}, which is not available; change {SPAWN_CPUS}")]
    CoreUnavailable(usize),
    #[cfg(not(target_os = "linux"))]
    #[error("can be pinned only on Linux; leave out {SPAWN_CPUS}")]
    PinningUnsupported,
    #[error(
        "has no simulated network between its nodes ({0}); that needs all of 127.0.0.0/8 on loopback, as Linux has"
    )]
    NoMesh(io::Error),
    #[error("found no free port on 127.0.0.1 from 12000 to 21999")]
    NoFreePort,
    #[error(
        "ended before it was ready ({status}){}{log}",
        if status.success() { "; it must stay in the foreground" } else { "" }
    )]
    EndedEarly { status: ExitStatus, log: String },
    #[error(
        "{0}; replicas need a user that may send CONFIG and REPLICAOF, so leave out any rename-command of those"
    )]
    ReplicaLogin(Error),
    /// Waiting for something failed, and the server's log may say why.
    #[error("{missed}: {cause}{log}")]
    Missed {
        missed: Milestone,
        cause: Box<SpawnError>,
        log: String,
    },
    #[error(
        "still answers, so the signal did not reach the server itself; spawn it directly, and not through a daemon such as Docker"
    )]
    SurvivedSignal,
}

/// A state that spawned servers are awaited to reach. `Display` says that they did not reach it.
#[derive(Debug, thiserror::Error)]
pub enum Milestone {
    #[error("did not answer at {0}")]
    Answering(Address),
    #[error("formed no cluster")]
    ClusterFormed,
    #[error("did not join the cluster")]
    Joined,
    #[error("has Sentinels that are not ready")]
    SentinelsReady,
    #[error("has a replica that did not catch up")]
    ReplicasInSync,
    #[error("did not end")]
    Exited,
}
