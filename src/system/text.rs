//! Turns the bytes of a user's file into text.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line} is not {encoding}")]
pub struct NotText {
    line: usize,
    encoding: &'static str,
}

/// Recognises UTF-16 without a byte order mark, by the zero byte in an ASCII first character.
pub fn unmarked_utf16(start: &[u8]) -> Option<&'static Encoding> {
    match start {
        [1..=0x7f, 0, ..] => Some(UTF_16LE),
        [0, 1..=0x7f, ..] => Some(UTF_16BE),
        _ => None,
    }
}

/// Reads UTF-8 or UTF-16, with or without a byte order mark.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    // A byte order mark overrides the encoding that is guessed here.
    let (text, encoding, is_malformed) = unmarked_utf16(bytes).unwrap_or(UTF_8).decode(bytes);
    if is_malformed {
        let readable = text
            .split(char::REPLACEMENT_CHARACTER)
            .next()
            .unwrap_or_default();
        return Err(NotText {
            line: readable.split('\n').count(),
            encoding: encoding.name(),
        });
    }
    Ok(text.trim_start_matches('\u{feff}').into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damage_is_named_by_line_and_encoding() {
        assert_eq!(
            decode(b"a\n\xe9"),
            Err(NotText {
                line: 2,
                encoding: "UTF-8"
            })
        );
        assert_eq!(
            decode(b"\xff\xfea\0b"),
            Err(NotText {
                line: 1,
                encoding: "UTF-16LE"
            })
        );
    }
}
