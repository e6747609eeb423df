//! Gives the servers the data of a plan's snapshot. That takes three steps, between which the other preparations come.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use super::{Preparation, SLOW_STEP_TIMEOUT};
use crate::analysis;
use crate::error::{Result, usage};
use crate::plan::setting::{FLUSH, SNAPSHOT};
use crate::plan::units::plural;
use crate::plan::{Address, Plan, SnapshotFile};
use crate::results::Phase;
use crate::results::progress::announce;
use crate::results::snapshot::SnapshotResult;
use crate::snapshot::{self, DatabaseMap, Export, HeldSettings, Policy, ServerCopy, Shortfall};
use crate::target::client::Client;
use crate::target::pipeline::Destination;
use crate::target::watch::setting;
use crate::traffic;
use crate::workload::prefill::Prefill;

/// A snapshot that the servers hold, and that no run has changed.
pub struct LoadedSnapshot {
    file: SnapshotFile,
    addresses: Vec<Address>,
    export: Arc<Export>,
    databases: DatabaseMap,
    result: SnapshotResult,
    shortfall: Shortfall,
    /// The settings that are held back. They are gone once the snapshot is released.
    held: Option<HeldSettings>,
    /// Whether the servers evicted keys without knowing which had been used.
    has_evicted_blindly: bool,
}

impl LoadedSnapshot {
    /// Whether this is the plan's snapshot.
    pub fn is_of(&self, plan: &Plan) -> bool {
        plan.snapshot() == Some(&self.file)
            && (plan.target.is_private() || plan.target.addresses == self.addresses)
    }

    /// Whether nothing has been done with the servers since they were given the data.
    pub fn is_untouched(&self) -> bool {
        self.held.is_some()
    }

    pub fn has_expiring_keys(&self) -> bool {
        self.export.shortest_lifetime.is_some()
    }
}

/// Whether a server would save over this file.
fn saves_to(client: &mut Client, file: &Path) -> Result<bool> {
    let (Some(folder), Some(name)) = (setting(client, "dir")?, setting(client, "dbfilename")?)
    else {
        return Ok(false);
    };
    let own = Path::new(&folder).join(name).canonicalize();
    Ok(client.endpoint.is_local()
        && own.is_ok_and(|own| file.canonicalize().is_ok_and(|file| file == own)))
}

