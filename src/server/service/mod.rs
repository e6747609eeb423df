//! Answers commands. It does no I/O: bytes and the time come in, and replies go to a buffer.

mod admin;

use std::collections::HashMap;
use std::time::Duration;

use super::command::{HandlerResult, WordCount};
use super::info::{CommandStats, Stats};
use super::keyspace::{Keyspace, Millis};
use super::null::{self, ReplyShape};
use super::reply::{Replies, SharedBytes};
use super::request::{ClientRequest, Parser};
use super::{info, store};
use crate::plan::Embedded;
use crate::plan::setting::SPAWN;

/// A client's commands wait while this many bytes of its replies are unsent, to bound memory.
const PAUSE_BYTES: usize = 1 << 20;
const MAX_TRANSACTION_BYTES: usize = 1 << 30;
/// The `null` server counts commands that it has never heard of by name, up to this many names.
const MAX_COMMANDS: usize = 1024;
const MAX_NAME_BYTES: usize = 64;

#[derive(Clone, Copy)]
enum Handler {
    Admin(admin::AdminHandler),
    /// Runs at once even within a transaction.
    Immediate(admin::AdminHandler),
    Store(store::StoreHandler),
    Null(ReplyShape),
}

struct RegisteredCommand {
    arity: WordCount,
    handler: Handler,
    stats: CommandStats,
}

#[derive(Default)]
struct QueuedTransaction {
    /// The queued commands as they were sent.
    bytes: Vec<u8>,
    count: usize,
    /// Whether a command was rejected while queueing, so that EXEC will fail.
    is_doomed: bool,
}

/// What the server knows of one client.
#[derive(Default)]
pub struct ClientSession {
    pub replies: Replies,
    /// The client's id, which is assigned at its first CLIENT ID.
    id: Option<i64>,
    parser: Parser,
    database: usize,
    transaction: Option<QueuedTransaction>,
    is_ending: bool,
}

impl ClientSession {
    /// Whether the session takes no more commands, and closes once its replies are sent.
    pub fn is_ending(&self) -> bool {
        self.is_ending
    }

    /// Whether the client's commands wait until more of its replies are sent.
    pub fn is_paused(&self) -> bool {
        self.replies.unsent() >= PAUSE_BYTES
    }

    pub(super) fn end_with(&mut self, error: &str) {
        self.replies.error(error);
        self.is_ending = true;
    }

    fn reject(&mut self, error: &str) {
        self.replies.error(error);
        if let Some(transaction) = &mut self.transaction {
            transaction.is_doomed = true;
        }
    }
}

pub struct Service {
    kind: Embedded,
    commands: Vec<RegisteredCommand>,
    by_name: HashMap<Vec<u8>, usize>,
    /// The index of the previous command. A load repeats itself, so that one is tried before `by_name`.
    previous: usize,
    databases: Vec<Keyspace>,
    /// The bytes that all databases hold.
    memory: usize,
    memory_limit: usize,
    made_up_value: SharedBytes,
    last_client_id: i64,
    /// The time since the Unix epoch.
    now: Duration,
    pub(super) stats: Stats,
}

impl Service {
    pub fn new(kind: Embedded, value_size: usize) -> Service {
        let value_size = if kind == Embedded::Null {
            value_size
        } else {
            0
        };
        let mut service = Service {
            kind,
            commands: Vec::new(),
            by_name: HashMap::new(),
            previous: 0,
            databases: std::iter::repeat_with(Keyspace::default)
                .take(store::DATABASES)
                .collect(),
            memory: 0,
            memory_limit: info::machine_memory() / 2,
            made_up_value: std::iter::repeat_n(b'x', value_size).collect(),
            last_client_id: 0,
            now: Duration::ZERO,
            stats: Stats::default(),
        };
        for &(name, arity, handler) in admin::COMMANDS {
            service.register(name, arity, Handler::Admin(handler));
        }
        for &(name, handler) in admin::IMMEDIATE {
            service.register(name, WordCount::Exactly(1), Handler::Immediate(handler));
        }
        if kind == Embedded::Store {
            for &(name, arity, handler) in store::COMMANDS {
                service.register(name, arity, Handler::Store(handler));
            }
        } else {
            for &(shape, names) in null::SHAPES {
                for name in names.split(' ') {
                    service.register(name, WordCount::AtLeast(1), Handler::Null(shape));
                }
            }
        }
        service
    }

