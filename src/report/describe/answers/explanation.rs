//! Where the time of one request goes, as a table.

use super::findings;
use crate::report::describe::distinct;
use crate::report::document::{Role, Section, Table, Text, Tone};
use crate::report::figures;
use crate::results::Explanation;
use crate::results::answers::Level;

pub fn level_name(level: &Level) -> String {
    format!("{}×{}", level.connections, level.pipeline)
}

pub(super) fn describe(explanation: &Explanation) -> Section {
    let mut section = Section::new(format!("Where the time of one {} goes", explanation.name));
    section.verdicts = findings(&explanation.findings);
    let levels = &explanation.levels;
    let columns = levels
        .iter()
        .map(|level| Role::Figure.column(level_name(level)));
    let mut table = Table::new(
        [Role::Key.column("connections×pipeline")]
            .into_iter()
            .chain(columns),
    );
    let mut add = |name: Text, cell: &dyn Fn(&Level) -> Text| {
        table.row([name].into_iter().chain(levels.iter().map(cell)))
    };
    for name in distinct(
        levels
            .iter()
            .flat_map(|level| &level.parts)
            .map(|part| &part.name),
    ) {
        let part = |level: &Level| level.parts.iter().find(|part| part.name == *name).cloned();
        let mark = if levels.iter().filter_map(part).all(|part| part.measured) {
            ""
        } else {
            " Δ"
        };
        add(format!("{name}{mark}").into(), &|level| {
            part(level).map_or(Tone::Faint.of("-"), |part| figures::latency(part.us).into())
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
