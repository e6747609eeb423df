//! Why one of a workload's commands cannot be compiled.

use crate::dataset::DatasetError;
use crate::error::Error;
use crate::plan::names;
use crate::plan::setting::{
    CHANNEL, CONNECTIONS, DATA, EF, EXPIRY, HOLD_OUT, KEYS, PATTERN, PIPELINE, QUERIES,
    SUBSCRIBERS, VECTORS, VERIFY,
};
use crate::protocol::preview;

/// The compiler puts the name of the command before each message.
#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    /// The command's text cannot be split into words.
    #[error("{0}")]
    Syntax(Error),
    #[error("it cannot be measured as a command: use {SUBSCRIBERS} to measure pub/sub")]
    Subscribes,
    #[error("it cannot be measured as a command: its replies never end")]
    EndlessReplies,
    #[error("it cannot be measured as a command: without replies there is nothing to time")]
    NoReplies,

    #[error("the first step is always sent; leave out its if-hit or if-miss")]
    ConditionalFirstStep,
    #[error("a step has both if-hit and if-miss; keep one")]
    TwoConditions,
    #[error("until, carry and pick work on a saved reply; give the step a save")]
    NothingSaved,
    #[error("no earlier step saves a reply as '{0}'; add save = \"{0}\" to one")]
    UnknownReply(String),
    #[error("a step that blocks for a delivery must be the command's first")]
    LateDeliveryStep,

    #[error("nothing runs before EXEC, so pause outside MULTI")]
    PauseInTransaction,
    #[error("inside MULTI the reply is only QUEUED; save the reply to EXEC instead")]
    SaveInTransaction,
    #[error("MULTI and EXEC must be in one command, as in 'MULTI ; INCR __key__ ; EXEC'")]
    SplitTransaction,
    #[error(
        "WATCH holds for the whole connection, so these operations cannot share one; use {PIPELINE} 1 and more {CONNECTIONS}"
    )]
    PipelinedWatch,

    #[error("there is no key space '{0}'; define [keyspaces.{0}] in a scenario file")]
    NoKeySpaces(String),
    #[error("{}", names::unknown("key space", .name, &Vec::from_iter(.defined.iter().map(String::as_str))))]
    UnknownKeySpace { name: String, defined: Vec<String> },
    #[error("{KEYS} zipf: {0}")]
    Zipf(#[from] rand_distr::ZipfError),
    #[error("__ttl__ stands for the expiry; give one with {EXPIRY}")]
    NoExpiry,
    #[error("__ttl__ is in whole seconds; use __ttl_ms__ for this {EXPIRY}")]
    FractionalExpiry,

    #[error("{placeholder} needs vectors; add {VECTORS} FILE, or {VECTORS} random:10kx128")]
    NoVectors { placeholder: &'static str },
    #[error("there is nothing to search for; give {QUERIES}, or a {HOLD_OUT} above 0")]
    NoQueries,
    #[error("__row__ is the number of a row; add {DATA} FILE or {VECTORS}")]
    NoRows,
    #[error("__field:{column}__ is a column of a file; add {DATA} FILE")]
    NoDataFile { column: String },
    #[error("__ef__ needs a number; add {EF}")]
    NoEf,
    #[error("a line of text cannot hold a cell or a vector; leave out inline")]
    InlineRow,
    #[error(transparent)]
    Dataset(#[from] DatasetError),

    #[error("with {SUBSCRIBERS}, every command must be {verb} CHANNEL __data__")]
    NotPublish { verb: &'static str },
    #[error("with {SUBSCRIBERS}, write {verb} CHANNEL __data__")]
    PublishArguments { verb: &'static str },
    #[error("with {SUBSCRIBERS}, write {verb} CHANNEL __data__, and leave out {VERIFY}")]
    PublishedMessage { verb: &'static str },
    #[error("subscribers need a fixed channel name, or a {PATTERN}")]
    VaryingChannel,
    #[error("no {PATTERN} matches the channel {}; name one that does with {CHANNEL}", preview(.0))]
    UnmatchedChannel(Vec<u8>),
    #[error("the channel {} matches both {first} and {second}, and would be delivered twice; keep one", preview(.channel))]
    ChannelMatchesTwice {
        channel: Vec<u8>,
        first: String,
        second: String,
    },

    #[error("memcached has no such command; use GET, MGET, SET, INCR, DECR or DEL")]
    NotInMemcache,
    #[error(
        "for memcached, write GET key..., SET key value [EX seconds], INCR key [amount] or DEL key"
    )]
    MemcacheArguments,
    #[error(
        "memcached reads an expiry over 30 days as a date, and stores nothing; give at most 2592000 seconds, or __ttl__"
    )]
    MemcacheExpiry,
    #[error("a memcached key has 1 to 250 bytes, and no spaces or control characters")]
    MemcacheKey,
    #[error(
        "row {0} of the data gives no memcached key, which has 1 to 250 bytes, and no spaces or control characters"
    )]
    MemcacheKeyInRow(usize),
}
