//! Brings a server into the state that a benchmark specification asks for.

use std::collections::BTreeSet;

use super::{NotMeasurable, Preparation, SLOW_STEP_TIMEOUT};
use crate::engine::side_commands::{SideCommands, Words};
use crate::error::{Result, failed};
use crate::plan::units::{grouped, plural};
use crate::plan::{Group, Plan, Preload, Prepare, line};
use crate::results::{Code, Warning};
use crate::system::memory;
use crate::target::client::Client;
use crate::target::watch::setting;

/// Why a plan's specification cannot run on this machine, as far as is known before any server is started.
pub fn obstacle(plan: &Plan) -> Option<String> {
    let specification = plan.specification.as_ref()?;
    if specification.obstacle.is_some() {
        return specification.obstacle.clone();
    }
    let copies = 1 + u64::from(plan.target.spawn.as_ref()?.replicas);
    let needed = specification.memory.saturating_mul(copies);
    let free = memory::free()?;
    (needed > free).then(|| {
        format!(
            "it asks for {} GiB of memory, and {} are free",
            needed.div_ceil(1 << 30),
            free >> 30
        )
    })
}

impl Preparation<'_> {
    fn connect_patiently(&self, node: usize) -> Result<Client> {
        let timeout = self.plan().timeout().max(SLOW_STEP_TIMEOUT);
        SideCommands::of_run(self.contexts).connect(node, timeout.as_duration())
    }

    pub(super) fn require_commands(&self) -> Result<Option<NotMeasurable>> {
        let sent_by = |group: &Group| {
            Vec::from_iter(group.steps().map(|step| line::command_name(&step.send)))
        };
        let mut names: BTreeSet<_> = self.plan().groups.iter().flat_map(sent_by).collect();
        for prepare in self.plan().prepare.iter() {
            match prepare {
                Prepare::Preload(preload) => names.extend(sent_by(&Group::from(&**preload))),
                Prepare::InitCommands(commands) => {
                    for words in commands.iter() {
                        names.insert(String::from_utf8_lossy(&words[0]).to_uppercase());
                    }
                }
                _ => {}
            }
        }
        let mut client = self.connect_patiently(self.contexts.run.topology().primaries()[0])?;
        for name in names {
            if matches!(client.call(&["COMMAND", "INFO", &name])?.items(), [entry] if entry.items().is_empty())
            {
                return Ok(Some(NotMeasurable::Skipped(format!(
                    "the server has no command {name}"
                ))));
            }
        }
        Ok(None)
    }

    /// Applies the settings to a server that we spawned. For any other server, it only warns of the settings that
    /// differ.
    pub(super) fn configure(
        &mut self,
        settings: &[(String, String)],
    ) -> Result<Option<NotMeasurable>> {
        let mut differing = BTreeSet::new();
        for node in self.contexts.run.topology().members() {
            let mut client = self.connect_patiently(node)?;
            for (name, value) in settings {
                if self.spawned.is_none() {
                    if setting(&mut client, name)?.as_ref() != Some(value) {
                        differing.insert(format!("{name} '{value}'"));
                    }
                    continue;
                }
                // Every specification turns snapshots off, and some servers have none.
                let is_needed = name != "save" || !value.is_empty();
                if let Some(error) = client.call(&["CONFIG", "SET", name, value])?.error()
                    && is_needed
                {
                    let reason = format!("the server does not take the setting {name} ({error})");
                    return Ok(Some(NotMeasurable::Skipped(reason)));
                }
            }
        }
        if !differing.is_empty() {
            let message = format!(
                "The specification asks for {}, which the server does not show. Only a spawned server's settings are changed.",
                Vec::from_iter(differing).join(", ")
            );
            let warning = Warning::new(Code::OtherSettings, message);
            self.run.total.warnings.push(warning);
        }
        Ok(None)
    }

    pub(super) fn preload(&mut self, preload: &Preload) -> Result<()> {
        let plan = Plan {
            target: self.plan().target.clone(),
            ..Plan::of(preload.into())
        };
        let (record, _) = self.send_unmeasured(&plan, preload.load.requests)?;
        let name = &self.run.name;
        if let Some(ending) = record.ending() {
            return Err(failed!("the preload of {name} stopped: {ending}"));
        }
        if let Some((_, count, sample)) = record.timeline.groups[0].errors.iter().next() {
            return Err(failed!(
                "in the preload of {name}, {} commands failed: {sample}",
                grouped(count)
            ));
        }
        self.findings.preloaded_keys = Some(self.count_keys()?);
        Ok(())
    }

    pub(super) fn send_init_commands(&self, commands: &[Words]) -> Result<()> {
        let side = SideCommands::of_run(self.contexts);
        let nodes = self.contexts.run.topology().nodes.len();
        let mut clients: Vec<_> = (0..nodes).map(|_| None).collect();
        for words in commands {
            if self.interrupt.signal().is_some() {
                break;
            }
            for node in side.destinations(words)? {
                let client = match &mut clients[node] {
                    Some(client) => client,
                    none => none.insert(self.connect_patiently(node)?),
                };
                side.send(client, words).map_err(|cause| {
                    failed!("the init_commands of {} failed: {cause}", self.run.name)
                })?;
            }
        }
        Ok(())
    }

    pub(super) fn check_key_count(&mut self, expected: Option<u64>) -> Result<()> {
        let found = self.count_keys()?;
        if let Some(expected) = expected {
            // Some specifications count the keys that their preload writes, and not the few that their init commands
            // add.
            let counts_preload = self.findings.preloaded_keys == Some(expected) && found > expected;
            if found != expected && !counts_preload {
                return Err(failed!(
                    "once loaded, the server holds {} keys, and {} expects {}",
                    grouped(found),
                    self.run.name,
                    grouped(expected)
                ));
            }
        }
        if found > 0 {
            self.note(format!("Loaded {}.", plural(found, "key")));
        }
        Ok(())
    }

    fn count_keys(&self) -> Result<u64> {
        let mut keys = 0;
        for node in self.contexts.run.topology().primaries() {
            let reply = self.connect_patiently(node)?.demand(&["DBSIZE"])?;
            keys += reply.integer().unwrap_or(0) as u64;
        }
        Ok(keys)
    }
}
