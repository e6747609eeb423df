//! Rewrites another tool's placeholders, such as `__rand_int__`, as respbench's, and keeps every other byte literal.

use crate::plan::line::{self, Piece, Word};

/// Returns the placeholder for an id from the named key space. The id is drawn once for the operation, or for each
/// occurrence.
pub fn id(space: &str, prefixed: bool, per_occurrence: bool) -> Piece {
    Piece::Id {
        space: space.into(),
        prefixed,
        per_occurrence,
    }
}

/// Converts `bytes` to a template word, replacing each marker with its pieces.
pub fn word(mut bytes: &[u8], markers: &[(&str, Word)]) -> Word {
    let mut word = Word::new();
    while let Some(&byte) = bytes.first() {
        if let Some((marker, pieces)) = markers
            .iter()
            .find(|(text, _)| bytes.starts_with(text.as_bytes()))
        {
            word.extend_from_slice(pieces);
            bytes = &bytes[marker.len()..];
            continue;
        }
        match word.last_mut() {
            Some(Piece::Text(text)) => text.push(byte),
            _ => word.push(Piece::Text(vec![byte])),
        }
        bytes = &bytes[1..];
    }
    word
}

/// Joins template words into the text of a command.
pub fn command(words: &[Word]) -> String {
    words
        .iter()
        .map(|word| line::write_word(word))
        .collect::<Vec<_>>()
        .join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_given_markers_mean_anything() {
        let markers = [("__key__", vec![id("", true, false)])];
        let written = command(&[word(b"a ___key____ttl__\xff", &markers)]);
        let pieces = [
            Piece::Text(b"a _".into()),
            id("", true, false),
            Piece::Text(b"__ttl__\xff".into()),
        ];
        assert_eq!(line::words(&written).unwrap(), [pieces]);
    }
}
