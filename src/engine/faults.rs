//! Carries out the faults of `--fault` at their times, in order, on a thread of their own.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::mpsc::{Sender, TryRecvError, channel};
use std::thread::JoinHandle;

use crate::generator::GroupContext;
use crate::results::run::{EventKind, EventResult};
use crate::system::clock::Instant;
use crate::target::spawn::{Faults, Spawned};

pub struct ScheduledFaults {
    /// Dropping it calls off what has not begun, and ends any wait.
    pending: Sender<()>,
    thread: JoinHandle<Vec<EventResult>>,
}

pub fn schedule(
    context: &Arc<GroupContext>,
    spawned: Arc<Spawned>,
    start: Instant,
) -> ScheduledFaults {
    let ((pending, called_off), context) = (channel(), context.clone());
    let thread = std::thread::spawn(move || {
        let (plan, clock) = (&context.plan, &context.run.clock);
        let mut faults = Faults::new(
            spawned,
            context.servers.clone(),
            plan.load.timeout.as_duration(),
        );
        let is_called_off = || called_off.try_recv() == Err(TryRecvError::Disconnected);
        let mut results = Vec::new();
        for &fault in &plan.drill.faults {
            let began = Cell::new(start + fault.at);
            let outcome = match clock.sleep_until(start + fault.at, &called_off)
                && !context.run.is_stopped()
            {
                true => faults.apply(fault, &|| began.set(clock.now()), &is_called_off),
                false => Err("not done, as the run ended first".into()),
            };
            results.push(EventResult {
                start_seconds: began.get().seconds_since(start),
                command: fault.title(),
                ok: outcome.is_ok(),
                reply: outcome.unwrap_or_else(|cause| cause),
                kind: EventKind::Fault,
            });
        }
        results
    });
    ScheduledFaults { pending, thread }
}

impl ScheduledFaults {
    pub fn finish(self) -> Vec<EventResult> {
        drop(self.pending);
        self.thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
