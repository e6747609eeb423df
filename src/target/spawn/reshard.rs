//! Moves slots between the primaries of a spawned cluster: atomically where the servers can, and else key by key.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Instant;

use super::cluster::{self, cluster};
use super::error::SpawnError;
use super::fault_error::FaultError;
use super::mesh::peer_host;
use super::replication::{give_password, port_of};
use super::waiting::WaitLimit;
use crate::plan::units::plural;
use crate::plan::{Address, Target};
use crate::protocol::Value;
use crate::target::client::{Client, refuse_error};
use crate::target::watch::maintenance::migration_succeeded;
use crate::target::watch::{Fields, info_fields};
use crate::workload::placement::SLOTS;

/// How many keys one MIGRATE takes, and its timeout. Both are the defaults of `redis-cli --cluster reshard`.
const KEYS_AT_ONCE: &str = "10";
const MIGRATE_TIMEOUT_MILLIS: &str = "60000";

/// The slots that move, by the shard that gives them and the shard that takes them. Each list is in rising order.
type Moves = BTreeMap<(usize, usize), Vec<usize>>;

/// The slots that each shard holds.
pub(super) struct SlotOwners(Vec<Vec<usize>>);

impl SlotOwners {
    pub fn initial(shards: usize) -> SlotOwners {
        let of_shard = |shard| {
            cluster::slots(shard, shards)
                .map(|slot| slot as usize)
                .collect()
        };
        SlotOwners((0..shards).map(of_shard).collect())
    }

    pub fn add_empty_shard(&mut self) {
        self.0.push(Vec::new());
    }

    /// Chooses the slots to move, and counts them as moved. `count` slots go to the shard that has the fewest, from those
    /// that have the most. Without a count the shards are evened out or, if they are even, half a share is moved.
    fn reassign(&mut self, count: Option<usize>) -> Result<Moves, FaultError> {
        let shards = &mut self.0;
        let count_shards = shards.len();
        let poorest = |shards: &[Vec<usize>]| {
            (0..count_shards)
                .rev()
                .min_by_key(|&shard| shards[shard].len())
                .unwrap_or_default()
        };
        let richest = |shards: &[Vec<usize>], taker: usize| {
            let others = (0..count_shards).filter(|&shard| shard != taker);
            others
                .min_by_key(|&shard| Reverse(shards[shard].len()))
                .unwrap_or_default()
        };
        let is_even = |shards: &[Vec<usize>]| {
            let taker = poorest(shards);
            shards[richest(shards, taker)].len() <= shards[taker].len() + 1
        };
        let count = count.or(is_even(shards).then_some(SLOTS / count_shards / 2));
        let first_taker = poorest(shards);
        // A primary that gave away its last slot would become a replica.
        let givers = (0..count_shards).filter(|&shard| shard != first_taker);
        let spare = givers
            .map(|shard| shards[shard].len().saturating_sub(1))
            .sum();
        if count > Some(spare) {
            return Err(FaultError::TooFewSlots(spare));
        }
        let mut counts = BTreeMap::<(usize, usize), usize>::new();
        let mut trial = shards.clone();
        for _ in 0..count.unwrap_or(SLOTS) {
            if count.is_none() && is_even(&trial) {
                break;
            }
            let taker = count.map_or(poorest(&trial), |_| first_taker);
            let giver = richest(&trial, taker);
            let slot = trial[giver].pop();
            trial[taker].extend(slot);
            *counts.entry((giver, taker)).or_default() += 1;
        }
        // Each pair of shards moves one block of slots, so that the cluster is left with few ranges.
        let mut moves = Moves::new();
        for ((giver, taker), count) in counts {
            let kept = shards[giver].len() - count;
            let moved = shards[giver].split_off(kept);
            shards[taker].extend(&moved);
            shards[taker].sort_unstable();
            moves.insert((giver, taker), moved);
        }
        Ok(moves)
    }
}

struct Primary {
    client: Client,
    id: String,
}

/// One reshard, with a connection to the primary of each shard.
pub(super) struct Reshard<'a> {
    target: &'a Target,
    limit: &'a WaitLimit<'a>,
    primaries: Vec<Primary>,
    moved: usize,
}

