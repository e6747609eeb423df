//! Counts the keys of a snapshot that a server did not take, or not whole.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::databases::DatabaseMap;
use super::export::Export;
use crate::error::{Result, failed};
use crate::plan::setting::SPAWN;
use crate::results::snapshot::LeftOut;
use crate::target::client::RawReply;
use crate::traffic::{NO_KEY, key_id};

/// A server's error is cut to this many characters.
const LONGEST_REASON: usize = 80;

/// Says which key a command of the export was about.
#[derive(Clone, Copy)]
pub(super) struct KeyTag {
    pub id: u64,
    pub pattern: u16,
}

impl KeyTag {
    /// The tag of a library on the node with this index. Every node refuses a library alike, so only the first counts.
    pub fn of_library(node: usize) -> KeyTag {
        KeyTag {
            id: node as u64,
            pattern: NO_KEY,
        }
    }

    pub fn of(export: &Export, database: u32, key: &[u8]) -> KeyTag {
        KeyTag {
            id: key_id(database, key),
            pattern: export.patterns.find(key),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Shortfall {
    /// For each command and key pattern, the number of keys and the first reason.
    counts: BTreeMap<(Option<String>, u16), (u64, String)>,
    /// The ids of those keys, in the snapshot's databases. Each key counts under the first command that failed on it.
    pub keys: HashSet<u64>,
}

impl Shortfall {
    pub(super) fn add(
        &mut self,
        key: KeyTag,
        command: Option<&str>,
        reason: impl FnOnce() -> String,
    ) {
        let is_new = if key.pattern == NO_KEY {
            key.id == 0
        } else {
            self.keys.insert(key.id)
        };
        if is_new {
            let entry = self.counts.entry((command.map(String::from), key.pattern));
            entry.or_insert_with(|| (0, reason())).0 += 1;
        }
    }

    /// Counts the key if the reply to this command on it is an error.
    pub(super) fn take_reply(
        &mut self,
        key: KeyTag,
        command: &str,
        reply: &RawReply,
    ) -> Result<()> {
        if !reply.is_error() {
            return Ok(());
        }
        let error = reply.value().error().unwrap_or_default();
        if error.starts_with("OOM") {
            return Err(failed!(
                "the snapshot does not fit in the server's maxmemory; raise that, or use {SPAWN}, which applies it after loading"
            ));
        }
        self.add(key, Some(command), || {
            // What follows a quote or a comma may be the user's data.
            let opening = error
                .split(['\'', '`', '"', ','])
                .next()
                .unwrap_or_default()
                .trim_end();
            format!("the server refused {command} ({opening:.LONGEST_REASON$})")
        });
        Ok(())
    }

    /// Lists all that was left out: whole databases first, and then keys by their command and pattern.
    pub fn list(&self, export: &Export, databases: &DatabaseMap) -> Vec<LeftOut> {
        let of_databases = databases.left_out().map(|(database, reason)| LeftOut {
            reason: reason.clone(),
            count: export.databases[&database],
            database: Some(database),
            ..LeftOut::default()
        });
        let names = export.patterns.names();
        let of_keys = self
            .counts
            .iter()
            .map(|((command, pattern), (count, reason))| LeftOut {
                reason: reason.clone(),
                count: *count,
                command: command.clone(),
                pattern: (*pattern != NO_KEY).then(|| names[usize::from(*pattern)].clone()),
                database: None,
            });
        of_databases.chain(of_keys).collect()
    }
}
