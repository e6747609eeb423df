//! A password, which cannot be printed.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

pub const HIDDEN: &str = "(hidden)";

/// A match of this many bytes of a password is taken to be the password, not a coincidence.
const SECRET_PREFIX_BYTES: usize = 12;

/// A password. It has no `Display` and no `Serialize`, so it cannot be printed by accident.
#[derive(Clone)]
pub struct Secret {
    text: String,
    file: Option<Arc<PasswordFile>>,
}

/// A file whose password may be replaced during a run, as a token is before it expires.
struct PasswordFile {
    path: PathBuf,
    /// The later passwords that the file has been seen to hold, the latest last.
    renewals: Mutex<Vec<Secret>>,
}

impl PartialEq for Secret {
    fn eq(&self, other: &Secret) -> bool {
        self.text == other.text
    }
}

impl Secret {
    pub fn new(text: impl Into<String>) -> Secret {
        Secret {
            text: text.into(),
            file: None,
        }
    }

    /// Notes that the password came from this file, which can be read again for a new one.
    pub fn renewed_in(self, path: PathBuf) -> Secret {
        let renewals = Mutex::default();
        Secret {
            file: Some(Arc::new(PasswordFile { path, renewals })),
            ..self
        }
    }

    /// The password as it was first given.
    pub fn expose(&self) -> &str {
        &self.text
    }

    /// The password to log in with now. `read` reads its file, if it has one. If that fails, as it may while the
    /// file is being replaced, the latest password stands.
    pub fn current(&self, read: impl FnOnce(&Path) -> Option<Secret>) -> Secret {
        let Some(file) = &self.file else {
            return self.clone();
        };
        let found = read(&file.path);
        let mut renewals = file.renewals.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(found) = found
            && found != *renewals.last().unwrap_or(self)
        {
            renewals.push(found);
        }
        renewals.last().unwrap_or(self).clone()
    }

    /// Hides the password, and any that has replaced it in its file.
    pub fn scrub(&self, text: &str) -> String {
        let mut scrubbed = self.scrub_text(text);
        if let Some(file) = &self.file {
            for renewal in &*file.renewals.lock().unwrap_or_else(PoisonError::into_inner) {
                scrubbed = renewal.scrub_text(&scrubbed);
            }
        }
        scrubbed
    }

    /// Hides the password where it stands as a word of its own, as in a server's echo of it. An echo
    /// may be cut short, so the start of a long password is hidden too.
    fn scrub_text(&self, text: &str) -> String {
        if self.text.is_empty() {
            return text.into();
        }
        let mut scrubbed = String::new();
        let mut from = 0;
        let start = &self.text[..self.text.floor_char_boundary(SECRET_PREFIX_BYTES)];
        for (at, _) in text.match_indices(start) {
            if at < from {
                continue;
            }
            let alike = text[at..]
                .chars()
                .zip(self.text.chars())
                .take_while(|(echoed, actual)| echoed == actual);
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
