//! Quotes the end of what a program that respbench started has printed.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use crate::results::figures::LOG_FOLLOWS;

const LOG_LINES: usize = 15;

/// The last lines of a log, worded to follow a message.
pub fn tail(path: &Path) -> String {
    let mut bytes = Vec::new();
    if let Ok(mut log) = File::open(path) {
        // Fails on a shorter log, which is then read whole.
        let _ = log.seek(SeekFrom::End(-4096));
        let _ = log.take(4096).read_to_end(&mut bytes);
    }
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text
        .lines()
        .filter(|line| !line.trim().is_empty())
        .collect();
    if lines.is_empty() {
        return "; it printed nothing".into();
    }
    let tail = lines[lines.len().saturating_sub(LOG_LINES)..].iter();
    tail.fold(LOG_FOLLOWS.into(), |all, line| {
        all + "\n    " + &line.replace(char::is_control, " ")
    })
}
