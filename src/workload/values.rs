//! The bytes of values. Text is a slice of one shared pool; random bytes are made as they are sent.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rand::Rng;

use super::random::{SplitMix, below};
use crate::plan::{Contents, Data, Sizes};

/// How many places a value may start at in the pool, when values differ.
const STARTS: usize = 1 << 20;

/// A compressor that sees only this much of a value at a time finds the same ratio.
const BLOCK_BYTES: usize = 4096;

/// The letters of text values. No format needs any of these escaped.
const PLAIN_LETTERS: &[u8; 64] =
    b"0123456789pqrstuvABCDEFGHIJKLMNOPQRSTUVWXYZwxyz_-abcdefghijklmno";

pub type ValueBuffer = Arc<Vec<u8>>;

#[derive(Debug)]
pub struct Values {
    pub pool: ValueBuffer,
    pub sizes: Sizes,
    /// Whether values differ in more than their length.
    pub vary: bool,
    contents: Contents,
    /// The pool from which version 0.1.0 took every verified value. Data that it wrote must still verify.
    older_pool: OnceLock<Vec<u8>>,
}

/// Random bytes that are still to be made.
#[derive(Debug)]
pub struct RandomBytes {
    generator: SplitMix,
    pub left: usize,
    /// The share of each block that is random. The rest is zeros, which compress to next to nothing.
    random_share: f64,
}

impl RandomBytes {
    /// Appends up to `most` bytes. `most` must be a whole number of blocks, unless it covers all the bytes that are
    /// left.
    #[inline]
    pub fn append(&mut self, most: usize, to: &mut Vec<u8>) {
        let from = to.len();
        let count = self.left.min(most);
        to.resize(from + count, 0);
        for block in to[from..].chunks_mut(BLOCK_BYTES) {
            let random = (block.len() as f64 * self.random_share).ceil() as usize;
            self.generator.fill_bytes(&mut block[..random]);
        }
        self.left -= count;
    }
}

impl Sizes {
    /// The size that these random bits choose.
    #[inline]
    pub fn choose(&self, bits: u64) -> u64 {
        match self {
            Sizes::Fixed(size) => *size,
            Sizes::Range(low, high) | Sizes::ByKey(low, high) => low + below(bits, high - low + 1),
            Sizes::Weighted(sizes) => {
                let mut point = below(bits, sizes.iter().map(|(_, weight)| weight).sum());
                let chosen = sizes.iter().find(|(_, weight)| {
                    let is_within = point < *weight;
                    point = point.wrapping_sub(*weight);
                    is_within
                });
                chosen.map_or(0, |(size, _)| *size)
            }
        }
    }
}

impl Values {
    /// The pool ignores the seed, so that one run can verify what another wrote.
    pub fn new(data: &Data) -> Values {
        let vary = data.verify || data.contents.random_share().is_some();
        let length = data.sizes.bounds().1 as usize + if vary { STARTS } else { 0 };
        let pool = match data.contents {
            Contents::Random | Contents::Compressible(_) => Vec::new(),
            Contents::RedisBenchmark => redis_benchmark_payload(length),
            Contents::Constant if !vary => vec![b'x'; length],
            Contents::Constant | Contents::Text => symbols(length)
                .map(|symbol| PLAIN_LETTERS[usize::from(symbol)])
                .collect(),
        };
        Values {
            pool: Arc::new(pool),
            sizes: data.sizes.clone(),
            vary,
            contents: data.contents,
            older_pool: OnceLock::new(),
        }
    }

    #[inline]
    pub fn size(&self, bits: u64) -> usize {
        self.sizes.choose(bits) as usize
    }

    /// Writes a value; `identity` tells one from another.
    #[inline]
    pub fn write(&self, identity: u64, size: usize, sink: &mut impl Sink) {
        if let Some(random_share) = self.contents.random_share() {
            return sink.put_noise(RandomBytes {
                random_share,
                generator: SplitMix(identity),
                left: size,
            });
        }
        let start = if self.vary {
            identity as usize % STARTS
        } else {
            0
        };
        sink.put_value(&self.pool, start..start + size);
    }

    /// Whether version 0.1.0 would have written these bytes for this identity.
    pub fn is_older_value(&self, identity: u64, bytes: &[u8]) -> bool {
        let length = self.sizes.bounds().1 as usize + STARTS;
        let pool = self.older_pool.get_or_init(|| match self.contents {
            Contents::Random => {
                let mut pool = vec![0; length];
                SplitMix(0).fill_bytes(&mut pool);
                pool
            }
            _ => redis_benchmark_payload(length),
        });
        pool[identity as usize % STARTS..].starts_with(bytes)
    }
}

/// Numbers below 64, in the sequence that redis-benchmark's payload follows.
fn symbols(length: usize) -> impl Iterator<Item = u8> {
    let mut state = 1234_u32;
    (0..length).map(move |_| {
        state = state.wrapping_mul(1_103_515_245).wrapping_add(12_345);
        ((state >> 16) & 63) as u8
    })
}

fn redis_benchmark_payload(length: usize) -> Vec<u8> {
    symbols(length).map(|symbol| b'0' + symbol).collect()
}

/// Where an encoded command goes.
pub trait Sink {
    fn put(&mut self, bytes: &[u8]);

    fn put_value(&mut self, pool: &ValueBuffer, range: Range<usize>) {
        self.put(&pool[range]);
    }

    fn put_noise(&mut self, mut noise: RandomBytes) {
        let mut bytes = Vec::new();
        noise.append(usize::MAX, &mut bytes);
        self.put(&bytes);
    }
}

impl Sink for Vec<u8> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}
