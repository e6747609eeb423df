//! Bytes on their way to a socket. A large value is referred to, or made a piece at a time.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::values::{RandomBytes, Sink, ValueBuffer};

/// From this size on, another system call costs less than a copy for each operation in flight.
pub const SHARED_FROM: usize = 64 << 10;

const NOISE_PIECE_BYTES: usize = 128 << 10;

/// A value that is sent from its own buffer, and not copied into the outbox.
#[derive(Debug)]
struct LargeValue {
    /// The position in the outbox's `bytes` before which this value is sent.
    before: usize,
    pool: ValueBuffer,
    range: Range<usize>,
    /// The rest of a random value, of which `pool` holds one piece.
    noise: Option<RandomBytes>,
}

impl LargeValue {
    /// Makes the next piece of a random value. Returns false if the whole value has been written.
    fn refill(&mut self) -> bool {
        let Some(noise) = self.noise.as_mut().filter(|noise| noise.left > 0) else {
            return false;
        };
        let piece = Arc::make_mut(&mut self.pool);
        piece.clear();
        noise.append(NOISE_PIECE_BYTES, piece);
        self.range = 0..piece.len();
        true
    }
}

#[derive(Debug, Default)]
pub struct Outbox {
    pub bytes: Vec<u8>,
    written: usize,
    large: VecDeque<LargeValue>,
    /// How many bytes of the large values are still to be written.
    large_length: usize,
}

impl Outbox {
    /// The number of bytes that are still to be written.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() - self.written + self.large_length
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The next stretch to write. It stays in place until the outbox is changed.
    #[inline]
    pub fn front(&self) -> &[u8] {
        match self.large.front() {
            None => &self.bytes[self.written..],
            Some(large) if large.before > self.written => &self.bytes[self.written..large.before],
            Some(large) => &large.pool[large.range.clone()],
        }
    }

    /// Marks `count` bytes of the front as written.
    #[inline]
    pub fn advance(&mut self, count: usize) {
        match self.large.front_mut() {
            Some(large) if large.before == self.written => {
                large.range.start += count;
                self.large_length -= count;
                if large.range.is_empty() && !large.refill() {
                    self.large.pop_front();
                }
            }
            _ => self.written += count,
        }
        if self.is_empty() {
            self.clear();
        }
    }

    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.large.clear();
        self.written = 0;
        self.large_length = 0;
    }
}

impl Sink for Outbox {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    #[inline]
    fn put_value(&mut self, pool: &ValueBuffer, range: Range<usize>) {
        if range.len() < SHARED_FROM {
            return self.put(&pool[range]);
        }
        self.large_length += range.len();
        self.large.push_back(LargeValue {
            before: self.bytes.len(),
            pool: pool.clone(),
            range,
            noise: None,
        });
    }

    #[inline]
    fn put_noise(&mut self, mut noise: RandomBytes) {
        if noise.left <= NOISE_PIECE_BYTES {
            return noise.append(usize::MAX, &mut self.bytes);
        }
        self.large_length += noise.left;
        let mut value = LargeValue {
            before: self.bytes.len(),
            pool: ValueBuffer::default(),
            range: 0..0,
            noise: Some(noise),
        };
        value.refill();
        self.large.push_back(value);
    }
}
