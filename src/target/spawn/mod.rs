//! Private servers that live as long as a run.

mod cluster;
mod command;
mod configuration;
mod deployment;
mod error;
mod faults;
mod process_group;
mod replication;
mod sentinel;
mod waiting;

pub use command::{
    sets_own_cores, setting_name, shapes_cache, starts_memcached, threads_asked, with_setting,
};
pub use deployment::{Spawned, check};
pub use faults::{FaultError, Faults};
pub use process_group::on_cores;
