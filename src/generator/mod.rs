//! What sends the load: the native worker, or a client library.

mod assignment;
mod backlog;
mod catch_up;
mod connection_log;
mod context;
mod ending;
mod lateness;
#[cfg(feature = "clients")]
mod library;
pub mod load_threads;
pub mod machine;
mod meter;
pub mod native;
mod outcome;
mod pass;
mod pause;
mod turn_timer;

use std::sync::Arc;

pub use assignment::{Assignment, assignments};
use backlog::count_backlog;
pub use connection_log::ConnectionLog;
pub use context::{GroupContext, Inbox, RunContext};
pub use ending::{ConnectionFailure, Ending};
use load_threads::LoadThread;
pub use outcome::{Downtime, Outcome, SERVER_TICK, SHORTEST_STALL, STALL_FACTOR};
pub use pass::{BRIEF_DRAIN, Pass, SLICE, Slice, TICK};
pub use pause::Pauses;

use crate::error::Result;
use crate::plan::Generator;

/// The threads that send a group's load. If pinned, they skip the first `threads_before` cores.
pub fn threads(context: &Arc<GroupContext>, threads_before: usize) -> Result<Vec<LoadThread>> {
    match &context.group.generator {
        Generator::Native | Generator::Raw(_) => {
            let assignments = assignments(context, machine::threads(context));
            let thread = |(index, assignment)| native::thread(context.clone(), assignment, index);
            Ok((threads_before..).zip(assignments).map(thread).collect())
        }
        #[cfg(feature = "clients")]
        Generator::Library(clients) => Ok(vec![library::thread(context.clone(), clients.clone())]),
        #[cfg(not(feature = "clients"))]
        Generator::Library(_) => Err(crate::error::usage!("this build has no client libraries")),
    }
}
