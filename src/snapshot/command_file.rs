//! Commands in a temporary file. The file has no name, so the user's data is gone however respbench ends.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::error::temporary_file_failed;
use crate::error::{Result, failed};
use crate::protocol::append_resp;
use crate::traffic::read::{FileFacts, RecordedWords, RecordingFile};

#[derive(Clone)]
pub struct CommandFile(Arc<File>);

/// Reads a file from its start, whatever other readers do with it.
struct FileReader {
    file: Arc<File>,
    position: u64,
}

impl Read for FileReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(into, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl CommandFile {
    pub fn of(file: File) -> CommandFile {
        CommandFile(Arc::new(file))
    }

    /// Gives `take` each command but SELECT, with its database.
    pub fn for_each(&self, mut take: impl FnMut(u32, RecordedWords) -> Result<()>) -> Result<()> {
        let unreadable = |cause| failed!("{cause}");
        let bytes = Box::new(FileReader {
            file: self.0.clone(),
            position: 0,
        });
        let name = "the commands that were made of the snapshot".into();
        let mut file =
            RecordingFile::new(name, bytes, Some(&FileFacts::default())).map_err(unreadable)?;
        while file.advance().map_err(unreadable)? {
            if !file.words().is(0, "select") {
                take(file.entry.database.unwrap_or(0), file.words())?;
            }
        }
        Ok(())
    }
}

pub struct CommandWriter {
    file: BufWriter<File>,
    database: u32,
    encoded: Vec<u8>,
}

impl CommandWriter {
    pub fn new() -> Result<CommandWriter> {
        Ok(CommandWriter {
            file: BufWriter::new(tempfile::tempfile().map_err(temporary_file_failed)?),
            database: 0,
            encoded: Vec::new(),
        })
    }

    pub fn write(&mut self, database: u32, words: &[&[u8]]) -> Result<()> {
        if std::mem::replace(&mut self.database, database) != database {
            self.write(database, &[b"SELECT", database.to_string().as_bytes()])?;
        }
        self.encoded.clear();
        append_resp(words.iter().copied(), &mut self.encoded);
        self.file
            .write_all(&self.encoded)
            .map_err(temporary_file_failed)
    }

    pub fn finish(self) -> Result<CommandFile> {
        let file = self
            .file
            .into_inner()
            .map_err(|cause| temporary_file_failed(cause.into_error()))?;
        Ok(CommandFile::of(file))
    }
}
