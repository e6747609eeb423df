//! Which errors are tried again, where, and after how long.

use super::job::{Job, StepError};
use super::router::Router;
use crate::generator::GroupContext;
use crate::plan::{Address, Layout, Span};
use crate::results::ErrorKind;
use crate::system::clock::Instant;

const MAX_ATTEMPTS: u32 = 16;
/// Attempts that follow at once. Later ones back off, to let a cluster agree with itself.
const PROMPT_ATTEMPTS: u32 = 3;
const MAX_WAITING: usize = 10_000;
/// How often to look whether discovery has found a node that a redirect named.
const LOOK_AGAIN: Span = Span::millis(5);

#[derive(Debug, Clone, PartialEq)]
pub enum Destination {
    /// Wherever its key leads by then.
    Owner,
    Node(Address),
}

pub enum Retry {
    /// To this node, or else to the owner of its key.
    Send(Job, Option<usize>),
    GiveUp(Job),
}

struct Waiting {
    job: Job,
    until: Instant,
    to: Destination,
}

/// Retries that wait for a time, or for their node to become known.
#[derive(Default)]
pub struct Retries {
    waiting: Vec<Waiting>,
}

/// Where to send an operation again that node `from` answered with this error, if anywhere.
pub fn destination(
    job: &Job,
    error: &StepError,
    from: usize,
    router: &mut Router,
    context: &GroupContext,
) -> Option<Destination> {
    if !error.can_retry || job.attempts >= MAX_ATTEMPTS {
        return None;
    }
    let from = &router.node(from).address;
    let in_cluster = context.plan.target.layout == Layout::Cluster;
    let can_reload = !context.program.commands[error.command].reload.is_empty();
    match error.kind {
        ErrorKind::Moved | ErrorKind::Ask if in_cluster => {
            let (slot, address) = router.topology().redirect(&error.text, from)?;
            if error.kind == ErrorKind::Moved {
                if let Some(owner) = router.topology().find(&address) {
                    router.learn(slot, owner);
                }
                context.servers.doubt_topology(None);
            }
            Some(Destination::Node(address))
        }
        ErrorKind::TryAgain if in_cluster => Some(Destination::Owner),
        _ if lacks_code(error) && can_reload => Some(Destination::Node(from.clone())),
        _ => None,
    }
}

fn lacks_code(error: &StepError) -> bool {
    error.kind == ErrorKind::NoScript
        || error.text.starts_with(b"ERR Function not found")
        || error.text.starts_with(b"NOGROUP")
}

impl Retries {
    /// Readies the job for its next attempt, and returns it with its node if that can be made at once.
    pub fn add(
        &mut self,
        mut job: Job,
        error: StepError,
        to: Destination,
        router: &Router,
        context: &GroupContext,
        now: Instant,
    ) -> Option<(Job, usize)> {
        job.attempts += 1;
        job.next_step = context.program.commands[error.command].resume_at;
        job.must_reload = lacks_code(&error);
        job.is_asking = error.kind == ErrorKind::Ask || (job.must_reload && job.is_asking);
        job.retried_for = error.text;
        if let Destination::Node(address) = &to
            && job.attempts <= PROMPT_ATTEMPTS
            && let Some(node) = router.topology().find(address)
        {
            return Some((job, node));
        }
        let until = now + Span::millis(1 << job.attempts.min(8));
        self.waiting.push(Waiting { job, until, to });
        None
    }

    /// Whether so many wait that nothing new should be drawn.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.waiting.len() >= MAX_WAITING
    }

    /// When the one that was added last is due.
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

    /// Takes out those whose wait is over.
    pub fn wake(&mut self, router: &Router, context: &GroupContext, now: Instant) -> Vec<Retry> {
        let mut woken = Vec::new();
        for Waiting { job, mut until, to } in std::mem::take(&mut self.waiting) {
            let (node, unknown) = match &to {
                Destination::Owner => (None, None),
                Destination::Node(address) => {
                    let node = router.topology().find(address);
                    (node, node.is_none().then_some(address))
                }
            };
            if until <= now && unknown.is_none() {
                woken.push(Retry::Send(job, node));
            } else if now >= job.sent + context.group.load.timeout {
                woken.push(Retry::GiveUp(job));
            } else {
                if until <= now {
                    context.servers.doubt_topology(unknown);
                    until = now + LOOK_AGAIN;
                }
                self.waiting.push(Waiting { job, until, to });
            }
        }
        woken
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Job> {
        self.waiting.drain(..).map(|waiting| waiting.job)
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::{at, cluster_plan, context};
    use super::*;

    /// Fails a job with this reply at time 0. Returns the node to which it is sent again at once, if any.
    fn fail(
        retries: &mut Retries,
        reply: &str,
        attempts: u32,
        context: &GroupContext,
    ) -> Option<usize> {
        let (job, mut router) = (
            Job {
                attempts,
                ..Job::default()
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
        let to = destination(&job, &error, 0, &mut router, context)?;
        retries
            .add(job, error, to, &router, context, at(0))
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
            let mut retries = Retries::default();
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
        let (mut retries, router) = (Retries::default(), Router::new(&context));
        fail(&mut retries, "ASK 1 127.0.0.1:9", 0, &context);
        assert!(retries.wake(&router, &context, at(2)).is_empty());
        assert_eq!(
            context.servers.take_doubts(),
            Some(vec![Address::tcp("127.0.0.1", 9)])
        );
        assert!(matches!(
            retries.wake(&router, &context, at(10_000))[..],
            [Retry::GiveUp(_)]
        ));
    }
}
