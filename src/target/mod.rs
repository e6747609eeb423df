//! The servers under load: starting them, finding their nodes, and asking them about themselves.
//! Its connections block, and carry no load.

pub mod client;
pub mod databases;
pub mod discovery;
pub mod handshake;
pub mod network;
mod own_address;
pub mod pipeline;
pub mod probe;
mod resolve;
pub mod routed;
pub mod scan;
mod servers;
pub mod socket;
pub mod spawn;
pub mod tls;
pub mod topology;
pub mod tunnel;
pub mod watch;

pub use resolve::endpoint_of;
pub use servers::Servers;
