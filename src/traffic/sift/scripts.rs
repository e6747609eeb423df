//! What a recording holds of its scripts and functions, and whether one run of a script can be sent.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use memchr::memmem;

use super::held::Envelope;
use crate::traffic::kinds::RecordedCommand;
use crate::traffic::read::hash;
use crate::workload::commands::{self, Access, Effect, Handling, SENTINEL_CHANNEL};

/// Past these limits, further scripts are taken to be missing.
const MAX_BYTES: usize = 32 << 20;
const MAX_ENTRIES: usize = 100_000;

/// The index of a file, and a line in it.
type FileLine = (usize, u64);

/// The text of a script or of a library of functions.
#[derive(Debug, Clone)]
pub struct Code {
    pub text: Vec<u8>,
    /// The gravest effect among the commands that the text names.
    effect: Effect,
}

#[derive(Debug, Clone)]
struct Library {
    code: Code,
    /// Where the recording itself loads the library, or `None` if the library is there from the start.
    loaded_at: Option<FileLine>,
    /// Whether a replay has to load the library before it begins.
    is_noted: bool,
}

/// What a first reading found out about scripts.
#[derive(Debug, Clone, Default)]
pub struct Scripts {
    /// The scripts by their SHA-1 digests.
    bodies: BTreeMap<Vec<u8>, Code>,
    libraries: Vec<Library>,
    bytes: usize,
    /// The digests that EVALSHA names.
    called: HashSet<Vec<u8>>,
    /// The lines of the calls that the recorded server answered with NOSCRIPT.
    refused: HashSet<FileLine>,
    /// Each client's EVALSHA, while that is its latest command and the script has not been seen to run.
    unanswered: HashMap<u64, (Vec<u8>, FileLine)>,
    /// Whether the recording has a run of any script.
    pub has_runs: bool,
    /// The files that show the calls of some script, by their numbers.
    files_with_calls: HashSet<usize>,
    /// The digest of each body by a quick hash of it, since every EVAL carries its whole text.
    digests: HashMap<u64, Vec<u8>>,
}

/// The gravest effect among the commands that these words name. A script can call only those that write data.
pub fn effect_named<'a>(words: impl IntoIterator<Item = &'a [u8]>) -> Effect {
    let effect_of = |word: &[u8]| {
        if word == SENTINEL_CHANNEL {
            return Some(Effect::Replicates);
        }
        let name = str::from_utf8(word).ok().filter(|name| name.len() <= 16)?;
        let name = name.to_ascii_lowercase();
        match commands::find(&name, &[]) {
            Some(found) => (found.access == Access::Write).then_some(found.effect),
            // Only a module's command can be told from ordinary text by its name.
            None => name.contains('.').then(|| commands::effect(&name, &[])),
        }
    };
    gravest(words.into_iter().filter_map(effect_of))
}

/// Returns the effect that holds a command back in the most cases. A Sentinel's message is never sent, and what
/// reaches out is held back in more cases than what destroys.
pub fn gravest(effects: impl IntoIterator<Item = Effect>) -> Effect {
    let order = [Effect::Replicates, Effect::ReachesOut, Effect::Destroys];
    let ranks = effects
        .into_iter()
        .filter_map(|effect| order.iter().position(|&ranked| ranked == effect));
    ranks.min().map_or(Effect::Ordinary, |rank| order[rank])
}

impl Code {
    fn new(text: &[u8]) -> Code {
        Code {
            text: text.into(),
            effect: effect_of_text(text),
        }
    }
}

/// A command's name stands in a script as a quoted string of its own.
fn effect_of_text(text: &[u8]) -> Effect {
    effect_named(text.split(|byte| b"'\"[]".contains(byte)))
}

pub fn digest(body: &[u8]) -> Vec<u8> {
    sha1_smol::Sha1::from(body)
        .digest()
        .to_string()
        .into_bytes()
}

impl Scripts {
    /// Keeps a script's text if there is room, and returns its digest.
    pub fn keep_body(&mut self, body: &[u8]) -> Vec<u8> {
        if let Some(digest) = self.digests.get(&hash(body)) {
            return digest.clone();
        }
        let digest = digest(body);
        if self.has_room_for(body) {
            self.digests.insert(hash(body), digest.clone());
            self.bodies.insert(digest.clone(), Code::new(body));
        }
        digest
    }

    /// Keeps a library that `record` found on the server. If the recording loads the same code, that load stands.
    pub fn keep_noted_library(&mut self, code: &[u8]) {
        self.keep_library(code, None, true);
    }

    /// Keeps a library that the plan loads itself.
    pub fn keep_given_library(&mut self, code: &[u8]) {
        self.keep_library(code, None, false);
    }

    fn keep_library(&mut self, code: &[u8], loaded_at: Option<FileLine>, is_noted: bool) {
        if self.libraries.iter().all(|found| found.code.text != code) && self.has_room_for(code) {
            self.libraries.push(Library {
                code: Code::new(code),
                loaded_at,
                is_noted,
            });
        }
    }

