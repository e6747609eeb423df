//! The bytes of a user's file, as often as they are wanted: from a file or a pipe, compressed or not, in UTF-8 or UTF-16.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::{self, Cursor, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::system::{lock, text};

pub type Bytes = Box<dyn Read + Send>;

/// The largest window that `zstd --long` uses.
const ZSTD_WINDOW_BITS: u32 = 31;

/// The name by which messages refer to a file. `-` is stdin.
pub fn name(path: &Path) -> String {
    if path == Path::new("-") {
        "stdin".into()
    } else {
        path.display().to_string()
    }
}

/// Opens the user's files, and keeps what has come from those that are pipes, so that each can be opened again.
/// Clones share the same pipes.
#[derive(Clone, Default)]
pub struct Pipes {
    spools: Arc<Mutex<HashMap<PathBuf, Arc<Mutex<Spool>>>>>,
}

impl fmt::Debug for Pipes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Pipes").finish_non_exhaustive()
    }
}

impl Pipes {
    /// Opens a text file, decompressed and converted to UTF-8.
    pub fn open(&self, path: &Path) -> io::Result<Bytes> {
        decode(self.as_stored(path)?)
    }

    /// Opens a file, decompressed but otherwise unchanged.
    pub fn open_binary(&self, path: &Path) -> io::Result<Bytes> {
        decompress(self.as_stored(path)?)
    }

    fn as_stored(&self, path: &Path) -> io::Result<Bytes> {
        let is_stdin = path == Path::new("-");
        if !is_stdin && path.metadata()?.is_file() {
            return Ok(Box::new(File::open(path)?));
        }
        let mut spools = lock(&self.spools);
        if !spools.contains_key(path) {
            let pipe: Bytes = if is_stdin {
                Box::new(io::stdin())
            } else {
                Box::new(File::open(path)?)
            };
            let spool = Spool {
                pipe: Some(pipe),
                copy: tempfile::tempfile()?,
                length: 0,
            };
            spools.insert(path.into(), Arc::new(Mutex::new(spool)));
        }
        Ok(Box::new(SpoolReader {
            spool: spools[path].clone(),
            position: 0,
        }))
    }
}

fn decompress(bytes: Bytes) -> io::Result<Bytes> {
    let (start, bytes) = peek(bytes)?;
    Ok(match start[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(bytes)),
        // pzstd begins with a frame that holds no data.
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50, 0x2a, 0x4d, 0x18] => {
            let mut decoder = zstd::Decoder::new(bytes)?;
            decoder.window_log_max(ZSTD_WINDOW_BITS)?;
            Box::new(decoder)
        }
        _ => bytes,
    })
}

/// Decompresses a stream if need be, and converts it to UTF-8 without a byte order mark.
pub fn decode(bytes: Bytes) -> io::Result<Bytes> {
    let (start, plain) = peek(decompress(bytes)?)?;
    let mut builder = DecodeReaderBytesBuilder::new();
    builder
        .encoding(text::unmarked_utf16(&start))
        .utf8_passthru(true)
        .strip_bom(true);
    Ok(Box::new(builder.build(plain)))
}

/// Returns the first four bytes of a stream, and a stream that still begins with them.
pub fn peek(mut bytes: Bytes) -> io::Result<(Vec<u8>, Bytes)> {
    let mut start = Vec::new();
    bytes.by_ref().take(4).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(bytes))))
}

/// A pipe can be read only once, so what has come from it is kept in a temporary file.
struct Spool {
    /// The pipe, until its end has been read.
    pipe: Option<Bytes>,
    copy: File,
    length: u64,
}

struct SpoolReader {
    spool: Arc<Mutex<Spool>>,
    position: u64,
}

impl Read for SpoolReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let spool = &mut *lock(&self.spool);
        let count = match &mut spool.pipe {
            Some(pipe) if self.position == spool.length => {
                let count = pipe.read(into)?;
                spool.copy.write_all(&into[..count]).map_err(|cause| {
                    io::Error::other(format!(
                        "a pipe is copied to TMPDIR, which failed ({cause}); give a file"
                    ))
                })?;
                spool.length += count as u64;
                if count == 0 && !into.is_empty() {
                    spool.pipe = None;
                }
                count
            }
            _ => spool.copy.read_at(into, self.position)?,
        };
        self.position += count as u64;
        Ok(count)
    }
}
