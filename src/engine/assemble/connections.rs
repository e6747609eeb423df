//! The figures of a run's connections.

use super::view::RunView;
use crate::results::Figures;
use crate::results::totals::ConnectionTotals;

/// Adds the counts and times of connecting, and each second's connections. They are unknown if a client library holds
/// any of the connections.
pub fn add(figures: &mut Figures, view: RunView) {
    let logs = view.outcomes().map(|outcome| outcome.connections.as_ref());
    let Some(logs) = logs.collect::<Option<Vec<_>>>() else {
        return;
    };
    let mut totals = ConnectionTotals::default();
    logs.iter().for_each(|log| totals.add(&log.totals));
    figures.connecting = Some(totals.as_result());
    for (second, interval) in figures.timeline.iter_mut().enumerate() {
        interval.connections = Some(logs.iter().map(|log| log.second(second)).sum());
    }
}
