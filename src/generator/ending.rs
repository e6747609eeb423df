//! Why a run ends early, and which errors end it. All generators share these rules.

use super::GroupContext;
use crate::plan::clients::Library;
use crate::plan::setting::TIMEOUT;
use crate::plan::units::plural;
use crate::plan::{Address, Layout, OnError, Span};
use crate::results::ErrorKind;
use crate::target::handshake::Refusal;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum ConnectionFailure {
    #[error("cannot connect to {address}: {cause}")]
    Refused { address: Address, cause: String },
    #[error("cannot connect to {address} within {timeout}")]
    NoConnection { address: Address, timeout: Span },
    #[error("lost the connection to {address}: {cause}")]
    Lost { address: Address, cause: String },
    #[error("{address} did not answer within {timeout}")]
    NoReply { address: Address, timeout: Span },
    #[error("protocol fault from {address}: {cause}")]
    Protocol { address: Address, cause: String },
}

impl ConnectionFailure {
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Refused { .. } | Self::Lost { .. } => ErrorKind::Disconnect,
            Self::NoConnection { .. } | Self::NoReply { .. } => ErrorKind::Timeout,
            Self::Protocol { .. } => ErrorKind::Protocol,
        }
    }

    pub fn is_timeout(&self) -> bool {
        self.kind() == ErrorKind::Timeout
    }
}

/// Why a generator ended its run early.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Ending {
    #[error(transparent)]
    Connection(ConnectionFailure),
    #[error("{0}; check that it is running and not blocked, or raise {TIMEOUT}")]
    Unanswered(ConnectionFailure),
    #[error(
        "the server refuses further connections while it serves {}: {failure}; {}",
        plural(*.open, "connection"),
        Refusal::TooManyClients
    )]
    TurnedAway {
        open: u64,
        failure: ConnectionFailure,
    },
    /// The server closes the connection on this command, as a proxy does if it lacks the command.
    #[error("{0}, each time the command was sent")]
    HungUp(ConnectionFailure),
    #[error("no connection for {timeout}: {cause}")]
    Unconnected { timeout: Span, cause: String },
    #[error("{address} refused a connection: {reply}; {refusal}")]
    GreetingRejected {
        address: Address,
        reply: String,
        refusal: Refusal,
    },
    #[error("{address} answered: {reply}; {refusal}")]
    CommandRejected {
        address: Address,
        reply: String,
        refusal: Refusal,
    },
    #[error("{address} answered: {reply}")]
    ErrorReply { address: Address, reply: String },
    /// The server does not know a built-in test's command.
    #[error("{address} answered: {reply}")]
    Unsupported { address: Address, reply: String },
    #[error(
        "{address} answered the queue's consumers: {reply}; they need Redis 6.2 or later, and a user who may use the queue's keys"
    )]
    ConsumersRejected { address: Address, reply: String },
    #[error("a reply did not verify: {0}")]
    WrongReply(String),
    #[error("{0}")]
    Tls(String),

    #[error("{library} cannot connect to {address}: {cause}")]
    LibraryUnconnected {
        library: Library,
        address: Address,
        cause: String,
    },
    #[error("{0}; check the server, or raise {TIMEOUT}")]
    LibraryUnanswered(String),
    #[error("{0}")]
    LibraryDeclined(String),
    #[error("a task panicked inside {0}")]
    LibraryPanicked(Library),

    #[error("{0}")]
    Recording(String),
    /// The machine lacks what the generator needs.
    #[error("{0}")]
    Machine(String),
    #[error("a load thread ended unexpectedly; please report this as a bug")]
    ThreadVanished,
}

