//! Counts the operations that fell due and were never sent.

use crate::plan::Span;
use crate::results::course::TimeGrid;
use crate::results::recorder::Recorder;
use crate::workload::pacer::Pacer;

/// Takes the pacer's arrivals before `until`, but at most `left`, and records each by when it fell due.
pub fn count_backlog(
    pacer: &mut Pacer,
    until: Span,
    mut left: u64,
    grid: &TimeGrid,
    recorder: &mut Recorder,
) {
    while left > 0 && pacer.due() < until {
        let due = pacer.due();
        let count = pacer.skip_until(grid.next_edge(due).min(until)).min(left);
        recorder.course.fell_due(grid, due, count);
        recorder.due += count;
        recorder.unsent += count;
        left -= count;
    }
}