impl<'a> Reshard<'a> {
    pub fn connect(
        target: &'a Target,
        addresses: &[Address],
        limit: &'a WaitLimit<'a>,
    ) -> Result<Reshard<'a>, FaultError> {
        let mut primaries = Vec::new();
        for address in addresses {
            // Valkey moves slots with the login of a replica.
            give_password(target, address, limit)?;
            let mut client = Client::connect(target, address, limit.timeout)?;
            let id = cluster(&mut client, "MYID", [])?;
            primaries.push(Primary { client, id });
        }
        Ok(Reshard {
            target,
            limit,
            primaries,
            moved: 0,
        })
    }

    /// Moves the slots, and returns a sentence that says what was done.
    pub fn run(
        mut self,
        owners: &mut SlotOwners,
        count: Option<usize>,
        mut is_by_key: bool,
    ) -> Result<String, FaultError> {
        let moves = owners.reassign(count)?;
        let wanted = moves.values().map(Vec::len).sum();
        let began = Instant::now();
        let mut move_all = || {
            for (&(giver, taker), slots) in &moves {
                is_by_key = is_by_key || !self.move_atomically(giver, taker, slots)?;
                if is_by_key {
                    slots
                        .iter()
                        .try_for_each(|&slot| self.move_by_key(giver, taker, slot))?;
                }
            }
            Ok(())
        };
        match move_all() {
            Err(FaultError::Command(SpawnError::Cancelled)) => {
                return Err(FaultError::ReshardUnfinished {
                    moved: self.moved,
                    wanted,
                    seconds: began.elapsed().as_secs_f64(),
                });
            }
            outcome => outcome?,
        }
        let mut takers: Vec<_> = moves
            .keys()
            .map(|&(_, taker)| self.primaries[taker].client.address.to_string())
            .collect();
        takers.sort_unstable();
        takers.dedup();
        let method = if is_by_key {
            "key by key"
        } else {
            "atomically"
        };
        Ok(format!(
            "{} moved to {}, {method}",
            plural(wanted as u64, "slot"),
            takers.join(" and ")
        ))
    }

    /// Moves the slots by Valkey 9's or Redis 8.4's own migration. Returns false if the servers have neither.
    fn move_atomically(
        &mut self,
        giver: usize,
        taker: usize,
        slots: &[usize],
    ) -> Result<bool, FaultError> {
        let ranges = slots.chunk_by(|a, b| a + 1 == *b);
        let ranges: Vec<_> = ranges
            .flat_map(|range| [range[0], range[range.len() - 1]])
            .map(|slot| slot.to_string())
            .collect();
        let ranges: Vec<_> = ranges.iter().map(String::as_str).collect();
        let taker_id = self.primaries[taker].id.clone();
        let export = [
            &["CLUSTER", "MIGRATESLOTS", "SLOTSRANGE"],
            &ranges[..],
            &["NODE", &taker_id],
        ]
        .concat();
        let import = [&["CLUSTER", "MIGRATION", "IMPORT"], &ranges[..]].concat();
        if self.call_if_known(giver, &export)?.is_some() {
            let first_range = format!("{}-{}", ranges[0], ranges[1]);
            let is_ours = |job: &Fields| {
                job.get("target_node") == Some(&taker_id)
                    && job
                        .get("slot_ranges")
                        .is_some_and(|listed| listed.starts_with(&first_range))
            };
            self.await_job(giver, &["CLUSTER", "GETSLOTMIGRATIONS"], &is_ours)?;
        } else if let Some(task) = self.call_if_known(taker, &import)? {
            let task = task.text().unwrap_or_default();
            self.await_job(
                taker,
                &["CLUSTER", "MIGRATION", "STATUS", "ID", &task],
                &|_| true,
            )?;
        } else {
            return Ok(false);
        }
        self.moved += slots.len();
        Ok(true)
    }

    /// Sends a command to a shard's primary. Returns `None` if the server has no such command.
    fn call_if_known(&mut self, shard: usize, words: &[&str]) -> Result<Option<Value>, FaultError> {
        let client = &mut self.primaries[shard].client;
        let reply = client.call(words)?;
        if reply
            .error()
            .is_some_and(|error| error.to_lowercase().contains("unknown subcommand"))
        {
            return Ok(None);
        }
        Ok(Some(refuse_error(
            &client.address,
            words[1].as_bytes(),
            reply,
        )?))
    }

    /// Asks for the list of migrations, which has the newest first, until ours has ended.
    fn await_job(
        &mut self,
        shard: usize,
        words: &[&str],
        is_ours: &dyn Fn(&Fields) -> bool,
    ) -> Result<(), FaultError> {
        loop {
            let jobs = self.primaries[shard].client.demand(words)?;
            let job = jobs.items().iter().map(info_fields).find(is_ours);
            let job =
                job.ok_or_else(|| FaultError::MigrationFailed("it is no longer listed".into()))?;
            match migration_succeeded(&job) {
                Some(true) => return Ok(()),
                Some(false) => {
                    let cause = job.get("message").or(job.get("last_error"));
                    return Err(FaultError::MigrationFailed(
                        cause.unwrap_or(&job["state"]).clone(),
                    ));
                }
                // A migration may take any time, so only the end of the run ends this wait.
                None => self.limit.pause(Instant::now())?,
            }
        }
    }

    /// Moves one slot in the steps that the cluster specification gives.
    fn move_by_key(&mut self, giver: usize, taker: usize, slot: usize) -> Result<(), FaultError> {
        let slot = slot.to_string();
        self.set_slot(taker, &slot, "IMPORTING", giver)?;
        self.set_slot(giver, &slot, "MIGRATING", taker)?;
        let (host, port) = (
            peer_host(self.target),
            port_of(&self.primaries[taker].client.address),
        );
        let mut migrate = vec!["MIGRATE", &host, &port, "", "0", MIGRATE_TIMEOUT_MILLIS];
        match (&self.target.user, &self.target.password) {
            (Some(user), Some(password)) => migrate.extend(["AUTH2", user, password.expose()]),
            (None, Some(password)) => migrate.extend(["AUTH", password.expose()]),
            (_, None) => {}
        }
        migrate.push("KEYS");
        let client = &mut self.primaries[giver].client;
        loop {
            self.limit.check_cancelled()?;
            let keys = client.demand(&["CLUSTER", "GETKEYSINSLOT", &slot, KEYS_AT_ONCE])?;
            if keys.items().is_empty() {
                break;
            }
            let words = migrate.iter().map(|word| word.as_bytes());
            client.demand(&Vec::from_iter(
                words.chain(keys.items().iter().filter_map(Value::bytes)),
            ))?;
        }
        // The taker must hear first, or the slot would have no owner for a moment.
        let others = (0..self.primaries.len()).filter(|&shard| shard != taker && shard != giver);
        for shard in [taker, giver].into_iter().chain(others) {
            self.set_slot(shard, &slot, "NODE", taker)?;
        }
        self.moved += 1;
        Ok(())
    }

    /// Sends CLUSTER SETSLOT to the primary of one shard, with the id of the primary of the `named` shard.
    fn set_slot(
        &mut self,
        shard: usize,
        slot: &str,
        state: &str,
        named: usize,
    ) -> Result<(), SpawnError> {
        let arguments = [slot.into(), state.into(), self.primaries[named].id.clone()];
        cluster(&mut self.primaries[shard].client, "SETSLOT", arguments).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The number of slots of each shard after a reshard of three even shards and some empty ones.
    fn after(empty: usize, count: Option<usize>) -> Result<Vec<usize>, FaultError> {
        let mut owners = SlotOwners::initial(3);
        (0..empty).for_each(|_| owners.add_empty_shard());
        let moves = owners.reassign(count)?;
        assert!(
            moves
                .values()
                .all(|slots| slots[slots.len() - 1] - slots[0] + 1 == slots.len())
        );
        let mut all = owners.0.concat();
        all.sort_unstable();
        assert_eq!(all, Vec::from_iter(0..SLOTS));
        Ok(owners.0.iter().map(Vec::len).collect())
    }

    #[test]
    fn slots_go_from_the_fullest_shards_to_the_emptiest() {
        assert_eq!(after(1, None).unwrap(), [4096; 4]);
        assert_eq!(after(5, None).unwrap(), [2048; 8]);
        assert_eq!(after(1, Some(1)).unwrap().iter().min(), Some(&1));
        assert_eq!(after(1, Some(16_381)).unwrap(), [1, 1, 1, 16_381]);
        assert!(matches!(
            after(1, Some(16_382)),
            Err(FaultError::TooFewSlots(16_381))
        ));
        assert_eq!(after(0, None).unwrap().iter().max(), Some(&(5461 + 2730)));
    }
}
