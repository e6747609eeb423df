//! Why a recording cannot be read or replayed.

use std::io;

use crate::error::Error;
use crate::plan::setting::REPLAY_ALL;

const MONITOR_EXAMPLE: &str =
    r#"a line looks like 1700000000.123456 [0 10.0.0.7:51234] "GET" "user:1""#;
const FILTERED_EXEC_ADVICE: &str = "if EXEC was filtered out of the log, leave out MULTI too";

#[derive(Debug, thiserror::Error)]
pub enum RecordingError {
    #[error("{file} is a folder; give its files, such as an append-only folder's .incr.aof")]
    Folder { file: String },
    #[error("cannot read {file}: {cause}")]
    Unopenable { file: String, cause: io::Error },
    #[error("{file}: {problem}")]
    InFile {
        file: String,
        problem: RecordingProblem,
    },
    #[error("{file}, line {line}: {problem}")]
    AtLine {
        file: String,
        line: u64,
        problem: RecordingProblem,
    },
    /// The problem showed only after the last line of the last file.
    #[error(transparent)]
    AtEnd(RecordingProblem),
    #[error("{} holds no command; record while the server has traffic", .files.join(" and "))]
    Empty { files: Vec<String> },
    #[error("{} holds only commands that are skipped, such as {example}; {REPLAY_ALL} sends that", .files.join(" and "))]
    OnlyDestructive { files: Vec<String>, example: String },
    #[error("{} holds only commands that cannot be replayed, such as {example}", .files.join(" and "))]
    OnlyUnreplayable { files: Vec<String>, example: String },
    #[error("the recording has changed since it was first read; copy it, and replay the copy")]
    Changed,
}

impl From<RecordingError> for Error {
    fn from(cause: RecordingError) -> Error {
        Error::Usage(cause.to_string())
    }
}

/// What is wrong at one point of a recording. A `found` field holds a printable preview of the bad text.
#[derive(Debug, thiserror::Error)]
pub enum RecordingProblem {
    #[error("cannot read on: {0}")]
    Unreadable(io::Error),
    #[error("it is past the limit of 512 MiB for one command")]
    CommandTooLong,

    #[error(
        "line 1 and those after it are not from MONITOR, commands for redis-cli --pipe, or a trace of Twitter's or CacheLib's; make a recording with respbench record"
    )]
    UnknownFormat,
    #[error("this is the manifest of an append-only folder; give the .incr.aof files beside it")]
    Manifest,
    #[error(
        "this is a snapshot, which holds data and no commands; of an append-only folder, give the .incr.aof files"
    )]
    Snapshot,
    /// `commands_from` is the position of the first byte after the snapshot, counted from 1.
    #[error(
        "this append-only file begins with a snapshot, as aof-use-rdb-preamble has Redis 5 and 6 write it, \
         and a snapshot cannot be replayed; cut out the commands that follow it with tail -c +{commands_from} FILE, and replay those"
    )]
    SnapshotPreamble { commands_from: u64 },

    #[error("\"{found}\" is not from MONITOR; {MONITOR_EXAMPLE}")]
    NotMonitor { found: String },
    #[error("a quote is not closed; {MONITOR_EXAMPLE}")]
    UnclosedQuote,
    #[error("word {0} is not in quotes; {MONITOR_EXAMPLE}")]
    UnquotedWord(usize),

    #[error(
        "\"{found}\" is no command that respbench knows, and does not begin a RESP array, as *2 would"
    )]
    NotCommand { found: String },
    #[error(
        r#"it is not UTF-8; save the file so, or write other bytes in double quotes, as in "\xe9""#
    )]
    NotUtf8,
    /// An inline command cannot be split into words.
    #[error("{0}")]
    InlineSyntax(Error),
    #[error("the array that begins here is empty")]
    EmptyArray,
    #[error("the command that begins here has a word past the limit of 512 MiB")]
    WordTooLong,
    #[error("in the command that begins here, a word does not end where its length says")]
    WrongWordLength,
    #[error("its lines end in LF, and RESP's in CRLF; copy it as a binary file")]
    BareLineFeed,
    #[error("the command that begins here is not an array of bulk strings")]
    NotBulkStrings,

    #[error("the row has {cells} cells, and the trace has {columns} columns")]
    CellCount { cells: usize, columns: usize },
    #[error("the {column} \"{found}\" is not a whole number up to {max} in plain digits")]
    BadNumber {
        column: &'static str,
        found: String,
        max: u64,
    },
    #[error("\"{found}\" is no operation of a trace, such as get or set")]
    UnknownOperation { found: String },

    #[error("there are more than 2,000 different commands, which is the limit")]
    TooManyKinds,
    #[error("the open transactions are past the limit of 512 MiB; {FILTERED_EXEC_ADVICE}")]
    TransactionsTooLarge,
    #[error(
        "more than 100,000 transactions are open at once, which is the limit; {FILTERED_EXEC_ADVICE}"
    )]
    TooManyTransactions,
    #[error("the commands after an empty transaction are past the limit of 512 MiB")]
    LateTransactionTooLarge,
    #[error(
        "the calls of one script are past the limit of 512 MiB; leave them out with grep -v ' lua]'"
    )]
    ScriptCallsTooLarge,
}
