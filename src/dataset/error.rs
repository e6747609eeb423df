//! Why a data file or a file of vectors cannot be used.

use std::io;

use crate::error::Error;
use crate::plan::setting::{
    DATA, DATA_ROWS, HOLD_OUT, NEIGHBOURS, QUERIES, SettingId, TOP, VECTORS,
};
use crate::plan::units::grouped;
use crate::system::memory::Shortage;

#[derive(Debug, thiserror::Error)]
pub enum DatasetError {
    #[error("{DATA} {file}: {problem}")]
    InTable { file: String, problem: TableProblem },
    /// `setting` is the one that named the file.
    #[error("{setting} {file}: {problem}")]
    InVectors {
        setting: SettingId,
        file: String,
        problem: VectorProblem,
    },
    #[error("{NEIGHBOURS} {file}: {problem}")]
    InNeighbours {
        file: String,
        problem: NeighbourProblem,
    },
    #[error("{DATA} has {} rows and {VECTORS} has {}; give one row for each vector", grouped(*.rows), grouped(*.vectors))]
    Unpaired { rows: u64, vectors: u64 },
    #[error("{VECTORS}: these vectors take {0}; ask for fewer")]
    TooManyToGenerate(Shortage),
    #[error("{VECTORS} holds one vector, of {dimensions} dimensions; save a row for each")]
    SingleVector { dimensions: usize },
    #[error("{} of {} vectors would be held out as queries; give {QUERIES}, or a {HOLD_OUT} of at most half", grouped(*.held_out), grouped(*.vectors))]
    TooManyHeldOut { held_out: u64, vectors: u64 },
    #[error(
        "{QUERIES}: row 0 has {queries} dimensions, and the {VECTORS} have {vectors}; give both from one model"
    )]
    DimensionsDiffer { queries: usize, vectors: usize },
    #[error("{TOP} is {top}, and there are only {vectors} vectors; lower it")]
    TopExceedsVectors { top: usize, vectors: usize },
    #[error("{TOP} times the queries is past the limit of 10^8; lower it, or {HOLD_OUT}")]
    TooManyNeighbours,
}

impl From<DatasetError> for Error {
    fn from(cause: DatasetError) -> Error {
        Error::Usage(cause.to_string())
    }
}

/// What is wrong with a file of CSV, TSV or JSON Lines. Lines count from 1.
#[derive(Debug, thiserror::Error)]
pub enum TableProblem {
    #[error("cannot read it: {0}")]
    Unreadable(#[from] io::Error),
    #[error("it is empty")]
    Empty,
    #[error("it is a NumPy array; give it as {VECTORS}")]
    NumPyArray,
    #[error("it is one JSON array; put each object on a line of its own, as jq -c '.[]' does")]
    JsonArray,
    #[error("it is {0}; save it as CSV, TSV or JSON Lines, plain or with gzip or zstd")]
    OtherFormat(&'static str),
    #[error("it has no rows; add some below its header")]
    NoRows,
    #[error("the columns in use are past the limit of 4 GiB; add {DATA_ROWS} {rows_that_fit}")]
    TooLarge { rows_that_fit: usize },
    #[error(transparent)]
    Column(#[from] ColumnProblem),

    #[error("it has no header; name the columns in its first line")]
    NoHeader,
    #[error(
        "line {header_line} names the columns, but the lines above it look like rows. If line {first_line} is the header, use its names: {first_names}. \
         If not, put an empty line above the header"
    )]
    RowsAboveHeader {
        header_line: usize,
        first_line: usize,
        first_names: String,
    },
    #[error("a quote in line {0} is never closed; close it, and double each quote within a cell")]
    UnclosedQuote(usize),
    #[error(
        "in line {0}, text follows a cell's closing quote; quote the whole cell, and double each quote within it"
    )]
    TextAfterQuote(usize),
    #[error(
        "line {0} has a quote that closes on a later line, so these may be one row or several; save it as CSV or JSON Lines"
    )]
    AmbiguousQuote(usize),
    #[error("line {0} is past the limit of 512 MiB; look for a quote that is not closed")]
    RowTooLong(usize),
    #[error(
        "line {line} has {found} cell{}, where {expected} are expected; quote any cell that holds a '{}' or a line break",
        if *.found == 1 { "" } else { "s" },
        .separator.escape_ascii()
    )]
    Ragged {
        line: usize,
        found: usize,
        expected: usize,
        separator: u8,
    },

    #[error("line {0} is past the limit of 512 MiB")]
    JsonLineTooLong(u64),
    #[error("line {line}: {problem}")]
    InJsonLine {
        line: u64,
        problem: Box<TableProblem>,
    },
    #[error("JSON has no NaN or Infinity; write null, as pandas' to_json does")]
    JsonNotFinite,
    #[error("it is not one whole JSON object ({:.100}); put each on a line of its own, as jq -c does", without_position(.0))]
    MalformedJson(serde_json::Error),
    #[error("{0}. Nested members must be moved up first, as with jq")]
    NestedMember(ColumnProblem),
}

