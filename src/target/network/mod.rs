//! A simulated network, which delays bytes, limits their rate, and can be cut.
//!
//! A [`Stream`] holds one direction of one connection until its bytes are due, and does no I/O. The native generator
//! keeps two streams between its worker and each socket. Client libraries and spawned nodes own their sockets, so they
//! connect through a [`Relay`], which keeps two streams between each pair of sockets.

mod link;
mod poller;
mod port;
mod relay;
mod simulation;
mod stream;

pub use poller::Poller;
pub use port::Port;
pub use relay::{Relay, RelayUsage, Route};
pub use simulation::{CutWatch, Simulation};
pub use stream::{Arrival, Stream};
