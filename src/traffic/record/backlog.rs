//! Watches how much a server holds for our MONITOR connection. That memory counts towards its `maxmemory`, so a
//! monitor that falls behind makes it evict real keys or refuse writes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;
use std::time::Duration;

use super::listen::{Heard, Shared};
use crate::target::client::Client;
use crate::target::watch::info_fields;

const MOST_BYTES: u64 = 128 << 20;
/// A full cache has no free memory at all, and evicts this much in the ordinary course of its work.
const FEWEST_BYTES: u64 = 1 << 20;
const LOOK_PERIOD: Duration = Duration::from_millis(20);

/// The backlog that a server may hold: half of its free memory, within the limits above.
pub fn allowed_bytes(client: &mut Client) -> u64 {
    let info = client
        .call(&["INFO", "memory"])
        .map(|reply| info_fields(&reply))
        .unwrap_or_default();
    let number = |name: &str| info.get(name)?.parse::<u64>().ok();
    let limit = number("maxmemory").filter(|&limit| limit > 0);
    let free = limit
        .zip(number("used_memory"))
        .map(|(limit, used)| limit.saturating_sub(used));
    free.map_or(MOST_BYTES, |free| {
        (free / 2).clamp(FEWEST_BYTES, MOST_BYTES)
    })
}

/// Ends the recording once the connection with the id `monitor` has more than `allowed` bytes waiting. `client` is
/// another connection to the same node. A server that does not tell is left to the listener's limit on its lag.
pub fn watch(
    mut client: Client,
    monitor: i64,
    allowed: u64,
    node: usize,
    shared: Arc<Shared>,
    heard: Sender<Heard>,
) {
    std::thread::spawn(move || {
        // Servers keep CLIENT LIST out of MONITOR, so these questions do not enter the recording.
        let question = ["CLIENT", "LIST", "ID", &monitor.to_string()];
        while !shared.is_stopped.load(Relaxed)
            && let Some(bytes) = client
                .demand(&question)
                .ok()
                .and_then(|reply| output_bytes(&reply.text()?))
        {
            if bytes > allowed {
                shared.is_stopped.store(true, Relaxed);
                let cause = format!(
                    "the commands of {} came faster than they could be saved, and {} KiB of them had piled up in \
                     its memory, which has room for no more",
                    client.address,
                    crate::plan::units::grouped(bytes >> 10)
                );
                let _ = heard.send((node, Err(cause)));
            }
            std::thread::sleep(LOOK_PERIOD);
        }
    });
}

fn output_bytes(listed: &str) -> Option<u64> {
    let mut fields = listed.split_ascii_whitespace();
    fields
        .find_map(|field| field.strip_prefix("omem="))?
        .parse()
        .ok()
}
