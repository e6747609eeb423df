//! After a recording, asks what it could not show: the keys that were only read, and the scripts and functions that were only named.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use crate::error::Result;
use crate::plan::{DataType, Span};
use crate::protocol::Value;
use crate::system::Interrupt;
use crate::system::clock::{Clock, Instant};
use crate::target::client::Client;
use crate::traffic::kinds::RecordedCommand;
use crate::traffic::note::{KeyContents, Note, key_id};
use crate::traffic::read::hash;
use crate::traffic::sift::digest;
use crate::workload::commands::{Access, Handling};

const KEYS_PER_SECOND: u64 = 2000;
const MAX_READ_KEYS: usize = 200_000;
const MAX_WRITTEN_KEYS: usize = 2_000_000;
const MAX_SCRIPTS: usize = 1000;
const LONGEST_KEY: usize = 1024;
/// About what a server spends on a key besides its name and its elements.
const OVERHEAD_BYTES: u64 = 64;

/// Spaces the questions about keys, so that they are no load on the server, and ends them in time.
pub struct Pace<'a> {
    start: Instant,
    time: Span,
    asked: u64,
    interrupt: &'a Interrupt,
}

impl Pace<'_> {
    pub fn lasting(time: Span, interrupt: &Interrupt) -> Pace<'_> {
        Pace {
            start: Clock::SYSTEM.now(),
            time,
            asked: 0,
            interrupt,
        }
    }

    /// Waits until the next key may be asked about. Returns false if the time is over, or a signal has come.
    pub fn allows_another(&mut self) -> bool {
        let now = Clock::SYSTEM.now();
        let due = self.start + Span::SECOND * self.asked / KEYS_PER_SECOND;
        self.asked += 1;
        now < self.start + self.time && self.interrupt.sleep(due - now)
    }
}

struct ReadKey {
    node: usize,
    database: u32,
    key: Box<[u8]>,
    reads: u64,
}

#[derive(Default)]
pub struct PendingLookups {
    read: HashMap<u64, ReadKey>,
    written: HashSet<u64>,
    /// For each client whose latest command was the first read of a key, the id of that key.
    first_reads: HashMap<u64, u64>,
    /// Keys that a client read and then at once stored, as it does after a miss.
    missed: Vec<ReadKey>,
    /// For each script's digest, a node that has run the script.
    scripts: HashMap<Vec<u8>, usize>,
    /// The digests of the scripts whose text the recording shows, by a quick hash of that text.
    shown_scripts: HashMap<u64, Vec<u8>>,
    /// For each function's name, a node that has run the function.
    functions: HashMap<Vec<u8>, usize>,
}

impl PendingLookups {
    pub fn note_command(
        &mut self,
        node: usize,
        client: u64,
        database: u32,
        command: RecordedCommand,
    ) {
        let just_read = self.first_reads.remove(&client);
        if command.kind.handling == Handling::RunsStoredScript && self.scripts.len() < MAX_SCRIPTS {
            self.scripts
                .insert(command.words.get(1).to_ascii_lowercase(), node);
        }
        let shown = match command.kind.handling {
            Handling::RunsScript => Some(command.words.get(1)),
            _ if command.kind.title == "SCRIPT LOAD" => Some(command.words.get(2)),
            _ => None,
        };
        if let Some(body) = shown.filter(|_| self.shown_scripts.len() < MAX_SCRIPTS) {
            self.shown_scripts
                .entry(hash(body))
                .or_insert_with(|| digest(body));
        }
        if command.kind.handling == Handling::RunsFunction && self.functions.len() < MAX_SCRIPTS {
            self.functions.insert(command.words.get(1).into(), node);
        }
        for key in command.keys().filter(|key| key.len() <= LONGEST_KEY) {
            let id = key_id(database, key);
            match command.kind.traits.access {
                Access::Read if let Some(read) = self.read.get_mut(&id) => read.reads += 1,
                Access::Read if self.read.len() < MAX_READ_KEYS && !self.written.contains(&id) => {
                    if command.kind.name == "get" && self.first_reads.len() < MAX_READ_KEYS {
                        self.first_reads.insert(client, id);
                    }
                    self.read.insert(
                        id,
                        ReadKey {
                            node,
                            database,
                            key: key.into(),
                            reads: 1,
                        },
                    );
                }
                Access::Write => {
                    let is_refill = just_read == Some(id)
                        && command.stored_string().is_some()
                        && self.missed.len() < MAX_READ_KEYS;
                    if let Some(read) = self.read.remove(&id)
                        && is_refill
                    {
                        self.missed.push(read);
                    }
                    if self.written.len() < MAX_WRITTEN_KEYS {
                        self.written.insert(id);
                    }
                }
                _ => {}
            }
        }
    }