    fn register(&mut self, name: &str, arity: WordCount, handler: Handler) -> usize {
        self.by_name.insert(name.into(), self.commands.len());
        self.commands.push(RegisteredCommand {
            arity,
            handler,
            stats: CommandStats {
                name: name.into(),
                ..Default::default()
            },
        });
        self.commands.len() - 1
    }

    /// Sets the time, since the Unix epoch, by which keys expire.
    pub fn set_time(&mut self, now: Duration) {
        self.now = now;
    }

    fn millis(&self) -> Millis {
        self.now.as_secs() as Millis * 1000 + Millis::from(self.now.subsec_millis())
    }

    pub(super) fn has_expiring_keys(&self) -> bool {
        self.databases.iter().any(|keys| keys.totals.expiring > 0)
    }

    /// Frees some of the keys that have expired.
    pub fn sweep(&mut self) {
        let now = self.millis();
        self.databases.iter_mut().for_each(|keys| keys.sweep(now));
        self.recount_memory();
    }

    fn recount_memory(&mut self) {
        self.memory = self.databases.iter().map(|keys| keys.totals.bytes).sum();
    }

    /// Answers the complete commands at the start of `input` until the session pauses or ends, and returns how many
    /// bytes they took. The next call's `input` must start with the rest.
    pub fn serve(&mut self, session: &mut ClientSession, input: &[u8]) -> usize {
        let mut parser = std::mem::take(&mut session.parser);
        let mut used = 0;
        while !session.is_ending && !session.is_paused() {
            match parser.parse(&input[used..]) {
                Ok(Some(request)) => {
                    used += request.bytes.len();
                    if request.count() > 0 {
                        self.answer(session, request);
                    }
                }
                Ok(None) => break,
                Err(fault) => session.end_with(&format!("ERR Protocol error: {fault}")),
            }
        }
        session.parser = parser;
        used
    }

    fn find(&mut self, name: &[u8]) -> Option<usize> {
        if !name.eq_ignore_ascii_case(self.commands[self.previous].stats.name.as_bytes()) {
            let mut buffer = [0; MAX_NAME_BYTES];
            let lowered = buffer.get_mut(..name.len())?;
            lowered.copy_from_slice(name);
            lowered.make_ascii_lowercase();
            self.previous = self
                .by_name
                .get(&*lowered)
                .copied()
                .or_else(|| self.register_unlisted(lowered))?;
        }
        Some(self.previous)
    }

    /// Makes the `null` server count a command that it does not list, and answer it with OK.
    fn register_unlisted(&mut self, name: &[u8]) -> Option<usize> {
        let is_plain = !name.is_empty() && name.iter().all(is_plain);
        if self.kind != Embedded::Null || !is_plain || self.commands.len() >= MAX_COMMANDS {
            return None;
        }
        let name = String::from_utf8_lossy(name);
        Some(self.register(&name, WordCount::AtLeast(1), Handler::Null(ReplyShape::Ok)))
    }

