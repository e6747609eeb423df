//! What sends the load: the native worker, or a client library.

pub mod crew;
mod ending;
pub mod library;
pub mod machine;
pub mod native;
mod pass;
mod pause;
mod shared;

pub use ending::Ending;
pub use pass::{BRIEF_DRAIN, Gap, Outcome, Pass, SLICE, Slice, TICK};
pub use pause::Pauses;
pub use shared::{Seat, Shared, seats};
