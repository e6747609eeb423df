//! One side of a check: its servers, once they hold the first data, and the connections to them.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashSet;

use crate::engine::{Contexts, Inputs, Session};
use crate::error::{Error, Result, failed};
use crate::generator::machine;
use crate::plan::setting::SPAWN;
use crate::plan::{Plan, Prepare, Span};
use crate::results::check::Shard;
use crate::results::labels::SIDE;
use crate::results::snapshot::LeftOut;
use crate::results::{Ledger, Observer, Run};
use crate::snapshot::{DatabaseMap, Export};
use crate::system::Interrupt;
use crate::target::databases::{Lack, lack_of};
use crate::target::pipeline::{Destination, Pipeline};
use crate::target::spawn;
use crate::target::watch::{Watch, info_fields};
use crate::traffic::{self, Player, Survey};

/// No key of a snapshot expires during a check, since it would not do so at the same moment on every side.
const EXTRA_LIFETIME: Span = Span::seconds(24 * 3600);
const SHORTEST_TIMEOUT: Span = Span::seconds(120);

pub struct PreparedSide {
    pub name: String,
    pub run: Run,
    pub contexts: Contexts,
    pub export: Option<Arc<Export>>,
    /// The ids of the snapshot's keys that did not arrive here, or not whole.
    pub incomplete_keys: HashSet<u64>,
    /// The recording's only database, if it has just one, and the database that the plan sends it to.
    only_database: Option<(u32, u32)>,
    interrupt: Interrupt,
    session: Session,
}

impl PreparedSide {
    pub fn new(
        name: &str,
        plan: &Plan,
        inputs: &Inputs,
        interrupt: &Interrupt,
        observer: &mut dyn Observer,
    ) -> Result<PreparedSide> {
        let mut run = Run::of(plan);
        run.labels.insert(SIDE.into(), name.into());
        run.total.environment = machine::describe(plan);
        let mut plan = plan.clone();
        if let Some(file) = plan.prepare.snapshot_mut() {
            file.is_repeated = false;
            file.extra_lifetime = EXTRA_LIFETIME;
        }
        // Two servers with a memory limit would evict different keys.
        if let Some(spawn) = plan
            .target
            .spawn
            .as_mut()
            .filter(|spawn| spawn::starts_redis(&spawn.command))
        {
            spawn.command += " --maxmemory 0";
        }

        let mut session = Session::new(interrupt.clone(), inputs.clone());
        // A database that a side lacks, and a script that it refuses, are findings and no reason to stop.
        let is_wanted =
            |prepare: &Prepare| !matches!(prepare, Prepare::CheckDatabases | Prepare::Scripts);
        let (contexts, findings) = session
            .set_up(&plan, &mut run, observer, &is_wanted)?
            .ok_or(Error::Interrupted)?;
        run.total.environment.server =
            Watch::new(contexts.run.servers.clone(), contexts.run.clock.clone()).facts();
        run.total.environment.local_server = contexts.run.topology().is_local();
        run.total.started_at = Some(inputs.now);
        // The findings say what did not arrive.
        run.total.warnings.clear();
        Ok(PreparedSide {
            name: name.into(),
            run,
            contexts,
            export: plan
                .snapshot()
                .and_then(|file| inputs.snapshots.known(file)),
            incomplete_keys: findings.incomplete_keys,
            only_database: traffic::only_database(&plan.group(0), &inputs.recordings)?,
            interrupt: interrupt.clone(),
            session,
        })
    }

    pub fn plan(&self) -> &Plan {
        &self.contexts.run.plan
    }

    fn player(&self) -> &Player {
        self.contexts.all[0]
            .player
            .as_ref()
            .expect("every side of a check has a recording")
    }

    pub fn survey(&self) -> &Survey {
        self.player().survey()
    }

