//! Which errors are tried again, where, and after how long.

use super::super::execution::{Execution, StepError};
use super::super::settings::Settings;
use super::router::Router;
use crate::generator::GroupContext;
use crate::plan::{Address, Span};
use crate::results::ErrorKind;
use crate::system::clock::Instant;
use crate::workload::CompiledStep;

const MAX_ATTEMPTS: u32 = 16;
/// This many attempts follow at once. Later ones back off, to let a cluster agree with itself.
const PROMPT_ATTEMPTS: u32 = 3;
const MAX_WAITING: usize = 10_000;
/// How often to look whether discovery has found a node that a redirect named.
const LOOK_AGAIN: Span = Span::millis(5);

#[derive(Debug, Clone, PartialEq)]
pub enum Destination {
    /// The node to which the operation's key leads when the retry is due.
    Owner,
    Node(Address),
}

pub enum Retry {
    /// Send the operation to this node, or else to the owner of its key.
    Send(Execution, Option<usize>),
    GiveUp(Execution),
}

struct DelayedRetry {
    execution: Execution,
    until: Instant,
    to: Destination,
}

/// Retries that wait for a time, or for their node to become known.
pub struct Retries {
    in_cluster: bool,
    timeout: Span,
    waiting: Vec<DelayedRetry>,
}

/// Whether the server lacks a script, a function or a consumer group, which the worker can send it again.
fn needs_reload(kind: &ErrorKind, text: &[u8]) -> bool {
    *kind == ErrorKind::NoScript
        || text.starts_with(b"ERR Function not found")
        || text.starts_with(b"NOGROUP")
}

/// What may let an operation succeed that was answered with an error.
pub enum Remedy {
    FollowRedirect,
    TryAgain,
    Reload,
}

impl Retries {
    pub fn new(settings: &Settings) -> Retries {
        Retries {
            in_cluster: settings.is_cluster,
            timeout: settings.timeout,
            waiting: Vec::new(),
        }
    }

    /// The remedy for an error in this step. Most errors have none.
    pub fn remedy(&self, step: &CompiledStep, kind: &ErrorKind, text: &[u8]) -> Option<Remedy> {
        match kind {
            ErrorKind::Moved | ErrorKind::Ask if self.in_cluster => Some(Remedy::FollowRedirect),
            ErrorKind::TryAgain if self.in_cluster => Some(Remedy::TryAgain),
            _ if !step.reload.is_empty() && needs_reload(kind, text) => Some(Remedy::Reload),
            _ => None,
        }
    }

    /// Where to retry an operation that node `from` answered with this error, if anywhere.
    pub fn destination(
        &self,
        execution: &Execution,
        error: &StepError,
        from: usize,
        router: &mut Router,
        context: &GroupContext,
    ) -> Option<Destination> {
        if !error.can_retry || execution.attempts >= MAX_ATTEMPTS {
            return None;
        }
        let from = &router.node(from).address;
        let step = &context.program.commands[error.command];
        match self.remedy(step, &error.kind, &error.text)? {
            Remedy::FollowRedirect => {
                let (slot, address) = router.topology().redirect(&error.text, from)?;
                if error.kind == ErrorKind::Moved {
                    if let Some(owner) = router.topology().find(&address) {
                        router.learn(slot, owner);
                    }
                    context.run.servers.doubt_topology(None);
                }
                Some(Destination::Node(address))
            }
            Remedy::TryAgain => Some(Destination::Owner),
            Remedy::Reload => Some(Destination::Node(from.clone())),
        }
    }

    /// Readies the execution for its next attempt, and returns it with its node if that attempt can be made at once.
    pub fn add(
        &mut self,
        mut execution: Execution,
        error: StepError,
        to: Destination,
        router: &Router,
        context: &GroupContext,
        now: Instant,
    ) -> Option<(Execution, usize)> {
        execution.attempts += 1;
        execution.next_step = context.program.commands[error.command].resume_at;
        execution.must_reload = needs_reload(&error.kind, &error.text);
        execution.is_asking =
            error.kind == ErrorKind::Ask || (execution.must_reload && execution.is_asking);
        execution.retried_for = error.text;
        if let Destination::Node(address) = &to
            && execution.attempts <= PROMPT_ATTEMPTS
            && let Some(node) = router.topology().find(address)
        {
            return Some((execution, node));
        }
        let until = now + Span::millis(1 << execution.attempts.min(8));
        self.waiting.push(DelayedRetry {
            execution,
            until,
            to,
        });
        None
    }

