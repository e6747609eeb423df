//! Gives a snapshot's keys the time that they had left when it was taken.

use super::databases::DatabaseMap;
use super::export::Export;
use super::shortfall::{KeyTag, Shortfall};
use crate::error::Result;
use crate::plan::Span;
use crate::protocol::parse_number;
use crate::target::client::RawReply;
use crate::target::pipeline::{Destination, Pipeline};

/// A longer time to live than this, about thirty years, is not made longer still, since a server might refuse it.
const LONGEST_STRETCHED_MILLIS: u64 = 1 << 40;

/// Starts every time to live, `factor` times as long as it was and with `extra` added.
pub fn start_lifetimes(
    export: &Export,
    destination: Destination,
    databases: &DatabaseMap,
    (factor, extra): (u64, Span),
    shortfall: &mut Shortfall,
) -> Result<()> {
    let mut pipeline = Pipeline::connect(destination)?;
    let mut take = |(key, command): (KeyTag, &str), reply: RawReply| {
        shortfall.take_reply(key, command, &reply)
    };
    let mut digits = itoa::Buffer::new();
    export.lifetimes.for_each(|database, words| {
        let Some(target_database) = databases.get(database) else {
            return Ok(());
        };
        let mut millis = parse_number::<u64>(words.get(2)).unwrap_or_default();
        if millis < LONGEST_STRETCHED_MILLIS {
            millis = millis * factor + extra.div_floor(Span::MILLISECOND);
        }
        let millis = digits.format(millis).as_bytes();
        let stretched = words
            .iter()
            .enumerate()
            .map(|(at, word)| if at == 2 { millis } else { word });
        let key = words.get(1);
        let command = if words.is(0, "pexpire") {
            "PEXPIRE"
        } else {
            "HPEXPIRE"
        };
        let lane = pipeline.lane_of(key);
        pipeline.push(
            lane,
            target_database,
            stretched,
            (KeyTag::of(export, database, key), command),
        );
        pipeline.flow(lane, &mut take)
    })?;
    pipeline.drain(take)
}
