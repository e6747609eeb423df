//! Where a worker's operations come from: templates, or a recording.

mod generated;
mod linger;
mod node_queues;
mod playback;
mod recorded;
mod recorded_queues;
mod scheduler;
mod unsendable;

pub use generated::Generated;
use linger::Linger;
pub use recorded::Recorded;

use super::execution::Execution;
use super::links::{Links, NodeDemand};
use super::pass::PassControl;
use super::sender::Sender;
use crate::generator::meter::Meter;
use crate::generator::{Ending, Pass};
use crate::plan::Span;
use crate::results::replay::ReplayResult;
use crate::system::clock::Instant;

/// Decides which operation goes next and on which connection, and holds the operations that wait.
///
/// A thread chooses its kind of supply once, so these calls are static. Any source that compiles to
/// templates uses [`Generated`].
pub trait Supply {
    /// A supply that has no operations until its first pass begins.
    fn new(links: &Links) -> Self
    where
        Self: Sized;

    fn begin_pass(&mut self, pass: Pass, links: &Links);

    /// Lets operations fall due for this much longer. A recording cannot go on, so a pass with one is never lengthened.
    fn lengthen_pass(&mut self, _by: Span) {}

    /// When the oldest operation that is not yet sent was due, or will be.
    fn oldest_due(&self) -> Instant;

    /// When the next operation that could be sent falls due.
    fn next_due(&self, links: &Links, meter: &Meter, pass: &PassControl) -> Instant;

    fn linger(&self) -> &Linger;

    /// Whether so much waits for some node or connection that operations for the others cannot start either.
    fn is_blocked(&self, links: &Links) -> bool;

    /// Asks for a write on the connections that have something to send now.
    fn wake_connections(
        &mut self,
        links: &mut Links,
        meter: &mut Meter,
        pass: &PassControl,
        now: Instant,
    ) -> Option<Ending>;

    /// Starts as many new operations as the sender's connection may take.
    fn send(&mut self, sender: &mut Sender, pass: &PassControl);

    /// The earliest end of the pass, or `None` while operations are left to send.
    fn done_at(&self) -> Option<Instant>;

    fn demand(&self, node: usize) -> NodeDemand;

    /// The node to which an operation's key leads now.
    fn route_again(&self, execution: &Execution, links: &mut Links) -> usize;

    /// Makes room for the nodes of a new topology.
    fn resize(&mut self, _nodes: usize) {}

    /// Routes the operations that wait for this node again.
    fn reroute(&mut self, node: usize, links: &mut Links);

    /// Stops holding operations for a node that has been down for too long.
    fn abandon_if_down(
        &mut self,
        node: usize,
        links: &Links,
        meter: &mut Meter,
        now: Instant,
    ) -> Option<Ending>;

    /// Starts nothing more, and counts the operations that fell due as unsent.
    fn stop_sending(&mut self, links: &Links, meter: &mut Meter, now: Instant);

    /// Does the work that is too slow to do while replies are awaited.
    fn end_pass(&mut self, _stopped_sending_at: Instant, _links: &Links, _meter: &mut Meter) {}

    fn take_result(&mut self, _links: &Links) -> Option<ReplayResult> {
        None
    }

    /// Whether memcached's NOT_STORED is a success.
    fn allows_unmet_conditions(&self) -> bool {
        false
    }

    /// Queues an operation to be sent again, to this node or else to wherever its key leads now.
    fn retry(&self, execution: Execution, node: Option<usize>, links: &mut Links) {
        let node = node.unwrap_or_else(|| self.route_again(&execution, links));
        links.retry(execution, node);
    }

    /// Moves the work of each node whose keys are served elsewhere now. That also ends the node's outage.
    fn follow_topology(&mut self, links: &mut Links, now: Instant) {
        links.end_wait(now);
        self.resize(links.pools.nodes().len());
        for node in links.pools.nodes() {
            if links.pools[node].is_loaded {
                continue;
            }
            links.pools[node].health.end_outage(now);
            self.reroute(node, links);
            if links.pools[node].ready == 0 {
                for execution in std::mem::take(&mut links.pools[node].retries) {
                    self.retry(execution, None, links);
                }
            }
        }
    }
}
