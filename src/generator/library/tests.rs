//! The tasks against a library that is only a model, on Tokio's virtual clock.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;

use super::client::{LibraryFailure, Pool, within};
use super::outages::Outages;
use super::task;
use super::task::SharedPass;
use crate::dataset::Datasets;
use crate::generator::native::worker::tests::at;
use crate::generator::{GroupContext, Pass};
use crate::plan::{Address, Clients, Operation, Plan, Source, Span};
use crate::target::topology::{Endpoint, Topology};
use crate::workload::{CompiledStep, Hints, Program};

const SECOND: Duration = Duration::from_secs(1);

/// Takes two commands at a time, answers each after a second, and turns down the others.
#[derive(Default)]
struct Queue {
    queued: AtomicU64,
    sent: AtomicU64,
}

impl Pool for Queue {
    type Answer = redis::Value;
    type ConnectError = std::convert::Infallible;
    const VERSION: &str = "a model";

    async fn connect(
        _: &GroupContext,
        _: &Clients,
        _: Option<super::detour::Detour>,
    ) -> Result<Queue, Self::ConnectError> {
        Ok(Queue::default())
    }

    fn reconnect_policy(_: bool) -> &'static str {
        "never"
    }

    async fn call(
        &self,
        _: &CompiledStep,
        _: &[Bytes],
        timeout: Duration,
        _: impl FnOnce() + Send,
    ) -> Result<redis::Value, LibraryFailure> {
        if self.queued.load(Relaxed) == 2 {
            return Err(LibraryFailure::Declined(
                crate::results::ErrorKind::Backpressure,
                "the queue is full".into(),
            ));
        }
        self.queued.fetch_add(1, Relaxed);
        self.sent.fetch_add(1, Relaxed);
        within(timeout, pin!(tokio::time::sleep(SECOND)))
            .await
            .ok_or(LibraryFailure::TimedOut)?;
        self.queued.fetch_sub(1, Relaxed);
        Ok(redis::Value::Okay)
    }
}

fn context() -> Arc<GroupContext> {
    let mut plan = Plan::default();
    plan.groups[0].source = Source::mix(vec![Operation::parse("SET a b").unwrap()]);
    let program = Program::compile(&plan.group(0), &Hints::new(), &Datasets::default()).unwrap();
    let topology = Topology::single(Address::default(), Endpoint::Unix("unused".into()));
    Arc::new(GroupContext::alone(plan, program, None, topology).unwrap())
}

#[test]
fn an_outage_ends_with_a_call_that_got_its_connection_after_the_failure() {
    let end_after_checkout_at = |millis| {
        let outages = Outages::new(&context(), &Clients::default());
        outages.open(0, at(10), at(500), "the connection broke");
        outages.served(0, at(20), at(millis), at(600));
        let downtimes = outages.finish(Span::ZERO, at(900));
        Vec::from_iter(
            downtimes
                .iter()
                .map(|downtime| (downtime.end, downtime.recovered)),
        )
    };
    assert_eq!(end_after_checkout_at(550), [(at(600), true)]);
    assert_eq!(end_after_checkout_at(450), [(at(900), false)]);
}

#[tokio::test(start_paused = true)]
async fn what_a_library_turns_down_is_an_error_and_never_lost() {
    let pass = Pass {
        requests: Some(20),
        ..Pass::default()
    };
    let shared = Arc::new(SharedPass::new(context(), Clients::default(), pass, 0));
    shared.work.release(pass.start);
    let queue = Arc::new(Queue::default());
    let mut tasks = tokio::task::JoinSet::new();
    for number in 0..20 {
        let (shared, queue) = (shared.clone(), queue.clone());
        tasks.spawn(async move { task::run(&shared, &*queue, number).await });
    }
    tasks.join_all().await;

    let empty = shared.context.empty_totals();
    let mut ledger = crate::results::Ledger::default();
    let open = shared.meters.slice_at(shared.work.barrier.now()) + 1;
    for recorder in shared
        .meters
        .collect(open, false)
        .flat_map(|slice| slice.recorders)
    {
        ledger.add(&empty.with(recorder, |node| node.to_string()).ledger);
    }
    assert_eq!(
        (
            ledger.ok,
            ledger.errors,
            ledger.lost,
            queue.sent.load(Relaxed)
        ),
        (2, 18, 0, 2)
    );
    assert_eq!(
        (shared.work.taken(), ledger.due),
        (20, 0),
        "what fell due is counted apart from the outcomes"
    );
}

#[tokio::test(start_paused = true)]
async fn a_timeout_that_ran_out_during_a_pause_waits_for_the_reply() {
    let (tell, reply) = tokio::sync::oneshot::channel();
    let waiting = tokio::spawn(async { within(SECOND, pin!(reply)).await });
    tokio::task::yield_now().await;
    tokio::time::advance(5 * SECOND).await;
    tokio::time::sleep(SECOND / 10).await;
    tell.send(()).unwrap();
    assert_eq!(waiting.await.unwrap(), Some(Ok(())));
    assert_eq!(
        within(SECOND, pin!(tokio::time::sleep(2 * SECOND))).await,
        None
    );
}
