//! How a connection is set up, and what it means when a server turns one away.

use crate::plan::{Layout, Protocol, ReadFrom, Target, line};
use crate::results::recorder::error_kind;

/// The commands that set a connection up. `for_load` adds those that only load connections send.
pub fn handshake(target: &Target, for_load: bool) -> Vec<Vec<Vec<u8>>> {
    let command = |words: &[&str]| words.iter().map(|word| word.as_bytes().to_vec()).collect::<Vec<_>>();
    let mut commands = Vec::new();
    if let Some(password) = &target.password {
        let words: Vec<_> =
            ["AUTH"].into_iter().chain(target.user.as_deref()).chain([password.expose()]).collect();
        commands.push(command(&words));
    }
    if for_load {
        commands.extend(target.on_connect.iter().filter_map(|text| line::literal_words(text).ok()));
    }
    let database = if for_load { target.db } else { target.database() };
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

/// Whether an error only says that the server is not ready just now.
pub fn is_passing(error: &[u8]) -> bool {
    matches!(error_kind(error), "LOADING" | "BUSY" | "MASTERDOWN" | "CLUSTERDOWN" | "TRYAGAIN")
}

/// What to do about an error with which a server turns a connection away.
pub fn refusal(error: &[u8]) -> Option<&'static str> {
    let starts = |prefix: &str| error.starts_with(prefix.as_bytes());
    if starts("ERR max number of clients") || starts("ERROR Too many open connections") {
        Some("lower --connections, or raise the server's maxclients")
    } else if starts("NOAUTH") {
        Some("give its password with --password or REDISCLI_AUTH")
    } else if starts("WRONGPASS") || starts("ERR invalid password") {
        Some("check --user and --password, or REDISCLI_AUTH and REDIS_PASSWORD")
    } else if starts("DENIED") && memchr::memmem::find(error, b"protected mode").is_some() {
        Some("it is in protected mode; give it a password, or run respbench on its machine")
    } else {
        None
    }
}
