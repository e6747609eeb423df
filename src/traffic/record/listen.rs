//! Reads one node's MONITOR as fast as it comes. Whatever is not read stays in the server's memory, so
//! falling behind ends the recording.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::Sender;
use std::time::Duration;

use super::backlog;
use super::early_end::EarlyEnd;
use crate::error::{Result, failed};
use crate::plan::Span;
use crate::protocol::parse_number;
use crate::system::clock::Clock;
use crate::target::client::Client;

const LONGEST_LAG: Span = Span::seconds(2);
/// The most that all nodes' lines may take while they wait to be written.
const MAX_WAITING_BYTES: usize = 128 << 20;
const WAIT: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct ListenerState {
    pub is_stopped: AtomicBool,
    pub waiting_bytes: AtomicUsize,
}

/// The index of a node, with either complete lines from it or the reason why its recording ended.
pub type Heard = (usize, Result<Vec<u8>, EarlyEnd>);

pub fn unix_now() -> f64 {
    Clock::SYSTEM.unix_seconds(Clock::SYSTEM.now())
}

/// Starts the threads that listen to a node. `side` is a second connection to it. Returns how many seconds the node's
/// clock is ahead of ours, if the node answers TIME.
pub fn start(
    mut client: Client,
    mut side: Client,
    node: usize,
    shared: Arc<ListenerState>,
    heard: Sender<Heard>,
) -> Result<Option<f64>> {
    let asked_at = unix_now();
    let time = client.call(&["TIME"])?;
    let part = |at: usize| parse_number::<f64>(time.items().get(at)?.bytes()?);
    let ahead = part(0)
        .zip(part(1))
        .map(|(seconds, micros)| seconds + micros / 1e6 - asked_at.midpoint(unix_now()));
    let allowed_bytes = backlog::allowed_bytes(&mut side);
    if let Some(id) = client.call(&["CLIENT", "ID"])?.integer() {
        let shared = shared.clone();
        let heard = heard.clone();
        std::thread::spawn(move || {
            if let Some(cause) =
                backlog::watch(side, id, allowed_bytes, || shared.is_stopped.load(Relaxed))
            {
                shared.is_stopped.store(true, Relaxed);
                let _ = heard.send((node, Err(cause)));
            }
        });
    }
    client.demand(&["MONITOR"]).map_err(|cause| {
        failed!("{cause}; recording needs a server and a user that allow MONITOR")
    })?;
    std::thread::spawn(move || {
        let mut least_delay = ahead.map_or(f64::MAX, |ahead| -ahead);
        while !shared.is_stopped.load(Relaxed) {
            let lines = match client.take_lines(WAIT) {
                Err(failure) => Err(EarlyEnd::ConnectionLost(client.explain_loss(&failure))),
                Ok(lines) => {
                    let delay = latest_time(&lines).map_or(least_delay, |time| unix_now() - time);
                    least_delay = least_delay.min(delay);
                    let waiting = shared.waiting_bytes.fetch_add(lines.len(), Relaxed);
                    let is_lagging = delay - least_delay > LONGEST_LAG.as_seconds();
                    if is_lagging || waiting > MAX_WAITING_BYTES {
                        Err(EarlyEnd::Lagging(client.address.clone()))
                    } else {
                        Ok(lines)
                    }
                }
            };
            let is_lost = lines.is_err();
            if heard.send((node, lines)).is_err() || is_lost {
                break;
            }
        }
    });
    Ok(ahead)
}

fn latest_time(lines: &[u8]) -> Option<f64> {
    let start = memchr::memrchr(b'\n', lines.strip_suffix(b"\n")?).map_or(0, |at| at + 1);
    parse_number(
        lines[start..]
            .strip_prefix(b"+")?
            .split(|&byte| byte == b' ')
            .next()?,
    )
}
