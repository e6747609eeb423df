//! What the tasks need of a client library.

use std::cell::OnceCell;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::detour::Detour;
use crate::generator::GroupContext;
use crate::plan::Clients;
use crate::protocol::{Kind, Reply, Value};
use crate::results::ErrorKind;
use crate::workload::CompiledStep;

thread_local! {
    /// The count of retries that a runtime's threads share. It is found through the thread, since
    /// redis-rs gives the connections of a cluster client no way to carry it.
    static RETRIES: OnceCell<Arc<AtomicU64>> = const { OnceCell::new() };
}

/// Makes `count_retry` add to this count on the calling thread.
pub fn count_retries_in(retries: Arc<AtomicU64>) {
    RETRIES.with(|cell| drop(cell.set(retries)));
}

/// Counts a command that is sent again, because a node turned it away without running it.
pub fn count_retry() {
    RETRIES.with(|cell| {
        if let Some(retries) = cell.get() {
            retries.fetch_add(1, Relaxed);
        }
    });
}

/// A library's connected pool. It reconnects by itself, and never repeats a command that may have run.
pub trait Pool: Sized + Send + Sync + 'static {
    type Answer: Answer;
    type ConnectError: std::error::Error;
    /// The crates and their versions, which Cargo.toml fixes.
    const VERSION: &str;

    /// Connects to the servers, through the `detour` if the run has a simulated network.
    fn connect(
        context: &GroupContext,
        clients: &Clients,
        detour: Option<Detour>,
    ) -> impl Future<Output = Result<Self, Self::ConnectError>>;

    /// Describes how the library reconnects, for a result.
    fn reconnect_policy(is_cluster: bool) -> &'static str;

    /// Sends one command. If commands queue for the pool's connections, calls `on_checkout` when this one gets its connection.
    fn call(
        &self,
        command: &CompiledStep,
        words: &[Bytes],
        timeout: Duration,
        on_checkout: impl FnOnce() + Send,
    ) -> impl Future<Output = Result<Self::Answer, LibraryFailure>> + Send;

    /// A note for the result on how the commands were sent, if its reader needs one.
    fn note(&self) -> Option<String> {
        None
    }
}

/// A reply other than an error, in a library's own type.
pub trait Answer: Send + Sized {
    fn is_null(&self) -> bool;

    /// The reply's elements, if it is an array.
    fn items(&self) -> Option<&[Self]>;

    /// The number of the reply's elements, if it is a map or a set.
    fn unordered_length(&self) -> Option<usize>;

    /// How many aggregates lie around the reply's deepest element.
    fn depth(&self) -> u8;

    /// The reply as a number or a string, for verification.
    fn scalar(&self) -> Option<Value>;

    fn shape(&self) -> Reply {
        let (kind, elements, nulls) = match (self.items(), self.unordered_length()) {
            (Some(items), _) => (
                Kind::Aggregate,
                items.len(),
                items.iter().filter(|item| item.is_null()).count(),
            ),
            (_, Some(length)) => (Kind::Aggregate, length, 0),
            _ if self.is_null() => (Kind::Null, 0, 0),
            _ => (Kind::Scalar, 0, 0),
        };
        Reply {
            kind,
            elements: elements as u64,
            nulls: nulls as u64,
            holds_error: false,
            depth: self.depth(),
        }
    }

    fn value(&self) -> Value {
        match self.items() {
            Some(items) => Value::Array(items.iter().map(Self::value).collect()),
            None if self.is_null() => Value::Null,
            None => self
                .scalar()
                .unwrap_or_else(|| Value::Error(b"a reply of another type".to_vec())),
        }
    }
}

#[derive(Debug)]
pub enum LibraryFailure {
    /// The server's error reply.
    Answered(String),
    /// The library turned the command down without sending it. The string is the message for the user.
    Declined(ErrorKind, String),
    TimedOut,
    /// The connection is gone, and the command may or may not have run.
    Broken(String),
}

/// Awaits `call`, or returns `None` after the timeout. The libraries' own timeouts are off, since
/// they would also expire while the generator is paused. If this timer fires late, the wait is
/// extended by the delay, so that replies which arrived during the pause are still read.
///
/// The caller pins `call`, since fred's futures take kilobytes and moving one costs as much as the call.
pub async fn within<F: Future>(timeout: Duration, mut call: Pin<&mut F>) -> Option<F::Output> {
    let deadline = Instant::now() + timeout;
    match tokio::time::timeout_at(deadline, &mut call).await {
        Ok(outcome) => Some(outcome),
        Err(_) => tokio::time::timeout(deadline.elapsed().min(timeout), call)
            .await
            .ok(),
    }
}

/// Picks a pool's clients in rotation. Without auto-pipelining, each client is locked until its reply.
pub struct RoundRobin {
    next: AtomicUsize,
    gates: Vec<Mutex<()>>,
    is_gated: bool,
}

impl RoundRobin {
    pub fn new(clients: &Clients) -> RoundRobin {
        let gates = (0..clients.pool).map(|_| Mutex::new(())).collect();
        RoundRobin {
            next: AtomicUsize::new(0),
            gates,
            is_gated: !clients.auto_pipeline,
        }
    }

    #[inline]
    pub async fn take(&self, on_checkout: impl FnOnce()) -> (usize, Option<MutexGuard<'_, ()>>) {
        let index = self.next.fetch_add(1, Relaxed) % self.gates.len();
        if !self.is_gated {
            return (index, None);
        }
        let gate = self.gates[index].lock().await;
        on_checkout();
        (index, Some(gate))
    }
}
