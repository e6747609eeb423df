//! The settings for spawning a server that is built from a revision of a git repository.

use super::Heading::Revisions;
use super::{PlanBuilder, Setting, ValueType as Type, each, nonempty, optional, set};
use crate::config::builder::refuse_hidden;
use crate::plan::setting::*;
use crate::plan::{GroupPlan, Revision, units};

pub static SETTINGS: &[Setting] = &[
    Setting::new(
        Revisions,
        REV,
        Type::Other("REF"),
        "Build this git revision apart from the work tree, and take --spawn from there; . is the work tree as it stands",
        |builder, text| set(&mut revision(builder).name, nonempty(text)?.into()),
        |group| shown(group, |revision| Some(revision.name.clone())),
    ),
    Setting::new(
        Revisions,
        REPO,
        Type::Folder,
        "The git repository [default: the one around the current folder]",
        |builder, text| set(&mut revision(builder).repo, Some(nonempty(text)?.into())),
        |group| shown(group, |it| Some(it.repo.as_ref()?.display().to_string())),
    ),
    Setting::new(
        Revisions,
        BUILD,
        Type::Command,
        "The shell command that builds a revision from the top of its checkout, such as 'make -j'",
        |builder, text| {
            refuse_hidden(text)?;
            set(&mut revision(builder).build, Some(nonempty(text)?.into()))
        },
        |group| shown(group, |revision| revision.build.clone()),
    ),
    Setting::new(
        Revisions,
        LAYOUT_ALLOWANCE,
        Type::Other("PERCENT"),
        "How much two builds may differ in speed through the layout of their code alone [default: 1% to 17%, by the load]",
        |builder, text| {
            let allowance = optional(text, units::percentage)?;
            set(&mut revision(builder).layout_allowance, allowance)
        },
        |group| shown(group, |it| it.layout_allowance.map(units::percent)),
    ),
];

fn revision(builder: &mut PlanBuilder) -> &mut Revision {
    let spawn = builder.plan.target.spawn.get_or_insert_default();
    spawn.revision.get_or_insert_default()
}

fn shown(group: &GroupPlan, read: fn(&Revision) -> Option<String>) -> Vec<String> {
    each(group.target.revision().and_then(read))
}
