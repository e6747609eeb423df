//! The commands that both kinds of server share: those about the connection and the server.

use super::{Arity, NOT_AN_INTEGER, Outcome, SYNTAX, Service, Session, Transaction};
use crate::server::info::{self, REDIS_VERSION, Snapshot};
use crate::server::request::{Parser, Request};
use crate::server::store::DATABASES;

pub type Handler = fn(&mut Service, &mut Session, Request) -> Outcome;

pub static COMMANDS: &[(&str, Arity, Handler)] = &[
    ("ping", Arity::AtLeast(1), ping),
    ("echo", Arity::Exactly(2), ping),
    ("hello", Arity::AtLeast(1), hello),
    // There are no users, so that a password in the environment does no harm.
    ("auth", Arity::AtLeast(2), |_, session, _| ok(session)),
    ("client", Arity::AtLeast(2), client),
    ("select", Arity::Exactly(2), select),
    ("info", Arity::AtLeast(1), describe),
    ("config", Arity::AtLeast(2), config),
    ("time", Arity::Exactly(1), time),
    ("cluster", Arity::AtLeast(1), |_, _, _| {
        Err("ERR This instance has cluster support disabled")
    }),
    ("dbsize", Arity::Exactly(1), |service, session, _| {
        session
            .replies
            .integer(service.databases[session.database].totals.keys as i64);
        Ok(())
    }),
    ("flushdb", Arity::AtLeast(1), |service, session, _| {
        service.databases[session.database].clear();
        service.recount_memory();
        ok(session)
    }),
    ("flushall", Arity::AtLeast(1), |service, session, _| {
        service.databases.iter_mut().for_each(|keys| keys.clear());
        service.recount_memory();
        ok(session)
    }),
];

/// Those that a transaction does not queue.
pub static IMMEDIATE: &[(&str, Handler)] = &[
    ("multi", |_, session, _| {
        if session.transaction.is_some() {
            return Err("ERR MULTI calls can not be nested");
        }
        session.transaction = Some(Transaction::default());
        ok(session)
    }),
    ("exec", exec),
    ("discard", |_, session, _| {
        session
            .transaction
            .take()
            .ok_or("ERR DISCARD without MULTI")?;
        ok(session)
    }),
    ("quit", |_, session, _| {
        session.is_ending = true;
        ok(session)
    }),
];

fn ok(session: &mut Session) -> Outcome {
    session.replies.ok();
    Ok(())
}

fn ping(_: &mut Service, session: &mut Session, request: Request) -> Outcome {
    match request.count() {
        1 => session.replies.raw(b"+PONG\r\n"),
        2 => session.replies.bulk(request.word(1)),
        _ => return Err("ERR wrong number of arguments for 'ping' command"),
    }
    Ok(())
}

fn hello(_: &mut Service, session: &mut Session, request: Request) -> Outcome {
    let out = &mut session.replies;
    match request.integer(1) {
        Some(version @ (2 | 3)) => out.resp3 = version == 3,
        None if request.count() == 1 => {}
        _ => return Err("NOPROTO unsupported protocol version"),
    }
    out.map(6);
    for word in [
        "server",
        "respbench",
        "version",
        REDIS_VERSION,
        "mode",
        "standalone",
        "role",
        "master",
        "proto",
    ] {
        out.bulk(word);
    }
    out.integer(if out.resp3 { 3 } else { 2 });
    out.bulk("modules");
    out.array(0);
    Ok(())
}

/// Accepts what client libraries say as they connect.
fn client(service: &mut Service, session: &mut Session, request: Request) -> Outcome {
    if request.word_is(1, "id") {
        let id = *session.id.get_or_insert_with(|| {
            service.last_client_id += 1;
            service.last_client_id
        });
        session.replies.integer(id);
        return Ok(());
    }
    if ["setname", "setinfo", "no-evict", "no-touch"]
        .iter()
        .any(|name| request.word_is(1, name))
    {
        return ok(session);
    }
    Err("ERR unknown subcommand of CLIENT; use a real server")
}

fn select(_: &mut Service, session: &mut Session, request: Request) -> Outcome {
    let number = usize::try_from(request.integer(1).ok_or(NOT_AN_INTEGER)?).ok();
    session.database = number
        .filter(|&number| number < DATABASES)
        .ok_or("ERR DB index is out of range")?;
    ok(session)
}

fn time(service: &mut Service, session: &mut Session, _: Request) -> Outcome {
    session.replies.array(2);
    session.replies.bulk(service.now.as_secs().to_string());
    session
        .replies
        .bulk(service.now.subsec_micros().to_string());
    Ok(())
}

fn describe(service: &mut Service, session: &mut Session, request: Request) -> Outcome {
    let snapshot = Snapshot {
        kind: service.kind,
        stats: &service.stats,
        commands: service
            .commands
            .iter()
            .map(|command| &command.stats)
            .collect(),
        databases: &service.databases,
        memory: service.memory,
        memory_limit: service.memory_limit,
    };
    session.replies.bulk(info::render(&snapshot, request));
    Ok(())
}

fn config(service: &mut Service, session: &mut Session, request: Request) -> Outcome {
    if request.word_is(1, "resetstat") {
        service.stats = info::Stats {
            connections: service.stats.connections,
            ..Default::default()
        };
        service
            .databases
            .iter_mut()
            .for_each(|keys| keys.expired = 0);
        service
            .commands
            .iter_mut()
            .for_each(|command| command.stats.reset());
        return ok(session);
    }
    if !request.word_is(1, "get") {
        return Err(
            "ERR unknown subcommand of CONFIG: the embedded server has no settings; use a real server",
        );
    }
    if request.count() < 3 {
        return Err(SYNTAX);
    }
    let (databases, limit) = (DATABASES.to_string(), service.memory_limit.to_string());
    let mut settings = vec![
        ("save", ""),
        ("appendonly", "no"),
        ("databases", &databases),
        ("maxmemory", &limit),
    ];
    settings.retain(|(name, _)| {
        (2..request.count()).any(|at| request.word_is(at, name) || request.word_is(at, "*"))
    });
    session.replies.map(settings.len());
    for (name, value) in settings {
        session.replies.bulk(name);
        session.replies.bulk(value);
    }
    Ok(())
}

fn exec(service: &mut Service, session: &mut Session, _: Request) -> Outcome {
    let transaction = session.transaction.take().ok_or("ERR EXEC without MULTI")?;
    if transaction.is_doomed {
        return Err("EXECABORT Transaction discarded because of previous errors.");
    }
    session.replies.array(transaction.count);
    let (mut parser, mut rest) = (Parser::default(), &transaction.bytes[..]);
    while let Ok(Some(request)) = parser.parse(rest) {
        rest = &rest[request.bytes.len()..];
        service.answer(session, request);
    }
    Ok(())
}
