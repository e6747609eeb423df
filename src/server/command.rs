//! What every command of the embedded server has: an arity, and a result.

/// Why a command failed. The text is its error reply.
#[derive(Debug, Clone, Copy, thiserror::Error)]
pub(super) enum RequestError {
    #[error("ERR syntax error")]
    Syntax,
    #[error("ERR value is not an integer or out of range")]
    NotAnInteger,
    #[error("ERR invalid expire time")]
    BadExpiry,
    #[error("ERR increment or decrement would overflow")]
    Overflow,
    #[error("ERR the string would be over the limit of 512 MiB")]
    StringTooLong,
    #[error(
        "OOM the embedded server's keys fill half of this machine's memory; use fewer or smaller ones"
    )]
    OutOfMemory,
    #[error("ERR This instance has cluster support disabled")]
    NoCluster,
    #[error("ERR MULTI calls can not be nested")]
    NestedMulti,
    #[error("ERR {0} without MULTI")]
    WithoutMulti(&'static str),
    #[error("EXECABORT Transaction discarded because of previous errors.")]
    ExecAborted,
    #[error("ERR wrong number of arguments for 'ping' command")]
    PingArguments,
    #[error("NOPROTO unsupported protocol version")]
    ProtocolVersion,
    #[error("ERR DB index is out of range")]
    NoSuchDatabase,
    #[error("ERR unknown subcommand of CLIENT; use a real server")]
    ClientSubcommand,
    #[error(
        "ERR unknown subcommand of CONFIG: the embedded server has no settings; use a real server"
    )]
    ConfigSubcommand,
}

/// A command that returns `Err` has written no reply, and the caller writes the error.
pub(super) type HandlerResult = Result<(), RequestError>;

/// How many words a command takes, its name included.
#[derive(Clone, Copy)]
pub(super) enum WordCount {
    Exactly(usize),
    AtLeast(usize),
    /// The name, and then one or more pairs.
    Pairs,
}

impl WordCount {
    pub fn allows(self, words: usize) -> bool {
        match self {
            WordCount::Exactly(count) => words == count,
            WordCount::AtLeast(count) => words >= count,
            WordCount::Pairs => words >= 3 && words % 2 == 1,
        }
    }
}
