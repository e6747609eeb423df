//! Watches how much a server holds for our MONITOR connection. That memory counts towards its `maxmemory`, so a
//! monitor that falls behind makes it evict real keys or refuse writes.

use std::time::Duration;

use super::early_end::EarlyEnd;
use crate::target::client::{Client, client_field};
use crate::target::watch::info_fields;

const MAX_BYTES: u64 = 128 << 20;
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
    free.map_or(MAX_BYTES, |free| (free / 2).clamp(FEWEST_BYTES, MAX_BYTES))
}

/// Returns why the recording must end, once the connection with the id `monitor` has more than `allowed` bytes waiting.
/// `client` is another connection to the same node. Returns `None` when the recording is over, or if the server does not
/// tell; that leaves it to the listener's limit on its lag.
pub fn watch(
    mut client: Client,
    monitor: i64,
    allowed: u64,
    is_over: impl Fn() -> bool,
) -> Option<EarlyEnd> {
    // Servers keep CLIENT LIST out of MONITOR, so these questions do not enter the recording.
    let question = ["CLIENT", "LIST", "ID", &monitor.to_string()];
    while !is_over() {
        let listed = client.demand(&question).ok()?.text()?;
        let bytes: u64 = client_field(&listed, "omem")?.parse().ok()?;
        if bytes > allowed {
            return Some(EarlyEnd::Backlog {
                address: client.address.clone(),
                bytes,
            });
        }
        std::thread::sleep(LOOK_PERIOD);
    }
    None
}
