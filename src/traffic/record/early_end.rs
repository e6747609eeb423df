//! Why a recording ended before its time was up.

use crate::plan::Address;
use crate::plan::units::grouped;
use crate::traffic::error::RecordingProblem;

#[derive(Debug, thiserror::Error)]
pub enum EarlyEnd {
    /// The connection to a node was lost, and the client explains how.
    #[error("{0}")]
    ConnectionLost(String),
    #[error(
        "the commands of {0} came faster than they could be saved, and the rest would have piled up in its memory"
    )]
    Lagging(Address),
    #[error(
        "the commands of {address} came faster than they could be saved, and {} KiB of them had piled up in \
         its memory, which has room for no more",
        grouped(.bytes >> 10)
    )]
    Backlog { address: Address, bytes: u64 },
    #[error(transparent)]
    BadLine(#[from] RecordingProblem),
}
