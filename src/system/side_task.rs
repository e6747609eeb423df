//! A thread that works beside the load at appointed times, such as one that sends events or samples the servers.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, TryRecvError, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use super::clock::{Instant, RunClock};
use crate::plan::Span;

/// A thread that waits on a run's clock, can be cancelled, and is joined for its result.
///
/// Cancelling ends the thread's waits, but no work that is under way. Dropping a task cancels it without waiting.
pub struct SideTask<T> {
    /// Nothing is ever sent. Dropping the sender cancels the task.
    keep_alive: Sender<()>,
    thread: JoinHandle<T>,
}

/// What the thread of a [`SideTask`] sleeps on. Every sleep ends at once when the task is cancelled.
pub struct Alarm {
    clock: Arc<RunClock>,
    keep_alive: Receiver<()>,
}

impl<T: Send + 'static> SideTask<T> {
    pub fn spawn(clock: &Arc<RunClock>, work: impl FnOnce(&Alarm) -> T + Send + 'static) -> Self {
        let (sender, receiver) = channel();
        let alarm = Alarm {
            clock: clock.clone(),
            keep_alive: receiver,
        };
        SideTask {
            keep_alive: sender,
            thread: std::thread::spawn(move || work(&alarm)),
        }
    }

    /// Cancels the task and waits for its result. A panic on its thread is raised again here.
    pub fn finish(self) -> T {
        join(self.cancel())
    }

    /// Cancels all the tasks before it waits for any, so that they wind down together.
    pub fn finish_all(tasks: impl IntoIterator<Item = Self>) -> Vec<T> {
        let threads: Vec<_> = tasks.into_iter().map(SideTask::cancel).collect();
        threads.into_iter().map(join).collect()
    }

    fn cancel(self) -> JoinHandle<T> {
        drop(self.keep_alive);
        self.thread
    }
}

impl Alarm {
    pub fn clock(&self) -> &RunClock {
        &self.clock
    }

    pub fn is_cancelled(&self) -> bool {
        self.keep_alive.try_recv() == Err(TryRecvError::Disconnected)
    }

    /// Sleeps for a length of real time. Returns false if the task is cancelled first.
    pub fn sleep(&self, duration: Duration) -> bool {
        self.keep_alive.recv_timeout(duration) == Err(RecvTimeoutError::Timeout)
    }

    /// Sleeps until the run's clock reads `at`. Returns false if the task is cancelled first.
    pub fn sleep_until(&self, at: Instant) -> bool {
        loop {
            let mut wait = at - self.clock.now();
            if self.clock.is_stopped() {
                // Avoid a tight loop when the clock is stopped just short of `at`.
                wait = wait.max(Span::MILLISECOND);
            }
            if !self.sleep(wait.as_duration()) {
                return false;
            }
            if self.clock.now() >= at {
                return true;
            }
        }
    }

    pub fn sleep_until_cancelled(&self) {
        let _ = self.keep_alive.recv();
    }
}

/// Waits for a thread's result. A panic on that thread is raised again on this one.
pub fn join<T>(thread: JoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| resume_unwind(panic))
}

/// Calls `work` on every item at once, each on a thread of its own. The results are in the order of the items.
pub fn in_parallel<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    std::thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = items
            .into_iter()
            .map(|item| scope.spawn(move || work(item)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
            .collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_secs(30);

    #[test]
    fn a_task_wakes_when_the_runs_clock_reaches_its_time_and_not_while_that_is_stopped() {
        let clock = Arc::<RunClock>::default();
        let stopped_at = clock.now();
        clock.stop_at(stopped_at);
        let due = stopped_at + Span::millis(5);
        let (sender, woken) = channel();
        let task = SideTask::spawn(&clock, move |alarm| {
            let is_due = alarm.sleep_until(due);
            sender.send(alarm.clock().now()).unwrap();
            is_due
        });
        assert!(woken.recv_timeout(Duration::from_millis(40)).is_err());
        clock.start();
        assert!(woken.recv_timeout(LONG).unwrap() >= due);
        assert!(task.finish());
    }

    #[test]
    fn finishing_ends_this_sleep_and_every_later_one() {
        let task = SideTask::spawn(&Arc::default(), |alarm| {
            [
                alarm.sleep_until(Instant::NEVER),
                alarm.sleep_until(Instant::ZERO),
                alarm.sleep(LONG),
                !alarm.is_cancelled(),
            ]
        });
        assert_eq!(task.finish(), [false; 4]);
    }

    #[test]
    fn all_tasks_are_cancelled_before_any_is_awaited() {
        let clock = Arc::default();
        let (sender, second_ended) = channel();
        let first = SideTask::spawn(&clock, move |_| second_ended.recv_timeout(LONG).is_ok());
        let second = SideTask::spawn(&clock, move |alarm| {
            alarm.sleep_until_cancelled();
            sender.send(()).is_ok()
        });
        assert_eq!(SideTask::finish_all([first, second]), [true, true]);
    }

    #[test]
    fn dropping_a_task_cancels_it() {
        let (sender, slept) = channel();
        drop(SideTask::spawn(&Arc::default(), move |alarm| {
            sender.send(alarm.sleep(LONG))
        }));
        assert_eq!(slept.recv(), Ok(false));
    }

    #[test]
    #[should_panic(expected = "in the task")]
    fn a_panic_reaches_whoever_finishes_the_task() {
        SideTask::<()>::spawn(&Arc::default(), |_| panic!("in the task")).finish();
    }
}