impl<'a> Preparation<'a> {
    pub(super) fn destination(&self) -> Destination<'a> {
        let run = &self.contexts.run;
        Destination {
            servers: &run.servers,
            places_by_tag: run.needs_tags,
            timeout: run.plan.timeout().max(SLOW_STEP_TIMEOUT).as_duration(),
            interrupt: self.interrupt,
        }
    }

    /// The plan's snapshot as the servers hold it, if they do.
    pub(super) fn loaded_snapshot(&self) -> Option<&LoadedSnapshot> {
        self.contents
            .snapshot
            .as_ref()
            .filter(|loaded| loaded.is_of(self.plan()))
    }

    pub(super) fn read_snapshot(&mut self) -> Result<()> {
        let Some(file) = self.plan().snapshot() else {
            return Ok(());
        };
        announce(self.plan(), Phase::Snapshot, self.observer);
        for mut client in self.destination().connect_to_primaries()? {
            if saves_to(&mut client, &file.path)? {
                return Err(usage!(
                    "{} saves its own data to {}, and would overwrite it; give {SNAPSHOT} a copy",
                    client.address,
                    file.path.display()
                ));
            }
        }
        self.inputs.snapshots.export(file, self.interrupt).map(drop)
    }

    pub(super) fn load_snapshot(&mut self, file: &SnapshotFile) -> Result<()> {
        if self.loaded_snapshot().is_some() {
            return Ok(());
        }
        self.contents.prefills.clear();
        let (plan, destination, snapshots) =
            (self.plan(), self.destination(), &self.inputs.snapshots);
        let export = snapshots.export(file, self.interrupt)?;
        let databases = self.map_databases(&export)?;
        self.empty_databases(&databases)?;
        let held = match self.spawned {
            Some(_) => HeldSettings::hold(destination)?,
            None => HeldSettings::default(),
        };

        let (mut result, shortfall) = match self.spawned.zip(snapshots.copy_for(plan, &databases)) {
            Some((spawned, copy)) => {
                let began = Instant::now();
                copy.restore(spawned, destination)?;
                let seconds = began.elapsed().as_secs_f64();
                (
                    SnapshotResult {
                        from_copy: true,
                        seconds,
                        ..copy.result.clone()
                    },
                    copy.shortfall.clone(),
                )
            }
            None => self.load_by_commands(&export, &databases)?,
        };
        result.memory_bytes = destination.info_total("used_memory")?;
        self.contents.snapshot = Some(LoadedSnapshot {
            file: file.clone(),
            addresses: plan.target.addresses.clone(),
            export,
            databases,
            has_evicted_blindly: result.evicted > 0,
            result,
            shortfall,
            held: Some(held),
        });
        Ok(())
    }

    fn map_databases(&self, export: &Export) -> Result<DatabaseMap> {
        let plan = self.plan();
        let mut of_replays = Vec::new();
        for group in plan.group_plans().filter(|group| group.replay().is_some()) {
            of_replays.push(traffic::only_database(&group, &self.inputs.recordings)?);
        }
        of_replays.dedup();
        let main = match (&of_replays[..], export.databases.keys().next()) {
            ([only], _) => *only,
            // The only database of a snapshot goes where the load will look for it.
            ([], Some(&only)) if export.databases.len() == 1 && !plan.has_named_groups() => {
                Some((only, plan.target.database()))
            }
            _ => None,
        };
        let client = &mut self.destination().connect_to_primaries()?[0];
        DatabaseMap::of(export.databases.keys().copied(), main, client)
    }

    /// Flushes the databases that the snapshot goes to, if the plan allows that. Otherwise they must be empty, or lists and
    /// streams would get their elements twice.
    fn empty_databases(&self, databases: &DatabaseMap) -> Result<()> {
        for mut client in self.destination().connect_to_primaries()? {
            let mut selected = self.plan().target.database();
            for database in databases.used() {
                if std::mem::replace(&mut selected, database) != database {
                    client.demand(&["SELECT", &database.to_string()])?;
                }
                if self.plan().flushes() {
                    client.demand(&["FLUSHDB"])?;
                } else if client
                    .call(&["RANDOMKEY"])?
                    .bytes()
                    .is_some_and(|key| !key.is_empty())
                {
                    return Err(usage!(
                        "the spawned server found data of its own; give it --dir {{dir}} for an empty folder, or add {FLUSH} \
                         to delete that data"
                    ));
                }
            }
        }
        Ok(())
    }

    fn load_by_commands(
        &self,
        export: &Export,
        databases: &DatabaseMap,
    ) -> Result<(SnapshotResult, Shortfall)> {
        let (plan, destination, snapshots) =
            (self.plan(), self.destination(), &self.inputs.snapshots);
        let client = &mut destination.connect_to_primaries()?[0];
        let (loads_file, cannot_load_because) =
            snapshots.loads_file(export, plan, client, self.interrupt)?;
        let evicted_before = self.evicted_keys()?;
        let began = Instant::now();
        let mut shortfall = snapshot::load(export, destination, databases)?;
        let seconds = began.elapsed().as_secs_f64();
        let patterns = snapshot::measure(export, destination, databases, &mut shortfall)?;
        let result = SnapshotResult {
            keys: patterns.iter().map(|pattern| pattern.keys).sum(),
            patterns,
            libraries: export.libraries,
            written_by: export.written_by(),
            taken_at: export.taken_at().map(|time| time.as_seconds()),
            loads_file,
            cannot_load_because,
            evicted: self.evicted_keys()?.saturating_sub(evicted_before),
            seconds,
            ..SnapshotResult::default()
        };
        if let Some(spawned) = self.spawned
            && let Some(copy) =
                ServerCopy::make(plan, spawned, destination, databases, (&result, &shortfall))?
        {
            snapshots.keep_copy(copy);
        }
        Ok((result, shortfall))
    }

    fn evicted_keys(&self) -> Result<u64> {
        Ok(self.destination().info_total("evicted_keys")?.unwrap_or(0))
    }

    /// The sorted ids of the snapshot's keys, which the prefill of a replay leaves alone.
    pub(super) fn snapshot_keys(&self) -> Result<Arc<Vec<u64>>> {
        self.loaded_snapshot()
            .map_or(Ok(Arc::default()), |loaded| loaded.export.key_ids())
    }

    /// Gives back their contents to the snapshot's keys that these prefills of templates may have written over.
    pub(super) fn undo_overwrites(&mut self, prefills: &[Prefill]) -> Result<()> {
        let of_templates = prefills.iter().filter(|prefill| !prefill.plan.has_replay());
        let prefixes = Vec::from_iter(of_templates.map(Prefill::key_prefix));
        let Some(loaded) = self.loaded_snapshot().filter(|_| !prefixes.is_empty()) else {
            return Ok(());
        };
        let may_be_written = |key: &[u8]| prefixes.iter().any(|prefix| key.starts_with(prefix));
        let count = snapshot::load_again(
            &loaded.export,
            self.destination(),
            &loaded.databases,
            &may_be_written,
        )?;
        if count > 0 {
            self.note(format!(
                "Then {} with the same prefix got the snapshot's contents back.",
                plural(count, "key")
            ));
        }
        Ok(())
    }

    pub(super) fn release_snapshot(&mut self) -> Result<()> {
        let Some(mut loaded) = self.contents.snapshot.take() else {
            return Ok(());
        };
        if let Some(held) = loaded.held.take() {
            let destination = self.destination();
            let stretch = (
                self.plan().groups[0].data.ttl_factor,
                loaded.file.extra_lifetime,
            );
            snapshot::start_lifetimes(
                &loaded.export,
                destination,
                &loaded.databases,
                stretch,
                &mut loaded.shortfall,
            )?;
            let knows_use = !held.has_memory_limit() || self.stamp_recency(&loaded)?;
            let evicted_before = self.evicted_keys()?;
            held.release(destination)?;
            let evicted = self.evicted_keys()?.saturating_sub(evicted_before);
            loaded.has_evicted_blindly |= evicted > 0 && !knows_use;
            loaded.result.evicted += evicted;
            loaded.result.left_out = loaded.shortfall.list(&loaded.export, &loaded.databases);
        }
        let warnings = analysis::snapshot_warnings(
            &loaded.result,
            loaded.has_evicted_blindly,
            self.spawned.is_some(),
        );
        self.run.total.warnings.extend(warnings);
        self.run.snapshot = Some(loaded.result.clone());
        self.findings
            .incomplete_keys
            .clone_from(&loaded.shortfall.keys);
        self.contents.snapshot = Some(loaded);
        Ok(())
    }

    /// Tells the servers how each key had been used, if their policy goes by that. Returns false if they would have to
    /// know and cannot be told.
    fn stamp_recency(&self, loaded: &LoadedSnapshot) -> Result<bool> {
        let destination = self.destination();
        let name = setting(
            &mut destination.connect_to_primaries()?[0],
            "maxmemory-policy",
        )?;
        let Some(policy) = name.as_deref().and_then(Policy::of) else {
            return Ok(true);
        };
        let recency = self
            .inputs
            .snapshots
            .recency(&loaded.export, policy, self.interrupt)?;
        Ok(recency.stamp(destination, &loaded.databases)? && recency.is_recorded)
    }
}
