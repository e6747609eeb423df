//! Recorded traffic: making a recording, reading it, replaying it, and learning a scenario from it.

mod cache_aside;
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
mod script_search;
mod sift;
mod survey;
mod tape;

pub use error::RecordingError;
pub use horizon::Horizon;
pub use kinds::{CommandKind, CommandKinds, RecordedCommand, reconfigures, stands_alone};
pub use note::{KeyContents, SampledKey, key_id};
pub use patterns::{KeySample, NO_KEY, OTHER_KEYS, Patterns};
pub use player::{Player, are_keys_apart, compile, databases, only_database, prefill_plan};
pub use prefill::Created;
pub use rewrite::Date;
pub use sift::{Envelope, Form, HeldCommand, Visitor};
pub use survey::{Recordings, Survey};
