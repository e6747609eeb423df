//! The names of a collection's elements: the members of a set or a sorted set, and the fields of a hash.

use std::ops::RangeInclusive;

pub const ELEMENT_PREFIX: &str = "element:";

pub const MEMBER_SIZES: RangeInclusive<u64> = 2..=64 << 10;
/// A padded number has this many digits.
const PADDED_DIGITS: u64 = 12;

/// Each name is a prefix and then a number, and all names have the same length.
#[derive(Debug, Clone, PartialEq)]
pub struct ElementNames {
    pub prefix: String,
    /// The number of the first element.
    pub first: u64,
    pub is_padded: bool,
}

impl ElementNames {
    /// Names of `size` bytes, or the default ones, such as `element:000000000007`.
    pub fn of_size(size: Option<u64>) -> ElementNames {
        let size = size.unwrap_or(ELEMENT_PREFIX.len() as u64 + PADDED_DIGITS);
        let size = size.clamp(*MEMBER_SIZES.start(), *MEMBER_SIZES.end());
        // A name always begins with a letter, since a server stores a set of bare integers in another way.
        let digits = (size - 1).min(PADDED_DIGITS);
        let is_padded = digits == PADDED_DIGITS;
        let letters = ELEMENT_PREFIX.chars().chain(std::iter::repeat('x'));
        ElementNames {
            prefix: letters.take((size - digits) as usize).collect(),
            first: if is_padded {
                0
            } else {
                10u64.pow(digits as u32 - 1)
            },
            is_padded,
        }
    }

    /// How the built-in tests write an element's name.
    pub fn with_key_id(&self) -> String {
        format!("{}__rand_int__", self.prefix)
    }

    /// How many different names there are.
    pub fn capacity(&self) -> u64 {
        if self.is_padded {
            10u64.pow(PADDED_DIGITS as u32)
        } else {
            9 * self.first
        }
    }
}
