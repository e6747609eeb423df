//! Bytes on their way to a socket. A large value is referred to, or made a piece at a time.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::values::{Noise, Sink, ValueBuffer};

/// From this size on, another system call costs less than a copy for each operation in flight.
pub const SHARED_FROM: usize = 64 << 10;

const NOISE_PIECE_BYTES: usize = 128 << 10;

#[derive(Debug)]
struct Shared {
    /// The position in the outbox's own bytes that it goes before.
    before: usize,
    pool: ValueBuffer,
    place: Range<usize>,
    /// The rest of a random value, of which `pool` holds one piece.
    noise: Option<Noise>,
}

impl Shared {
    /// False if the value is all written.
    fn refill(&mut self) -> bool {
        let Some(noise) = self.noise.as_mut().filter(|noise| noise.left > 0) else {
            return false;
        };
        let piece = Arc::make_mut(&mut self.pool);
        piece.clear();
        noise.append(NOISE_PIECE_BYTES, piece);
        self.place = 0..piece.len();
        true
    }
}

#[derive(Debug, Default)]
pub struct Outbox {
    pub bytes: Vec<u8>,
    written: usize,
    shared: VecDeque<Shared>,
    shared_length: usize,
}

impl Outbox {
    /// Bytes still to be written.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() - self.written + self.shared_length
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The next stretch to write. It stays in place until the outbox is changed.
    #[inline]
    pub fn front(&self) -> &[u8] {
        match self.shared.front() {
            None => &self.bytes[self.written..],
            Some(shared) if shared.before > self.written => {
                &self.bytes[self.written..shared.before]
            }
            Some(shared) => &shared.pool[shared.place.clone()],
        }
    }

    /// Marks `count` bytes of the front as written.
    #[inline]
    pub fn advance(&mut self, count: usize) {
        match self.shared.front_mut() {
            Some(shared) if shared.before == self.written => {
                shared.place.start += count;
                self.shared_length -= count;
                if shared.place.is_empty() && !shared.refill() {
                    self.shared.pop_front();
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
        self.shared.clear();
        (self.written, self.shared_length) = (0, 0);
    }
}

impl Sink for Outbox {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    #[inline]
    fn put_value(&mut self, pool: &ValueBuffer, place: Range<usize>) {
        if place.len() < SHARED_FROM {
            return self.put(&pool[place]);
        }
        self.shared_length += place.len();
        self.shared.push_back(Shared {
            before: self.bytes.len(),
            pool: pool.clone(),
            place,
            noise: None,
        });
    }

    #[inline]
    fn put_noise(&mut self, mut noise: Noise) {
        if noise.left <= NOISE_PIECE_BYTES {
            return noise.append(usize::MAX, &mut self.bytes);
        }
        self.shared_length += noise.left;
        let mut value = Shared {
            before: self.bytes.len(),
            pool: ValueBuffer::default(),
            place: 0..0,
            noise: Some(noise),
        };
        value.refill();
        self.shared.push_back(value);
    }
}
