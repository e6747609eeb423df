//! How a connection is set up, and what it means when a server turns one away.

use std::path::Path;

use crate::error::{Result, usage};
use crate::plan::setting::{CLUSTER, CONNECTIONS, DB, ON_CONNECT, PASSWORD, RESP3, USER};
use crate::plan::target::is_subscription;
use crate::plan::{Layout, Protocol, ReadFrom, Secret, Target, line};
use crate::results::ErrorKind;
use crate::system::text;

/// The one password in the text of a password file.
pub fn password_in(text: &str) -> Result<Secret> {
    let lines: Vec<_> = text
        .lines()
        .filter(|line| !line.trim().is_empty())
        .collect();
    match lines[..] {
        [password] => Ok(Secret::new(password)),
        [] => Err(usage!("the file is empty; put the password in it")),
        _ => Err(usage!(
            "the file has several lines; leave only the password in it"
        )),
    }
}

/// The password for a new connection. A password file is read again, since a token in it may have been renewed.
pub fn current_password(target: &Target) -> Option<Secret> {
    let read = |path: &Path| password_in(&text::decode(&std::fs::read(path).ok()?).ok()?).ok();
    Some(target.password.as_ref()?.current(read))
}

/// The commands that set a connection up. `for_load` adds those that only load connections send.
pub fn handshake(target: &Target, for_load: bool) -> Vec<Vec<Vec<u8>>> {
    let command = |words: &[&str]| {
        words
            .iter()
            .map(|word| word.as_bytes().to_vec())
            .collect::<Vec<_>>()
    };
    let mut commands = Vec::new();
    if let Some(password) = current_password(target) {
        let words: Vec<_> = ["AUTH"]
            .into_iter()
            .chain(target.user.as_deref())
            .chain([password.expose()])
            .collect();
        commands.push(command(&words));
    }
    if for_load {
        commands.extend(
            target
                .on_connect
                .iter()
                .filter(|text| !is_subscription(text))
                .filter_map(|text| line::literal_words(text).ok()),
        );
    }
    let database = if for_load {
        target.db
    } else {
        target.database()
    };
    if database != 0 {
        commands.push(command(&["SELECT", &database.to_string()]));
    }
    if for_load && target.protocol == Protocol::Resp3 {
        commands.push(command(&["HELLO", "3"]));
    }
    if for_load && target.layout == Layout::Cluster && target.read_from != ReadFrom::Primary {
        commands.push(command(&["READONLY"]));
    }
    commands
}

/// Why a server will not serve a connection. `Display` gives the fix.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("lower {CONNECTIONS}, or raise the server's maxclients")]
    TooManyClients,
    #[error("give its password with {PASSWORD} or REDISCLI_AUTH")]
    NoPassword,
    #[error("check {USER} and {PASSWORD}, or REDISCLI_AUTH and REDIS_PASSWORD")]
    WrongPassword,
    #[error("it is in protected mode; give it a password, or run respbench on its machine")]
    ProtectedMode,
    #[error("it is a node of a cluster, so add {CLUSTER}")]
    ClusterNode,
    #[error("wait until it is ready")]
    NotReady,
    #[error("check {DB}")]
    Database,
    #[error("check {DB}, {RESP3} and {ON_CONNECT} against what it supports")]
    Greeting,
}

impl Refusal {
    /// Recognises an error reply that any command on the connection would get.
    pub fn of(error: &[u8]) -> Option<Refusal> {
        let starts = |prefix: &str| error.starts_with(prefix.as_bytes());
        if starts("ERR max number of clients") || starts("ERROR Too many open connections") {
            Some(Refusal::TooManyClients)
        } else if starts("NOAUTH") {
            Some(Refusal::NoPassword)
        } else if starts("WRONGPASS") || starts("ERR invalid password") {
            Some(Refusal::WrongPassword)
        } else if starts("DENIED") && memchr::memmem::find(error, b"protected mode").is_some() {
            Some(Refusal::ProtectedMode)
        } else {
            None
        }
    }

    /// Classifies an error reply to a handshake command. One that is not recognised gives `fallback`.
    pub fn of_handshake(error: &[u8], fallback: Refusal) -> Refusal {
        let is_transient = ErrorKind::of_reply(error).is_transient();
        match Refusal::of(error) {
            Some(refusal) => refusal,
            None if is_transient => Refusal::NotReady,
            None => fallback,
        }
    }
}
