//! Writes the nodes' lines as one log: in order of time, without secrets, and masked if that is asked for.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::{OpenOptions, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use foldhash::{HashMap, HashSet};

use super::inspect::PendingLookups;
use super::mask::Mask;
use crate::plan::{Address, Span};
use crate::traffic::error::RecordingProblem;
use crate::traffic::kinds::{CommandKinds, RecordedCommand};
use crate::traffic::note::{Note, SampledKey};
use crate::traffic::read::{Origin, RecordedWords, RecordingEntry, Stamps, monitor};
use crate::traffic::sift::digest;
use crate::traffic::survey::MAX_CLIENTS;
use crate::workload::commands::{Access, Handling, WordRole};

/// Lines wait for at most this many bytes of others to show how their server writes its times.
const MAX_UNDECIDED_BYTES: usize = 64 << 10;

const OWNER_ONLY: u32 = 0o600;

enum LogFile {
    Plain(Box<dyn Write>),
    Gzip(flate2::write::GzEncoder<Box<dyn Write>>),
    Zstd(zstd::Encoder<'static, Box<dyn Write>>),
}

impl LogFile {
    /// Creates the file, which only its owner may read. The name's ending chooses the compression.
    fn create(path: &Path) -> io::Result<LogFile> {
        let file: Box<dyn Write> = if path == Path::new("-") {
            Box::new(BufWriter::new(io::stdout()))
        } else {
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
        };
        Ok(
            match path.extension().map(|ending| ending.to_ascii_lowercase()) {
                Some(ending) if ending == "gz" => LogFile::Gzip(flate2::write::GzEncoder::new(
                    file,
                    flate2::Compression::fast(),
                )),
                Some(ending) if ending == "zst" || ending == "zstd" => {
                    LogFile::Zstd(zstd::Encoder::new(file, 1)?)
                }
                _ => LogFile::Plain(file),
            },
        )
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            LogFile::Plain(file) => file.write_all(bytes),
            LogFile::Gzip(file) => file.write_all(bytes),
            LogFile::Zstd(file) => file.write_all(bytes),
        }
    }

    fn finish(self) -> io::Result<()> {
        match self {
            LogFile::Plain(file) => file,
            LogFile::Gzip(file) => file.finish()?,
            LogFile::Zstd(file) => file.finish()?,
        }
        .flush()
    }
}

/// Where a line stands in the log: by time, and then in the order in which they were heard. A script's calls take its
/// time and number, so that no line of another node comes between them.
type LineOrder = (Span, u64, u64);

pub struct RecordedNode {
    /// The seconds to add to this node's times to bring them to the first node's clock.
    shift: f64,
    /// For a replica, how the address of its primary ends in a line. A replica also logs what it copies from there.
    primary: Option<String>,
    /// The clients that have turned out to be the link to that primary.
    links: HashSet<u64>,
    /// How the node writes its times. It is `None` until the node's lines have shown that, and they wait in
    /// `undecided` till then.
    stamps: Option<Stamps>,
    undecided: Vec<u8>,
    /// The order of the latest line that a client caused, or `None` if that line was left out.
    latest: Option<LineOrder>,
}

impl RecordedNode {
    pub fn new(shift: f64, primary: Option<&Address>) -> RecordedNode {
        RecordedNode {
            shift,
            primary: primary.map(|address| format!(":{}]", address.port().unwrap_or_default())),
            links: HashSet::default(),
            stamps: None,
            undecided: Vec::new(),
            latest: None,
        }
    }

    /// Whether a client's command is one that this node copied from its primary, whose own log has it.
    fn is_copied(&mut self, client: u64, source: &[u8], command: RecordedCommand) -> bool {
        let Some(primary) = &self.primary else {
            return false;
        };
        // Address translation may hide the primary's port, but a replica takes writes from nobody else.
        if source.ends_with(primary.as_bytes()) || command.kind.traits.access == Access::Write {
            self.links.insert(client);
        }
        self.links.contains(&client)
    }
}

