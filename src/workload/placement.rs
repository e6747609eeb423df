//! Which slot of a cluster, or which shard, holds a key.

use std::sync::LazyLock;

use crc::{CRC_16_XMODEM, Crc, Table};

use super::random::mix;
use super::values::Sink;
use crate::plan::Address;
use crate::plan::address::MEMCACHE_PORT;
use crate::plan::slots::SLOTS;

/// The part of a key that is hashed: the text within its first braces if there is any, and otherwise the whole key.
#[inline]
pub fn hash_tag(key: &[u8]) -> &[u8] {
    let tag = || {
        let rest = &key[memchr::memchr(b'{', key)? + 1..];
        Some(&rest[..rest.iter().position(|&byte| byte == b'}')?]).filter(|tag| !tag.is_empty())
    };
    tag().unwrap_or(key)
}

#[inline]
pub fn slot(key: &[u8]) -> usize {
    static CRC: Crc<u16, Table<16>> = Crc::<u16, Table<16>>::new(&CRC_16_XMODEM);
    usize::from(CRC.checksum(hash_tag(key))) % SLOTS
}

/// Three characters that hash to `slot`.
pub fn tag_of_slot(slot_number: u64) -> [u8; 3] {
    static TAGS: LazyLock<Vec<[u8; 3]>> = LazyLock::new(|| {
        let letters = || (b'0'..=b'z').filter(u8::is_ascii_alphanumeric);
        let mut tags = vec![[0; 3]; SLOTS];
        for tag in
            letters().flat_map(|a| letters().flat_map(move |b| letters().map(move |c| [a, b, c])))
        {
            tags[slot(&tag)] = tag;
        }
        tags
    });
    TAGS[slot_number as usize]
}

/// 64-bit FNV-1a.
pub struct Fnv(u64);

impl Default for Fnv {
    fn default() -> Fnv {
        Fnv(0xcbf2_9ce4_8422_2325)
    }
}

impl Fnv {
    pub fn of(bytes: &[u8]) -> Fnv {
        let mut hash = Fnv::default();
        hash.put(bytes);
        hash
    }

    /// The hash with all its bits well mixed.
    pub fn identity(&self) -> u64 {
        mix(self.0)
    }
}

impl Sink for Fnv {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            // The byte is sign-extended, as twemproxy does where `char` is signed.
            self.0 = (self.0 ^ byte as i8 as u64).wrapping_mul(0x0100_0000_01b3);
        }
    }
}

/// twemproxy's `distribution: ketama` with `hash: fnv1a_64`, for unnamed servers of equal weight.
#[derive(Debug, Clone, PartialEq)]
pub struct Ring {
    points: Vec<(u32, usize)>,
    /// For each value of a hash's highest bits, the index of the first point that is not below those bits.
    first_points: Vec<u32>,
}

/// How many of a hash's highest bits choose where the search of the ring begins.
const SEARCH_BITS: u32 = 12;

impl Ring {
    pub fn new(servers: &[Address]) -> Ring {
        // twemproxy computes this in single precision, whose rounding leaves some counts of servers with 39 digests
        // each.
        let count = servers.len() as f32;
        let digests = (1.0 / count * 160.0 / 4.0 * count).floor() as usize;
        let mut points = Vec::new();
        for (index, server) in servers.iter().enumerate() {
            let name = match server {
                // libmemcached leaves out its default port, and twemproxy follows it.
                Address::Tcp {
                    host,
                    port: MEMCACHE_PORT,
                } => host.clone(),
                Address::Tcp { host, port } => format!("{host}:{port}"),
                Address::Unix(path) => format!("{}:", path.display()),
            };
            for number in 0..digests {
                let digest = md5::compute(format!("{name}-{number}"));
                points.extend(
                    digest
                        .as_chunks::<4>()
                        .0
                        .iter()
                        .map(|word| (u32::from_le_bytes(*word), index)),
                );
            }
        }
        points.sort_unstable();
        let first_point = |high_bits: u32| {
            points.partition_point(|&(point, _)| point >> (32 - SEARCH_BITS) < high_bits) as u32
        };
        Ring {
            first_points: (0..1 << SEARCH_BITS).map(first_point).collect(),
            points,
        }
    }

    #[inline]
    pub fn server(&self, key: &[u8]) -> usize {
        let hash = Fnv::of(key).0 as u32;
        let from = self.first_points[(hash >> (32 - SEARCH_BITS)) as usize] as usize;
        let next = self.points[from..]
            .iter()
            .find(|&&(point, _)| point >= hash);
        next.unwrap_or(&self.points[0]).1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_follow_the_cluster_specification() {
        assert_eq!(slot(b"123456789"), 0x31c3);
        assert_eq!(hash_tag(b"{user1000}.following"), b"user1000");
        assert_eq!(hash_tag(b"foo{}{bar}"), b"foo{}{bar}");
        assert_eq!(hash_tag(b"foo{{bar}}zap"), b"{bar");
        assert_eq!(hash_tag(b"foo{bar}{zap}"), b"bar");
    }

    #[test]
    fn every_slot_has_a_tag() {
        assert!((0..SLOTS).all(|number| slot(&tag_of_slot(number as u64)) == number));
    }
}
