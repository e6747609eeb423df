//! The settings that a worker reads while it runs, copied out of the plan once.

use crate::generator::GroupContext;
use crate::plan::{LatencyClock, Layout, OnError, Protocol, Replies, Schedule, Span};

#[derive(Debug, Clone, Copy)]
pub struct Settings {
    pub protocol: Protocol,
    /// The database that each connection begins in.
    pub database: u32,
    pub is_cluster: bool,
    pub pipeline: usize,
    pub timeout: Span,
    pub linger: Span,
    /// A connection is closed and opened again after this many operations.
    pub reconnect_every: Option<u64>,
    /// Stages change the number of connections, so that opening them is a part of the load.
    pub has_connection_stages: bool,
    /// Operations fall due at set times, whatever the server does.
    pub is_paced: bool,
    /// Replies are timed by the kernel's receive timestamps.
    pub reads_timestamps: bool,
    /// An operation falls due as soon as a connection has room for it.
    pub is_closed_loop: bool,
    /// No operation ever falls due. The connections are only held open.
    pub is_idle: bool,
    pub is_subscriber: bool,
    /// Some command gives the server a message or a timestamp for others to receive.
    pub hands_over: bool,
    /// A connection has room again after each reply, and not only after a whole batch.
    pub window_slides: bool,
    pub decodes_all_replies: bool,
    pub stops_on_error: bool,
    /// The driver polls instead of sleeping.
    pub spins: bool,
}

impl Settings {
    pub fn new(context: &GroupContext) -> Settings {
        let target = &context.target;
        let group = &context.group;
        let load = &group.load;
        Settings {
            protocol: target.protocol,
            database: target.database(),
            is_cluster: target.layout == Layout::Cluster,
            pipeline: load.pipeline as usize,
            timeout: load.timeout,
            linger: load.linger,
            reconnect_every: load.reconnect_every,
            has_connection_stages: load.has_connection_stages(),
            is_paced: group.schedule.is_paced(),
            // Subscribers and consumers follow the group that sends to them.
            reads_timestamps: context.run.plan.group(context.index).latency_clock()
                == LatencyClock::Kernel,
            is_closed_loop: group.schedule == Schedule::ClosedLoop,
            is_idle: group.schedule == Schedule::Idle,
            is_subscriber: context.subscription().is_some(),
            hands_over: context
                .program
                .commands
                .iter()
                .any(|command| command.hands_over),
            // At a fixed rate an operation goes when it is due, which leaves nothing to batch.
            window_slides: load.window || group.schedule.is_paced(),
            decodes_all_replies: load.replies == Replies::Full,
            stops_on_error: load.on_error == OnError::Stop,
            spins: load.spin,
        }
    }
}
