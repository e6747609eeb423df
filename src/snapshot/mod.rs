//! The data of an RDB file, for any RESP server.
//!
//! respbench does not parse such a file. A real server, the reader, loads it and writes its data out as plain commands.
//! Those are the export, which is sent to each target.

mod command_file;
mod copy;
mod databases;
mod error;
mod export;
mod file;
mod held_settings;
mod lifetimes;
mod load;
mod measure;
mod reader;
mod recency;
mod shortfall;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

pub use copy::ServerCopy;
pub use databases::DatabaseMap;
pub use export::Export;
pub use held_settings::HeldSettings;
pub use lifetimes::start_lifetimes;
pub use load::{load, load_again};
pub use measure::measure;
pub use recency::{Policy, Recency};
pub use shortfall::Shortfall;

use self::error::{ReadError, Unloadable};
use self::file::RdbFile;
use self::reader::{Reader, ReaderCommand};
use crate::error::{Result, usage};
use crate::plan::setting::SNAPSHOT_READER;
use crate::plan::{Plan, SnapshotFile};
use crate::system::source::Pipes;
use crate::system::{Interrupt, lock};
use crate::target::client::Client;
use crate::target::databases::{Lack, lack_of};

/// These programs read a snapshot that no spawned side can.
const DEFAULT_READERS: [&str; 2] = ["redis-server", "valkey-server"];

/// The snapshots that one command has read, and what it has made of them. Clones share all of that.
#[derive(Clone, Default)]
pub struct Snapshots {
    pipes: Pipes,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// The servers that the command's plans spawn, in the order of the plans.
    spawned: Vec<ReaderCommand>,
    exports: HashMap<PathBuf, Arc<Export>>,
    /// For each file and server that was tried, why the server cannot load the file, if it cannot.
    refusals: HashMap<(PathBuf, String), Option<Unloadable>>,
    recencies: HashMap<(PathBuf, Policy), Arc<Recency>>,
    copies: Vec<Arc<ServerCopy>>,
}

impl Snapshots {
    pub fn new(pipes: Pipes) -> Snapshots {
        Snapshots {
            pipes,
            state: Arc::default(),
        }
    }

    /// Refuses a plan whose snapshot is plainly no RDB file. It also notes the plan's spawned server, which may be the
    /// one that can read the file for all the plans.
    pub fn expect(&self, plan: &Plan) -> Result<()> {
        let Some(file) = plan.snapshot() else {
            return Ok(());
        };
        RdbFile::open(&file.path, &self.pipes)?;
        let spawned = &mut lock(&self.state).spawned;
        if let Some(command) = ReaderCommand::of(&plan.target)
            && spawned
                .iter()
                .all(|known| known.identity() != command.identity())
        {
            spawned.push(command);
        }
        Ok(())
    }

    /// The file's export, if the file has been read.
    pub fn known(&self, file: &SnapshotFile) -> Option<Arc<Export>> {
        lock(&self.state).exports.get(&file.path).cloned()
    }

    /// Has the first server that can load the file write out its data, unless that was done before.
    pub fn export(&self, file: &SnapshotFile, interrupt: &Interrupt) -> Result<Arc<Export>> {
        if let Some(export) = self.known(file) {
            return Ok(export);
        }
        let rdb = RdbFile::open(&file.path, &self.pipes)?;
        let mut reasons = Vec::new();
        for command in self.readers_for(file)? {
            let reason = match self.try_loading(&rdb, &command, interrupt) {
                Ok(reader) => {
                    let export = Arc::new(Export::make(rdb, command, reader, interrupt)?);
                    lock(&self.state)
                        .exports
                        .insert(file.path.clone(), export.clone());
                    return Ok(export);
                }
                Err(ReadError::Unloadable(cause)) if cause.is_damage() => {
                    return Err(usage!(
                        "{} cannot be loaded, as {cause}; copy or save it again",
                        rdb.name
                    ));
                }
                Err(ReadError::Unloadable(cause)) => {
                    format!("{} cannot, as {cause}", command.shown())
                }
                Err(ReadError::NotStarted(cause)) => cause.to_string(),
                Err(ReadError::Other(cause)) => return Err(cause),
            };
            reasons.push(reason);
        }
        let writer = rdb.written_by.as_deref().unwrap_or("another server");
        Err(usage!(
            "no server could load {}, which {writer} wrote; name one that can with {SNAPSHOT_READER}\n  {}",
            rdb.name,
            reasons.join("\n  ")
        ))
    }