    pub fn destination(&self) -> Destination<'_> {
        Destination {
            servers: &self.contexts.run.servers,
            places_by_tag: true,
            timeout: self.plan().timeout().max(SHORTEST_TIMEOUT).as_duration(),
            interrupt: &self.interrupt,
        }
    }

    /// The numbers of all the databases that the recording uses or that the snapshot has keys in.
    pub fn databases(&self) -> BTreeSet<u32> {
        let mut databases = self.survey().databases.clone();
        if databases.is_empty() {
            databases.insert(self.plan().target.database());
        }
        databases.extend(
            self.export
                .iter()
                .flat_map(|export| export.databases.keys()),
        );
        databases
    }

    /// What this side did not get of the snapshot.
    pub fn snapshot_gaps(&self) -> &[LeftOut] {
        self.run
            .snapshot
            .as_ref()
            .map_or(&[], |snapshot| &snapshot.left_out)
    }

    /// The version of Redis that the server says it is like.
    fn redis_version(&self) -> Result<Option<String>> {
        let info = self.destination().connect_to_primaries()?[0].call(&["INFO", "server"])?;
        Ok(info_fields(&info).remove("redis_version"))
    }

    /// Says so if this side claims an earlier major version than the baseline. No recorded command shows what comes of that.
    pub fn note_on_version(&self, baseline: &PreparedSide) -> Result<Option<String>> {
        let major = |version: &str| version.split('.').next()?.parse::<u32>().ok();
        let versions = self.redis_version()?.zip(baseline.redis_version()?);
        Ok(versions.filter(|(own, other)| major(own) < major(other)).map(|(own, other)| format!(
            "{} tells clients that it is Redis {own}, and the baseline {other}. See that no library of yours demands a later one.",
            self.name
        )))
    }

    pub fn death(&self) -> Option<String> {
        let secrets = self.plan().secrets();
        let death = self.session.death()?;
        Some(
            secrets
                .iter()
                .fold(death, |text, secret| secret.scrub(&text)),
        )
    }

    pub fn into_run(mut self, ledger: Ledger) -> Run {
        self.run.total.ledger = ledger;
        self.run
    }
}

/// What one primary of a side gets.
#[derive(Clone, Default)]
pub struct LaneShare {
    pub operations: u64,
    pub keys: u64,
    pub bytes: Option<u64>,
}

pub struct Side<'a> {
    pub prepared: &'a PreparedSide,
    /// A command's tag is the index of its operation or its key within a batch.
    pub pipeline: Pipeline<'a, usize>,
    pub databases: DatabaseMap,
    /// The recording's only database, if the application could not select it here. It is played in another.
    pub refused_database: Option<u32>,
    pub shares: Vec<LaneShare>,
    pub ledger: Ledger,
    evicted_before: Option<u64>,
}

impl<'a> Side<'a> {
    pub fn connect(prepared: &'a PreparedSide, baseline: &PreparedSide) -> Result<Side<'a>> {
        let destination = prepared.destination();
        let mut clients = destination.connect_to_primaries()?;
        for client in &mut clients {
            // A refusal shows later, when the script is run.
            for load in prepared.player().loads_of_code() {
                client.call(&load)?;
            }
        }
        let names_database = prepared.plan().groups[0]
            .replay()
            .is_some_and(|replay| replay.has_database);
        let mut refused_database = None;
        if let Some((recorded, _)) = prepared.only_database.filter(|_| !names_database)
            && lack_of(&mut clients[0], recorded)? == Some(Lack::RefusesSelect)
        {
            refused_database = Some(recorded);
        }
        let databases = DatabaseMap::of(
            baseline.databases(),
            prepared.only_database,
            &mut clients[0],
        )?;
        if let Some((database, reason)) = databases
            .left_out()
            .next()
            .filter(|_| std::ptr::eq(prepared, baseline))
        {
            return Err(failed!(
                "the baseline has no database {database}, as {reason}; put a side first that has it"
            ));
        }
        Ok(Side {
            prepared,
            pipeline: Pipeline::connect(destination)?,
            databases,
            refused_database,
            shares: vec![LaneShare::default(); clients.len()],
            ledger: Ledger::default(),
            evicted_before: destination.info_total("evicted_keys")?,
        })
    }

    pub fn is_partitioned(&self) -> bool {
        self.prepared.plan().target.layout.is_partitioned()
    }

    /// Fails if the side has evicted keys, since that explains any difference.
    pub fn refuse_evictions(&self) -> Result<()> {
        let at_first = self
            .prepared
            .run
            .snapshot
            .as_ref()
            .is_some_and(|snapshot| snapshot.evicted > 0);
        if at_first || self.prepared.destination().info_total("evicted_keys")? > self.evicted_before
        {
            return Err(failed!(
                "{} evicted keys, so its replies cannot be compared; raise its maxmemory, or use {SPAWN}",
                self.prepared.name
            ));
        }
        Ok(())
    }

    /// The operations, keys and memory that fall to each primary. The list is empty for a side with only one primary.
    pub fn shards(&self) -> Vec<Shard> {
        let topology = self.prepared.contexts.run.topology();
        let shard = |(node, share): (usize, &LaneShare)| Shard {
            side: self.prepared.name.clone(),
            address: topology.nodes[node].address.to_string(),
            operations: share.operations,
            keys: share.keys,
            bytes: share.bytes,
        };
        let shards = topology.primaries().into_iter().zip(&self.shares);
        shards
            .filter(|_| self.shares.len() > 1)
            .map(shard)
            .collect()
    }
}
