//! Recorded traffic: making a recording, reading it, replaying it, and learning a scenario from it.

mod encode;
mod error;
pub mod feed;
mod horizon;
mod kinds;
pub mod learn;
mod note;
mod patterns;
mod player;
mod prefill;
pub mod read;
pub mod record;
mod rewrite;
mod sift;
mod survey;
mod tape;

pub use horizon::Horizon;
pub use kinds::{reconfigures, stands_alone};
pub use player::{Player, compile, databases, prefill_plan};
pub use prefill::Created;
pub use sift::Form;
pub use survey::{Recordings, Survey};
