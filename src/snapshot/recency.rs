//! Carries over how recently or how often each key had been used, so that a server with less memory evicts the keys
//! that it would have evicted in service. Only a server with an LRU or an LFU policy writes that into its snapshots.

use std::time::Instant;

use super::command_file::{CommandFile, CommandWriter};
use super::databases::DatabaseMap;
use super::error::ReadError;
use super::export::Export;
use super::reader::Reader;
use crate::error::{Result, failed};
use crate::protocol::parse_number;
use crate::system::Interrupt;
use crate::target::client::RawReply;
use crate::target::pipeline::{Destination, Pipeline};

/// A new key's counter of uses starts at this value.
const FIRST_COUNT: u64 = 5;
/// RESTORE is the only command that sets a key's idle time or counter.
const STAMP: &str = "\
local payload = redis.call('DUMP', KEYS[1])
local left = redis.call('PTTL', KEYS[1])
if payload and left ~= 0 then
  redis.call('RESTORE', KEYS[1], math.max(left, 0), payload, 'REPLACE', ARGV[1], ARGV[2])
end";

/// The kinds of eviction policy that go by the use of keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Policy {
    Lru,
    Lfu,
}

impl Policy {
    /// The kind of a server's `maxmemory-policy`, if it goes by use.
    pub fn of(name: &str) -> Option<Policy> {
        match name.rsplit('-').next()? {
            "lru" => Some(Policy::Lru),
            "lfu" => Some(Policy::Lfu),
            _ => None,
        }
    }

    fn setting(self) -> &'static str {
        match self {
            Policy::Lru => "allkeys-lru",
            Policy::Lfu => "allkeys-lfu",
        }
    }

    /// The figure of this policy in a reply to DEBUG OBJECT. Unlike OBJECT, that also sees a key whose date has passed.
    fn figure_in(self, description: &str) -> Option<u64> {
        let field = |name| number_named(description, name);
        match self {
            Policy::Lru => field("lru_seconds_idle"),
            // Redis shows only the raw field, whose low byte is the counter.
            Policy::Lfu => field("lfu_freq").or(field("lru").map(|raw| raw & 0xff)),
        }
    }
}

fn number_named(description: &str, name: &str) -> Option<u64> {
    let mut fields = description.split(' ');
    fields.find_map(|field| field.strip_prefix(name)?.strip_prefix(':')?.parse().ok())
}

pub struct Recency {
    policy: Policy,
    /// A command for each key: an option of RESTORE, the key, and its idle time or counter.
    figures: CommandFile,
    /// Whether the file holds a record for this policy. Without one, all its keys look alike.
    pub is_recorded: bool,
}

impl Recency {
    /// Has the export's reader load the file again under this policy, and asks it about every key.
    pub(super) fn read(export: &Export, policy: Policy, interrupt: &Interrupt) -> Result<Recency> {
        let started = Instant::now();
        let reader = match Reader::start(
            &export.file,
            &export.reader,
            Some(policy.setting()),
            interrupt,
        ) {
            Ok(reader) => reader,
            Err(ReadError::Unloadable(cause)) => {
                return Err(failed!("{} has changed: {cause}", export.file.name));
            }
            Err(ReadError::NotStarted(cause) | ReadError::Other(cause)) => return Err(cause),
        };
        let loaded = Instant::now();
        let (option, unrecorded): (&[u8], u64) = match policy {
            Policy::Lru => (b"IDLETIME", started.elapsed().as_secs() + 2),
            Policy::Lfu => (b"FREQ", FIRST_COUNT),
        };
        let mut writer = CommandWriter::new()?;
        let mut is_recorded = false;
        let mut take = |(database, key): (u32, Vec<u8>), reply: RawReply| {
            let Some(mut figure) = reply
                .value()
                .text()
                .and_then(|text| policy.figure_in(&text))
            else {
                return Ok(());
            };
            if policy == Policy::Lru {
                figure = figure.saturating_sub(loaded.elapsed().as_secs());
            }
            is_recorded |= figure > unrecorded;
            writer.write(database, &[option, &key, figure.to_string().as_bytes()])
        };
        let mut pipeline = Pipeline::connect(reader.destination(interrupt))?;
        export.for_each_key(|database, key| {
            pipeline.push(
                0,
                database,
                [b"DEBUG", &b"OBJECT"[..], key],
                (database, key.to_vec()),
            );
            pipeline.flow(0, &mut take)
        })?;
        pipeline.drain(take)?;
        Ok(Recency {
            policy,
            figures: writer.finish()?,
            is_recorded,
        })
    }

    /// Gives each key on the servers its figure. Returns false if they refused that.
    pub fn stamp(&self, destination: Destination, databases: &DatabaseMap) -> Result<bool> {
        let mut digest = String::new();
        for mut client in destination.connect_to_primaries()? {
            digest = client
                .call(&["SCRIPT", "LOAD", STAMP])?
                .text()
                .unwrap_or_default();
        }
        let started = Instant::now();
        let mut is_taken = true;
        let mut take = |(), reply: RawReply| {
            is_taken &= !reply.is_error();
            Ok(())
        };
        let mut pipeline = Pipeline::connect(destination)?;
        self.figures.for_each(|database, words| {
            let Some(database) = databases.get(database) else {
                return Ok(());
            };
            let mut figure = parse_number::<u64>(words.get(2)).unwrap_or_default();
            if self.policy == Policy::Lru {
                // The keys that were stamped first have aged since.
                figure += started.elapsed().as_secs();
            }
            let (key, figure) = (words.get(1), figure.to_string());
            let lane = pipeline.lane_of(key);
            pipeline.push(
                lane,
                database,
                [
                    b"EVALSHA",
                    digest.as_bytes(),
                    b"1",
                    key,
                    words.get(0),
                    figure.as_bytes(),
                ],
                (),
            );
            pipeline.flow(lane, &mut take)
        })?;
        pipeline.drain(take)?;
        Ok(is_taken)
    }
}
