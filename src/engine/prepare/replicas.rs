//! Waits until replicas hold what the preparation wrote to their primaries.

use std::sync::Arc;

use super::{Preparation, SLOW_STEP_TIMEOUT};
use crate::engine::side_commands::SideCommands;
use crate::error::{Result, failed};
use crate::generator::GroupContext;
use crate::plan::setting::TIMEOUT;
use crate::plan::{Address, Layout, ReadFrom, Span};
use crate::system::clock::Clock;
use crate::target::client::Client;
use crate::target::discovery::cluster_slots;
use crate::target::watch::info_fields;

impl Preparation<'_> {
    /// Waits for every replica that was spawned, and for any other that one of these groups reads from.
    pub(super) fn await_replicas(&self, groups: &[Arc<GroupContext>]) -> Result<()> {
        if let Some(spawned) = self.spawned {
            let patience = self.plan().timeout().max(SLOW_STEP_TIMEOUT).as_duration();
            let is_interrupted = || self.interrupt.signal().is_some();
            spawned.await_sync(&self.contexts.run.servers.target, patience, &is_interrupted)?;
        }
        for group in groups {
            if group.target.read_from != ReadFrom::Primary && group.target.layout != Layout::Shards
            {
                self.await_replicas_of(group)?;
            }
        }
        Ok(())
    }

    fn await_replicas_of(&self, group: &GroupContext) -> Result<()> {
        let topology = group.topology();
        let side = SideCommands::of_group(group);
        let timeout = group.group.load.timeout;
        let connect = |node| side.connect(node, timeout.as_duration());
        let deadline = Clock::SYSTEM.now() + timeout.max(SLOW_STEP_TIMEOUT);
        let wait_for = |replica: &Address, is_ready: &mut dyn FnMut() -> Result<bool>| {
            while !is_ready()? && self.interrupt.sleep(Span::millis(5)) {
                if Clock::SYSTEM.now() > deadline {
                    return Err(failed!(
                        "the replica {replica} has not caught up with its primary; check its link, or raise {TIMEOUT}"
                    ));
                }
            }
            Ok(())
        };
        for primary in topology.primaries() {
            let Some(wanted) = replication_offset(&mut connect(primary)?)? else {
                continue;
            };
            for replica in topology.replicas(primary) {
                let address = &topology.nodes[replica].address;
                let mut client = connect(replica)?;
                wait_for(address, &mut || {
                    Ok(replication_offset(&mut client)? >= Some(wanted))
                })?;
                if !group.group.generator.is_library() {
                    continue;
                }
                // A library that does not find the replica in CLUSTER SLOTS reads from the primary, or fails.
                for node in topology.members() {
                    let mut client = connect(node)?;
                    wait_for(address, &mut || {
                        let listed = cluster_slots(&group.target, &mut client, Vec::new())?;
                        Ok(listed.find(address).is_some())
                    })?;
                }
            }
        }
        Ok(())
    }
}

/// How far a node has come in the replication stream. Returns `None` for a replica whose link is down.
fn replication_offset(client: &mut Client) -> Result<Option<u64>> {
    let info = info_fields(&client.call(&["INFO", "replication"])?);
    let link = info.get("master_link_status");
    if link.is_some_and(|status| status != "up") {
        return Ok(None);
    }
    let offset = info.get("master_repl_offset");
    Ok(offset.and_then(|text| text.parse().ok()))
}
