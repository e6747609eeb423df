//! Sends a snapshot's data to a target as commands. The keys' times to live come later.

use std::cell::RefCell;

use super::databases::DatabaseMap;
use super::export::{Export, Exported, Statement};
use super::shortfall::{KeyTag, Shortfall};
use crate::error::Result;
use crate::target::client::RawReply;
use crate::target::pipeline::{Destination, Pipeline};
use crate::traffic::Date;
use crate::workload::commands::Property;

/// Loads all the data, and returns what the servers refused. They must hold none of its keys.
pub fn load(
    export: &Export,
    destination: Destination,
    databases: &DatabaseMap,
) -> Result<Shortfall> {
    send(export, destination, databases, &|_| true, true)
}

/// Loads again the keys that `is_chosen` picks, in place of whatever they hold now. Returns how many they were.
pub fn load_again(
    export: &Export,
    destination: Destination,
    databases: &DatabaseMap,
    is_chosen: &dyn Fn(&[u8]) -> bool,
) -> Result<u64> {
    let mut pipeline = Pipeline::connect(destination)?;
    let mut count = 0;
    export.for_each_key(|database, key| {
        let Some(database) = databases.get(database).filter(|_| is_chosen(key)) else {
            return Ok(());
        };
        count += 1;
        let lane = pipeline.lane_of(key);
        pipeline.push(lane, database, [b"DEL", key], ());
        pipeline.flow(lane, |_, _| Ok(()))
    })?;
    pipeline.drain(|_, _| Ok(()))?;
    if count > 0 {
        send(export, destination, databases, is_chosen, false)?;
    }
    Ok(count)
}

fn send(
    export: &Export,
    destination: Destination,
    databases: &DatabaseMap,
    is_chosen: &dyn Fn(&[u8]) -> bool,
    loads_libraries: bool,
) -> Result<Shortfall> {
    let mut pipeline = Pipeline::connect(destination)?;
    let mut shortfall = Shortfall::default();
    // For each kind of command by its id: its title, and whether it hands a stream's entry to a consumer.
    let kinds = RefCell::new(Vec::<(String, bool)>::new());
    let mut take = |(key, kind): (KeyTag, u16), reply: RawReply| {
        let (title, is_claim) = &kinds.borrow()[usize::from(kind)];
        if *is_claim && !reply.is_error() && reply.reply.values() == 0 {
            shortfall.add(key, Some(title), || {
                "a pending entry had been deleted from its stream".into()
            });
        }
        shortfall.take_reply(key, title, &reply)
    };

    export.for_each_command(
        |Exported {
             database,
             key,
             command,
             statement,
         }| {
            let (kind, words) = (command.kind, command.words);
            if kinds.borrow().len() == usize::from(kind.id) {
                kinds
                    .borrow_mut()
                    .push((kind.title.clone(), kind.has(Property::DatesDelivery)));
            }
            if let Statement::Library = statement {
                let code = words.get(words.count() - 1);
                for lane in (0..pipeline.lanes()).filter(|_| loads_libraries) {
                    let tag = KeyTag::of_library(lane);
                    let database = destination.servers.target.database();
                    pipeline.push(
                        lane,
                        database,
                        [b"FUNCTION", &b"LOAD"[..], b"REPLACE", code],
                        (tag, kind.id),
                    );
                }
                return Ok(());
            }
            let Some(target_database) = databases.get(database).filter(|_| is_chosen(key)) else {
                return Ok(());
            };
            let lane = pipeline.lane_of(key);
            let tag = (KeyTag::of(export, database, key), kind.id);
            match statement {
                Statement::KeyExpiry(0) => pipeline.push(lane, target_database, [b"DEL", key], tag),
                Statement::FieldExpiry {
                    field, millis: 0, ..
                } => pipeline.push(lane, target_database, [b"HDEL", key, field], tag),
                Statement::FieldExpiry {
                    field,
                    value: Some(value),
                    ..
                } => pipeline.push(lane, target_database, [b"HSET", key, field, value], tag),
                Statement::Library | Statement::KeyExpiry(_) | Statement::FieldExpiry { .. } => {}
                // A pending entry of a stream has waited for as long as it had when the snapshot was taken.
                Statement::Data => match Date::of(command)
                    .and_then(|date| date.as_time_left(command, export.clock))
                {
                    Some(undated) => {
                        pipeline.push(lane, target_database, undated.words().iter(), tag)
                    }
                    None => pipeline.push(lane, target_database, words.iter(), tag),
                },
            }
            pipeline.flow(lane, &mut take)
        },
    )?;
    pipeline.drain(&mut take)?;
    Ok(shortfall)
}
