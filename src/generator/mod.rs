//! What sends the load: the native worker, or a client library.

pub mod crew;
pub mod library;
pub mod machine;
pub mod native;
mod pause;
mod shared;

pub use pause::Pauses;
pub use shared::{Seat, Shared, seats};
