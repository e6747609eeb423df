//! Writes the nodes' lines as one log: in order of time, without secrets, and masked if that is asked for.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::{OpenOptions, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use foldhash::HashMap;

use super::inspect::Questions;
use super::mask::Mask;
use crate::plan::Span;
use crate::traffic::kinds::Kinds;
use crate::traffic::note::Note;
use crate::traffic::read::{Entry, Origin, Words, monitor};
use crate::traffic::roles::{Role, roles};
use crate::traffic::sift::Command;
use crate::traffic::survey::MOST_CLIENTS;
use crate::workload::commands::runs_script;

/// Older servers log the passwords in these.
const WITH_SECRETS: [&str; 6] = ["auth", "hello", "acl", "config", "migrate", "sentinel"];

const OWNER_ONLY: u32 = 0o600;

enum Output {
    Plain(Box<dyn Write>),
    Gzip(flate2::write::GzEncoder<Box<dyn Write>>),
    Zstd(zstd::Encoder<'static, Box<dyn Write>>),
}

impl Output {
    /// The name's ending chooses the compression. Only its owner may read the file.
    fn create(path: &Path) -> io::Result<Output> {
        let file: Box<dyn Write> = match path == Path::new("-") {
            true => Box::new(BufWriter::new(io::stdout())),
            false => {
                let file = OpenOptions::new()
                    .write(true)
                    .create(true)
                    .truncate(true)
                    .mode(OWNER_ONLY)
                    .open(path)?;
                if file.metadata()?.is_file() {
                    file.set_permissions(Permissions::from_mode(OWNER_ONLY))?;
                }
                Box::new(BufWriter::new(file))
            }
        };
        Ok(
            match path.extension().map(|ending| ending.to_ascii_lowercase()) {
                Some(ending) if ending == "gz" => Output::Gzip(flate2::write::GzEncoder::new(
                    file,
                    flate2::Compression::fast(),
                )),
                Some(ending) if ending == "zst" || ending == "zstd" => {
                    Output::Zstd(zstd::Encoder::new(file, 1)?)
                }
                _ => Output::Plain(file),
            },
        )
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Output::Plain(file) => file.write_all(bytes),
            Output::Gzip(file) => file.write_all(bytes),
            Output::Zstd(file) => file.write_all(bytes),
        }
    }

    fn finish(self) -> io::Result<()> {
        match self {
            Output::Plain(file) => file,
            Output::Gzip(file) => file.finish()?,
            Output::Zstd(file) => file.finish()?,
        }
        .flush()
    }
}

pub struct Node {
    /// What brings its times to the first node's clock, in seconds.
    pub shift: f64,
    /// A replica also logs the writes that it copies.
    pub is_replica: bool,
    /// The client whose script runs now.
    pub script_client: u64,
}

pub struct Log {
    path: PathBuf,
    /// It is made for the first line, so that a recording of nothing replaces no earlier one.
    output: Option<Output>,
    mask: Option<Mask>,
    nodes: Vec<Node>,
    kinds: Kinds,
    /// Masked clients are numbered.
    clients: HashMap<u64, u64>,
    /// Lines without their times, which wait in case another node has earlier ones.
    held: BinaryHeap<Reverse<(Span, u64, Vec<u8>)>>,
    taken: u64,
    latest: Span,
    most: u64,
    pub written: u64,
    pub questions: Questions,
}

impl Log {
    pub fn new(path: &Path, nodes: Vec<Node>, masks: bool, most: u64) -> Log {
        Log {
            path: path.into(),
            output: None,
            mask: masks.then(Mask::default),
            nodes,
            kinds: Kinds::default(),
            clients: HashMap::default(),
            held: BinaryHeap::new(),
            taken: 0,
            latest: Span::ZERO,
            most,
            written: 0,
            questions: Questions::default(),
        }
    }

    pub fn is_full(&self) -> bool {
        self.taken >= self.most
    }

