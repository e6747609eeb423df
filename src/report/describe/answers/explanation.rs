//! Where the time of one request goes, as a table.

use super::findings;
use crate::report::describe::distinct;
use crate::report::document::{ReportSection, ReportTable, Text, Tone};
use crate::report::figures;
use crate::results::Explanation;
use crate::results::answers::Level;

/// Names a level of concurrency by its connections and its pipeline depth, as in `50×16`.
pub fn level_name(level: &Level) -> String {
    format!("{}×{}", level.connections, level.pipeline)
}

pub(super) fn describe(explanation: &Explanation) -> ReportSection {
    let mut section =
        ReportSection::new(format!("Where the time of one {} goes", explanation.name));
    section.verdicts = findings(&explanation.findings);
    let levels = &explanation.levels;
    let mut table = ReportTable::default();
    let mut add = |name: Text, cell: &dyn Fn(&Level) -> Text| {
        table.start_row();
        table.key("connections×pipeline", name);
        for level in levels {
            table.figure(&level_name(level), cell(level));
        }
    };
    for name in distinct(
        levels
            .iter()
            .flat_map(|level| &level.parts)
            .map(|part| &part.name),
    ) {
        let part = |level: &Level| level.parts.iter().find(|part| part.name == *name).cloned();
        let suffix = if levels.iter().filter_map(part).all(|part| part.measured) {
            ""
        } else {
            " Δ"
        };
        add(format!("{name}{suffix}").into(), &|level| {
            part(level).map_or(Text::dash(), |part| figures::latency(part.us).into())
        });
    }
    add(Tone::Strong.of("total"), &|level| {
        Tone::Strong.of(figures::latency(level.total_us))
    });
    add("by the server's account".into(), &|level| {
        figures::latency(level.server_reported_us).into()
    });
    add("ops/s".into(), &|level| {
        figures::rate(level.ops_per_second).into()
    });
    section.table(table);
    section.paragraph(Tone::Faint.of(
        "Mean times. Those marked Δ are differences between measurements, and carry the noise of both; the \
         others are measured. The server's account is of the command's work alone.",
    ));
    section
}
