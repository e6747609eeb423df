//! Where a run's servers spent their CPU time.

use crate::plan::units::grouped;
use crate::report::document::{Facts, ReportSection, ReportTable};
use crate::report::figures;
use crate::results::cpu_profile::{Activity, CpuProfile};

const MOST_LISTED: usize = 15;

pub fn activity_title(activity: Activity) -> &'static str {
    match activity {
        Activity::Commands => "commands' work",
        Activity::Locks => "waiting on locks",
        other => other.name(),
    }
}

/// A function's name, with a remark if most of its time was the kernel's.
pub fn function_title(name: &str, profile: &CpuProfile) -> String {
    match profile.function(name) {
        Some(cost) if cost.is_mostly_kernel() && !name.starts_with('[') => {
            format!("{name} (in the kernel)")
        }
        _ => name.into(),
    }
}

pub fn add(section: &mut ReportSection, profile: &CpuProfile) {
    let share = |time: f64| figures::or_unknown(profile.share_of(time), figures::share);
    let mut facts = Facts::default();
    facts.add(
        "profile",
        format!(
            "{} of the server's CPU time for each operation, from {}",
            figures::nanos(profile.ns_per_op),
            figures::plural(profile.samples, "sample")
        ),
    );
    let activities = profile.activities.iter();
    facts.add_phrases(
        "profile",
        activities.map(|it| {
            format!(
                "{} {} ({})",
                activity_title(it.name),
                figures::nanos(it.ns_per_op),
                share(it.ns_per_op)
            )
        }),
    );
    let counts = [
        (profile.instructions_per_op, "instructions"),
        (profile.cache_misses_per_op, "cache misses"),
    ];
    facts.add_phrases(
        "profile",
        counts.into_iter().filter_map(|(count, what)| {
            Some(format!("{} {what} an operation", figures::digits(count?)))
        }),
    );
    section.facts(facts);

    let mut table = ReportTable::default();
    let (listed, others) = profile
        .functions
        .split_at(profile.functions.len().min(MOST_LISTED));
    let mut add_row = |title: String, module: &str, time: f64| {
        table.start_row();
        table.key("function", title);
        table.figure("time/op", figures::nanos(time));
        table.figure("share", share(time));
        table.words("module", module);
    };
    for function in listed {
        add_row(
            function_title(&function.name, profile),
            &function.module,
            function.ns_per_op,
        );
    }
    if !others.is_empty() {
        add_row(
            format!("{} others", grouped(others.len() as u64)),
            "",
            others.iter().map(|it| it.ns_per_op).sum(),
        );
    }
    section.table(table);
}
