//! Why a command could not do its job, and the exit code that says so.

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message names the cause and the fix.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Bad flags or a bad file. No load was sent.
    #[error("{0}")]
    Usage(String),
    /// The request made sense, but the server or the machine did not cooperate.
    #[error("{0}")]
    Failed(String),
    #[error("cannot connect to {address}: {cause}")]
    Unreachable {
        address: String,
        kind: std::io::ErrorKind,
        cause: String,
    },
    #[error("stopped before the load began")]
    Interrupted,
    /// The signal with this number came while a revision was being built.
    #[error("stopped before the build was done")]
    BuildInterrupted(i32),
}

/// Makes an [`Error::Usage`] from a format string.
macro_rules! usage {
    ($($message:tt)*) => { $crate::error::Error::Usage(format!($($message)*)) };
}

/// Makes an [`Error::Failed`] from a format string.
macro_rules! failed {
    ($($message:tt)*) => { $crate::error::Error::Failed(format!($($message)*)) };
}

pub(crate) use {failed, usage};

impl Error {
    pub fn exit(&self) -> Exit {
        match self {
            Error::Usage(_) => Exit::Usage,
            Error::Failed(_) | Error::Unreachable { .. } | Error::Interrupted => Exit::Failed,
            Error::BuildInterrupted(signal) => Exit::Signal(*signal),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Success,
    Failed,
    Usage,
    GateFailed,
    Signal(i32),
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Exit::Success => 0,
            Exit::Failed => 1,
            Exit::Usage => 2,
            Exit::GateFailed => 3,
            Exit::Signal(number) => 128 + number as u8,
        }
    }
}
