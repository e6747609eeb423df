//! A password, which cannot be printed.

use std::fmt;

pub const HIDDEN: &str = "(hidden)";

/// A match of this many bytes of a password is taken to be the password, not a coincidence.
const SECRET_PREFIX_BYTES: usize = 12;

/// A password. It has no `Display` and no `Serialize`, so it cannot be printed by accident.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Secret {
        Secret(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Hides the password where it stands as a word of its own, as in a server's echo of it. An echo
    /// may be cut short, so the start of a long password is hidden too.
    pub fn scrub(&self, text: &str) -> String {
        if self.0.is_empty() {
            return text.into();
        }
        let mut scrubbed = String::new();
        let mut from = 0;
        let start = &self.0[..self.0.floor_char_boundary(SECRET_PREFIX_BYTES)];
        for (at, _) in text.match_indices(start) {
            if at < from {
                continue;
            }
            let alike = text[at..]
                .chars()
                .zip(self.0.chars())
                .take_while(|(echoed, own)| echoed == own);
            let end = at + alike.map(|(echoed, _)| echoed.len_utf8()).sum::<usize>();
            let within_word = text[..at].ends_with(char::is_alphanumeric)
                || text[end..].starts_with(char::is_alphanumeric);
            // A short password such as "e" would otherwise garble every message.
            if !within_word || end - at >= 6 {
                scrubbed.extend([&text[from..at], HIDDEN]);
                from = end;
            }
        }
        scrubbed + &text[from..]
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(HIDDEN)
    }
}

/// Whether the value of a setting, an option or a variable with this name must be kept out of every output.
pub fn names_a_secret(setting: &str) -> bool {
    let setting = setting.to_lowercase().replace('_', "-");
    ["pass", "auth", "-pwd", "api-key", "access-key"]
        .iter()
        .any(|end| setting.ends_with(end))
        || ["passw", "passphrase", "secret", "token", "credential"]
            .iter()
            .any(|word| setting.contains(word))
}