/// serde_json sees one line at a time, so the position in its message would mislead.
fn without_position(cause: &serde_json::Error) -> String {
    let message = cause.to_string();
    message.split(" at line ").next().unwrap_or_default().into()
}

/// Why a name that a command uses picks no single column.
#[derive(Debug, thiserror::Error)]
pub enum ColumnProblem {
    /// Columns count from 1.
    #[error("columns {first} and {second} are both called '{name}'; rename one")]
    Duplicate {
        name: String,
        first: usize,
        second: usize,
    },
    #[error("unknown column '{name}'; did you mean '{nearest}'?")]
    Misspelt { name: String, nearest: String },
    #[error("unknown column '{name}'; use one of: {}", .choices.join(", "))]
    Unknown { name: String, choices: Vec<String> },
}

/// What is wrong with a file of vectors. Rows count from 0.
#[derive(Debug, thiserror::Error)]
pub enum VectorProblem {
    #[error("cannot read it: {0}")]
    Unreadable(#[from] io::Error),
    #[error("it is neither .npy nor .fvecs; save the array with numpy.save")]
    UnknownFormat,
    #[error("it holds no rows")]
    NoRows,
    #[error("it is cut short in {0}; copy or save it again")]
    CutShort(VectorFilePart),
    #[error("it is past the limit of 8 GiB; add {DATA_ROWS} {rows_that_fit}")]
    TooLarge { rows_that_fit: u64 },
    #[error("it takes about {0}; read less of it with {DATA_ROWS}")]
    OutOfMemory(#[from] Shortage),
    #[error("it is no plain array; save one of numbers, with a row for each vector")]
    NotPlainArray,
    #[error("it holds no plain numbers, but '{dtype:.20}'; save it with astype('float32')")]
    NotNumbers { dtype: String },
    #[error("its shape is {0:?}; save a row for each vector, of 1 to 65,536 dimensions")]
    BadShape(Vec<u64>),
    #[error("more follows its {} rows; save all the vectors as one array", grouped(*.rows))]
    TrailingBytes { rows: u64 },
    #[error("row {} has {} dimensions, and those before it have {}; give all the same", grouped(*.row), grouped(*.found), grouped(*.expected))]
    Ragged { row: u64, found: u64, expected: u64 },
    #[error("row {} {flaw}; take it out (rows count from 0)", grouped(*.row))]
    BadVector { row: u64, flaw: VectorFlaw },
}

/// The part of a file of vectors that is being read.
#[derive(Debug, Clone, Copy, thiserror::Error)]
pub enum VectorFilePart {
    #[error("its header")]
    Header,
    #[error("column {}", grouped(*.0))]
    Column(u64),
    #[error("row {}", grouped(*.0))]
    Row(u64),
    #[error("row {} of {}", grouped(*.row), grouped(*.rows))]
    RowOf { row: u64, rows: u64 },
}

#[derive(Debug, thiserror::Error)]
pub enum VectorFlaw {
    #[error("holds NaN")]
    NotANumber,
    #[error("holds a number that is infinite or too large")]
    Infinite,
    #[error("is a zero vector, which has no direction")]
    Zero,
}

/// What is wrong with a file that lists the true neighbours of each query.
#[derive(Debug, thiserror::Error)]
pub enum NeighbourProblem {
    #[error(transparent)]
    File(#[from] VectorProblem),
    #[error("it has {} rows for {} queries; give the file that belongs to the {QUERIES}", grouped(*.rows), grouped(*.queries))]
    RowCount { rows: u64, queries: u64 },
    #[error("it lists {0} for each query; lower {TOP}, or leave it out")]
    TooFew(usize),
    #[error("row {} {flaw}; list rows of the {VECTORS}, counting from 0, and index them all", grouped(*.row))]
    BadRow { row: u64, flaw: NeighbourFlaw },
}

#[derive(Debug, thiserror::Error)]
pub enum NeighbourFlaw {
    #[error("holds a number that is no row")]
    NotARow,
    #[error("names vector {vector}, which is not among the {} that are indexed", grouped(*.indexed))]
    NotIndexed { vector: u32, indexed: u64 },
    #[error("names a vector twice")]
    Repeated,
}
