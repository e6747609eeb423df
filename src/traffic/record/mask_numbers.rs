//! Hides the numbers among a recording's data, and keeps each valid for its command and of about its size.

use std::hash::{BuildHasher, RandomState};

use crate::plan::Span;
use crate::protocol::parse_number;
use crate::workload::random::SplitMix;

/// A score or an increment keeps this many digits, so that ranges select about the same members.
const KEPT_DIGITS: usize = 3;
/// An offset keeps this many bits, so that its bitmap takes about the same memory.
const KEPT_BITS: u32 = 4;
/// A score this near to the recording's own time is a time.
const NEAR_IN_TIME: Span = Span::seconds(31 * 86_400);
/// No server has made a stream's id before this time, in 2017.
const FIRST_STREAM_MILLIS: u64 = 1_500_000_000_000;
const HIGHEST_LATITUDE: f64 = 85.05;

pub struct Numbers<'a> {
    pub secret: &'a RandomState,
    /// When the command was recorded, since 1970.
    pub clock: Span,
}

impl Numbers<'_> {
    /// Changes each significant digit after the first `kept`, by a hash of what stands before it. So equal numbers stay
    /// equal, unequal ones unequal, and numbers with a common start keep one.
    pub fn digits(&self, word: &[u8], kept: usize) -> Vec<u8> {
        let mut masked = word.to_vec();
        let mut significant = 0;
        let mantissa = word
            .iter()
            .take_while(|byte| !byte.eq_ignore_ascii_case(&b'e'));
        for (at, &byte) in mantissa.enumerate() {
            if !byte.is_ascii_digit() || (byte == b'0' && significant == 0) {
                continue;
            }
            significant += 1;
            if significant > kept {
                // The first digit must not become a zero.
                let lowest = u64::from(significant == 1);
                let choices = 10 - lowest;
                let shift = 1 + self.secret.hash_one(&word[..at]) % (choices - 1);
                masked[at] =
                    b'0' + (lowest + (u64::from(byte - b'0') - lowest + shift) % choices) as u8;
            }
        }
        masked
    }

    /// Masks a score, an end of a range of scores, or an increment.
    pub fn amount(&self, word: &[u8]) -> Vec<u8> {
        let unsigned = word
            .iter()
            .position(|byte| !b"(+-".contains(byte))
            .unwrap_or(0);
        let (signs, number) = word.split_at(unsigned);
        let is_time = parse_number::<f64>(number).is_some_and(|number| {
            let is_near = |per_second: f64| {
                (number / per_second - self.clock.as_seconds()).abs() < NEAR_IN_TIME.as_seconds()
            };
            [1.0, 1e3, 1e6].into_iter().any(is_near)
        });
        if is_time {
            return word.into();
        }
        [signs, &self.digits(number, KEPT_DIGITS)].concat()
    }

    /// Masks an offset in a bitmap, a string or an array. It stays below the same power of two, and so within the
    /// server's limit.
    pub fn offset(&self, word: &[u8]) -> Vec<u8> {
        let (prefix, digits) = word.split_at(usize::from(word.starts_with(b"#")));
        let Some(offset) = parse_number::<u64>(digits) else {
            return self.digits(word, 0);
        };
        let hidden_bits = (u64::BITS - offset.leading_zeros()).saturating_sub(KEPT_BITS);
        // Each bit is flipped by a hash of those above it. The lowest always is, so that no offset stays as it was.
        let flip = |bit: u32| {
            u64::from(bit == 0 || self.secret.hash_one((bit, offset >> (bit + 1))) & 1 == 1) << bit
        };
        let masked = (0..hidden_bits).fold(offset, |masked, bit| masked ^ flip(bit));
        [prefix, masked.to_string().as_bytes()].concat()
    }

    /// A stream's ids must keep their order. One that a server made is a time, and stays. One that the application chose
    /// is moved by a secret amount.
    pub fn stream_id(&self, word: &[u8]) -> Vec<u8> {
        let times = FIRST_STREAM_MILLIS..(self.clock + NEAR_IN_TIME).div_floor(Span::MILLISECOND);
        let (prefix, id) = word.split_at(usize::from(word.starts_with(b"(")));
        let mask = |(index, part): (usize, &[u8])| match parse_number::<u64>(part) {
            Some(number)
                if number >= 10u64.pow(KEPT_DIGITS as u32)
                    && !(index == 0 && times.contains(&number)) =>
            {
                // An id below the times must stay below those that a server makes today.
                let most = if index == 0 && number < times.start {
                    FIRST_STREAM_MILLIS / 10
                } else {
                    u64::MAX / 4
                };
                number
                    .saturating_add(1 + self.secret.hash_one(index) % most)
                    .to_string()
                    .into()
            }
            None if part.len() > 1 => self.digits(part, 0),
            _ => part.to_vec(),
        };
        let parts: Vec<_> = id
            .split(|&byte| byte == b'-')
            .enumerate()
            .map(mask)
            .collect();
        [prefix, &parts.join(&b'-')].concat()
    }

    /// Turns the globe by a secret angle, which keeps every distance.
    pub fn longitude(&self, word: &[u8]) -> Vec<u8> {
        let turned = parse_number::<f64>(word).unwrap_or(0.0)
            + 10.0
            + 340.0 * self.secret_share("longitude");
        format!("{:.6}", (turned + 180.0).rem_euclid(360.0) - 180.0).into()
    }

    /// Moves north or south by a secret amount of up to a degree, which changes distances by a few percent at most.
    pub fn latitude(&self, word: &[u8]) -> Vec<u8> {
        let share = self.secret_share("latitude") - 0.5;
        let moved = parse_number::<f64>(word).unwrap_or(0.0) + share + 0.5f64.copysign(share);
        format!("{:.6}", moved.clamp(-HIGHEST_LATITUDE, HIGHEST_LATITUDE)).into()
    }

    /// Random bytes might be no numbers, so a vector becomes one of random numbers from -1 to 1.
    pub fn floats(&self, word: &[u8]) -> Vec<u8> {
        let mut generator = SplitMix(self.secret.hash_one(word));
        let floats = std::iter::repeat_with(|| generator.bits() as i32 as f32 / i32::MAX as f32);
        floats.flat_map(f32::to_le_bytes).take(word.len()).collect()
    }

    /// A secret number from 0 to 1.
    fn secret_share(&self, purpose: &str) -> f64 {
        self.secret.hash_one(purpose) as f64 / u64::MAX as f64
    }
}