    fn answer(&mut self, session: &mut ClientSession, request: ClientRequest) {
        let found = self.find(request.word(0));
        let Some(index) = found.filter(|&at| {
            !matches!(
                self.commands[at].handler,
                Handler::Null(ReplyShape::Refused)
            )
        }) else {
            return session.reject(&self.unknown_command_error(request.word(0)));
        };
        let RegisteredCommand {
            arity,
            handler,
            ref mut stats,
        } = self.commands[index];
        if !arity.allows(request.count()) {
            stats.rejected += 1;
            return session.reject(&format!(
                "ERR wrong number of arguments for '{}' command",
                stats.name
            ));
        }
        if let Some(transaction) = &mut session.transaction
            && !matches!(handler, Handler::Immediate(_))
        {
            if transaction.bytes.len() + request.bytes.len() > MAX_TRANSACTION_BYTES {
                return session.reject("ERR the transaction is over the limit of 1 GiB");
            }
            transaction.bytes.extend_from_slice(request.bytes);
            transaction.count += 1;
            return session.replies.simple("QUEUED");
        }
        let outcome = match handler {
            Handler::Admin(run) | Handler::Immediate(run) => run(self, session, request),
            Handler::Store(run) => self.run_on_store(run, session, request),
            Handler::Null(shape) => {
                self.stats.lookups.hits +=
                    shape.answer(request, &self.made_up_value, &mut session.replies);
                Ok(())
            }
        };
        let stats = &mut self.commands[index].stats;
        stats.calls += 1;
        if let Err(error) = outcome {
            stats.failed += 1;
            session.replies.error(&error.to_string());
        }
    }

    fn run_on_store(
        &mut self,
        run: store::StoreHandler,
        session: &mut ClientSession,
        request: ClientRequest,
    ) -> HandlerResult {
        let now = self.millis();
        let is_full = self.memory > self.memory_limit;
        let keys = &mut self.databases[session.database];
        self.memory -= keys.totals.bytes;
        let mut access = store::StoreAccess {
            keys,
            lookups: &mut self.stats.lookups,
            now,
            is_full,
        };
        let outcome = run(&mut access, request, &mut session.replies);
        self.memory += keys.totals.bytes;
        outcome
    }

    fn unknown_command_error(&self, name: &[u8]) -> String {
        let shown = name.iter().take(MAX_NAME_BYTES).map(|byte| {
            if is_plain(byte) {
                char::from(*byte)
            } else {
                '?'
            }
        });
        let reason = match self.kind {
            Embedded::Store => "keeps only strings and counters",
            Embedded::Null => "cannot imitate it",
        };
        format!(
            "ERR unknown command '{}': the embedded {} server {reason}; use a real server, as with {SPAWN} redis-server",
            shown.collect::<String>(),
            self.kind
        )
    }
}

/// Whether a byte of a client's command name is safe within an error or a line of INFO.
fn is_plain(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"._-".contains(byte)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(service: &mut Service, lines: &str) -> String {
        let mut session = ClientSession::default();
        assert_eq!(service.serve(&mut session, lines.as_bytes()), lines.len());
        session
            .replies
            .slices()
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
            .collect()
    }

    #[test]
    fn a_full_store_refuses_writes_until_keys_go() {
        let mut service = Service {
            memory_limit: 1,
            ..Service::new(Embedded::Store, 0)
        };
        assert_eq!(ask(&mut service, "SET a 1\n"), "+OK\r\n");
        assert!(ask(&mut service, "SET b 1\n").starts_with("-OOM"));
        assert_eq!(
            ask(&mut service, "GET a\nDEL a\nSET b 1\n"),
            "$1\r\n1\r\n:1\r\n+OK\r\n"
        );
        assert_eq!(ask(&mut service, "FLUSHALL\nINCR c\n"), "+OK\r\n:1\r\n");
    }

    #[test]
    fn a_key_lives_exactly_until_its_expiry() {
        let mut service = Service::new(Embedded::Store, 0);
        ask(&mut service, "SET a 5 PX 100\n");
        service.set_time(Duration::from_millis(99));
        assert_eq!(ask(&mut service, "INCR a\nPTTL a\n"), ":6\r\n:1\r\n");
        service.set_time(Duration::from_millis(100));
        assert_eq!(
            ask(&mut service, "GET a\nINCR a\nPTTL a\n"),
            "$-1\r\n:1\r\n:-1\r\n"
        );
    }
}
