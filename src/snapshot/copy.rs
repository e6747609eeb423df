//! A copy of a spawned server's own files, made once it holds a snapshot. Later trials start from it.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use std::time::Duration;

use walkdir::WalkDir;

use super::databases::DatabaseMap;
use super::error::temporary_file_failed;
use super::held_settings::{self, HeldSettings};
use super::shortfall::Shortfall;
use crate::error::{Error, Result};
use crate::plan::{Layout, Plan};
use crate::results::snapshot::SnapshotResult;
use crate::target::client::Client;
use crate::target::pipeline::Destination;
use crate::target::spawn::{self, Spawned};
use crate::target::watch::{info_fields, product, setting};

/// The folder in which Kvrocks keeps its data, within its `dir`.
const KVROCKS_FOLDER: &str = "db";
const SAVE_TIMEOUT: Duration = Duration::from_secs(3600);

/// All that decides what a server's files hold.
#[derive(PartialEq)]
struct Origin {
    snapshot: PathBuf,
    command: String,
    nodes: u32,
    layout: Layout,
    databases: DatabaseMap,
}

impl Origin {
    /// Returns `None` if the plan's servers cannot start from a copy. Replicas would take the restart for a failure, and
    /// shards place their keys by their ports, which change.
    fn of(plan: &Plan, databases: &DatabaseMap) -> Option<Origin> {
        let spawn = plan.target.spawn.as_ref()?;
        let snapshot = plan.snapshot().filter(|file| file.is_repeated)?;
        (spawn.replicas == 0 && plan.target.layout != Layout::Shards).then(|| Origin {
            snapshot: snapshot.path.clone(),
            command: spawn::without_cache_settings(&spawn::command_in_build(spawn)),
            nodes: spawn.nodes,
            layout: plan.target.layout.clone(),
            databases: databases.clone(),
        })
    }
}

/// Where a server keeps its data, within its folder.
#[derive(Clone)]
enum Storage {
    RdbFile(String),
    KvrocksFolder,
}

impl Storage {
    /// Returns `None` for a server whose files are not known, or lie outside the folder that respbench gave it.
    fn of(client: &mut Client, command: &str, folder: &Path) -> Result<Option<Storage>> {
        let own_folder = setting(client, "dir")?.and_then(|dir| fs::canonicalize(dir).ok());
        if own_folder.is_none() || own_folder != fs::canonicalize(folder).ok() {
            return Ok(None);
        } else if spawn::starts_redis(command) {
            return Ok(setting(client, "dbfilename")?.map(Storage::RdbFile));
        }
        let is_kvrocks = product(&info_fields(&client.call(&["INFO", "server"])?)) == "kvrocks";
        Ok(is_kvrocks.then_some(Storage::KvrocksFolder))
    }

    fn name(&self) -> &str {
        match self {
            Storage::RdbFile(name) => name,
            Storage::KvrocksFolder => KVROCKS_FOLDER,
        }
    }

    /// Restarts the servers, and lets `change_files` work on each one's folder meanwhile.
    fn restart(
        &self,
        spawned: &Spawned,
        destination: Destination,
        change_files: impl FnMut(usize, &Path) -> io::Result<()>,
    ) -> Result<()> {
        let Storage::RdbFile(name) = self else {
            return spawned.restart(
                &destination.servers.target,
                &[],
                destination.interrupt,
                change_files,
            );
        };
        spawned.restart(
            &destination.servers.target,
            &held_settings::ARGUMENTS,
            destination.interrupt,
            change_files,
        )?;
        // A drill's restart must not find these keys, which have no times to live yet.
        for (_, folder) in spawned.folders() {
            fs::remove_file(folder.join(name)).map_err(temporary_file_failed)?;
        }
        HeldSettings::hold(destination).map(drop)
    }
}

/// The files of one node, by their paths within its folder. They are open and have no name.
type NodeFiles = Vec<(PathBuf, File)>;

pub struct ServerCopy {
    origin: Origin,
    storage: Storage,
    nodes: Vec<NodeFiles>,
    /// What was found when the data was first loaded.
    pub result: SnapshotResult,
    pub shortfall: Shortfall,
}

fn copy_out(folder: &Path, storage: &Storage) -> io::Result<NodeFiles> {
    let mut files = Vec::new();
    for entry in WalkDir::new(folder.join(storage.name())) {
        let entry = entry?;
        if let (true, Ok(path)) = (
            entry.file_type().is_file(),
            entry.path().strip_prefix(folder),
        ) {
            let mut copy = tempfile::tempfile()?;
            io::copy(&mut File::open(entry.path())?, &mut copy)?;
            files.push((path.to_owned(), copy));
        }
    }
    Ok(files)
}

fn copy_in(files: &NodeFiles, folder: &Path, storage: &Storage) -> io::Result<()> {
    if let Storage::KvrocksFolder = storage {
        fs::remove_dir_all(folder.join(KVROCKS_FOLDER))?;
    }
    for (path, copy) in files {
        let (path, mut copy) = (folder.join(path), copy);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        copy.rewind()?;
        io::copy(&mut copy, &mut File::create(path)?)?;
    }
    Ok(())
}

impl ServerCopy {
    /// Copies the files of servers that hold the plan's snapshot, and restarts the servers from them, so that the first
    /// trial begins as the later ones will. Returns `None`, and does nothing, if a copy is of no use or cannot be made.
    pub fn make(
        plan: &Plan,
        spawned: &Spawned,
        destination: Destination,
        databases: &DatabaseMap,
        (result, shortfall): (&SnapshotResult, &Shortfall),
    ) -> Result<Option<ServerCopy>> {
        let (Some(origin), Some(spawn)) = (Origin::of(plan, databases), &plan.target.spawn) else {
            return Ok(None);
        };
        let mut storage = None;
        for (address, folder) in spawned.folders() {
            let mut client = Client::connect(&destination.servers.target, address, SAVE_TIMEOUT)?;
            storage = Storage::of(&mut client, &spawn.command, folder)?;
            let is_saved = match storage {
                Some(Storage::RdbFile(_)) => save(&mut client, destination)?,
                Some(Storage::KvrocksFolder) => true,
                None => false,
            };
            if !is_saved {
                return Ok(None);
            }
        }
        let Some(storage) = storage else {
            return Ok(None);
        };
        let mut nodes = Vec::new();
        storage.restart(spawned, destination, |_, folder| {
            nodes.push(copy_out(folder, &storage)?);
            Ok(())
        })?;
        Ok(Some(ServerCopy {
            origin,
            storage,
            nodes,
            result: result.clone(),
            shortfall: shortfall.clone(),
        }))
    }

    pub(super) fn suits(&self, plan: &Plan, databases: &DatabaseMap) -> bool {
        Origin::of(plan, databases).as_ref() == Some(&self.origin)
    }

    /// Restarts the servers from this copy.
    pub fn restore(&self, spawned: &Spawned, destination: Destination) -> Result<()> {
        let put_files =
            |index: usize, folder: &Path| copy_in(&self.nodes[index], folder, &self.storage);
        self.storage.restart(spawned, destination, put_files)
    }
}

/// Has a server write its RDB file, and returns whether it did.
fn save(client: &mut Client, destination: Destination) -> Result<bool> {
    let reply = client.ask_while(
        &["SAVE"],
        Some(&|_| destination.interrupt.signal().is_none()),
    );
    Ok(reply
        .map_err(|failure| Error::Failed(client.explain_loss(&failure)))?
        .error()
        .is_none())
}
