//! Recognises the server's program and the placeholders among the words of a `--spawn` command.

use std::path::Path;

use crate::error::{Error, Result};
use crate::plan::Spawn;

pub(super) const PORT_PLACEHOLDER: &str = "{port}";
pub(super) const SOCKET_PLACEHOLDER: &str = Spawn::SOCKET_PLACEHOLDER;
pub(super) const FOLDER_PLACEHOLDER: &str = "{dir}";
pub(super) const LOOPBACK: &str = "127.0.0.1";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ServerKind {
    Redis,
    Memcached,
    Other,
}

impl ServerKind {
    pub(super) fn of(word: &str) -> ServerKind {
        let name = word.rsplit('/').next().unwrap_or(word);
        if ["redis-server", "valkey-server", "keydb-server"]
            .iter()
            .any(|known| name.starts_with(known))
        {
            ServerKind::Redis
        } else if name.starts_with("memcached") {
            ServerKind::Memcached
        } else {
            ServerKind::Other
        }
    }
}

pub(super) fn refuse<T>(message: &str) -> Result<T> {
    Err(Error::Usage(message.into()))
}

pub(super) fn mentions(words: &[String], placeholder: &str) -> bool {
    words.iter().any(|word| word.contains(placeholder))
}

/// Whether the word is a command line, as after `sh -c`, rather than a path with a space in it.
pub(super) fn is_shell_line(word: &str) -> bool {
    word.contains(' ') && !Path::new(word).is_file()
}

/// Whether the user has written a placeholder for the address at which the server listens.
pub(super) fn has_address(words: &[String]) -> bool {
    mentions(words, PORT_PLACEHOLDER) || mentions(words, SOCKET_PLACEHOLDER)
}

/// The index of the word that names a Redis-like or memcached program, which may follow a wrapper such as `numactl`.
/// Returns `None` if another program is given the address, as in `docker run -p {port}:6379` or `proxy --backend
/// memcached --port {port}`.
pub(super) fn find_server(words: &[String]) -> Option<usize> {
    let at = words
        .iter()
        .position(|word| ServerKind::of(word) != ServerKind::Other && !is_shell_line(word))?;
    let is_value = at > 0 && words[at - 1].starts_with("--") && mentions(words, PORT_PLACEHOLDER);
    (!is_value && !has_address(&words[..at])).then_some(at)
}

pub(super) fn kind_of_command(command: &str) -> ServerKind {
    let words = shlex::split(command).unwrap_or_default();
    find_server(&words).map_or(ServerKind::Other, |at| ServerKind::of(&words[at]))
}

pub fn starts_memcached(command: &str) -> bool {
    kind_of_command(command) == ServerKind::Memcached
}

/// Whether the command starts Redis, or a fork of it that takes the same options and files.
pub fn starts_redis(command: &str) -> bool {
    kind_of_command(command) == ServerKind::Redis
}
