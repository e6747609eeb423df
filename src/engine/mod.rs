//! Turns a plan into a run: connect, prefill, warm up, measure, drain, and judge what was measured.

mod assemble;
mod build;
mod check;
mod consumers;
mod contexts;
mod coordinator;
mod describe;
mod events;
mod failure;
mod faults;
mod inputs;
mod key_hints;
mod maintenance;
mod prepare;
mod prepared;
mod private_server;
mod profiling;
mod queue;
mod session;
mod side_commands;
#[cfg(test)]
mod simulation;
mod timeline;
mod turn_log;
pub mod turns;

pub use build::build;
pub use check::{check, check_group, check_limit, place_keys_alike};
pub use contexts::Contexts;
pub use coordinator::TurnLength;
pub use inputs::Inputs;
pub use session::Session;
pub use timeline::Timeline;
