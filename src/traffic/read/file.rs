//! One file of a recording: its format, and its entries in times that never go back.

use super::buffer::Buffer;
use super::entry::{Origin, RecordedWords, RecordingEntry};
use super::stamps::Stamps;
use super::trace::{self, TraceColumns, TraceReader};
use super::{monitor, stream};
use crate::plan::Span;
use crate::system::source::Bytes;
use crate::traffic::error::{RecordingError, RecordingProblem};

/// The format is told from the first lines, within this many bytes.
const SAMPLE_BYTES: usize = 16 << 10;
const SAMPLE_LINES: usize = 10;

enum RecordingFormat {
    Monitor(Stamps),
    Stream,
    Trace(Box<TraceReader>),
}

/// What one reading of a file found out.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct FileFacts {
    pub is_timed: bool,
    pub has_clients: bool,
    /// If the file's times are whole seconds, the number of entries in each second that has any.
    pub each_second: Vec<u32>,
    /// Whether the file ends in the middle of a line or a command.
    pub is_cut: bool,
    /// How often the file's time went back, as it does where two logs were joined.
    pub steps_back: u64,
    /// How many bytes were read, and their hash.
    pub bytes: u64,
    pub digest: u64,
}

pub struct RecordingFile {
    name: String,
    pub facts: FileFacts,
    pub entry: RecordingEntry,
    /// The current entry's time on this file's clock.
    pub time: Span,
    buffer: Buffer,
    format: RecordingFormat,
    /// The latest time as the file gives it, and that time with the gaps between joined logs closed.
    latest: Option<(Span, Span)>,
    /// `each_second` of an earlier reading, by which a second's entries are spread over it.
    earlier_each_second: Vec<u32>,
}

impl RecordingFile {
    pub fn new(
        name: String,
        bytes: Bytes,
        earlier: Option<&FileFacts>,
    ) -> Result<RecordingFile, RecordingError> {
        let mut buffer = Buffer::new(bytes, earlier.is_none());
        let format = detect(&mut buffer).map_err(|problem| RecordingError::InFile {
            file: name.clone(),
            problem,
        })?;
        let has_clients = match &format {
            RecordingFormat::Trace(trace) => trace.columns.has_clients(),
            _ => true,
        };
        Ok(RecordingFile {
            name,
            facts: FileFacts {
                has_clients,
                ..FileFacts::default()
            },
            entry: RecordingEntry::default(),
            time: Span::ZERO,
            buffer,
            format,
            latest: None,
            earlier_each_second: earlier
                .map(|facts| facts.each_second.clone())
                .unwrap_or_default(),
        })
    }

    pub fn facts_so_far(&self) -> FileFacts {
        FileFacts {
            bytes: self.buffer.taken(),
            digest: self.buffer.digest(),
            ..self.facts.clone()
        }
    }

    #[inline]
    pub fn words(&self) -> RecordedWords<'_> {
        let bytes = match &self.format {
            RecordingFormat::Trace(trace) => &trace.command.bytes,
            _ => &self.buffer.bytes,
        };
        RecordedWords {
            bytes,
            spans: &self.entry.words,
        }
    }

    #[inline]
    pub fn line(&self) -> u64 {
        self.buffer.line
    }

    /// Adds the file's name and the latest entry's line to a problem.
    #[cold]
    pub fn locate(&self, problem: RecordingProblem) -> RecordingError {
        RecordingError::AtLine {
            file: self.name.clone(),
            line: self.line(),
            problem,
        }
    }

    /// Moves to the next entry. Returns false at the end of the file.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<bool, RecordingError> {
        let buffer = &mut self.buffer;
        let entry = &mut self.entry;
        let read = match &mut self.format {
            RecordingFormat::Monitor(stamps) => monitor::read(buffer, *stamps, entry),
            RecordingFormat::Stream => stream::read(buffer, entry),
            RecordingFormat::Trace(trace) => trace.read(buffer, entry),
        };
        let has_entry = read.map_err(|problem| self.locate(problem))?;
        self.facts.is_cut = self.buffer.is_cut;
        if has_entry
            && self.entry.origin != Origin::Note
            && let Some(written) = self.entry.time
        {
            self.follow_clock(written);
        }
        Ok(has_entry)
    }

    #[inline(always)]
    fn follow_clock(&mut self, written: Span) {
        // A little disorder comes from the clock or the tracing. More is the start of another recording.
        let (tick, disorder) = match self.format {
            RecordingFormat::Monitor(_) => (Span(1000), Span::millis(10)),
            _ => (Span::SECOND, Span::seconds(5)),
        };
        let (written, time) = match self.latest {
            None => (written, written),
            Some((before, time)) if self.entry.follows_join || written + disorder < before => {
                self.facts.steps_back += u64::from(written < before);
                (written, time + tick)
            }
            Some((before, time)) => (written.max(before), time + (written - before)),
        };
        let is_later = self
            .latest
            .replace((written, time))
            .is_none_or(|(_, before)| time > before);
        self.time = time;
        self.facts.is_timed = true;
        if tick == Span::SECOND {
            let seconds = &mut self.facts.each_second;
            if is_later {
                seconds.push(0);
            }
            let latest = seconds.len() - 1;
            let passed = seconds[latest];
            let all = self
                .earlier_each_second
                .get(latest)
                .copied()
                .unwrap_or(u32::MAX);
            seconds[latest] = passed.saturating_add(1);
            self.time = time + Span::SECOND * passed.min(all).into() / all.into();
        }
    }
}

