//! Which errors end a run. Every generator asks here.

use crate::plan::{Address, Layout, OnError, Plan};
use crate::results::recorder::error_kind;
use crate::target::handshake::refusal;

/// Why a generator ended its run early.
#[derive(Debug, Clone, PartialEq)]
pub enum Ending {
    Failed(String),
    /// The server does not know the command.
    Unsupported(String),
    /// The server closes each connection that sends the command, as a proxy does with one it lacks.
    HungUp(String),
}

impl Ending {
    /// What an error reply means for the run, if anything. `has_succeeded` is whether any operation has.
    pub fn after_error_reply(
        plan: &Plan,
        from: &Address,
        reply: &[u8],
        has_succeeded: bool,
    ) -> Option<Ending> {
        let cause = || format!("{from} answered: {}", String::from_utf8_lossy(reply));
        let needs_cluster = error_kind(reply) == "MOVED" && plan.target.layout != Layout::Cluster;
        let advice =
            refusal(reply).or(needs_cluster.then_some("it is a node of a cluster, so add --cluster"));
        if let Some(advice) = advice {
            return Some(Ending::Failed(format!("{}; {advice}", cause())));
        }
        if plan.workload.builtin && !has_succeeded && is_unknown_command(reply) {
            return Some(Ending::Unsupported(cause()));
        }
        Ending::if_told_to_stop(plan, cause)
    }

    pub fn after_wrong_reply(plan: &Plan, difference: &str) -> Option<Ending> {
        Ending::if_told_to_stop(plan, || format!("a reply did not verify: {difference}"))
    }

    /// For a failure that a run can go on from.
    pub fn if_told_to_stop(plan: &Plan, cause: impl FnOnce() -> String) -> Option<Ending> {
        (plan.load.on_error == OnError::Stop).then(|| Ending::Failed(cause()))
    }

    pub fn into_cause(self) -> String {
        let (Ending::Failed(cause) | Ending::Unsupported(cause) | Ending::HungUp(cause)) = self;
        cause
    }
}

/// memcached says only `ERROR`.
fn is_unknown_command(reply: &[u8]) -> bool {
    reply == b"ERROR" || reply.to_ascii_lowercase().starts_with(b"err unknown command")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ending(plan: &Plan, reply: &str, has_succeeded: bool) -> Option<Ending> {
        Ending::after_error_reply(plan, &Address::tcp("db", 1), reply.as_bytes(), has_succeeded)
    }

    #[test]
    fn an_ordinary_error_ends_the_run_only_when_asked() {
        let mut plan = Plan::default();
        assert_eq!(ending(&plan, "WRONGTYPE no", true), None);
        plan.load.on_error = OnError::Stop;
        assert_eq!(
            ending(&plan, "WRONGTYPE no", true),
            Some(Ending::Failed("db:1 answered: WRONGTYPE no".into()))
        );
    }

    #[test]
    fn an_error_that_every_operation_would_get_ends_the_run_with_advice() {
        let mut plan = Plan::default();
        for (reply, advice) in [("NOAUTH log in", "--password"), ("MOVED 1 db:2", "--cluster")] {
            assert!(ending(&plan, reply, true).unwrap().into_cause().contains(advice));
        }
        plan.target.layout = Layout::Cluster;
        assert_eq!(ending(&plan, "MOVED 1 db:2", true), None);
    }

    #[test]
    fn a_built_in_test_is_unsupported_only_if_it_never_worked() {
        let mut plan = Plan::default();
        plan.workload.builtin = false;
        assert_eq!(ending(&plan, "ERR unknown command 'X'", false), None);
        plan.workload.builtin = true;
        assert!(matches!(ending(&plan, "ERR unknown command 'X'", false), Some(Ending::Unsupported(_))));
        assert_eq!(ending(&plan, "ERR unknown command 'X'", true), None);
    }
}
