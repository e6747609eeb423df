//! A private server that holds a snapshot, and writes it out as commands.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use super::command_file::{CommandFile, CommandWriter};
use super::error::{ReadError, Unloadable, temporary_file_failed};
use super::file::RdbFile;
use super::held_settings::await_rewrite;
use crate::error::{Error, Result, failed, usage};
use crate::plan::setting::SNAPSHOT_READER;
use crate::plan::{Revision, Spawn, Target, secrets};

use crate::results::figures::LOG_FOLLOWS;
use crate::system::Interrupt;
use crate::target::Servers;
use crate::target::client::Client;
use crate::target::pipeline::{Destination, MAX_REPLY_BYTES};
use crate::target::scan::Scan;
use crate::target::spawn::{self, Spawned};
use crate::target::tls;
use crate::target::topology::Topology;
use crate::target::watch::{info_fields, key_counts, setting};

const FILE_NAME: &str = "snapshot.rdb";
/// One command on a large key may take long.
const TIMEOUT: Duration = Duration::from_secs(600);
/// A primary drops each key whose date has passed, and a replica keeps them all. Nothing can listen on port 0.
const ARGUMENTS: &str = "--dbfilename snapshot.rdb --appendonly no --maxmemory 0 --cluster-enabled no \
    --replicaof 127.0.0.1 0 --replica-read-only no --replica-serve-stale-data yes --aof-use-rdb-preamble no \
    --rdbcompression no --loglevel notice";
