//! Splits a stream into what both protocols are made of: header lines, and bodies of a stated length.

use super::{MAX_LINE_BYTES, MAX_STRING_BYTES, ProtocolError};

#[derive(Debug, Default)]
pub struct LineSplitter {
    /// The part of a line that came before the latest bytes.
    partial: Vec<u8>,
    /// Whether `partial` holds a finished line that was already returned, so that the next call clears it.
    is_partial_returned: bool,
    /// Bytes of a body still to come, with its closing CRLF.
    body: u64,
}

impl LineSplitter {
    #[inline]
    pub fn is_at_line_start(&self) -> bool {
        self.body == 0 && (self.is_partial_returned || self.partial.is_empty())
    }

    pub fn is_in_body(&self) -> bool {
        self.body > 0
    }

    /// The bytes of a body that are still to come, without its closing CRLF.
    pub fn content_left(&self) -> u64 {
        self.body.saturating_sub(2)
    }

    /// Takes the next line from `bytes`, with its line end, if it is complete.
    pub fn line<'a, 'b: 'a>(
        &'a mut self,
        bytes: &mut &'b [u8],
    ) -> Result<Option<&'a [u8]>, ProtocolError> {
        if std::mem::take(&mut self.is_partial_returned) {
            self.partial.clear();
        }
        let end = memchr::memchr(b'\n', bytes);
        let (taken, rest) = bytes.split_at(end.map_or(bytes.len(), |at| at + 1));
        if self.partial.len() + taken.len() > MAX_LINE_BYTES + 2 {
            return Err(ProtocolError::LineTooLong);
        }
        *bytes = rest;
        if end.is_some() && self.partial.is_empty() {
            return Ok(Some(taken));
        }
        self.partial.extend_from_slice(taken);
        self.is_partial_returned = end.is_some();
        Ok(self.is_partial_returned.then_some(&self.partial))
    }

    pub fn expect_body(&mut self, length: u64) -> Result<(), ProtocolError> {
        check_length(length)?;
        self.body = length + 2;
        Ok(())
    }

    /// Takes as much of the body as `bytes` holds, and returns it without the closing CRLF.
    pub fn body<'b>(&mut self, bytes: &mut &'b [u8]) -> Result<&'b [u8], ProtocolError> {
        let (content, rest) = bytes.split_at(self.content_left().min(bytes.len() as u64) as usize);
        self.body -= content.len() as u64;
        *bytes = rest;
        while let (1..=2, [next, rest @ ..]) = (self.body, *bytes) {
            if *next != b"\r\n"[2 - self.body as usize] {
                return Err(ProtocolError::WrongStringLength);
            }
            self.body -= 1;
            *bytes = rest;
        }
        Ok(content)
    }
}

pub fn check_length(length: u64) -> Result<(), ProtocolError> {
    if length > MAX_STRING_BYTES {
        return Err(ProtocolError::StringTooLong(length));
    }
    Ok(())
}