    /// Whether so many retries wait that nothing new should be drawn.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.waiting.len() >= MAX_WAITING
    }

    /// When the retry that was added last is due.
    pub fn latest_due(&self) -> Instant {
        self.waiting
            .last()
            .map_or(Instant::NEVER, |waiting| waiting.until)
    }

    pub fn next_due(&self) -> Instant {
        self.waiting
            .iter()
            .map(|waiting| waiting.until)
            .min()
            .unwrap_or(Instant::NEVER)
    }

    /// Takes out the retries whose wait is over.
    pub fn wake(&mut self, router: &Router, context: &GroupContext, now: Instant) -> Vec<Retry> {
        let mut woken = Vec::new();
        for DelayedRetry {
            execution,
            mut until,
            to,
        } in std::mem::take(&mut self.waiting)
        {
            let (node, unknown) = match &to {
                Destination::Owner => (None, None),
                Destination::Node(address) => {
                    let node = router.topology().find(address);
                    (node, node.is_none().then_some(address))
                }
            };
            if until <= now && unknown.is_none() {
                woken.push(Retry::Send(execution, node));
            } else if now >= execution.sent + self.timeout {
                woken.push(Retry::GiveUp(execution));
            } else {
                if until <= now {
                    context.run.servers.doubt_topology(unknown);
                    until = now + LOOK_AGAIN;
                }
                self.waiting.push(DelayedRetry {
                    execution,
                    until,
                    to,
                });
            }
        }
        woken
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Execution> {
        self.waiting.drain(..).map(|waiting| waiting.execution)
    }
}

#[cfg(test)]
mod tests {
    use super::super::super::tests::{at, cluster_plan, context};
    use super::*;

    /// Fails an execution with this reply at time 0. Returns the node to which it is sent again at once, if any.
    fn fail(
        retries: &mut Retries,
        reply: &str,
        attempts: u32,
        context: &GroupContext,
    ) -> Option<usize> {
        let (execution, mut router) = (
            Execution {
                attempts,
                ..Execution::default()
            },
            Router::new(context),
        );
        let kind = ErrorKind::of_reply(reply.as_bytes());
        let error = StepError {
            kind,
            text: reply.into(),
            command: 0,
            can_retry: true,
        };
        let to = retries.destination(&execution, &error, 0, &mut router, context)?;
        retries
            .add(execution, error, to, &router, context, at(0))
            .map(|(_, node)| node)
    }

    #[test]
    fn redirects_are_followed_at_once_then_slowly_then_not_at_all() {
        let context = context(&cluster_plan("GET a"));
        for (attempts, node, due) in [
            (0, Some(2), Instant::NEVER),
            (3, None, at(16)),
            (16, None, Instant::NEVER),
        ] {
            let mut retries = Retries::new(&Settings::new(&context));
            assert_eq!(
                fail(&mut retries, "MOVED 1 127.0.0.1:2", attempts, &context),
                node
            );
            assert_eq!(retries.next_due(), due);
        }
    }

    #[test]
    fn a_redirect_to_an_unknown_node_asks_for_it_until_the_timeout() {
        let context = context(&cluster_plan("GET a"));
        let (mut retries, router) = (
            Retries::new(&Settings::new(&context)),
            Router::new(&context),
        );
        fail(&mut retries, "ASK 1 127.0.0.1:9", 0, &context);
        assert!(retries.wake(&router, &context, at(2)).is_empty());
        assert_eq!(
            context.run.servers.take_doubts(),
            Some(vec![Address::tcp("127.0.0.1", 9)])
        );
        assert!(matches!(
            retries.wake(&router, &context, at(10_000))[..],
            [Retry::GiveUp(_)]
        ));
    }
}