pub struct Log {
    path: PathBuf,
    /// The file is created for the first line, so that a recording of nothing replaces no earlier one.
    output: Option<LogFile>,
    mask: Option<Mask>,
    nodes: Vec<RecordedNode>,
    kinds: CommandKinds,
    /// The number that stands for each client in a masked recording.
    clients: HashMap<u64, u64>,
    /// Lines without their times, which wait in case another node has earlier ones.
    held: BinaryHeap<Reverse<(LineOrder, Vec<u8>)>>,
    taken: u64,
    latest: Span,
    max_commands: u64,
    pub written: u64,
    pub questions: PendingLookups,
}

impl Log {
    pub fn new(path: &Path, nodes: Vec<RecordedNode>, masks: bool, max_commands: u64) -> Log {
        Log {
            path: path.into(),
            output: None,
            mask: masks.then(Mask::default),
            nodes,
            kinds: CommandKinds::default(),
            clients: HashMap::default(),
            held: BinaryHeap::new(),
            taken: 0,
            latest: Span::ZERO,
            max_commands,
            written: 0,
            questions: PendingLookups::default(),
        }
    }

    pub fn is_full(&self) -> bool {
        // A line that waits for its times to be understood is a command too.
        let waiting = self
            .nodes
            .iter()
            .map(|node| memchr::memchr_iter(b'\n', &node.undecided).count() as u64);
        self.taken + waiting.sum::<u64>() >= self.max_commands
    }

    pub fn take(&mut self, node: usize, lines: Vec<u8>) -> Result<(), RecordingProblem> {
        let recorded_node = &mut self.nodes[node];
        if let Some(stamps) = recorded_node.stamps {
            return self.parse(node, lines, stamps);
        }
        recorded_node.undecided.extend(lines);
        let has_waited = recorded_node.undecided.len() > MAX_UNDECIDED_BYTES;
        recorded_node.stamps =
            Stamps::of(&recorded_node.undecided).or(has_waited.then(Stamps::default));
        match recorded_node.stamps {
            Some(stamps) => {
                let lines = std::mem::take(&mut recorded_node.undecided);
                self.parse(node, lines, stamps)
            }
            None => Ok(()),
        }
    }

    /// Takes in the lines that still wait when the recording ends.
    pub fn take_undecided(&mut self) -> Result<(), RecordingProblem> {
        (0..self.nodes.len()).try_for_each(|node| {
            let lines = std::mem::take(&mut self.nodes[node].undecided);
            self.parse(node, lines, Stamps::default())
        })
    }

    fn parse(
        &mut self,
        node: usize,
        mut lines: Vec<u8>,
        stamps: Stamps,
    ) -> Result<(), RecordingProblem> {
        let ends: Vec<_> = memchr::memchr_iter(b'\n', &lines).collect();
        let mut start = 0;
        let mut entry = RecordingEntry::default();
        for end in ends {
            let line = std::mem::replace(&mut start, end + 1) + 1..end.saturating_sub(1);
            let text = lines.get(line.clone()).unwrap_or_default();
            let head = text.split(|&byte| byte == b'"').next().unwrap_or_default();
            let source = head[head.iter().position(|&byte| byte == b' ').unwrap_or(0)..]
                .trim_ascii_end()
                .to_vec();
            if !text.is_empty() && monitor::parse(&mut lines, line, stamps, &mut entry)? {
                self.add(
                    node,
                    &entry,
                    source,
                    RecordedWords {
                        bytes: &lines,
                        spans: &entry.words,
                    },
                )?;
            }
        }
        Ok(())
    }