    fn readers_for(&self, file: &SnapshotFile) -> Result<Vec<ReaderCommand>> {
        if let Some(command) = &file.reader {
            return Ok(vec![ReaderCommand::named(command)?]);
        }
        let mut readers = lock(&self.state).spawned.clone();
        for name in DEFAULT_READERS {
            if readers.iter().all(|reader| reader.identity() != name) {
                readers.push(ReaderCommand::named(name)?);
            }
        }
        Ok(readers)
    }

    /// Starts a server on the file, and remembers whether it could load it.
    fn try_loading(
        &self,
        rdb: &RdbFile,
        command: &ReaderCommand,
        interrupt: &Interrupt,
    ) -> Result<Reader, ReadError> {
        let outcome = Reader::start(rdb, command, None, interrupt);
        let refusal = match &outcome {
            Ok(_) => None,
            Err(ReadError::Unloadable(cause)) => Some(cause.clone()),
            Err(_) => return outcome,
        };
        lock(&self.state)
            .refusals
            .insert((rdb.path.clone(), command.identity()), refusal);
        outcome
    }

    /// Tells whether a plan's server can start from the file itself and, if not, why. It needs the file's databases. Then
    /// a spawned Redis is tried, and any other server, to which `client` leads, is judged by the version of its own format.
    pub fn loads_file(
        &self,
        export: &Export,
        plan: &Plan,
        client: &mut Client,
        interrupt: &Interrupt,
    ) -> Result<(Option<bool>, Option<String>)> {
        for &database in export.databases.keys() {
            if lack_of(client, database)? == Some(Lack::RefusesSelect) {
                let cause = format!("it has no database {database}, in which the file has keys");
                return Ok((Some(false), Some(cause)));
            }
        }
        let refusal = match ReaderCommand::of(&plan.target) {
            Some(command) => {
                let key = (export.file.path.clone(), command.identity());
                if !lock(&self.state).refusals.contains_key(&key) {
                    // The outcome is remembered. A server that does not even start leaves the answer unknown.
                    drop(self.try_loading(&export.file, &command, interrupt));
                }
                lock(&self.state).refusals.get(&key).cloned()
            }
            None => export.file.judge_by_version(client)?,
        };
        Ok((
            refusal.as_ref().map(Option::is_none),
            refusal.flatten().map(|cause| cause.to_string()),
        ))
    }

    /// How recently, or how often, each key had been used when the snapshot was taken.
    pub fn recency(
        &self,
        export: &Export,
        policy: Policy,
        interrupt: &Interrupt,
    ) -> Result<Arc<Recency>> {
        let key = (export.file.path.clone(), policy);
        if let Some(recency) = lock(&self.state).recencies.get(&key) {
            return Ok(recency.clone());
        }
        let recency = Arc::new(Recency::read(export, policy, interrupt)?);
        lock(&self.state).recencies.insert(key, recency.clone());
        Ok(recency)
    }

    /// The copy that a server like this plan's made once it held the plan's snapshot.
    pub fn copy_for(&self, plan: &Plan, databases: &DatabaseMap) -> Option<Arc<ServerCopy>> {
        let state = lock(&self.state);
        state
            .copies
            .iter()
            .find(|copy| copy.suits(plan, databases))
            .cloned()
    }

    pub fn keep_copy(&self, copy: ServerCopy) {
        lock(&self.state).copies.push(Arc::new(copy));
    }
}
