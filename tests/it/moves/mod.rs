//! Moving an application to another server: its snapshot, the check of its traffic, and the size of its cache.

mod cache_size;
mod check;
mod recipes;
mod snapshot;

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::support::client::encode;
use crate::support::process::scratch_folder;
use crate::support::{Client, Flavor, Redis, Reply};

/// The flag that spawns a server of this flavor, with these further options.
fn spawn(flavor: Flavor, options: &str) -> String {
    format!("--spawn '{} {options}'", flavor.program("server").display())
}

fn spawn_kvrocks() -> String {
    let folder = std::env::var("RESPBENCH_KVROCKS_BIN")
        .expect("set RESPBENCH_KVROCKS_BIN, or use scripts/test");
    format!("--spawn '{folder}/kvrocks --bind 127.0.0.1 --port {{port}} --dir {{dir}}'")
}

/// Sends many commands at once. None may fail.
fn send_all(client: &mut Client, lines: impl IntoIterator<Item = impl AsRef<str>>) {
    let commands = Vec::from_iter(
        lines
            .into_iter()
            .map(|line| encode(&shlex::split(line.as_ref()).unwrap())),
    );
    client.send(&commands.concat());
    for _ in commands {
        let reply = client.receive();
        assert!(!matches!(reply, Reply::Error(_)), "{reply:?}");
    }
}

/// An RDB file in a folder of its own. `Display` gives the flag that names it.
struct Snapshot {
    folder: TempDir,
}

impl Snapshot {
    fn of(server: &Redis) -> Snapshot {
        server.client().run("SAVE");
        let snapshot = Snapshot {
            folder: scratch_folder(),
        };
        fs::copy(server.process.folder().join("dump.rdb"), snapshot.path()).unwrap();
        snapshot
    }

    /// The snapshot of a server that has run these commands, and that lets no key expire by itself.
    fn after(flavor: Flavor, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Snapshot {
        let server = Redis::builder().flavor(flavor).start();
        let mut client = server.client();
        client.run("DEBUG SET-ACTIVE-EXPIRE 0");
        send_all(&mut client, lines);
        Snapshot::of(&server)
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("dump.rdb")
    }

    /// Makes the file say that it was taken this much earlier, so that its keys had that much longer to live.
    fn taken_earlier(self, seconds: i32) -> Snapshot {
        let mut bytes = fs::read(self.path()).unwrap();
        let at = bytes
            .windows(6)
            .position(|window| window == b"ctime\xc2")
            .unwrap()
            + 6;
        let time = i32::from_le_bytes(bytes[at..at + 4].try_into().unwrap()) - seconds;
        bytes[at..at + 4].copy_from_slice(&time.to_le_bytes());
        // A checksum of zero is not checked.
        let end = bytes.len();
        bytes[end - 8..].fill(0);
        fs::write(self.path(), bytes).unwrap();
        self
    }
}

impl std::fmt::Display for Snapshot {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "--snapshot '{}'", self.path().display())
    }
}

/// The flag that has Redis 8 read the snapshot.
fn reader_8() -> String {
    format!(
        "--snapshot-reader '{}'",
        Flavor::Redis8.program("server").display()
    )
}
