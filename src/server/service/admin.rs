//! The commands that both kinds of server share: those about the connection and the server.

use super::{ClientSession, QueuedTransaction, Service};
use crate::server::command::{HandlerResult, RequestError, WordCount};
use crate::server::info::{self, InfoInput, REDIS_VERSION};
use crate::server::request::{ClientRequest, Parser};
use crate::server::store::DATABASES;

pub type AdminHandler = fn(&mut Service, &mut ClientSession, ClientRequest) -> HandlerResult;

pub static COMMANDS: &[(&str, WordCount, AdminHandler)] = &[
    ("ping", WordCount::AtLeast(1), ping),
    ("echo", WordCount::Exactly(2), ping),
    ("hello", WordCount::AtLeast(1), hello),
    // AUTH always succeeds, so that a password in the environment does no harm.
    ("auth", WordCount::AtLeast(2), |_, session, _| ok(session)),
    ("client", WordCount::AtLeast(2), client),
    ("select", WordCount::Exactly(2), select),
    ("info", WordCount::AtLeast(1), describe),
    ("config", WordCount::AtLeast(2), config),
    ("time", WordCount::Exactly(1), time),
    ("cluster", WordCount::AtLeast(1), |_, _, _| {
        Err(RequestError::NoCluster)
    }),
    ("dbsize", WordCount::Exactly(1), |service, session, _| {
        session
            .replies
            .integer(service.databases[session.database].totals.keys as i64);
        Ok(())
    }),
    ("flushdb", WordCount::AtLeast(1), |service, session, _| {
        service.databases[session.database].clear();
        service.recount_memory();
        ok(session)
    }),
    ("flushall", WordCount::AtLeast(1), |service, session, _| {
        service.databases.iter_mut().for_each(|keys| keys.clear());
        service.recount_memory();
        ok(session)
    }),
];

/// The commands that run at once even within a transaction.
pub static IMMEDIATE: &[(&str, AdminHandler)] = &[
    ("multi", |_, session, _| {
        if session.transaction.is_some() {
            return Err(RequestError::NestedMulti);
        }
        session.transaction = Some(QueuedTransaction::default());
        ok(session)
    }),
    ("exec", exec),
    ("discard", |_, session, _| {
        session
            .transaction
            .take()
            .ok_or(RequestError::WithoutMulti("DISCARD"))?;
        ok(session)
    }),
    ("quit", |_, session, _| {
        session.is_ending = true;
        ok(session)
    }),
];

fn ok(session: &mut ClientSession) -> HandlerResult {
    session.replies.ok();
    Ok(())
}

fn ping(_: &mut Service, session: &mut ClientSession, request: ClientRequest) -> HandlerResult {
    match request.count() {
        1 => session.replies.raw(b"+PONG\r\n"),
        2 => session.replies.bulk(request.word(1)),
        _ => return Err(RequestError::PingArguments),
    }
    Ok(())
}

fn hello(_: &mut Service, session: &mut ClientSession, request: ClientRequest) -> HandlerResult {
    let out = &mut session.replies;
    match request.integer(1) {
        Some(version @ (2 | 3)) => out.resp3 = version == 3,
        None if request.count() == 1 => {}
        _ => return Err(RequestError::ProtocolVersion),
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
fn client(
    service: &mut Service,
    session: &mut ClientSession,
    request: ClientRequest,
) -> HandlerResult {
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
    Err(RequestError::ClientSubcommand)
}

fn select(_: &mut Service, session: &mut ClientSession, request: ClientRequest) -> HandlerResult {
    let number = usize::try_from(request.integer(1).ok_or(RequestError::NotAnInteger)?).ok();
    session.database = number
        .filter(|&number| number < DATABASES)
        .ok_or(RequestError::NoSuchDatabase)?;
    ok(session)
}

fn time(service: &mut Service, session: &mut ClientSession, _: ClientRequest) -> HandlerResult {
    session.replies.array(2);
    session.replies.bulk(service.now.as_secs().to_string());
    session
        .replies
        .bulk(service.now.subsec_micros().to_string());
    Ok(())
}

fn describe(
    service: &mut Service,
    session: &mut ClientSession,
    request: ClientRequest,
) -> HandlerResult {
    let input = InfoInput {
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
    session.replies.bulk(info::render(&input, request));
    Ok(())
}

fn config(
    service: &mut Service,
    session: &mut ClientSession,
    request: ClientRequest,
) -> HandlerResult {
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
        return Err(RequestError::ConfigSubcommand);
    }
    if request.count() < 3 {
        return Err(RequestError::Syntax);
    }
    let databases = DATABASES.to_string();
    let limit = service.memory_limit.to_string();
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

fn exec(service: &mut Service, session: &mut ClientSession, _: ClientRequest) -> HandlerResult {
    let transaction = session
        .transaction
        .take()
        .ok_or(RequestError::WithoutMulti("EXEC"))?;
    if transaction.is_doomed {
        return Err(RequestError::ExecAborted);
    }
    session.replies.array(transaction.count);
    let mut parser = Parser::default();
    let mut rest = &transaction.bytes[..];
    while let Ok(Some(request)) = parser.parse(rest) {
        rest = &rest[request.bytes.len()..];
        service.answer(session, request);
    }
    Ok(())
}