    pub fn key_count(&self) -> u64 {
        self.read.len() as u64
    }

    pub fn note_misses(&self, note: &mut dyn FnMut(Note)) {
        for ReadKey { database, key, .. } in &self.missed {
            note(Note::Key {
                database: *database,
                key,
                contents: None,
            });
        }
    }

    /// The digests that were run and whose text is not known, in order.
    pub fn missing_scripts(&self) -> Vec<String> {
        let is_shown = |digest: &Vec<u8>| self.shown_scripts.values().any(|shown| shown == digest);
        let missing = self.scripts.keys().filter(|digest| !is_shown(digest));
        let mut digests = Vec::from_iter(missing.map(|digest| digest.escape_ascii().to_string()));
        digests.sort();
        digests
    }

    /// Notes the scripts and the libraries of functions that were run. Only Valkey shows a script.
    pub fn ask_for_code(
        &mut self,
        clients: &mut [Client],
        note: &mut dyn FnMut(Note),
    ) -> Result<()> {
        for (digest, &node) in &self.scripts {
            let reply = clients[node].call(&[b"SCRIPT", &b"SHOW"[..], digest])?;
            if reply.error().is_none()
                && let Some(body) = reply.bytes()
            {
                self.shown_scripts.insert(hash(body), digest.clone());
                note(Note::Script(body));
            }
        }
        // Every node of a deployment has the same libraries.
        let Some(&node) = self.functions.values().next() else {
            return Ok(());
        };
        for library in clients[node]
            .call(&["FUNCTION", "LIST", "WITHCODE"])?
            .items()
        {
            let was_run = |function| {
                let name = field(function, "name").and_then(Value::bytes);
                name.is_some_and(|name| self.functions.contains_key(name))
            };
            let mut functions = field(library, "functions")
                .into_iter()
                .flat_map(Value::items);
            if let Some(code) = field(library, "library_code").and_then(Value::bytes)
                && functions.any(was_run)
            {
                note(Note::Library(code));
            }
        }
        Ok(())
    }

    /// Notes the type and size of the keys that were only read, the most read first, for as long as `pace` allows.
    pub fn ask_about_keys(
        &self,
        clients: &mut [Client],
        mut pace: Pace,
        note: &mut dyn FnMut(Note),
    ) -> Result<()> {
        let mut keys: Vec<_> = self.read.values().collect();
        keys.sort_by_key(|key| Reverse(key.reads));
        let mut selected = vec![0; clients.len()];
        for &ReadKey {
            node,
            database,
            ref key,
            ..
        } in keys.into_iter().take_while(|_| pace.allows_another())
        {
            if std::mem::replace(&mut selected[node], database) != database {
                clients[node].demand(&["SELECT", &database.to_string()])?;
            }
            if let Some(contents) = contents(&mut clients[node], key)? {
                note(Note::Key {
                    database,
                    key,
                    contents,
                });
            }
        }
        Ok(())
    }
}

fn field<'a>(map: &'a Value, name: &str) -> Option<&'a Value> {
    let mut pairs = map.pairs().into_iter();
    pairs
        .find(|(field_name, _)| field_name.bytes() == Some(name.as_bytes()))
        .map(|(_, value)| value)
}

/// Asks what a key holds. Returns `Some(None)` if there is no such key, and `None` if the server will not say or the
/// type is a module's.
pub(super) fn contents(client: &mut Client, key: &[u8]) -> Result<Option<Option<KeyContents>>> {
    let name = client.call(&[b"TYPE", key])?.text().unwrap_or_default();
    let (data_type, counter) = match name.parse() {
        _ if name == "none" => return Ok(Some(None)),
        Ok(data_type @ DataType::String) => (data_type, "STRLEN"),
        Ok(data_type @ DataType::Hash) => (data_type, "HLEN"),
        Ok(data_type @ DataType::List) => (data_type, "LLEN"),
        Ok(data_type @ DataType::Set) => (data_type, "SCARD"),
        Ok(data_type @ DataType::SortedSet) => (data_type, "ZCARD"),
        Ok(data_type @ DataType::Stream) => (data_type, "XLEN"),
        _ => return Ok(None),
    };
    let mut number = |words: &[&[u8]]| {
        client
            .call(words)
            .map(|reply| reply.integer().map(|number| number as u64))
    };
    let Some(length) = number(&[counter.as_bytes(), key])? else {
        return Ok(None);
    };
    let (elements, element_bytes) = match data_type {
        DataType::String => (1, length),
        _ => (
            length,
            number(&[b"MEMORY", b"USAGE", key])?
                .unwrap_or(0)
                .saturating_sub(OVERHEAD_BYTES + key.len() as u64)
                / length.max(1),
        ),
    };
    Ok(Some(Some(KeyContents {
        data_type,
        elements,
        element_bytes,
    })))
}
