//! The settings for failure drills: the faults to inject, and the audit that looks for lost writes.

use super::Heading::Drills;
use super::{Arity, PlanBuilder, Setting, ValueType as Type, each, one, optional, set};
use crate::error::{Result, usage};
use crate::plan::drill::{AUDIT_RATES, Audit, Fault};
use crate::plan::setting::*;
use crate::plan::{GroupPlan, units};

pub static SETTINGS: &[Setting] = &[
    Setting::new(
        Drills,
        FAULT,
        Type::Other("TIME:ACTION"),
        "Act on spawned servers, as in 2s:kill or '2s:freeze replica 2': kill, stop, restart, freeze, thaw, failover, partition, heal, add-replica, add-node or reshard; repeat it",
        fault,
        |group| each(&group.plan.drill.faults),
    )
    .arity(Arity::Repeated)
    .aliases(&["faults"]),
    Setting::new(
        Drills,
        AUDIT,
        Type::Switch,
        "Make numbered writes beside the load, and report those that were acknowledged and lost, and the replicas' lag",
        |builder, text| {
            let audit = units::switch(text)?.then(|| audit(builder).clone());
            set(&mut builder.plan.drill.audit, audit)
        },
        |group| one(group.plan.drill.audit.is_some()),
    ),
    Setting::new(
        Drills,
        AUDIT_RATE,
        Type::Count,
        "The audit's writes a second, over all shards [default: 1,000]",
        |builder, text| match units::number(text.trim().trim_end_matches("/s"))? {
            rate if AUDIT_RATES.contains(&rate) => set(&mut audit(builder).rate, rate),
            _ => Err(usage!("give from 1 to 100,000 a second")),
        },
        |group| each(audit_of(group).map(|audit| audit.rate)),
    ),
    Setting::new(
        Drills,
        AUDIT_WAIT,
        Type::Other("COMMAND"),
        "Count a write as acknowledged only once 'WAIT 1' or 'WAITAOF 1 0' confirms it",
        |builder, text| set(&mut audit(builder).wait, optional(text, str::parse)?),
        |group| each(audit_of(group).and_then(|audit| audit.wait)),
    ),
];

fn fault(builder: &mut PlanBuilder, text: &str) -> Result<()> {
    let fault: Fault = text.parse()?;
    let faults = &mut builder.plan.drill.faults;
    faults.insert(faults.partition_point(|other| other.at <= fault.at), fault);
    Ok(())
}

fn audit(builder: &mut PlanBuilder) -> &mut Audit {
    builder.plan.drill.audit.get_or_insert_default()
}

fn audit_of<'a>(group: &GroupPlan<'a>) -> Option<&'a Audit> {
    group.plan.drill.audit.as_ref()
}
