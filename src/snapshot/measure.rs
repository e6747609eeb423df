//! Asks the servers about every key of a snapshot that they were given: whether it is there, and its size.

use std::cmp::Reverse;

use super::databases::DatabaseMap;
use super::export::Export;
use super::shortfall::{KeyTag, Shortfall};
use crate::error::Result;
use crate::results::snapshot::PatternSize;
use crate::target::client::RawReply;
use crate::target::pipeline::{Destination, Pipeline};

/// Returns the keys and bytes of each pattern, the largest first. A key that is absent is added to `shortfall`.
pub fn measure(
    export: &Export,
    destination: Destination,
    databases: &DatabaseMap,
    shortfall: &mut Shortfall,
) -> Result<Vec<PatternSize>> {
    let has_sizes = destination.tells_memory_of_keys()?;
    let empty = |name| PatternSize {
        name,
        keys: 0,
        bytes: has_sizes.then_some(0),
    };
    let mut patterns = Vec::from_iter(export.patterns.names().into_iter().map(empty));
    let mut take = |key: KeyTag, reply: RawReply| {
        let pattern = &mut patterns[usize::from(key.pattern)];
        match reply.value().integer() {
            Some(number @ 1..) => {
                pattern.keys += 1;
                pattern.bytes = pattern.bytes.map(|bytes| bytes + number as u64);
            }
            _ => shortfall.add(key, None, || {
                "the server did not keep the key, as when it evicts".into()
            }),
        }
        Ok(())
    };

    let mut pipeline = Pipeline::connect(destination)?;
    export.for_each_key(|database, key| {
        let Some(target_database) = databases.get(database) else {
            return Ok(());
        };
        let question: &[&[u8]] = if has_sizes {
            &[b"MEMORY", b"USAGE", key, b"SAMPLES", b"0"]
        } else {
            &[b"EXISTS", key]
        };
        let lane = pipeline.lane_of(key);
        pipeline.push(
            lane,
            target_database,
            question.iter().copied(),
            KeyTag::of(export, database, key),
        );
        pipeline.flow(lane, &mut take)
    })?;
    pipeline.drain(take)?;
    patterns.retain(|pattern| pattern.keys > 0);
    patterns.sort_by_key(|pattern| Reverse((pattern.bytes, pattern.keys)));
    Ok(patterns)
}
