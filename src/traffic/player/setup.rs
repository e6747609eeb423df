//! What the thread that reads a recording needs to know, and how it encodes one operation for the target.

use std::sync::{Arc, Mutex};

use super::refill::Refills;
use crate::plan::{Layout, Plan, Protocol, Replay};
use crate::results::replay::SkipReason;
use crate::traffic::encode;
use crate::traffic::feed::{Chunk, Encoded, Fate};
use crate::traffic::kinds::RecordedCommand;
use crate::traffic::patterns::NO_KEY;
use crate::traffic::prefill::Created;
use crate::traffic::survey::{CommandPosition, Survey};
use crate::workload::placement::{hash_tag, slot};

pub struct ReplaySetup {
    /// The plan in which the replaying group runs alone.
    pub plan: Plan,
    pub replay: Replay,
    pub survey: Arc<Survey>,
    /// For each kind of command, the index of the program's operation that counts it in each [`CommandPosition`].
    pub operations: Vec<[Option<u16>; 3]>,
    /// Whether every command goes to the target's database, whichever database it was recorded in.
    pub moves_database: bool,
    /// The keys that were written, if the plan is a prefill.
    pub created: Mutex<Created>,
    /// This is set if the replay stores keys again after its misses.
    pub refills: Option<Refills>,
}

impl ReplaySetup {
    /// The database to which a command is sent.
    #[inline]
    pub fn database_of(&self, recorded: Option<u32>, target_database: u32) -> u32 {
        match recorded {
            Some(database) if !self.moves_database => database,
            _ => target_database,
        }
    }

    /// The index of the program's operation for a kind of command. Returns `None` if the survey saw no such command.
    #[inline]
    pub fn operation(&self, kind: u16, position: CommandPosition) -> Option<u16> {
        self.operations.get(usize::from(kind))?[position as usize]
    }
}

/// Whether the keys of an operation lie in different slots of a cluster, or may lie on different shards.
pub fn are_keys_apart(commands: &[RecordedCommand], layout: &Layout) -> bool {
    let mut keys = commands.iter().flat_map(|command| command.keys());
    keys.next().is_some_and(|first| {
        keys.any(|key| match layout {
            Layout::Cluster => slot(key) != slot(first),
            _ => hash_tag(key) != hash_tag(first),
        })
    })
}

/// Appends to the chunk an operation that cannot be sent, and so has no bytes.
#[cold]
pub fn append_failure(
    setup: &ReplaySetup,
    head: Encoded,
    commands: &[RecordedCommand],
    reason: SkipReason,
    chunk: &mut Chunk,
) {
    let first_key = commands.iter().flat_map(|command| command.keys()).next();
    for (step, command) in commands.iter().enumerate() {
        chunk.commands.push(Encoded {
            operation: setup
                .operation(command.kind.id, CommandPosition::of(step, head.form))
                .unwrap_or_default(),
            kind: command.kind.id,
            pattern: first_key.map_or(NO_KEY, |key| setup.survey.patterns.find(key)),
            fate: Fate::Fails(reason),
            ..head
        });
    }
}

/// Encodes an operation and appends it to the chunk. `head` holds the fields that its commands share. If the target's
/// protocol lacks one of the commands, those before it stay in the chunk.
#[inline(always)]
pub fn append(
    setup: &ReplaySetup,
    mut head: Encoded,
    commands: &[RecordedCommand],
    chunk: &mut Chunk,
) -> Result<(), SkipReason> {
    let start = chunk.bytes.len();
    let first = chunk.commands.len();
    let ttl_factor = setup.plan.groups[0].data.ttl_factor;
    for (step, &command) in commands.iter().enumerate() {
        let RecordedCommand { kind, mut words } = command;
        let stretched;
        if ttl_factor > 1
            && let Some(longer) = command.with_stretched_ttl(ttl_factor)
        {
            stretched = longer;
            words = stretched.words();
        }
        let key_at = if head.key.1 == 0 {
            kind.first_key(words)
        } else {
            None
        };
        let before = chunk.bytes.len();
        let key_start = match setup.plan.target.protocol {
            Protocol::Memcache => encode::memcache(&kind.name, words, &mut chunk.bytes)
                .ok_or(SkipReason::NotInMemcached)?,
            _ => encode::resp(words, key_at.unwrap_or(0), &mut chunk.bytes),
        };
        if let Some(key) = key_at.map(|at| words.get(at)) {
            head.key = (
                (key_start - start) as u32,
                (key_start - start + key.len()) as u32,
            );
            head.pattern = setup.survey.patterns.find(key);
            if step > 0 {
                chunk.commands[first].key = head.key;
                chunk.commands[first].pattern = head.pattern;
            }
        }
        let operation = setup
            .operation(kind.id, CommandPosition::of(step, head.form))
            .unwrap_or_default();
        let asked = if step == 0 { kind.asked(words) } else { 0 };
        chunk.commands.push(Encoded {
            operation,
            asked,
            bytes: (chunk.bytes.len() - before) as u32,
            ..head
        });
    }
    Ok(())
}
