//! Carries out the faults of `--fault` at their times, in order, on a thread of their own.

use std::cell::Cell;
use std::sync::Arc;

use crate::generator::RunContext;
use crate::results::figures::{EventKind, EventResult};
use crate::system::clock::Instant;
use crate::system::side_task::SideTask;
use crate::target::spawn::{FaultError, Faults, Spawned};

pub fn schedule(
    context: &Arc<RunContext>,
    spawned: Arc<Spawned>,
    start: Instant,
) -> SideTask<Vec<EventResult>> {
    let clock = &context.clock;
    let context = context.clone();
    SideTask::spawn(clock, move |alarm| {
        let plan = &context.plan;
        let timeout = plan.timeout().as_duration();
        let mut faults = Faults::new(
            spawned,
            context.servers.clone(),
            context.network.clone(),
            timeout,
        );
        let mut results = Vec::new();
        for &fault in &plan.drill.faults {
            let began = Cell::new(start + fault.at);
            let outcome = if alarm.sleep_until(start + fault.at) && !context.is_stopped() {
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
