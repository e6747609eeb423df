//! Turns a signal such as SIGINT into a request to stop and keep what was measured.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use super::clock::Clock;
use super::signals;
use crate::error::{Error, Result, failed};
use crate::plan::Span;

const POLL_PERIOD: Duration = Duration::from_millis(20);

/// Holds the number of the latest signal that asked us to stop, or 0 if none has.
#[derive(Debug, Clone, Default)]
pub struct Interrupt(Arc<AtomicUsize>);

impl Interrupt {
    pub fn install() -> Result<Interrupt> {
        let interrupt = Interrupt::default();
        for signal in signals::stopping() {
            interrupt.listen_for(signal)?;
        }
        Ok(interrupt)
    }

    /// Makes Ctrl-Z a request to stop, too.
    pub fn also_for_suspension(self) -> Result<Interrupt> {
        self.listen_for(signal_hook::consts::SIGTSTP)?;
        Ok(self)
    }

    fn listen_for(&self, signal: i32) -> Result<()> {
        let listening = signal_hook::flag::register_usize(signal, self.0.clone(), signal as usize);
        listening
            .map(drop)
            .map_err(|cause| failed!("cannot listen for signals: {cause}"))
    }

    pub fn signal(&self) -> Option<i32> {
        Some(self.0.load(Ordering::Relaxed) as i32).filter(|&signal| signal != 0)
    }

    /// Runs blocking work on another thread, and leaves it behind if a signal comes first.
    pub fn race<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, outcome) = channel();
        std::thread::spawn(move || sender.send(work()));
        loop {
            match outcome.recv_timeout(POLL_PERIOD) {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Timeout) if self.signal().is_none() => {}
                Err(_) => return Err(Error::Interrupted),
            }
        }
    }

    /// Sleeps for `span`. Returns false if a signal came first.
    pub fn sleep(&self, span: Span) -> bool {
        let end = Clock::SYSTEM.now() + span;
        while self.signal().is_none() && Clock::SYSTEM.now() < end {
            std::thread::sleep(Clock::SYSTEM.until(end).min(POLL_PERIOD));
        }
        self.signal().is_none()
    }
}