/// Servers before Redis 7 allow DEBUG anyway, and do not know this option.
const ALLOW_DEBUG: &str = "--enable-debug-command local";
/// Scans on from the cursor ARGV[1], and returns the next cursor and the keys that belong to modules.
const FIND_MODULE_KEYS: &str = "\
local core = {string = 1, list = 1, set = 1, zset = 1, hash = 1, stream = 1, array = 1, none = 1}
local page, found = redis.call('SCAN', ARGV[1], 'COUNT', 10000), {}
for _, key in ipairs(page[2]) do
  if not core[redis.call('TYPE', key).ok] then found[#found + 1] = key end
end
return {page[1], found}";

/// How to start a server that may be able to load a snapshot.
#[derive(Clone)]
pub struct ReaderCommand {
    target: Target,
    command: String,
    revision: Option<Revision>,
}

impl ReaderCommand {
    /// One node of the target's spawned server, if that is a Redis or one of its forks.
    pub fn of(target: &Target) -> Option<ReaderCommand> {
        let command = &target.spawn.as_ref()?.command;
        spawn::starts_redis(command).then(|| ReaderCommand {
            target: Target {
                user: target.user.clone(),
                password: target.password.clone(),
                tls: target.tls.clone(),
                ..Target::default()
            },
            command: command.clone(),
            revision: target.revision().cloned(),
        })
    }

    pub fn named(command: &str) -> Result<ReaderCommand> {
        if !spawn::starts_redis(command) {
            return Err(usage!(
                "{SNAPSHOT_READER} must start a redis-server or a valkey-server"
            ));
        }
        Ok(ReaderCommand {
            target: Target::default(),
            command: command.into(),
            revision: None,
        })
    }

    /// Servers with the same identity load the same files.
    pub fn identity(&self) -> String {
        let command = spawn::without_cache_settings(&self.command);
        match self.revision.as_ref().and_then(|it| it.folder.as_ref()) {
            Some(folder) => format!("{command} in {}", folder.display()),
            None => command,
        }
    }

    pub fn shown(&self) -> String {
        secrets::redact_shell_line(&self.command)
    }

    /// Words a failure to start the server in one line, without the options that were added to its command.
    fn explain(&self, cause: &Error) -> Error {
        let line = &without_log(cause)[..];
        failed!(
            "{} {}",
            self.shown(),
            line.rsplit_once("' ").map_or(line, |(_, cause)| cause)
        )
    }
}

/// A failure of the reader without the end of its log, which may quote the data or a password.
fn without_log(cause: &Error) -> String {
    let text = cause.to_string();
    let line = text.lines().next().unwrap_or_default();
    line.trim_end_matches(LOG_FOLLOWS).into()
}

pub struct Reader {
    spawned: Spawned,
    servers: Servers,
    client: Client,
}

impl Reader {
    /// Starts a server on the file. The eviction policy decides which record of the keys' use it loads.
    pub fn start(
        file: &RdbFile,
        command: &ReaderCommand,
        policy: Option<&str>,
        interrupt: &Interrupt,
    ) -> Result<Reader, ReadError> {
        let mut target = Target {
            spawn: Some(Spawn {
                command: format!("{} --dir {{dir}} --save ''", command.command),
                revision: command.revision.clone(),
                ..Spawn::default()
            }),
            ..command.target.clone()
        };
        let is_interrupted = || interrupt.signal().is_some();
        let started = Spawned::start_within(&target, &file.pipes, Duration::ZERO, &is_interrupted);
        let spawned = match started {
            _ if is_interrupted() => return Err(Error::Interrupted.into()),
            Ok(spawned) => spawned,
            Err(cause) => return Err(ReadError::NotStarted(command.explain(&cause))),
        };
        target.addresses = spawned.addresses();
        target.password = target.password.take().or(spawned.password().cloned());
        let connect = || Client::connect(&target, &target.address(), TIMEOUT);

        let mut arguments = Vec::from_iter(ARGUMENTS.split_whitespace());
        let mut empty = connect().map_err(ReadError::NotStarted)?;
        if setting(&mut empty, "enable-debug-command")?.is_some() {
            arguments.extend(ALLOW_DEBUG.split(' '));
        }
        arguments.extend(
            policy
                .into_iter()
                .flat_map(|policy| ["--maxmemory-policy", policy]),
        );
        let put_file = |_, folder: &Path| file.put_at(&folder.join(FILE_NAME));
        if let Err(cause) = spawned.restart(&target, &arguments, interrupt, put_file) {
            return Err(match Unloadable::from_log(&spawned.log(), file.version) {
                _ if is_interrupted() => Error::Interrupted.into(),
                Some(cause) => ReadError::Unloadable(cause),
                None => failed!("cannot read {}: {}", file.name, without_log(&cause)).into(),
            });
        }

        let mut client = connect()?;
        client.max_reply_bytes = MAX_REPLY_BYTES;
        let topology = Topology::single(target.address(), client.endpoint.clone());
        let servers = Servers::new(target.clone(), tls::configure(&target)?, topology);
        Ok(Reader {
            spawned,
            servers,
            client,
        })
    }

    pub fn destination<'a>(&'a self, interrupt: &'a Interrupt) -> Destination<'a> {
        Destination {
            servers: &self.servers,
            places_by_tag: false,
            timeout: TIMEOUT,
            interrupt,
        }
    }

    /// Has the server write all its data as commands. The keys of modules come in a file of their own.
    pub fn write_out(mut self, interrupt: &Interrupt) -> Result<[CommandFile; 2]> {
        let of_modules = self.take_module_keys(interrupt)?;
        // A server before Redis 7 does not know this setting, and writes no times.
        self.client
            .call(&["CONFIG", "SET", "aof-timestamp-enabled", "no"])?;
        self.client.demand(&["BGREWRITEAOF"])?;
        let info = await_rewrite(&mut self.client, interrupt)?;
        let (_, folder) = self
            .spawned
            .folders()
            .next()
            .expect("a reader has one node");
        let mut place = folder.to_path_buf();
        let name = setting(&mut self.client, "appendfilename")?.unwrap_or_default();
        match setting(&mut self.client, "appenddirname")? {
            Some(inner) => place = newest_base(&place.join(inner)).unwrap_or_default(),
            None => place.push(name),
        }
        if info
            .get("aof_last_bgrewrite_status")
            .is_none_or(|status| status != "ok")
        {
            return Err(failed!(
                "the server that read the snapshot could not write out its data; see that TMPDIR has room for twice the file"
            ));
        }
        Ok([
            CommandFile::of(File::open(place).map_err(temporary_file_failed)?),
            of_modules,
        ])
    }

    /// A module need not be able to write its keys as commands, and a vector set crashes the attempt. So such keys are
    /// dumped, and deleted from the reader.
    fn take_module_keys(&mut self, interrupt: &Interrupt) -> Result<CommandFile> {
        let mut writer = CommandWriter::new()?;
        let client = &mut self.client;
        if client.call(&["MODULE", "LIST"])?.items().is_empty() {
            return writer.finish();
        }
        // Without this, Redis 8 hides the keys whose dates have passed.
        client.call(&["DEBUG", "SET-ALLOW-ACCESS-EXPIRED", "1"])?;
        for (database, _) in key_counts(&info_fields(&client.demand(&["INFO", "keyspace"])?)) {
            client.demand(&["SELECT", &database.to_string()])?;
            let mut scan = Scan::new(&["EVAL", FIND_MODULE_KEYS, "0"], &[]);
            while let Some(keys) = scan.next_page(client)? {
                if interrupt.signal().is_some() {
                    return Err(Error::Interrupted);
                }
                for key in keys {
                    move_key(client, database, &key, &mut writer)?;
                }
            }
        }
        writer.finish()
    }
}

/// Writes the commands that restore a key, and deletes the key from the reader.
fn move_key(
    client: &mut Client,
    database: u32,
    key: &[u8],
    writer: &mut CommandWriter,
) -> Result<()> {
    if let Some(payload) = client.demand(&[b"DUMP", key])?.bytes() {
        writer.write(database, &[b"RESTORE", key, b"0", payload])?;
        if let Some(date @ 0..) = client.call(&[b"PEXPIRETIME", key])?.integer() {
            writer.write(database, &[b"PEXPIREAT", key, date.to_string().as_bytes()])?;
        }
    }
    client.demand(&[b"DEL", key]).map(drop)
}

/// The file in an append-only folder that the latest rewrite made.
fn newest_base(folder: &Path) -> Option<std::path::PathBuf> {
    let paths = fs::read_dir(folder)
        .ok()?
        .flatten()
        .map(|entry| entry.path());
    paths
        .filter(|path| path.to_string_lossy().ends_with(".base.aof"))
        .max()
}