    fn has_room_for(&mut self, text: &[u8]) -> bool {
        self.bytes += text.len() + 200;
        self.bytes < MAX_BYTES
    }

    /// Whether [`follow`](Self::follow) needs to see even a command that has nothing to do with scripts.
    #[inline]
    pub fn awaits_answers(&self) -> bool {
        !self.unanswered.is_empty()
    }

    /// Takes in a client's command. The log shows an EVALSHA whether or not the server had the script. It had not
    /// if the script made no call and the client then sent its text.
    #[cold]
    pub fn follow(
        &mut self,
        envelope: &Envelope,
        RecordedCommand { kind, words }: RecordedCommand,
    ) {
        let earlier = self.unanswered.remove(&envelope.client);
        let sent = match kind.title.as_str() {
            "EVAL" | "EVAL_RO" => Some(self.keep_body(words.get(1))),
            "SCRIPT LOAD" => Some(self.keep_body(words.get(2))),
            "FUNCTION LOAD" => {
                self.keep_library(
                    words.get(words.count() - 1),
                    Some(envelope.file_line),
                    false,
                );
                None
            }
            _ => None,
        };
        if let Some((digest, file_line)) = earlier
            && Some(digest) == sent
            && self.refused.len() < MAX_ENTRIES
        {
            self.refused.insert(file_line);
        }
        self.has_runs |= kind.runs_script();
        if kind.handling == Handling::RunsStoredScript {
            let digest = words.get(1).to_ascii_lowercase();
            if self.unanswered.len() < MAX_ENTRIES {
                self.unanswered
                    .insert(envelope.client, (digest.clone(), envelope.file_line));
            }
            if self.called.len() < MAX_ENTRIES {
                self.called.insert(digest);
            }
        }
    }

    /// Takes in a call that a script made.
    pub fn follow_call(&mut self, call: &Envelope) {
        self.files_with_calls.insert(call.file_line.0);
        self.unanswered.remove(&call.client);
    }

    /// Whether the file of this run shows the calls that scripts make. A filtered log may not.
    pub fn shows_calls(&self, run: &Envelope) -> bool {
        self.files_with_calls.contains(&run.file_line.0)
    }

    pub fn was_refused(&self, envelope: &Envelope) -> bool {
        self.refused.contains(&envelope.file_line)
    }

    pub fn body(&self, digest: &[u8]) -> Option<&Code> {
        self.bodies.get(&digest.to_ascii_lowercase())
    }

    /// The gravest effect that the code behind this run names. `None` if a replay does not have that code.
    pub fn effect_of_code(&self, envelope: &Envelope, run: RecordedCommand) -> Option<Effect> {
        match self.code_of(envelope, run) {
            Some(code) => Some(code.effect),
            // A script that did not fit within the limits still carries its text.
            None => (run.kind.handling == Handling::RunsScript)
                .then(|| effect_of_text(run.words.get(1))),
        }
    }

    /// The script, or the library of the function, that a command runs.
    pub fn code_of(
        &self,
        envelope: &Envelope,
        RecordedCommand { kind, words }: RecordedCommand,
    ) -> Option<&Code> {
        let named = words.get(1);
        match kind.handling {
            Handling::RunsStoredScript => self.body(named),
            Handling::RunsFunction => {
                let mut loaded = self
                    .libraries
                    .iter()
                    .filter(|library| library.loaded_at < Some(envelope.file_line));
                let registers = |library: &&Library| {
                    let text = &library.code.text;
                    let is_quote = |at: Option<usize>| {
                        at.and_then(|at| text.get(at))
                            .is_some_and(|byte| b"'\"".contains(byte))
                    };
                    memmem::find_iter(text, named)
                        .any(|at| is_quote(at.checked_sub(1)) && is_quote(Some(at + named.len())))
                };
                loaded.find(registers).map(|library| &library.code)
            }
            _ => self.bodies.get(self.digests.get(&hash(named))?),
        }
    }

    /// The digests that the recording runs and has no text for.
    pub fn missing(&self) -> BTreeSet<Vec<u8>> {
        let missing = self
            .called
            .iter()
            .filter(|digest| !self.bodies.contains_key(*digest));
        missing.cloned().collect()
    }

    /// The scripts that the recording runs by their digests.
    pub fn stored(&self) -> impl Iterator<Item = &[u8]> {
        let called = self
            .bodies
            .iter()
            .filter(|(digest, _)| self.called.contains(*digest));
        called.map(|(_, code)| &code.text[..])
    }

    /// The libraries that the recorded server had, and that nothing else loads.
    pub fn noted_libraries(&self) -> impl Iterator<Item = &[u8]> {
        let noted = self.libraries.iter().filter(|library| library.is_noted);
        noted.map(|library| &library.code.text[..])
    }
}
