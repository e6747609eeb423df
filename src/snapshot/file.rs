//! The user's RDB file, and the few facts in its first bytes.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use memchr::memmem;

use super::error::Unloadable;
use crate::error::{Result, usage};
use crate::plan::Span;
use crate::plan::setting::REPLAY;
use crate::protocol::parse_number;
use crate::system::source::{self, Pipes};
use crate::target::client::Client;
use crate::target::watch::{info_fields, product};

/// The fields that say who wrote the file, and when, lie within this many bytes.
const HEAD_BYTES: u64 = 256;
/// A file begins with a name and the version of its format, in this many bytes.
const SIGNATURE_BYTES: usize = 9;
/// This byte comes before the name of each field at the start of the file.
const FIELD_OPCODE: u8 = 0xfa;
/// This byte comes before a field's value that is stored as a 32-bit number.
const INT32_ENCODING: u8 = 0xc2;
/// Redis and Valkey share the versions of the format up to this one. Valkey numbers its own from 80.
const LAST_SHARED_VERSION: u32 = 11;
const FIRST_VALKEY_VERSION: u32 = 80;

pub struct RdbFile {
    pub path: PathBuf,
    /// The file's name for messages.
    pub name: String,
    pub pipes: Pipes,
    pub version: u32,
    /// The server that wrote the file, as in `redis 8.8.0`.
    pub written_by: Option<String>,
    /// When the snapshot was taken, since 1970.
    pub taken_at: Option<Span>,
}

fn version_of(head: &[u8]) -> Option<u32> {
    let signature = head.get(..SIGNATURE_BYTES)?;
    parse_number(
        signature
            .strip_prefix(b"REDIS")
            .or(signature.strip_prefix(b"VALKEY"))?,
    )
}

/// The value of a field at the start of the file, as text.
fn field(head: &[u8], name: &str) -> Option<String> {
    let label = [&[FIELD_OPCODE, name.len() as u8], name.as_bytes()].concat();
    let (&first, rest) = head[memmem::find(head, &label)? + label.len()..].split_first()?;
    match first {
        INT32_ENCODING => Some(u32::from_le_bytes(*rest.first_chunk()?).to_string()),
        length => Some(rest.get(..length.into())?.escape_ascii().to_string()),
    }
}

impl RdbFile {
    pub fn open(path: &Path, pipes: &Pipes) -> Result<RdbFile> {
        let name = source::name(path);
        if path.is_dir() {
            return Err(usage!("{name} is a folder; give the .rdb file in it"));
        }
        let mut head = Vec::new();
        let read = pipes
            .open_binary(path)
            .and_then(|bytes| bytes.take(HEAD_BYTES).read_to_end(&mut head));
        read.map_err(|cause| usage!("cannot read {name}: {cause}"))?;
        let Some(version) = version_of(&head) else {
            return Err(usage!(
                "{name} is no RDB file; make one with redis-cli --rdb, and give a recording or an append-only file to {REPLAY}"
            ));
        };
        let writer = |product| {
            Some(format!(
                "{product} {}",
                field(&head, &format!("{product}-ver"))?
            ))
        };
        let seconds = field(&head, "ctime").and_then(|text| text.parse::<u32>().ok());
        Ok(RdbFile {
            path: path.into(),
            name,
            pipes: pipes.clone(),
            version,
            written_by: writer("valkey").or(writer("redis")),
            taken_at: seconds.map(|seconds| Span::seconds(seconds.into())),
        })
    }

    /// Makes the file appear at `place`. A server saves by renaming a new file, so it never writes through a link.
    pub fn put_at(&self, place: &Path) -> io::Result<()> {
        if self.is_plain()? {
            return std::os::unix::fs::symlink(fs::canonicalize(&self.path)?, place);
        }
        let mut bytes = self.pipes.open_binary(&self.path)?;
        match io::copy(&mut bytes, &mut File::create_new(place)?) {
            // The server is left to find that the file is cut short.
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// Whether the file is neither a pipe nor compressed.
    fn is_plain(&self) -> io::Result<bool> {
        let mut signature = Vec::new();
        if self.path.is_file() {
            File::open(&self.path)?
                .take(HEAD_BYTES)
                .read_to_end(&mut signature)?;
        }
        Ok(version_of(&signature).is_some())
    }

    /// Tells why a running Redis or Valkey could not load the file, if it could not. Returns `None` for any other server.
    pub fn judge_by_version(&self, client: &mut Client) -> Result<Option<Option<Unloadable>>> {
        let info = info_fields(&client.call(&["INFO", "server"])?);
        if !matches!(product(&info), "redis" | "valkey") {
            return Ok(None);
        }
        // Every dump ends with the version of the server's format, and a checksum of eight bytes.
        let reply = client.call(&["FUNCTION", "DUMP"])?;
        let Some(&[low, high, ..]) = reply.bytes().and_then(|dump| dump.last_chunk::<10>()) else {
            return Ok(None);
        };
        let own = u32::from(u16::from_le_bytes([low, high]));
        let is_same_family =
            (own >= FIRST_VALKEY_VERSION) == (self.version >= FIRST_VALKEY_VERSION);
        let is_known =
            self.version <= own && (is_same_family || self.version <= LAST_SHARED_VERSION);
        Ok(Some(
            (!is_known).then_some(Unloadable::Version(self.version)),
        ))
    }
}
