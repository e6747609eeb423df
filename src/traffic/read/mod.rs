//! Reads a recording's files as one series of entries, in order of time.

mod buffer;
mod entry;
mod file;
pub mod monitor;
mod stamps;
mod stream;
#[cfg(test)]
mod tests;
mod trace;

use std::io::{BufRead, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};

pub use entry::{Origin, OwnedWords, RecordedWords, RecordingEntry, hash};
pub use file::{FileFacts, RecordingFile};
pub use stamps::Stamps;

use super::error::RecordingError;
use crate::error::{Result, usage};
use crate::plan::Span;
use crate::system::source::{self, Pipes};

/// A longer silence is taken for the gap between two recordings, and cut to a second.
pub const LONGEST_SILENCE: Span = Span::seconds(60);

pub struct RecordingReader {
    files: Vec<RecordingFile>,
    /// The indexes of the files that still have an entry. The file of the current entry is first.
    unfinished: Vec<usize>,
    /// Whether every file has times. If not, the files are read one after another.
    pub is_timed: bool,
    /// How many silences have been cut to a second.
    pub silences: u64,
    /// The latest entry's time, both on the files' clock and counted from the first entry.
    latest: Option<(Span, Span)>,
}

pub enum MonitorLine {
    Command(Vec<Vec<u8>>),
    /// A comment, or a call that a script made.
    Other,
    Bad(String),
}

/// Hands over each line of a MONITOR log, for a caller that goes on after a bad one.
pub fn monitor_lines(
    pipes: &Pipes,
    path: &Path,
    take: &mut dyn FnMut(MonitorLine) -> Result<()>,
) -> Result<()> {
    const LONGEST_LINE: u64 = 64 << 20;
    let unreadable = |cause| usage!("cannot read it: {cause}");
    let mut reader = BufReader::new(pipes.open(path).map_err(unreadable)?);
    let mut line = Vec::new();
    while reader
        .by_ref()
        .take(LONGEST_LINE)
        .read_until(b'\n', &mut line)
        .map_err(unreadable)?
        > 0
    {
        if line.len() as u64 == LONGEST_LINE {
            return Err(usage!("a line is past the limit of 64 MiB"));
        }
        let mut entry = RecordingEntry::default();
        let trimmed = 0..line.trim_ascii_end().len();
        let is_greeting = matches!(line.trim_ascii(), b"OK" | b"+OK");
        take(
            match monitor::parse(&mut line, trimmed, Stamps::Decimal, &mut entry) {
                _ if is_greeting => MonitorLine::Other,
                Ok(true) if entry.origin == Origin::Client => MonitorLine::Command(
                    entry
                        .words
                        .iter()
                        .map(|span| line[span.clone()].to_vec())
                        .collect(),
                ),
                Ok(_) => MonitorLine::Other,
                Err(cause) => MonitorLine::Bad(cause.to_string()),
            },
        )?;
        line.clear();
    }
    Ok(())
}

impl RecordingReader {
    /// Opens the files. `earlier` is what an earlier reading found out about each, and is empty for a first reading.
    pub fn open(
        pipes: &Pipes,
        paths: &[PathBuf],
        earlier: &[FileFacts],
    ) -> Result<RecordingReader, RecordingError> {
        let open = |(at, path): (usize, &PathBuf)| {
            let name = source::name(path);
            if path.is_dir() {
                return Err(RecordingError::Folder { file: name });
            }
            match pipes.open(path) {
                Ok(bytes) => RecordingFile::new(name, bytes, earlier.get(at)),
                Err(cause) => Err(RecordingError::Unopenable { file: name, cause }),
            }
        };
        RecordingReader::of(
            paths
                .iter()
                .enumerate()
                .map(open)
                .collect::<Result<_, _>>()?,
        )
    }

    pub fn of_bytes(
        bytes: Vec<u8>,
        earlier: Option<&FileFacts>,
    ) -> Result<RecordingReader, RecordingError> {
        let file = "the recording".to_owned();
        match source::decode(Box::new(Cursor::new(bytes))) {
            Ok(bytes) => RecordingReader::of(vec![RecordingFile::new(file, bytes, earlier)?]),
            Err(cause) => Err(RecordingError::Unopenable { file, cause }),
        }
    }

    fn of(mut files: Vec<RecordingFile>) -> Result<RecordingReader, RecordingError> {
        let mut unfinished = Vec::new();
        for (at, file) in files.iter_mut().enumerate() {
            if file.advance()? {
                unfinished.push(at);
            }
        }
        let is_timed =
            |&at: &usize| files[at].facts.is_timed || files[at].entry.origin == Origin::Note;
        Ok(RecordingReader {
            is_timed: unfinished.iter().all(is_timed),
            files,
            unfinished,
            silences: 0,
            latest: None,
        })
    }

    /// Moves to the next entry. Returns the index of its file, that file, and the entry's time counted from the first
    /// entry.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<Option<(usize, &RecordingFile, Span)>, RecordingError> {
        if let (Some(_), Some(&current)) = (self.latest, self.unfinished.first())
            && !self.files[current].advance()?
        {
            self.unfinished.remove(0);
        }
        // A script's calls follow it at once, whatever the other files hold for that time.
        if self.is_timed
            && self.unfinished.len() > 1
            && self.files[self.unfinished[0]].entry.origin != Origin::Script
        {
            self.unfinished.sort_by_key(|&at| (self.files[at].time, at));
        }
        let Some(&current) = self.unfinished.first() else {
            return Ok(None);
        };
        let file = &self.files[current];
        let time = match self.latest {
            // A note before the first command has no time.
            Some((before, time))
                if !self.is_timed || (before == Span::ZERO && file.time > LONGEST_SILENCE) =>
            {
                time
            }
            Some((before, time)) if file.time - before > LONGEST_SILENCE => {
                self.silences += 1;
                time + Span::SECOND
            }
            Some((before, time)) => time + (file.time - before),
            None => Span::ZERO,
        };
        let before = match self.latest {
            Some((before, _)) if self.is_timed => before,
            _ => Span::ZERO,
        };
        self.latest = Some((file.time.max(before), time));
        Ok(Some((current, file, time)))
    }

    pub fn facts(&self) -> Vec<FileFacts> {
        self.files.iter().map(RecordingFile::facts_so_far).collect()
    }
}
