//! The server that a plan asks us to start: the embedded one, or a spawned program.

use std::sync::Arc;

use crate::error::{Error, Result};
use crate::plan::{Address, Embedded, Layout, Plan, Target};
use crate::server::{self, Server};
use crate::system::Interrupt;
use crate::system::source::Pipes;
use crate::target::spawn;
use crate::target::spawn::Spawned;

pub struct PrivateServer {
    /// The target settings that the server was started with.
    target: Target,
    value_size: usize,
    server: RunningServer,
}

enum RunningServer {
    Embedded(Server),
    Spawned(Arc<Spawned>),
}

/// The size of the null server's made-up values. No other server needs one.
fn value_size(plan: &Plan) -> usize {
    if plan.target.embedded == Some(Embedded::Null) {
        plan.outer_group().data.sizes.mean() as usize
    } else {
        0
    }
}

impl PrivateServer {
    pub fn start(plan: &Plan, interrupt: &Interrupt, pipes: &Pipes) -> Result<PrivateServer> {
        let target = plan.target_to_start();
        let value_size = value_size(plan);
        let server = match target.embedded {
            Some(kind) => {
                let address = Address::tcp("127.0.0.1", 0);
                let config = server::Config {
                    kind,
                    address,
                    value_size,
                };
                let started = spawn::on_cores(&target.embedded_cpus, || Server::start(config));
                RunningServer::Embedded(started.map_err(|cause| Error::Failed(cause.to_string()))??)
            }
            None => {
                let is_interrupted = || interrupt.signal().is_some();
                RunningServer::Spawned(Arc::new(Spawned::start_within(
                    &target,
                    pipes,
                    plan.timeout().as_duration(),
                    &is_interrupted,
                )?))
            }
        };
        Ok(PrivateServer {
            target,
            value_size,
            server,
        })
    }

    /// Whether `plan` asks for a server like this one, so that it can be reused.
    pub fn suits(&self, plan: &Plan) -> bool {
        let running = &self.target;
        let asked = &plan.target_to_start();
        running.embedded == asked.embedded
            && running.spawn == asked.spawn
            && running.layout == asked.layout
            && running.tls.is_some() == asked.tls.is_some()
            && self.value_size == value_size(plan)
    }

    /// Points a plan and its groups at this server.
    pub fn fill_in(&self, plan: &mut Plan) {
        // Faults link the nodes as they were linked at the start, so they need to know how that was.
        plan.target = plan.target_to_start();
        for login in plan.groups.iter_mut().flat_map(|group| &mut group.login) {
            let mut target = plan.target.with_login(login);
            self.point_at(&mut target);
            *login = target.login();
        }
        self.point_at(&mut plan.target);
    }

    fn point_at(&self, target: &mut Target) {
        match &self.server {
            RunningServer::Embedded(server) => {
                target.addresses = vec![server.address()];
                target.started_nodes = vec![server.address()];
            }
            RunningServer::Spawned(spawned) => {
                target.addresses = spawned.addresses();
                target.started_nodes = spawned.all_addresses();
                target.password = target.password.take().or(spawned.password().cloned());
                target.protocol = spawned.protocol().unwrap_or(target.protocol);
            }
        }
        if target.addresses.len() > 1 && target.layout == Layout::Single {
            target.layout = Layout::Shards;
        }
    }

    pub fn spawned(&self) -> Option<&Arc<Spawned>> {
        match &self.server {
            RunningServer::Embedded(_) => None,
            RunningServer::Spawned(spawned) => Some(spawned),
        }
    }

    /// Describes how a spawned server died, if it has.
    pub fn death(&self) -> Option<String> {
        self.spawned()?.death()
    }
}
