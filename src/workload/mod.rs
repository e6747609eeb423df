//! Compiles a plan's workload into a [`Program`], from which any operation can be encoded.
//!
//! An operation is a pure function of the seed and its [`Ticket`]. So threads share nothing but a
//! counter, and a redirected or verified operation is drawn again rather than remembered.

pub mod commands;
mod compile;
mod digits;
mod error;
pub mod field;
pub mod keys;
mod lineup;
pub mod memcache;
mod outbox;
pub mod pacer;
mod patch;
pub mod placement;
pub mod prefill;
pub mod program;
pub mod random;
mod row_template;
mod rows;
mod template;
pub mod timestamp;
pub mod values;
pub mod verify;
mod wire;
mod zipf;

pub use compile::{Hint, Hints, ReplayedKind};
pub use field::{Draw, TemplateField};
pub use lineup::{Lineup, Stretch};
pub use outbox::Outbox;
pub use program::{CompiledStep, Program};
pub use random::{Ticket, TicketSeries};