impl Ending {
    /// What a failed operation means for the run, if anything.
    pub fn after_error(
        context: &GroupContext,
        from: &Address,
        kind: &ErrorKind,
        text: &[u8],
    ) -> Option<Ending> {
        let reply = || String::from_utf8_lossy(text).into_owned();
        if *kind == ErrorKind::Verify {
            return Ending::if_stopping_on_error(context, || Ending::WrongReply(reply()));
        }
        let needs_cluster = *kind == ErrorKind::Moved && context.target.layout != Layout::Cluster;
        if let Some(refusal) = Refusal::of(text).or(needs_cluster.then_some(Refusal::ClusterNode)) {
            return Some(Ending::CommandRejected {
                address: from.clone(),
                reply: reply(),
                refusal,
            });
        }
        let would_recur = is_unknown_command(text) || text.starts_with(b"NOPERM");
        if context.consumes_queue() && would_recur {
            return Some(Ending::ConsumersRejected {
                address: from.clone(),
                reply: reply(),
            });
        }
        if context.group.is_builtin_test() && !context.has_succeeded() && is_unknown_command(text) {
            return Some(Ending::Unsupported {
                address: from.clone(),
                reply: reply(),
            });
        }
        Ending::if_stopping_on_error(context, || Ending::ErrorReply {
            address: from.clone(),
            reply: reply(),
        })
    }

    /// Gives the ending only under `--on-error stop`. Use it for a failure that a run can survive.
    pub fn if_stopping_on_error(
        context: &GroupContext,
        ending: impl FnOnce() -> Ending,
    ) -> Option<Ending> {
        (context.group.load.on_error == OnError::Stop).then(ending)
    }
}

/// To a command that it does not know, memcached says only `ERROR`.
fn is_unknown_command(reply: &[u8]) -> bool {
    const START: &[u8] = b"ERR unknown command";
    reply == b"ERROR"
        || (reply.get(..START.len())).is_some_and(|start| start.eq_ignore_ascii_case(START))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dataset::Datasets;
    use crate::plan::Source;
    use crate::plan::{Operation, Plan};
    use crate::target::topology::{Endpoint, Topology};
    use crate::workload::{Hints, Program};

    fn ending(plan: &Plan, reply: &str, has_succeeded: bool) -> Option<Ending> {
        let mut plan = plan.clone();
        let address = Address::tcp("db", 1);
        if let Source::Templates(templates) = &mut plan.groups[0].source {
            templates.operations = vec![Operation::parse("PING").unwrap()];
        }
        let program =
            Program::compile(&plan.group(0), &Hints::new(), &Datasets::default()).unwrap();
        let topology = Topology::single(address.clone(), Endpoint::Unix("unused".into()));
        let context = GroupContext::alone(plan, program, None, topology).unwrap();
        let kind = ErrorKind::of_reply(reply.as_bytes());
        if has_succeeded {
            context.note_success();
        }
        Ending::after_error(&context, &address, &kind, reply.as_bytes())
    }

    #[test]
    fn an_ordinary_error_ends_the_run_only_when_asked() {
        let mut plan = Plan::default();
        assert_eq!(ending(&plan, "WRONGTYPE no", true), None);
        plan.groups[0].load.on_error = OnError::Stop;
        assert_eq!(
            ending(&plan, "WRONGTYPE no", true).unwrap().to_string(),
            "db:1 answered: WRONGTYPE no"
        );
    }

    #[test]
    fn an_error_that_every_operation_would_get_ends_the_run_with_advice() {
        let mut plan = Plan::default();
        for (reply, advice) in [
            ("NOAUTH log in", "--password"),
            ("MOVED 1 db:2", "--cluster"),
        ] {
            assert!(
                ending(&plan, reply, true)
                    .unwrap()
                    .to_string()
                    .contains(advice)
            );
        }
        plan.target.layout = Layout::Cluster;
        assert_eq!(ending(&plan, "MOVED 1 db:2", true), None);
    }

    #[test]
    fn a_built_in_test_is_unsupported_only_if_it_never_worked() {
        let mut plan = Plan::default();
        assert_eq!(ending(&plan, "ERR unknown command 'X'", false), None);
        if let Source::Templates(templates) = &mut plan.groups[0].source {
            templates.builtin = true;
        }
        assert!(matches!(
            ending(&plan, "ERR unknown command 'X'", false),
            Some(Ending::Unsupported { .. })
        ));
        assert_eq!(ending(&plan, "ERR unknown command 'X'", true), None);
    }
}
