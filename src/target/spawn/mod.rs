//! Private servers that live as long as a run.

mod built;
mod cluster;
mod command;
mod configuration;
mod deployment;
mod error;
mod fault_error;
mod faults;
mod files;
pub mod log;
mod mesh;
mod options;
mod partitions;
mod port;
mod process_group;
mod program;
mod replication;
mod reshard;
mod restart;
mod roles;
mod sentinel;
mod settings;
mod waiting;

pub use built::command_in_build;
pub use deployment::{Spawned, check};
pub use fault_error::FaultError;
pub use faults::Faults;
pub use process_group::{ProcessGroup, on_cores};
pub use program::{starts_memcached, starts_redis};
pub use settings::{
    runs_only_threads_asked, sets_own_cores, setting_name, shapes_cache, threads_asked,
    with_setting, without_cache_settings,
};
