//! Why a server did not load a snapshot.

use std::io;

use crate::error::{Error, failed};

/// Each message is a clause about the file and the server that refused it.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Unloadable {
    #[error("it does not know version {0} of the RDB format")]
    Version(u32),
    #[error("the file holds data of a module or a type that it lacks")]
    UnknownType,
    #[error("the file has more databases than it is set up for")]
    Databases,
    #[error("it is cut short")]
    Cut,
    #[error("it is damaged")]
    Damaged,
}

impl Unloadable {
    /// Finds the cause in the log of a server that ended while it loaded a file of this version. The log itself is not
    /// shown, since it may quote the data.
    pub fn from_log(log: &str, version: u32) -> Option<Unloadable> {
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| log.contains(phrase));
        Some(if says(&["handle RDB format version", "Wrong signature"]) {
            Unloadable::Version(version)
        } else if says(&[
            "module data I can't load",
            "no matching module",
            "foreign type",
        ]) {
            Unloadable::UnknownType
        } else if says(&["configured to handle more than"]) {
            Unloadable::Databases
        } else if says(&["Unexpected EOF", "Short read"]) {
            Unloadable::Cut
        } else if says(&[
            "Loading RDB",
            "RDB checksum",
            "RDB CRC",
            "RDB reading",
            "loading the DB",
        ]) {
            Unloadable::Damaged
        } else {
            return None;
        })
    }

    /// Whether no other server could load the file either.
    pub fn is_damage(&self) -> bool {
        matches!(self, Unloadable::Cut | Unloadable::Damaged)
    }
}

#[derive(Debug)]
pub enum ReadError {
    /// The server did not start even without the file.
    NotStarted(Error),
    Unloadable(Unloadable),
    Other(Error),
}

impl From<Error> for ReadError {
    fn from(cause: Error) -> ReadError {
        ReadError::Other(cause)
    }
}

/// The error for a temporary file that could not be made, written or read.
pub fn temporary_file_failed(cause: io::Error) -> Error {
    failed!(
        "a snapshot's data is kept in TMPDIR, which failed ({cause}); set TMPDIR to a folder with room"
    )
}
