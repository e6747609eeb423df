//! Sends a group's load through a client library, from Tokio tasks, as a service would.

mod client;
mod detour;
mod fred;
mod meters;
mod outages;
mod redis_rs;
mod runner;
mod task;
#[cfg(test)]
mod tests;
#[cfg_attr(not(feature = "trace"), path = "trace/absent.rs")]
mod trace;
mod turn;
mod work;

pub use runner::thread;