    pub fn take(&mut self, node: usize, mut lines: Vec<u8>) -> Result<(), String> {
        let ends: Vec<_> = memchr::memchr_iter(b'\n', &lines).collect();
        let (mut start, mut entry) = (0, Entry::default());
        for end in ends {
            let line = std::mem::replace(&mut start, end + 1) + 1..end.saturating_sub(1);
            let text = lines.get(line.clone()).unwrap_or_default();
            let head = text.split(|&byte| byte == b'"').next().unwrap_or_default();
            let source = head[head.iter().position(|&byte| byte == b' ').unwrap_or(0)..]
                .trim_ascii_end()
                .to_vec();
            if !self.is_full() && !text.is_empty() && monitor::parse(&mut lines, line, &mut entry)?
            {
                self.add(
                    node,
                    &entry,
                    source,
                    Words {
                        bytes: &lines,
                        places: &entry.words,
                    },
                )?;
            }
        }
        Ok(())
    }

    /// `line` holds the bracket with its database and its client.
    fn add(
        &mut self,
        node: usize,
        entry: &Entry,
        mut line: Vec<u8>,
        words: Words,
    ) -> Result<(), String> {
        let id = self.kinds.identify(words)?;
        let (command, database) = (
            Command {
                kind: &self.kinds[id],
                words,
            },
            entry.database.unwrap_or(0),
        );
        let (name, own) = (command.kind.name.as_str(), &mut self.nodes[node]);
        if own.is_replica && !command.kind.only_reads() {
            return Ok(());
        }
        self.questions.follow(node, entry.client, database, command);
        let mut words: Vec<Vec<u8>> = words.iter().map(Vec::from).collect();
        if let Some(mask) = &self.mask {
            // A script is text. Its calls stand for it, as those of its client.
            if runs_script(name) || matches!(name, "script" | "function") {
                own.script_client = entry.client;
                return Ok(());
            }
            let client = if entry.origin == Origin::Script {
                own.script_client
            } else {
                entry.client
            };
            let next = self.clients.len();
            let number = if next < MOST_CLIENTS {
                *self.clients.entry(client).or_insert(next as u64)
            } else {
                self.clients.get(&client).copied().unwrap_or(client)
            };
            line = format!(
                " [{database} 10.0.0.{}:{}]",
                1 + number / 50_000 % 250,
                10_000 + number % 50_000
            )
            .into();
            words = roles(command)
                .into_iter()
                .zip(&words)
                .map(|(role, word)| mask.word(role, word))
                .collect();
        }
        let kept = 1 + usize::from(command.kind.has_subcommand);
        if WITH_SECRETS.contains(&name) && words.len() > kept {
            words.splice(kept.., [b"(redacted)".to_vec()]);
        }
        monitor::write_words(words, &mut line);
        let (time, shift) = (entry.time.unwrap_or_default(), own.shift);
        self.taken += 1;
        self.held.push(Reverse((
            time + Span::from(shift.max(0.0)) - Span::from((-shift).max(0.0)),
            self.taken,
            line,
        )));
        Ok(())
    }

    /// Writes the lines up to this time on the first node's clock.
    pub fn release(&mut self, until: Span) -> io::Result<()> {
        let mut text = Vec::new();
        while self.held.peek().is_some_and(|first| first.0.0 <= until)
            && let Some(Reverse((time, _, line))) = self.held.pop()
        {
            self.latest = self.latest.max(time);
            write!(
                text,
                "{}.{:06}",
                self.latest.whole(Span::SECOND),
                self.latest.as_nanos() / 1000 % 1_000_000
            )?;
            text.extend(line);
            self.written += 1;
        }
        self.write(&text)
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.output {
            Some(output) => output.write(bytes),
            None if bytes.is_empty() => Ok(()),
            None => self.output.insert(Output::create(&self.path)?).write(bytes),
        }
    }

    pub fn note(&mut self, note: Note) -> io::Result<()> {
        let mut line = Vec::new();
        match (note, &self.mask) {
            (
                Note::Key {
                    database,
                    key,
                    contents,
                },
                Some(mask),
            ) => Note::Key {
                database,
                key: &mask.word(Role::Key, key),
                contents,
            }
            .write(&mut line),
            (Note::Script(_), Some(_)) => {}
            (note, None) => note.write(&mut line),
        }
        self.write(&line)
    }

    pub fn finish(self) -> io::Result<()> {
        self.output.map_or(Ok(()), Output::finish)
    }
}
