//! Hides a recording's text: every word that the command table does not know to be a keyword, a count or a time.
//! Equal words stay equal, unequal ones unequal, and each keeps its length.

use std::hash::{BuildHasher, Hasher, RandomState};
use std::sync::LazyLock;

use super::mask_numbers::Numbers;
use crate::plan::Span;
use crate::traffic::kinds::RecordedCommand;
use crate::workload::commands::WordRole;
use crate::workload::random::SplitMix;

/// These bytes are never masked. They give keys their patterns and hash tags, and numbers, ranges and globs their
/// form.
const KEPT: &[u8] = b":{}/|#= ._-+*?[](>";
/// A longer value keeps nothing but its length.
const LONGEST_SHAPED: usize = 256;

/// The classes of bytes. Masking replaces each byte by one of the same class.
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

/// Masks words with a secret key, which is random and is never saved.
#[derive(Default)]
pub struct Mask(RandomState);

impl Mask {
    /// The masked words of a command that was recorded at `clock`.
    pub fn command(&self, command: RecordedCommand, clock: Span) -> Vec<Vec<u8>> {
        let numbers = Numbers {
            secret: &self.0,
            clock,
        };
        let roles = command.roles();
        let words = || roles.iter().copied().zip(command.words.iter());
        let bounds: Vec<_> = words()
            .filter(|&(role, _)| role == WordRole::OffsetBound)
            .map(|(_, word)| word)
            .collect();
        let mask = |(role, word): (WordRole, &[u8])| match role {
            // A range of one offset names that offset, which may be an id.
            WordRole::OffsetBound
                if !word.starts_with(b"-")
                    && bounds.chunks(2).any(|range| range == [word, word]) =>
            {
                numbers.offset(word)
            }
            WordRole::Keyword
            | WordRole::Count
            | WordRole::OffsetBound
            | WordRole::Ttl(_)
            | WordRole::Date(_)
            | WordRole::Wait(_) => word.into(),
            WordRole::Amount => numbers.amount(word),
            WordRole::Number => numbers.digits(word, 0),
            WordRole::Offset => numbers.offset(word),
            WordRole::StreamId => numbers.stream_id(word),
            WordRole::Longitude => numbers.longitude(word),
            WordRole::Latitude => numbers.latitude(word),
            WordRole::Floats => numbers.floats(word),
            WordRole::Value | WordRole::Secret if word.len() > LONGEST_SHAPED => {
                let mut generator = SplitMix(self.0.hash_one(word));
                word.iter()
                    .map(|_| b'a' + (generator.bits() % 26) as u8)
                    .collect()
            }
            WordRole::Key(_)
            | WordRole::Member
            | WordRole::Bound
            | WordRole::Group
            | WordRole::Name
            | WordRole::Value
            | WordRole::Secret => self.text(word),
        };
        words().map(mask).collect()
    }

    /// Masks a key, or any other text whose separators matter.
    pub fn text(&self, word: &[u8]) -> Vec<u8> {
        let mut masked = word.to_vec();
        for token in masked.split_mut(|byte| KEPT.contains(byte)) {
            self.scramble(token);
        }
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
                let byte = token[at];
                let shift = passed.finish() as usize >> 1;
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
                    .map_or(byte, |index| class[(index + shift) % class.len()]);
                passed.write_u8(byte);
            }
        }
    }
}

#[cfg(test)]
mod tests;
