//! What sends the load: the native worker, or a client library.

mod context;
mod ending;
pub mod library;
pub mod load_threads;
pub mod machine;
pub mod native;
mod pass;
mod pause;

pub use context::{Assignment, RunContext, assignments};
pub use ending::Ending;
pub use pass::{BRIEF_DRAIN, Downtime, Outcome, Pass, SLICE, Slice, TICK};
pub use pause::Pauses;
