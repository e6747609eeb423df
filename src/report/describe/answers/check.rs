//! A check's verdicts, its findings, and what it saw of the keys.

use super::side_names::SideNames;
use crate::plan::setting::{FLUSH, REPLAY_ALL, SCRIPT};
use crate::plan::units::grouped;
use crate::report::describe::{listed, setup, snapshot, sum};
use crate::report::document::{Facts, ReportSection, ReportTable, Text, Tone};
use crate::report::figures::{self, or_unknown, plural};
use crate::results::check::{Candidate, Check, Finding, FindingKind, Shard};
use crate::results::labels::SIDE;
use crate::results::replay::SkipReason;
use crate::results::{ResultFile, Run};
use crate::system::source;

/// The most findings of one side that a table lists.
const MAX_FINDINGS: usize = 50;
/// The most hot keys, and the most big keys, that a table lists.
const MAX_KEYS: usize = 5;

pub(super) fn describe(result: &ResultFile, check: &Check, names: &SideNames) -> ReportSection {
    let mut section = ReportSection::new("Would the application work?");
    let run_of = |side: &str| {
        result
            .runs
            .iter()
            .find(|run| run.labels.get(SIDE).is_some_and(|name| name == side))
    };
    let title = |side: &str| match run_of(side).filter(|run| run.total.environment.server.is_some())
    {
        Some(run) => format!("{} ({})", names.short(side), snapshot::server_name(run)),
        None => names.short(side).into(),
    };
    for candidate in &check.candidates {
        section.verdicts.push(verdict(
            check,
            candidate,
            &title(&candidate.side),
            &title(&check.baseline),
        ));
    }
    section.verdicts.extend(caveats(check));
    let is_unflushed = |run: &&Run| !run.plan.target.is_private() && !run.plan.flushes();
    let unflushed = result
        .runs
        .iter()
        .filter(is_unflushed)
        .filter_map(|run| run.labels.get(SIDE));
    if let Some(sides) = listed(unflushed.map(|side| names.short(side).into()).collect())
        .filter(|_| !check.findings.is_empty())
    {
        section.verdicts.push(Tone::Caution.of(format!(
            "Keys that {sides} held beforehand may be the cause, since {FLUSH} was not given."
        )));
    }

    for candidate in &check.candidates {
        let findings: Vec<_> = check
            .findings
            .iter()
            .filter(|finding| finding.side == candidate.side)
            .collect();
        add_findings(
            &mut section,
            &findings,
            candidate,
            names.short(&candidate.side),
        );
    }
    section.heading("What was checked");
    section.facts(facts(check, &result.runs, names));
    add_keys(&mut section, check, names);
    section
}

fn verdict(check: &Check, candidate: &Candidate, title: &str, baseline: &str) -> Text {
    if candidate.works {
        let (tone, claim) = match check.is_complete() {
            true => (Tone::Good, "The application would work"),
            false => (Tone::Caution, "What could be played would work"),
        };
        let excused = match candidate.excused {
            0 => String::new(),
            count => format!(
                ", apart from {} that chance or the clock explains",
                grouped(count)
            ),
        };
        return tone.of(format!(
            "{claim} on {title}: {} and {} showed no difference from {baseline}{excused}.",
            plural(check.operations, "operation"),
            plural(check.keys, "key")
        ));
    }
    let reason = |&kind: &FindingKind| {
        let findings = || {
            check
                .findings
                .iter()
                .filter(move |it| it.side == candidate.side && it.kind == kind)
        };
        let count = sum(findings().map(|finding| finding.count));
        let operations = plural(count, "operation");
        (count > 0).then(|| match kind {
            FindingKind::Database => {
                format!("lacks {}", plural(findings().count() as u64, "database"))
            }
            FindingKind::CrossSlot => format!("refuses {operations} on keys of different nodes"),
            FindingKind::Unsupported => format!("does not support {operations}"),
            FindingKind::Reply => format!("gives other replies to {operations}"),
            FindingKind::Data => format!("holds other data in {}", plural(count, "key")),
        })
    };
    let reasons = listed(FindingKind::ALL.iter().filter_map(reason).collect()).unwrap_or_default();
    Tone::Bad.of(format!(
        "The application would not work on {title}, which {reasons}."
    ))
}

/// Sentences on the recorded work that the verdicts do not cover.
fn caveats(check: &Check) -> Vec<Text> {
    let mut caveats = Vec::new();
    for reason in [
        SkipReason::UnknownCommand,
        SkipReason::ScriptMissing,
        SkipReason::Destructive,
        SkipReason::ReachesOut,
        SkipReason::RefusedByBaseline,
        SkipReason::NoUnblockedForm,
    ] {
        let skipped = || {
            check
                .skipped
                .iter()
                .filter(move |skipped| skipped.reason == reason)
        };
        let advice = match reason {
            SkipReason::ScriptMissing => format!("; {SCRIPT} supplies their text"),
            SkipReason::UnknownCommand | SkipReason::Destructive => {
                format!("; {REPLAY_ALL} plays them")
            }
            SkipReason::RefusedByBaseline => "; put a server like the recorded one first".into(),
            _ => String::new(),
        };
        if let Some(first) = skipped().next() {
            caveats.push(Tone::Caution.of(format!(
                "Not checked: {}, such as {}, which {}{advice}.",
                plural(sum(skipped().map(|skipped| skipped.count)), "command"),
                first.title(),
                reason.in_words()
            )));
        }
    }
    if check.snapshot_gaps > 0 {
        caveats.push(Tone::Caution.of(
            "Not checked: the part of the snapshot that the baseline cannot hold either; put a server like the recorded one first.",
        ));
    }
    if check.replaced_scripts > 0 {
        caveats.push(Tone::Caution.of(format!(
            "The recorded calls of {} of scripts were played in their place, so their Lua was not checked; {SCRIPT} \
             supplies a text that the recording lacks.",
            plural(check.replaced_scripts, "run")
        )));
    }
    caveats
}

