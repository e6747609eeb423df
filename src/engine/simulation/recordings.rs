//! Random MONITOR logs, each with the operations that a replay of it must send.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::MS;
use crate::workload::random::{SplitMix, below};

/// One operation of a recording.
#[derive(Debug)]
pub struct RecordedOperation {
    /// The time since the recording's first operation.
    pub at: u64,
    pub client: u64,
    /// The operation's first key, which no other operation has.
    pub key: String,
    /// The names of the commands that a server must get for the operation.
    pub commands: &'static [&'static str],
    /// Whether the operation's keys lie in different slots.
    pub is_apart: bool,
}

#[derive(Debug)]
pub struct Recording {
    pub path: PathBuf,
    pub operations: Vec<RecordedOperation>,
}

/// The lines of one operation, in which K stands for its key, and what a replay sends for them.
const FORMS: [(&[&str], &[&str]); 7] = [
    (&["INCR K"], &["INCR"]),
    (&["DECR K"], &["DECR"]),
    (&["FLUSHALL", "INCR K"], &["INCR"]),
    (
        &["MULTI", "INCR K", "DECR K", "EXEC"],
        &["MULTI", "INCR", "DECR", "EXEC"],
    ),
    (
        &["EVALSHA 00ff 1 K", "lua INCR K", "lua DECR K"],
        &["MULTI", "INCR", "DECR", "EXEC"],
    ),
    (&["CLIENT SETNAME app", "DECR K"], &["DECR"]),
    (&["DEL K elsewhere"], &["DEL"]),
];

impl Recording {
    pub fn draw(seed: u64, folder: &Path) -> Recording {
        let mut dice = SplitMix(seed);
        let mut roll = move |sides: u64| below(dice.bits(), sides);
        let (clients, longest_gap) = (1 + roll(6), [8, 30, 120][roll(3) as usize]);
        // Most recordings have no operation whose keys lie in different slots.
        let forms = &FORMS[..FORMS.len() - usize::from(roll(4) > 0)];
        let (mut text, mut operations, mut at) = (String::from("OK\n"), Vec::new(), 0);
        for number in 0..20 + roll(200) {
            let (client, (lines, commands)) =
                (roll(clients), forms[roll(forms.len() as u64) as usize]);
            let key = format!(
                "r:{}",
                (0..4)
                    .map(|digit| char::from(b'a' + (number >> (4 * digit) & 15) as u8))
                    .collect::<String>()
            );
            for line in lines {
                let (source, line) = match line.strip_prefix("lua ") {
                    Some(call) => ("lua".into(), call),
                    None => (format!("10.0.0.7:{}", 1000 + client), *line),
                };
                let words: Vec<_> = line
                    .split(' ')
                    .map(|word| format!("{:?}", if word == "K" { &key } else { word }))
                    .collect();
                let micros = at / 1000;
                writeln!(
                    text,
                    "{}.{:06} [0 {source}] {}",
                    1_700_000_000 + micros / 1_000_000,
                    micros % 1_000_000,
                    words.join(" ")
                )
                .unwrap();
            }
            operations.push(RecordedOperation {
                at,
                client,
                key,
                commands,
                is_apart: commands == ["DEL"],
            });
            at += MS + roll(longest_gap) * MS + if roll(100) == 0 { 700 * MS } else { 0 };
        }
        let path = folder.join(format!("{seed}.log"));
        std::fs::write(&path, text).unwrap();
        Recording { path, operations }
    }
}