/// Tells the file's format, and leaves the buffer at the first line that holds commands.
fn detect(buffer: &mut Buffer) -> Result<RecordingFormat, RecordingProblem> {
    while buffer.unread.len() < SAMPLE_BYTES && buffer.fill()? {}
    let sample = &buffer.rest()[..buffer.unread.len().min(SAMPLE_BYTES)];
    let lines = sample
        .split(|byte| b"\r\n".contains(byte))
        .map(<[u8]>::trim_ascii);
    let lines: Vec<_> = lines
        .filter(|line| !matches!(line, [] | [b'#', ..]))
        .take(SAMPLE_LINES)
        .collect();
    let is_rdb = |magic: &[u8]| {
        sample
            .strip_prefix(magic)
            .is_some_and(|rest| rest.starts_with(b"0"))
    };
    let monitor = RecordingFormat::Monitor(Stamps::of(sample).unwrap_or_default());
    // A title, a prompt or a warning of redis-cli's may stand above the first line that a format knows.
    let skip_until =
        |buffer: &mut Buffer, begins: fn(&[u8]) -> bool| -> Result<(), RecordingProblem> {
            let is_title = |rest: &[u8]| {
                rest.split(|byte| b"\r\n".contains(byte))
                    .next()
                    .is_some_and(|line| !begins(line))
            };
            while is_title(buffer.rest()) && buffer.take_line()?.is_some() {}
            Ok(())
        };
    match lines[..] {
        _ if is_rdb(b"REDIS") || is_rdb(b"VALKEY") => refuse_snapshot(buffer),
        [] => Ok(monitor),
        [[b'*', b'0'..=b'9', ..], ..] => Ok(RecordingFormat::Stream),
        [first, ..] if first.starts_with(b"file ") => Err(RecordingProblem::Manifest),
        [first, ..] if monitor::is_like(first) => Ok(monitor),
        [first, ..]
            if stream::is_inline_command(first)
                && !lines.iter().any(|line| monitor::is_like(line))
                && TraceColumns::of_header(first).is_none() =>
        {
            Ok(RecordingFormat::Stream)
        }
        _ if lines
            .iter()
            .any(|line| TraceColumns::of_header(line).is_some()) =>
        {
            loop {
                let Some((line, _)) = buffer.take_line()? else {
                    return Ok(monitor);
                };
                if let Some(columns) = TraceColumns::of_header(&buffer.bytes[line]) {
                    return Ok(RecordingFormat::Trace(Box::new(TraceReader::new(columns))));
                }
            }
        }
        _ if let Some(columns) = lines.iter().find_map(|line| TraceColumns::of_row(line)) => {
            skip_until(buffer, trace::begins_like_row)?;
            Ok(RecordingFormat::Trace(Box::new(TraceReader::new(columns))))
        }
        _ if lines.iter().any(|line| monitor::is_like(line)) => {
            skip_until(buffer, |line| {
                line.starts_with(b"# \"") || monitor::is_like(line)
            })?;
            Ok(monitor)
        }
        _ if lines.iter().any(|line| stream::is_inline_command(line)) => {
            Ok(RecordingFormat::Stream)
        }
        _ => Err(RecordingProblem::UnknownFormat),
    }
}

/// Refuses a file that begins as a snapshot, and says where any commands after the snapshot begin.
fn refuse_snapshot(buffer: &mut Buffer) -> Result<RecordingFormat, RecordingProblem> {
    // The commands that a server appends to a snapshot begin with this one.
    const FIRST_COMMAND: &[u8] = b"*2\r\n$6\r\nSELECT\r\n";
    loop {
        if let Some(at) = memchr::memmem::find(buffer.rest(), FIRST_COMMAND) {
            let commands_from = buffer.taken() + at as u64 + 1;
            return Err(RecordingProblem::SnapshotPreamble { commands_from });
        }
        buffer.unread.start = buffer
            .unread
            .end
            .saturating_sub(FIRST_COMMAND.len())
            .max(buffer.unread.start);
        if !buffer.fill()? {
            return Err(RecordingProblem::Snapshot);
        }
    }
}
