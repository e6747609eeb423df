//! Encodes replies and holds them until the socket takes them.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::sync::Arc;

/// Values of this size or more are sent straight from the store, without being copied.
const MIN_SHARED_BYTES: usize = 16 << 10;
/// A client whose one command copies more than this is cut off.
const MAX_COPIED_BYTES: usize = 512 << 20;
/// An idle connection keeps no more buffer than this.
pub(super) const KEPT_BYTES: usize = 256 << 10;

pub type SharedBytes = Arc<[u8]>;

#[derive(Default)]
pub struct Replies {
    pub resp3: bool,
    /// Pairs of encoded bytes and the shared value that follows them. `tail` is sent last.
    parts: VecDeque<(Vec<u8>, SharedBytes)>,
    tail: Vec<u8>,
    encoded_in_parts: usize,
    shared_in_parts: usize,
    /// How much of the first part, or else of `tail`, has been sent.
    sent: usize,
    overflowed: bool,
}

impl Replies {
    pub fn unsent(&self) -> usize {
        self.encoded_in_parts + self.shared_in_parts + self.tail.len() - self.sent
    }

    /// Whether a value was left out for lack of room, which leaves the stream unusable.
    pub fn overflowed(&self) -> bool {
        self.overflowed
    }

    /// The unsent bytes, in order.
    pub fn slices(&self) -> impl Iterator<Item = IoSlice<'_>> {
        let parts = self
            .parts
            .iter()
            .flat_map(|(encoded, shared)| [&encoded[..], &shared[..]]);
        let mut skip = self.sent;
        parts.chain([&self.tail[..]]).filter_map(move |bytes| {
            let skipped = skip.min(bytes.len());
            skip -= skipped;
            (skipped < bytes.len()).then(|| IoSlice::new(&bytes[skipped..]))
        })
    }

    pub fn mark_sent(&mut self, bytes: usize) {
        self.sent += bytes;
        while let Some((encoded, shared)) = self
            .parts
            .pop_front_if(|(a, b)| a.len() + b.len() <= self.sent)
        {
            self.sent -= encoded.len() + shared.len();
            self.encoded_in_parts -= encoded.len();
            self.shared_in_parts -= shared.len();
        }
        // Sent bytes are dropped only once they are half of the buffer, so that the cost of moving the rest stays in
        // proportion to what was sent.
        if self.parts.is_empty() && self.sent >= self.tail.len() / 2 {
            self.tail.drain(..std::mem::take(&mut self.sent));
            if self.tail.is_empty() {
                self.tail.shrink_to(KEPT_BYTES);
            }
        }
    }

    pub(super) fn raw(&mut self, bytes: &[u8]) {
        self.tail.extend_from_slice(bytes);
    }

    fn line(&mut self, kind: u8, text: &[u8]) {
        self.tail.push(kind);
        self.raw(text);
        self.raw(b"\r\n");
    }

    fn header(&mut self, kind: u8, length: usize) {
        self.line(kind, itoa::Buffer::new().format(length).as_bytes());
    }

    pub(super) fn ok(&mut self) {
        self.raw(b"+OK\r\n");
    }

    pub(super) fn simple(&mut self, text: &str) {
        self.line(b'+', text.as_bytes());
    }

    pub(super) fn error(&mut self, text: &str) {
        self.line(b'-', text.as_bytes());
    }

    pub(super) fn integer(&mut self, number: i64) {
        self.line(b':', itoa::Buffer::new().format(number).as_bytes());
    }

    pub(super) fn double(&mut self, text: &str) {
        if self.resp3 {
            self.line(b',', text.as_bytes())
        } else {
            self.bulk(text)
        }
    }

    fn null(&mut self) {
        self.raw(if self.resp3 { b"_\r\n" } else { b"$-1\r\n" });
    }

    pub(super) fn bulk(&mut self, body: impl AsRef<[u8]>) {
        self.header(b'$', body.as_ref().len());
        self.raw(body.as_ref());
        self.raw(b"\r\n");
    }

    pub(super) fn value(&mut self, value: &SharedBytes) {
        if self.encoded_in_parts + self.tail.len() > MAX_COPIED_BYTES {
            self.overflowed = true;
        } else if value.len() < MIN_SHARED_BYTES {
            self.bulk(value);
        } else {
            self.header(b'$', value.len());
            self.encoded_in_parts += self.tail.len();
            self.shared_in_parts += value.len();
            self.parts
                .push_back((std::mem::take(&mut self.tail), value.clone()));
            self.raw(b"\r\n");
        }
    }

    pub(super) fn value_or_null(&mut self, value: Option<&SharedBytes>) {
        match value {
            Some(value) => self.value(value),
            None => self.null(),
        }
    }

    pub(super) fn array(&mut self, items: usize) {
        self.header(b'*', items);
    }

    pub(super) fn set(&mut self, items: usize) {
        self.header(if self.resp3 { b'~' } else { b'*' }, items);
    }

    pub(super) fn map(&mut self, pairs: usize) {
        if self.resp3 {
            self.header(b'%', pairs)
        } else {
            self.array(2 * pairs)
        }
    }
}
