//! Moves slots between the primaries of a spawned cluster: atomically where the servers can, and else key by key.

use std::time::Instant;

use super::cluster::cluster;
use super::error::SpawnError;
use super::fault_error::FaultError;
use super::mesh::peer_host;
use super::replication::{give_password, port_of};
use super::waiting::WaitLimit;
use crate::plan::slots::SlotOwners;
use crate::plan::units::plural;
use crate::plan::{Address, Target};
use crate::protocol::Value;
use crate::target::client::{Client, refuse_error};
use crate::target::watch::maintenance::migration_succeeded;
use crate::target::watch::{Fields, info_fields};

/// How many keys one MIGRATE takes, and its timeout. Both are the defaults of `redis-cli --cluster reshard`.
const KEYS_AT_ONCE: &str = "10";
const MIGRATE_TIMEOUT_MILLIS: &str = "60000";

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
