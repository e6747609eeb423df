//! How many of the load's connections opened, and how long that took.

use super::LatencyColumns;
use crate::plan::units::grouped;
use crate::report::document::{Facts, ReportTable, Tone};
use crate::results::Measured;

pub fn add_facts(facts: &mut Facts, measured: Measured) {
    let Some(connecting) = measured.notable_connecting() else {
        return;
    };
    let mut text = format!(
        "{} opened ({} before the measured time), {} refused",
        grouped(connecting.opened),
        grouped(connecting.opened_before),
        grouped(connecting.refused)
    );
    if connecting.failed > 0 {
        text += &format!(", {} failed", grouped(connecting.failed));
    }
    facts.add("connections", Tone::failures(connecting.refused).of(text));
    let server = measured.server();
    if let Some((received, rejected)) =
        server.and_then(|it| it.connections_received.zip(it.connections_rejected))
    {
        let [received, rejected] = [received, rejected].map(grouped);
        let text = format!(
            "in the measured time, the server accepted {received} from any client and rejected {rejected}"
        );
        facts.add("connections", Tone::Faint.of(text));
    }
}

/// A table of the time to open a connection, and of its parts.
pub fn table(measured: Measured) -> ReportTable {
    let mut table = ReportTable::default();
    let Some(connecting) = measured.notable_connecting() else {
        return table;
    };
    let rows = [
        ("until ready", &connecting.latency_us),
        ("↳ TCP", &connecting.tcp_us),
        ("↳ TLS", &connecting.tls_us),
        ("↳ login", &connecting.login_us),
    ];
    for (name, summary) in rows
        .into_iter()
        .filter(|(_, summary)| summary.max.is_some())
    {
        table.start_row();
        table.key("connecting", name);
        LatencyColumns::MIN_TO_MAX.add_to(&mut table, summary);
    }
    table
}
