//! Hides a recording's text: every word that the command table does not know to be a keyword, a count or a time.
//! Equal words stay equal, unequal ones unequal, and each keeps its length.

use std::hash::{BuildHasher, Hasher, RandomState};
use std::sync::LazyLock;

use super::mask_numbers::Numbers;
use crate::plan::Span;
use crate::traffic::kinds::Command;
use crate::workload::commands::Role;
use crate::workload::random::SplitMix;

/// They give keys their patterns and hash tags, and numbers, ranges and globs their form.
const KEPT: &[u8] = b":{}/|#= ._-+*?[](>";
/// A longer value keeps nothing but its length.
const LONGEST_SHAPED: usize = 256;

/// Each byte is replaced by one of its class.
static CLASSES: LazyLock<[Vec<u8>; 5]> = LazyLock::new(|| {
    let others = (0..=u8::MAX).filter(|byte| !byte.is_ascii_alphanumeric() && !KEPT.contains(byte));
    let (signs, binary) = others.partition(u8::is_ascii_graphic);
    [
        (b'0'..=b'9').collect(),
        (b'a'..=b'z').collect(),
        (b'A'..=b'Z').collect(),
        signs,
        binary,
    ]
});

/// Its key is random, and is never saved.
#[derive(Default)]
pub struct Mask(RandomState);

impl Mask {
    /// The masked words of a command that was recorded at `clock`.
    pub fn command(&self, command: Command, clock: Span) -> Vec<Vec<u8>> {
        let numbers = Numbers {
            secret: &self.0,
            clock,
        };
        let roles = command.roles();
        let words = || roles.iter().copied().zip(command.words.iter());
        let bounds: Vec<_> = words()
            .filter(|&(role, _)| role == Role::OffsetBound)
            .map(|(_, word)| word)
            .collect();
        let mask = |(role, word): (Role, &[u8])| match role {
            // A range of one place names that place, which may be an id.
            Role::OffsetBound
                if !word.starts_with(b"-")
                    && bounds.chunks(2).any(|range| range == [word, word]) =>
            {
                numbers.offset(word)
            }
            Role::Keyword
            | Role::Count
            | Role::OffsetBound
            | Role::Ttl(_)
            | Role::Date(_)
            | Role::Wait(_) => word.into(),
            Role::Amount => numbers.amount(word),
            Role::Number => numbers.digits(word, 0),
            Role::Offset => numbers.offset(word),
            Role::StreamId => numbers.stream_id(word),
            Role::Longitude => numbers.longitude(word),
            Role::Latitude => numbers.latitude(word),
            Role::Floats => numbers.floats(word),
            Role::Value | Role::Secret if word.len() > LONGEST_SHAPED => {
                let mut generator = SplitMix(self.0.hash_one(word));
                word.iter()
                    .map(|_| b'a' + (generator.bits() % 26) as u8)
                    .collect()
            }
            Role::Key(_)
            | Role::Member
            | Role::Bound
            | Role::Group
            | Role::Name
            | Role::Value
            | Role::Secret => self.text(word),
        };
        words().map(mask).collect()
    }

    /// Masks a key, or any other text whose separators matter.
    pub fn text(&self, word: &[u8]) -> Vec<u8> {
        let mut masked = word.to_vec();
        masked
            .split_mut(|byte| KEPT.contains(byte))
            .for_each(|token| self.scramble(token));
        masked
    }

    /// Each byte is shifted by a hash of those before it, and then of those after it. Both can be undone
    /// with the key, so no two tokens meet, and a common start or end does not show.
    fn scramble(&self, token: &mut [u8]) {
        for is_backward in [false, true] {
            let mut passed = self.0.build_hasher();
            passed.write_usize(2 * token.len() + usize::from(is_backward));
            for step in 0..token.len() {
                let at = if is_backward {
                    token.len() - 1 - step
                } else {
                    step
                };
                let (byte, shift) = (token[at], passed.finish() as usize >> 1);
                let class = match byte {
                    // A number must not gain or lose a leading zero.
                    b'0' if at == 0 => b"0",
                    b'1'..=b'9' if at == 0 => &CLASSES[0][1..],
                    _ => CLASSES
                        .iter()
                        .find(|class| class.binary_search(&byte).is_ok())
                        .map_or(&[][..], Vec::as_slice),
                };
                token[at] = class
                    .binary_search(&byte)
                    .map_or(byte, |place| class[(place + shift) % class.len()]);
                passed.write_u8(byte);
            }
        }
    }
}

#[cfg(test)]
mod tests;
