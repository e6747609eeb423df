//! Rewrites the engine's messages so that they name the flags of the tool being imitated (the dialect), such as
//! redis-benchmark's `-c` for respbench's `--connections`.

use crate::error::Error;
use crate::plan::setting::SettingId;
use crate::results::Run;

/// A dialect's flags for the settings that it spells differently. Do not apply them to messages that the dialect wrote,
/// which name its flags already and may quote a flag that the user typed.
#[derive(Clone, Copy)]
pub struct Spellings(pub &'static [(SettingId, &'static str)]);

impl Spellings {
    fn of_flag(self, word: &str) -> Option<&'static str> {
        let name = word.strip_prefix("--")?;
        let (_, spelling) = self.0.iter().find(|(id, _)| id.name() == name)?;
        Some(spelling)
    }

    /// Respells each complete flag in `text`, except in double quotes, which hold a server's words, and directly after
    /// `redis-cli`, where the flag belongs to that program.
    fn in_text(self, text: &str) -> String {
        let is_in_word = |c: char| c.is_alphanumeric() || c == '-';
        let mut respelled = String::new();
        let mut rest = text;
        while let Some(first) = rest.chars().next() {
            let length = if is_in_word(first) {
                rest.find(|c| !is_in_word(c)).unwrap_or(rest.len())
            } else {
                quotation_length(rest).unwrap_or(first.len_utf8())
            };
            let (piece, after) = rest.split_at(length);
            if respelled.ends_with("redis-cli ") {
                respelled.push_str(piece);
            } else {
                respelled.push_str(self.of_flag(piece).unwrap_or(piece));
            }
            rest = after;
        }
        respelled
    }

    pub fn in_error(self, mut error: Error) -> Error {
        match &mut error {
            Error::Usage(text) | Error::Failed(text) | Error::Unreachable { cause: text, .. } => {
                *text = self.in_text(text);
            }
            Error::Interrupted | Error::BuildInterrupted(_) => {}
        }
        error
    }

    pub fn in_run(self, run: &mut Run) {
        for figures in run.all_figures_mut() {
            // Only a lost request's sample is our text. The sample of any other error is a server's reply.
            let losses = figures.errors.iter_mut().filter(|it| it.kind.is_loss());
            let texts = (figures.failure.iter_mut())
                .chain(&mut figures.notes)
                .chain([&mut figures.bottleneck.message])
                .chain(figures.warnings.iter_mut().map(|it| &mut it.message))
                .chain(figures.outages.iter_mut().map(|it| &mut it.cause))
                .chain(losses.map(|it| &mut it.sample));
            for text in texts {
                *text = self.in_text(text);
            }
        }
    }
}

/// The length of the double-quoted text with which `text` begins, quotes included, if it begins with any.
fn quotation_length(text: &str) -> Option<usize> {
    let mut characters = text.strip_prefix('"')?.chars();
    loop {
        match characters.next()? {
            '"' => return Some(text.len() - characters.as_str().len()),
            '\\' => _ = characters.next(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::setting::{DB, RATE};

    #[test]
    fn only_whole_flags_outside_quotes_are_respelled_and_only_once() {
        let spellings = Spellings(&[(RATE, "--db"), (DB, "-n")]);
        for (text, expected) in [
            ("lower --rate, or (--db).", "lower --db, or (-n)."),
            (
                "--rate-limiting, --rates, a--rate",
                "--rate-limiting, --rates, a--rate",
            ),
            (
                r#"it said "--db \" --db"; check --db"#,
                r#"it said "--db \" --db"; check -n"#,
            ),
            ("redis-cli --db, or --db", "redis-cli --db, or -n"),
            ("é \" --db", "é \" -n"),
        ] {
            assert_eq!(spellings.in_text(text), expected);
        }
    }
}
