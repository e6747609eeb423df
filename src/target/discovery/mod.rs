//! Finds a target's nodes, and keeps up with them while a run goes on.

mod cluster;
mod fetch;
mod follower;
mod nodes;
mod primary;
mod sentinel;

pub use cluster::cluster_slots;
pub use fetch::{discover, fixed};
pub use follower::follow;
pub use nodes::find_or_add;
pub use primary::online_replicas;
pub use sentinel::{may_be_failing_over, sentinels};
