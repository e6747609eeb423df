//! What can go wrong with a fault.

use super::error::SpawnError;
use crate::error::Error;
use crate::plan::Address;
use crate::plan::drill::Victim;
use crate::plan::setting::DURATION;
use crate::plan::slots::TooFewSlots;
use crate::plan::units::grouped;

/// Why a fault was not carried out, or not in full.
#[derive(Debug, thiserror::Error)]
pub enum FaultError {
    #[error("not done, as the run ended first")]
    RunEnded,
    #[error("there is no {} {}", .0.role, .0.number)]
    NoSuchServer(Victim),
    #[error("{0} is down")]
    AlreadyDown(Address),
    #[error("{0} is not frozen")]
    NotFrozen(Address),
    #[error("no partition is left to heal")]
    NotPartitioned,
    #[error(transparent)]
    TooFewSlots(#[from] TooFewSlots),
    #[error(
        "the run ended after {} of {} slots had moved, in {seconds:.1} s; raise {DURATION}",
        grouped(*moved as u64),
        grouped(*wanted as u64)
    )]
    ReshardUnfinished {
        moved: usize,
        wanted: usize,
        seconds: f64,
    },
    #[error("the servers gave up moving the slots ({0})")]
    MigrationFailed(String),
    /// The server did not end, freeze or come back as it should.
    #[error("{address} {}", on_one_line(cause))]
    Server { address: Address, cause: SpawnError },
    #[error("no replica is up to take over")]
    NoReplica,
    #[error(transparent)]
    Command(#[from] SpawnError),
}

impl From<Error> for FaultError {
    fn from(cause: Error) -> FaultError {
        FaultError::Command(cause.into())
    }
}

/// An event's result has one line, so only the last line of a server's log is kept.
fn on_one_line(cause: &SpawnError) -> String {
    let text = cause.to_string();
    let mut lines = text.lines().map(str::trim);
    let first = lines.next().unwrap_or_default();
    match lines.next_back() {
        Some(last) => format!("{first} {last}"),
        None => first.into(),
    }
}
