//! The preparations that are a few commands each: flushing, loading scripts and functions, and `--setup`.

use std::sync::Arc;

use super::Preparation;
use crate::engine::side_commands::{SideCommands, SideError, Words};
use crate::error::{Result, failed};
use crate::generator::GroupContext;
use crate::plan::{Protocol, ReadFrom, line};
use crate::target::databases::{Lack, lack_of};
use crate::traffic::{self, Player};

const SEVERAL_DATABASES: &str = "; the recording uses several databases, so give the target as many, or replay the \
    lines of one, as from grep -F ' [0 '";

/// A command, and the nodes that it goes to.
struct NodeCommand {
    nodes: Vec<usize>,
    words: Words,
}

fn words(words: &[&str]) -> Words {
    words.iter().map(|word| word.as_bytes().to_vec()).collect()
}

fn select(database: u32) -> Words {
    words(&["SELECT", &database.to_string()])
}

/// Parses commands as the user typed them, and finds the nodes that each must go to.
fn route_commands(side: &SideCommands, commands: &[String]) -> Result<Vec<NodeCommand>> {
    let route = |command: &String| {
        let words = line::literal_words(command)?;
        Ok(NodeCommand {
            nodes: side.destinations(&words)?,
            words,
        })
    };
    commands.iter().map(route).collect()
}

