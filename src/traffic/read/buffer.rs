//! A window on a recording's bytes, which holds at least the line or the command that is being read.

use std::io::{ErrorKind, Read};
use std::ops::Range;

use xxhash_rust::xxh3::Xxh3Default;

use crate::system::source::Bytes;
use crate::traffic::error::RecordingProblem;

const READ_BYTES: usize = 128 << 10;
const MAX_BYTES: usize = 512 << 20;

pub struct Buffer {
    source: Bytes,
    pub bytes: Vec<u8>,
    /// What has been read from the source and not yet taken.
    pub unread: Range<usize>,
    /// The number of the latest line, from 1.
    pub line: u64,
    /// Whether the file ends in the middle of a line, a command or a compressed block.
    pub is_cut: bool,
    is_at_end: bool,
    /// How many bytes have left the window.
    passed_bytes: u64,
    /// The hash of those bytes, which only a first reading computes.
    passed_hash: Option<Box<Xxh3Default>>,
}

impl Buffer {
    pub fn new(source: Bytes, is_first_reading: bool) -> Buffer {
        Buffer {
            source,
            bytes: vec![0; READ_BYTES],
            unread: 0..0,
            line: 0,
            is_cut: false,
            is_at_end: false,
            passed_bytes: 0,
            passed_hash: is_first_reading.then(Box::default),
        }
    }

    pub fn rest(&self) -> &[u8] {
        &self.bytes[self.unread.clone()]
    }

    /// How many bytes have been taken.
    pub fn taken(&self) -> u64 {
        self.passed_bytes + self.unread.start as u64
    }

    /// In a first reading, a hash of the bytes that have been taken.
    pub fn digest(&self) -> u64 {
        self.passed_hash.clone().map_or(0, |mut hash| {
            hash.update(&self.bytes[..self.unread.start]);
            hash.digest()
        })
    }

    /// Reads more of the source, which may move the unread bytes. Returns false at the end of the source.
    pub fn fill(&mut self) -> Result<bool, RecordingProblem> {
        if self.is_at_end {
            return Ok(false);
        }
        if self.unread.start > 0 {
            self.passed_bytes += self.unread.start as u64;
            if let Some(hash) = &mut self.passed_hash {
                hash.update(&self.bytes[..self.unread.start]);
            }
            self.bytes.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        if self.unread.end >= MAX_BYTES {
            return Err(RecordingProblem::CommandTooLong);
        }
        let room = self.unread.end..self.unread.end + READ_BYTES;
        self.bytes.resize(self.bytes.len().max(room.end), 0);
        match self.source.read(&mut self.bytes[room]) {
            Ok(0) => self.is_at_end = true,
            Ok(count) => self.unread.end += count,
            Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
            Err(cause) if cause.kind() == ErrorKind::UnexpectedEof => {
                self.is_at_end = true;
                self.is_cut = true;
            }
            Err(cause) => return Err(RecordingProblem::Unreadable(cause)),
        }
        Ok(!self.is_at_end)
    }

    /// Takes the next line. Returns its range in `bytes` without trailing space, and whether it has a line ending.
    #[inline]
    pub fn take_line(&mut self) -> Result<Option<(Range<usize>, bool)>, RecordingProblem> {
        let mut searched = 0;
        self.line += 1;
        let (length, is_ended) = loop {
            match memchr::memchr2(b'\n', b'\r', &self.rest()[searched..]).map(|at| searched + at) {
                // The rest of a CRLF may be yet to come.
                Some(at) if at + 1 < self.unread.len() || self.is_at_end => break (at, true),
                found => searched = found.unwrap_or(self.unread.len()),
            }
            if !self.fill()? && searched == self.unread.len() {
                break (searched, false);
            }
        };
        let start = self.unread.start;
        let rest = self.rest();
        let kept = rest[..length].trim_ascii_end().len();
        self.unread.start +=
            length + usize::from(is_ended) + usize::from(rest[length..].starts_with(b"\r\n"));
        Ok((is_ended || length > 0).then_some((start..start + kept, is_ended)))
    }
}