    /// Adds one command to the lines that wait to be written. `line` begins as the bracket with the command's database
    /// and client.
    fn add(
        &mut self,
        node: usize,
        entry: &RecordingEntry,
        mut line: Vec<u8>,
        words: RecordedWords,
    ) -> Result<(), RecordingProblem> {
        let id = self.kinds.identify(words)?;
        let command = RecordedCommand {
            kind: &self.kinds[id],
            words,
        };
        let database = entry.database.unwrap_or(0);
        let recorded_node = &mut self.nodes[node];
        let order = if entry.origin == Origin::Script {
            // A script's calls are kept or left out with it.
            recorded_node
                .latest
                .map(|(time, script, _)| (time, script, self.taken + 1))
        } else {
            let time = entry.time.unwrap_or_default() + Span::from(recorded_node.shift.max(0.0))
                - Span::from((-recorded_node.shift).max(0.0));
            let is_wanted = self.taken < self.max_commands
                && !recorded_node.is_copied(entry.client, &line, command);
            recorded_node.latest = is_wanted.then_some((time, self.taken + 1, 0));
            recorded_node.latest
        };
        let Some(order) = order else { return Ok(()) };
        if command.is_sentinel_message() {
            return Ok(());
        }
        self.questions
            .note_command(node, entry.client, database, command);
        let mut words: Vec<Vec<u8>> = match &self.mask {
            Some(mask) => {
                line = match entry.origin {
                    Origin::Script => format!(" [{database} lua]"),
                    _ => format!(
                        " [{database} {}]",
                        invented_address(&mut self.clients, entry.client)
                    ),
                }
                .into();
                let Some(words) = masked_words(mask, command, order.0) else {
                    return Ok(());
                };
                words
            }
            None => words.iter().map(Vec::from).collect(),
        };
        // Older servers log passwords.
        if command.kind.handling == Handling::HasEffect
            && let Some(first) = command
                .roles()
                .iter()
                .position(|&role| role == WordRole::Secret)
        {
            words.splice(first.., [b"(redacted)".to_vec()]);
        }
        monitor::write_words(words, &mut line);
        self.taken += 1;
        self.held.push(Reverse((order, line)));
        Ok(())
    }

    /// Writes the lines up to this time on the first node's clock.
    pub fn release(&mut self, until: Span) -> io::Result<()> {
        let mut text = Vec::new();
        while self.held.peek().is_some_and(|first| first.0.0.0 <= until)
            && let Some(Reverse(((time, ..), line))) = self.held.pop()
        {
            self.latest = self.latest.max(time);
            write!(
                text,
                "{}.{:06}",
                self.latest.div_floor(Span::SECOND),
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
            None => self
                .output
                .insert(LogFile::create(&self.path)?)
                .write(bytes),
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
                key: &mask.text(key),
                contents,
            }
            .write(&mut line),
            (Note::Script(_) | Note::Library(_), Some(_)) => {}
            (Note::Sample(sampled), Some(mask)) => Note::Sample(SampledKey {
                key: mask.text(&sampled.key),
                ..sampled
            })
            .write(&mut line),
            (note @ Note::Server(_), _) | (note, None) => note.write(&mut line),
        }
        self.write(&line)
    }

    pub fn finish(self) -> io::Result<()> {
        self.output.map_or(Ok(()), LogFile::finish)
    }
}

/// Gives each client a number, and writes that as an address.
fn invented_address(numbers: &mut HashMap<u64, u64>, client: u64) -> String {
    let next = numbers.len();
    let number = if next < MAX_CLIENTS {
        *numbers.entry(client).or_insert(next as u64)
    } else {
        numbers.get(&client).copied().unwrap_or(client)
    };
    format!(
        "10.0.0.{}:{}",
        1 + number / 50_000 % 250,
        10_000 + number % 50_000
    )
}

/// A script is the user's text, so a masked recording names each only by a masked digest. A replay then lacks the
/// script, and sends its recorded calls. `None` for a command that only loads or looks for a script.
fn masked_words(mask: &Mask, command: RecordedCommand, clock: Span) -> Option<Vec<Vec<u8>>> {
    if matches!(command.kind.name.as_str(), "script" | "function") {
        return None;
    }
    let mut words = mask.command(command, clock);
    if command.kind.runs_script() && words.len() > 1 {
        (words[0], words[1]) = (b"EVALSHA".into(), digest(&words[1]));
    }
    Some(words)
}
