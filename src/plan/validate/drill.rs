//! The rules for faults and for the audit.

use crate::error::{Result, usage};
use crate::plan::drill::{AUDIT_RATES, Action, Drill, Fault, Modifier, Role};
use crate::plan::requirement::Metric;
use crate::plan::setting::*;
use crate::plan::slots::SlotOwners;
use crate::plan::{Embedded, Layout, Plan, Protocol};

pub(super) fn check(plan: &Plan) -> Result<()> {
    let target = &plan.target;
    let Drill { faults, audit } = &plan.drill;
    let uses_clients = plan
        .groups
        .iter()
        .any(|group| group.generator.clients().is_some());
    let spawn = target.spawn.clone().unwrap_or_default();
    let has_sentinel = matches!(target.layout, Layout::Sentinel(_));
    let has_faults = !faults.is_empty();
    let failovers = || {
        faults
            .iter()
            .filter(|fault| fault.action == Action::Failover)
    };
    let has_role = |fault: &Fault, role| fault.victim.is_some_and(|victim| victim.role == role);
    let is_cluster = target.layout == Layout::Cluster;
    let primaries = spawn.nodes as usize + plan.drill.count(Action::AddNode);
    let replicas =
        spawn.nodes as usize * spawn.replicas as usize + plan.drill.count(Action::AddReplica);
    let exceeds = |role, count: usize| {
        let mut victims = faults.iter().filter_map(|fault| fault.victim);
        victims.any(|victim| victim.role == role && victim.number > count)
    };
    let has = |action| plan.drill.count(action) > 0;
    let mut before_any_freeze = faults
        .iter()
        .take_while(|fault| fault.action != Action::Freeze);
    let thaws_too_early = before_any_freeze.any(|fault| fault.action == Action::Thaw);
    let heals_nothing = faults.iter().enumerate().any(|(index, fault)| {
        fault.action == Action::Heal && !faults[..index].iter().any(|earlier| fault.heals(earlier))
    });
    let names_replica = |is_meant: &dyn Fn(&Fault) -> bool| {
        faults
            .iter()
            .any(|fault| is_meant(fault) && has_role(fault, Role::Replica))
    };
    let strands_clients = faults.iter().enumerate().any(|(index, fault)| {
        fault.modifier == Some(Modifier::WithClients)
            && !faults[index..].iter().any(|later| later.heals(fault))
    });
    let is_name = |name: &str| {
        name.bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    refuse_if! {
        has_faults && target.spawn.is_none()
            => "{FAULT} strikes only a server that respbench starts; add {SPAWN}, or cause the fault yourself during a run with {AUDIT}",
        has_faults && plan.local_part().of > 1
            => "each part would strike a server of its own; leave out {PART} or {FAULT}",
        faults.iter().any(|fault| plan.time_limit().is_some_and(|limit| fault.at >= limit))
            => "a {FAULT} lies past the end of the run; raise {DURATION}, or leave it out",
        exceeds(Role::Primary, primaries)
            => "a {FAULT} names a primary past the {primaries} that the run has with {SPAWN_NODES}; they count from 1",
        exceeds(Role::Replica, replicas)
            => "a {FAULT} names a replica past the {replicas} that the run has with {SPAWN_REPLICAS}",
        failovers().next().is_some() && replicas == 0 => "a failover needs a replica; add {SPAWN_REPLICAS} 1",
        failovers().next().is_some()
            && (target.layout == Layout::Shards || (target.layout == Layout::Single && uses_clients))
            => "this load would not find the new primary after a failover; add {CLUSTER}",
        has_sentinel && failovers().any(|fault| has_role(fault, Role::Replica))
            => "a Sentinel picks the replica itself; write the {FAULT} as failover alone",
        thaws_too_early => "a thaw comes before any freeze; add a {FAULT} that freezes",
        heals_nothing
            => "a heal comes before any partition of what it names; add a {FAULT} that partitions, or write heal alone to end them all",
        plan.drill.partitions_nodes() && replicas == 0 && !is_cluster
            => "a partition cuts a node off from the others, and there are none; add {SENTINEL} NAME or {CLUSTER}, \
                or write 'partition clients' to cut the load off",
        strands_clients => "after a partition with-clients, the load would never leave the node; add a {FAULT} that heals",
        uses_clients && faults.iter().any(|fault| fault.modifier == Some(Modifier::WithClients))
            => "a client library finds new primaries by itself; leave out with-clients",
        names_replica(&|fault| fault.modifier == Some(Modifier::AsPrimary))
            => "as-primary gives a former primary its role back; leave it out for a replica",
        names_replica(&|fault| fault.action == Action::AddReplica)
            => "add-replica takes the primary that is to get one, as in '2s:add-replica primary 2'",
        (has(Action::AddNode) || has(Action::Reshard)) && !is_cluster
            => "add-node and reshard work on a cluster; add {CLUSTER}",
        target.spawn.is_some() && has_sentinel && (spawn.nodes > 1 || replicas == 0)
            => "spawned Sentinels watch one primary with replicas; leave out {SPAWN_NODES}, and give {SPAWN_REPLICAS} 1 or more",
        target.spawn.is_some() && matches!(&target.layout, Layout::Sentinel(name) if !is_name(name))
            => "give {SENTINEL} a name of letters, digits, dots, dashes and underscores",
        spawn.down_after.is_some() && !has_sentinel && target.layout != Layout::Cluster
            => "only Sentinels and a cluster notice a failure; add {SENTINEL} NAME or {CLUSTER}, or leave out {DOWN_AFTER}",
        audit.is_none()
            && plan.groups.iter().all(|group| group.queue().is_none())
            && plan.limits(|metric| metric == Metric::LostWrites)
            => "only an audit or a queue finds lost writes; add {AUDIT}",
        !faults.is_sorted_by_key(|fault| fault.at) => "each {FAULT} must come after the one before it",
        audit.as_ref().is_some_and(|audit| !AUDIT_RATES.contains(&audit.rate))
            => "{AUDIT_RATE} must be from 1 to 100,000 a second",
        audit.is_some() && target.embedded == Some(Embedded::Null)
            => "the null server keeps no write; leave out {AUDIT}",
        audit.as_ref().is_some_and(|audit| audit.wait.is_some()) && target.protocol == Protocol::Memcache
            => "memcached has no WAIT; leave out {AUDIT_WAIT}",
    }
    if has(Action::Reshard) {
        check_reshards(faults, spawn.nodes as usize)?;
    }
    Ok(())
}

/// Follows the slots through the faults, so that a reshard which cannot be done is refused before any server starts.
fn check_reshards(faults: &[Fault], primaries: usize) -> Result<()> {
    let mut owners = SlotOwners::initial(primaries);
    for fault in faults {
        match fault.action {
            Action::AddNode => owners.add_empty_shard(),
            Action::Reshard if owners.shard_count() < 2 => {
                return Err(usage!(
                    "a reshard needs two primaries; raise {SPAWN_NODES}, or add a node first with add-node"
                ));
            }
            Action::Reshard => {
                owners.reassign(fault.slots).map_err(|cause| {
                    usage!("{FAULT} '{fault}' cannot be done, as {cause}; move fewer")
                })?;
            }
            _ => {}
        }
    }
    Ok(())
}
