//! Carries out the faults of `--fault` at their times, in order, on a thread of their own.

use std::cell::Cell;
use std::sync::Arc;

use crate::generator::GroupContext;
use crate::results::run::{EventKind, EventResult};
use crate::system::clock::Instant;
use crate::system::side_task::SideTask;
use crate::target::spawn::{FaultError, Faults, Spawned};

pub fn schedule(
    context: &Arc<GroupContext>,
    spawned: Arc<Spawned>,
    start: Instant,
) -> SideTask<Vec<EventResult>> {
    let clock = &context.run.clock;
    let context = context.clone();
    SideTask::spawn(clock, move |alarm| {
        let plan = &context.plan;
        let timeout = plan.load.timeout.as_duration();
        let mut faults = Faults::new(spawned, context.servers.clone(), timeout);
        let mut results = Vec::new();
        for &fault in &plan.drill.faults {
            let began = Cell::new(start + fault.at);
            let outcome = if alarm.sleep_until(start + fault.at) && !context.run.is_stopped() {
                let on_begin = || began.set(alarm.clock().now());
                faults.apply(fault, &on_begin, &|| alarm.is_cancelled())
            } else {
                Err(FaultError::RunEnded)
            };
            results.push(EventResult {
                start_seconds: began.get().seconds_since(start),
                command: fault.title(),
                ok: outcome.is_ok(),
                reply: outcome.unwrap_or_else(|cause| cause.to_string()),
                kind: EventKind::Fault,
            });
        }
        results
    })
}
