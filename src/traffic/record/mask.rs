//! Hides a recording's text. Equal words stay equal, unequal ones unequal, and each keeps its length.

use std::hash::{BuildHasher, Hasher, RandomState};
use std::sync::LazyLock;

use crate::traffic::roles::Role;
use crate::workload::random::SplitMix;

/// They give keys their patterns and hash tags, and numbers, ranges and globs their form.
const KEPT: &[u8] = b":{}/|#= ._-+*?[](";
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
    pub fn word(&self, role: Role, word: &[u8]) -> Vec<u8> {
        let mut masked = word.to_vec();
        match role {
            Role::Keyword | Role::Number => {}
            Role::Value if word.len() > LONGEST_SHAPED => {
                let mut generator = SplitMix(self.0.hash_one(word));
                masked
                    .iter_mut()
                    .for_each(|byte| *byte = b'a' + (generator.bits() % 26) as u8);
            }
            _ => masked
                .split_mut(|byte| KEPT.contains(byte))
                .for_each(|token| self.scramble(token)),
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
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::protocol::parse_number;
    use crate::workload::placement::hash_tag;

    #[test]
    fn no_two_keys_meet_and_numbers_stay_numbers() {
        let mask = Mask::default();
        let masked = |text: String| mask.word(Role::Key, text.as_bytes());
        assert_eq!(
            (0..20_000)
                .map(|id| masked(format!("u:{id}")))
                .collect::<HashSet<_>>()
                .len(),
            20_000
        );
        for number in -300i64..300 {
            let text = masked(number.to_string());
            assert_eq!(
                parse_number::<i64>(&text).unwrap().to_string().into_bytes(),
                text
            );
        }
    }

    #[test]
    fn lengths_and_hash_tags_survive_and_the_text_does_not() {
        let mask = Mask::default();
        let [cart, name] = ["{customer4711}:cart", "name:{customer4711}"]
            .map(|key| mask.word(Role::Key, key.as_bytes()));
        assert_eq!((hash_tag(&cart), cart.len()), (hash_tag(&name), 19));
        assert_ne!(&cart[1..7], b"custom");
        let long = "secret ".repeat(99);
        assert_eq!(
            mask.word(Role::Value, long.as_bytes()),
            mask.word(Role::Value, long.as_bytes())
        );
        assert_ne!(
            mask.word(Role::Value, long.as_bytes()),
            Mask::default().word(Role::Value, long.as_bytes())
        );
    }
}
