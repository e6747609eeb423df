//! Snapshots that a spawned server saves by its clock, which runs on while its side rests.

use std::sync::Arc;

use crate::plan::Span;
use crate::protocol::Value;
use crate::results::Run;
use crate::target::Servers;
use crate::target::client::SIDE_TIMEOUT;

fn save_setting(run: &Run) -> Option<&String> {
    run.total.environment.server.as_ref()?.settings.get("save")
}

/// Whether the server's `save` setting could start a snapshot within this time of its start.
pub fn are_due_within(run: &Run, time: Span) -> bool {
    let periods = save_setting(run)
        .into_iter()
        .flat_map(|save| save.split(' ').step_by(2));
    periods
        .filter_map(|seconds| seconds.parse().ok())
        .any(|seconds| Span::seconds(seconds) <= time)
}

/// Keeps spawned servers from a snapshot that only the other sides' turns would bring on.
pub struct Postponement {
    servers: Arc<Servers>,
    setting: String,
}

impl Postponement {
    /// Returns `None` if a server refuses.
    pub fn begin(run: &Run, servers: Arc<Servers>) -> Option<Postponement> {
        let setting = save_setting(run)?.clone();
        let postponement = Postponement { servers, setting };
        postponement.set("").then_some(postponement)
    }

    /// Gives the servers their setting back, for any test that follows on them.
    pub fn end(self) {
        self.set(&self.setting);
    }

    fn set(&self, setting: &str) -> bool {
        (0..self.servers.topology().nodes.len()).all(|node| {
            let client = self.servers.connect(node, SIDE_TIMEOUT);
            let reply = client
                .ok()
                .and_then(|mut it| it.call(&["CONFIG", "SET", "save", setting]).ok());
            reply.is_some_and(|reply| !matches!(reply, Value::Error(_)))
        })
    }
}