fn add_findings(
    section: &mut ReportSection,
    findings: &[&Finding],
    candidate: &Candidate,
    name: &str,
) {
    if findings.is_empty() {
        return;
    }
    section.heading(format!("What would break on {name}"));
    let mut table = ReportTable::default();
    let mut details = Facts::default();
    for (number, finding) in (1..).zip(findings.iter().take(MAX_FINDINGS)) {
        let or_dash = |text: Option<String>| text.map_or(Text::dash(), Text::from);
        table.start_row();
        table.key("#", number.to_string());
        table.words("finding", Tone::Bad.of(finding.kind.name()));
        table.words("command", or_dash(finding.command.clone()));
        table.words("keys", or_dash(finding.pattern.clone()));
        table.figure("count", grouped(finding.count));
        table.figure("first line", or_dash(finding.line.map(grouped)));
        details.add("why", format!("{number}. {}", finding.detail));
        if let Some(example) = &finding.example {
            details.add("why", Tone::Faint.of(format!("as in: {example}")));
        }
    }
    section.table(table);
    section.facts(details);
    let needs_example =
        |finding: &&Finding| finding.kind == FindingKind::Reply && finding.example.is_none();
    if findings.iter().any(needs_example) {
        section
            .paragraph(Tone::Faint.of(
                "With --show-values, each finding has an example with the server's own words.",
            ));
    }
    if findings.len() > MAX_FINDINGS {
        section.paragraph(
            format!(
                "The saved result has {} more.",
                findings.len() - MAX_FINDINGS
            )
            .into(),
        );
    }
    if candidate.consequences > 0 {
        section.paragraph(Tone::Faint.of(format!(
            "These findings led to {} in later replies and in keys.",
            plural(candidate.consequences, "further difference")
        )));
    }
    if findings
        .iter()
        .any(|finding| finding.kind == FindingKind::CrossSlot)
    {
        section.paragraph(
            "Keys stay together if their names share a hash tag, as {user:1}:cart and {user:1}:orders do.".into(),
        );
    }
}

fn facts(check: &Check, runs: &[Run], names: &SideNames) -> Facts {
    let mut facts = Facts::default();
    for (index, run) in runs.iter().enumerate() {
        facts.add(
            if index == 0 { "baseline" } else { "candidate" },
            setup::target(run.measured_total()),
        );
    }
    let files = runs
        .first()
        .and_then(|run| run.plan.groups[0].replay())
        .into_iter()
        .flat_map(|replay| &replay.files);
    let files = listed(files.map(|path| source::name(path)).collect()).unwrap_or_default();
    facts.add(
        "played",
        format!(
            "{} of {files}, in order and untimed",
            plural(check.operations, "operation")
        ),
    );
    if check.baseline_errors > 0 {
        facts.add(
            "played",
            Tone::Caution.of(format!(
                "{} of them failed on the baseline too",
                grouped(check.baseline_errors)
            )),
        );
    }
    for candidate in check
        .candidates
        .iter()
        .filter(|candidate| candidate.excused > 0)
    {
        facts.add(
            "excused",
            format!(
                "{}: {} in keys that had expired, or that chance or the clock had changed",
                names.short(&candidate.side),
                plural(candidate.excused, "difference")
            ),
        );
    }
    for note in &check.notes {
        facts.add("note", note.as_str());
    }
    facts
}

fn add_keys(section: &mut ReportSection, check: &Check, names: &SideNames) {
    let share = |part: u64, whole: u64| figures::share(part as f64 / whole.max(1) as f64);
    let with_database = |key: &str, database| {
        if database == 0 {
            key.into()
        } else {
            format!("{key} in database {database}")
        }
    };
    let mut hottest = ReportTable::default();
    for hot in check.hottest_keys.iter().take(MAX_KEYS) {
        hottest.start_row();
        hottest.key("hottest key", with_database(&hot.key, hot.database));
        hottest.figure("operations", grouped(hot.operations));
        hottest.figure("share", share(hot.operations, check.operations));
    }
    let mut biggest = ReportTable::default();
    for big in check.biggest_keys.iter().take(MAX_KEYS) {
        biggest.start_row();
        biggest.key("biggest key", with_database(&big.key, big.database));
        biggest.words("type", big.data_type.as_str());
        biggest.figure("memory", figures::bytes(big.bytes as f64));
    }
    section.heading("Hot and big keys");
    section.table(hottest);
    section.table(biggest);

    for shards in check.shards.chunk_by(|a, b| a.side == b.side) {
        let total = |figure: fn(&Shard) -> u64| sum(shards.iter().map(figure));
        let mut table = ReportTable::default();
        for shard in shards {
            table.start_row();
            table.key("shard", shard.address.as_str());
            table.figure(
                "operations",
                share(shard.operations, total(|it| it.operations)),
            );
            table.figure("keys", share(shard.keys, total(|it| it.keys)));
            let memory = shard
                .bytes
                .map(|bytes| bytes as f64 / total(|it| it.bytes.unwrap_or(0)).max(1) as f64);
            table.figure("memory", or_unknown(memory, figures::share));
        }
        section.heading(format!(
            "Each shard's share on {}",
            names.short(&shards[0].side)
        ));
        section.table(table);
    }
}