impl Preparation<'_> {
    /// Refuses a set-up command or an event that could not be sent, before anything is flushed or measured.
    pub(super) fn check_destinations(&self) -> Result<()> {
        let contexts = self.contexts.clone();
        self.interrupt.race(move || {
            let plan = &contexts.run.plan;
            let events = plan.events.iter().map(|event| &event.command);
            let commands: Vec<_> = plan.setup_commands().chain(events).cloned().collect();
            route_commands(&SideCommands::of_run(&contexts), &commands).map(drop)
        })
    }

    /// Checks that the server has each database that a replay uses. The replay itself does not wait for the reply to a
    /// SELECT.
    pub(super) fn check_databases(&self, groups: &[Arc<GroupContext>]) -> Result<()> {
        for group in groups {
            let others = traffic::databases(&group.plan(), &self.inputs.recordings)?;
            self.send_to_primaries(group, others.iter().copied().map(select).collect())?;
            if let Some((_, lack)) = self.lacking_databases(group)?.first() {
                return Err(failed!(
                    "set-up failed: the server {}{SEVERAL_DATABASES}",
                    lack.in_words()
                ));
            }
        }
        Ok(())
    }

    /// The databases of a group's recording that the server lacks. One that ignores SELECT serves a recording of a single
    /// database well enough.
    pub(super) fn lacking_databases(&self, group: &GroupContext) -> Result<Vec<(u32, Lack)>> {
        let databases = traffic::databases(&group.plan(), &self.inputs.recordings)?;
        if databases.is_empty()
            || traffic::only_database(&group.plan(), &self.inputs.recordings)?.is_some()
        {
            return Ok(Vec::new());
        }
        let client = &mut self.destination().connect_to_primaries()?[0];
        let mut lacking = Vec::new();
        for database in databases {
            lacking.extend(lack_of(client, database)?.map(|lack| (database, lack)));
        }
        Ok(lacking)
    }

    pub(super) fn flush(&mut self, groups: &[Arc<GroupContext>]) -> Result<()> {
        // The servers were flushed before they were given the snapshot, ahead of this run.
        if self
            .loaded_snapshot()
            .is_some_and(|loaded| loaded.is_untouched())
        {
            return Ok(());
        }
        self.contents.snapshot = None;
        self.contents.prefills.clear();
        if !self.is_first_part() {
            return Ok(());
        }
        let flush = match self.plan().target.protocol {
            Protocol::Memcache => words(&["flush_all"]),
            _ => words(&["FLUSHDB"]),
        };
        for group in groups {
            let mut commands = vec![flush.clone()];
            let lacking = self.lacking_databases(group)?;
            for database in traffic::databases(&group.plan(), &self.inputs.recordings)? {
                if lacking.iter().all(|&(lacked, _)| lacked != database) {
                    commands.extend([select(database), flush.clone()]);
                }
            }
            self.send_to_primaries(group, commands)?;
        }
        Ok(())
    }

    pub(super) fn load_functions(
        &self,
        groups: &[Arc<GroupContext>],
        sources: &[String],
    ) -> Result<()> {
        let load = |source: &String| words(&["FUNCTION", "LOAD", "REPLACE", source]);
        for group in groups {
            self.send_to_primaries(group, sources.iter().map(load).collect())?;
        }
        Ok(())
    }

    pub(super) fn load_scripts(&self, groups: &[Arc<GroupContext>]) -> Result<()> {
        for group in groups {
            let topology = group.topology();
            let scripts = group.group.steps().flat_map(|step| &step.script);
            let typed = scripts.map(|source| [&b"SCRIPT"[..], b"LOAD", source.as_bytes()]);
            let recorded = group.player.iter().flat_map(Player::loads_of_code);
            let route = |load: [&[u8]; 3]| {
                // A replica gets its functions from its primary, but not its scripts.
                let skips_replicas =
                    group.target.read_from == ReadFrom::Primary || load[0] == b"FUNCTION";
                NodeCommand {
                    nodes: if skips_replicas {
                        topology.primaries()
                    } else {
                        topology.members()
                    },
                    words: load.map(Vec::from).into(),
                }
            };
            self.send_routed(Some(group), typed.chain(recorded).map(route).collect())?;
        }
        Ok(())
    }

    /// Sends the `--setup` commands in each group's database, or in the plan's database if `groups` is empty.
    pub(super) fn set_up(
        &mut self,
        groups: &[Arc<GroupContext>],
        commands: &[String],
    ) -> Result<()> {
        self.contents.prefills.clear();
        if !self.is_first_part() {
            return Ok(());
        }
        if groups.is_empty() {
            let routed = route_commands(&SideCommands::of_run(self.contexts), commands)?;
            return self.send_routed(None, routed);
        }
        for group in groups {
            let routed = route_commands(&SideCommands::of_group(group), commands)?;
            self.send_routed(Some(group), routed)?;
        }
        Ok(())
    }

    fn send_to_primaries(&self, group: &Arc<GroupContext>, commands: Vec<Words>) -> Result<()> {
        let route = |words| NodeCommand {
            nodes: group.topology().primaries(),
            words,
        };
        self.send_routed(Some(group), commands.into_iter().map(route).collect())
    }

    /// Sends each node its commands in order, over one connection, in the database of the group or else of the run.
    fn send_routed(
        &self,
        group: Option<&Arc<GroupContext>>,
        routed: Vec<NodeCommand>,
    ) -> Result<()> {
        if routed.is_empty() {
            return Ok(());
        }
        let contexts = self.contexts.clone();
        let group = group.cloned();
        let interrupt = self.interrupt.clone();
        self.interrupt.race(move || {
            let side = match &group {
                Some(group) => SideCommands::of_group(group),
                None => SideCommands::of_run(&contexts),
            };
            let is_replay = group.as_ref().is_some_and(|group| group.player.is_some());
            for node in 0..contexts.run.topology().nodes.len() {
                let mut routed = routed
                    .iter()
                    .filter(|it| it.nodes.contains(&node))
                    .peekable();
                if routed.peek().is_none() {
                    continue;
                }
                let mut client = side.connect(node, contexts.run.plan.timeout().as_duration())?;
                for NodeCommand { words, .. } in routed.take_while(|_| interrupt.signal().is_none())
                {
                    if let Err(cause) = side.send(&mut client, words) {
                        excuse(cause, &words[0], is_replay)?;
                    }
                }
            }
            Ok(())
        })
    }
}

/// Lets a failed command pass if it does no harm, and otherwise says that the set-up failed.
fn excuse(cause: SideError, command: &[u8], is_replay: bool) -> Result<()> {
    let advice = match (command, &cause) {
        // A replay does not replace a library of functions that the target already has.
        (b"FUNCTION", SideError::Refused { reply, .. })
            if is_replay && reply.contains("already exists") =>
        {
            return Ok(());
        }
        (b"SELECT", _) if is_replay => SEVERAL_DATABASES,
        _ => "",
    };
    Err(failed!("set-up failed: {cause}{advice}"))
}
