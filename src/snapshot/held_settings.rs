//! The settings of a spawned server that are held back while it is given a snapshot.
//!
//! A memory limit would evict keys in the order of the file, and even halves of them. Saving would only slow the loading.

use crate::error::{Error, Result};
use crate::plan::Span;
use crate::system::Interrupt;
use crate::target::client::Client;
use crate::target::pipeline::Destination;
use crate::target::watch::{Fields, info_fields, info_number, setting};

/// Each setting, with the value that it has meanwhile.
const HELD: [(&str, &str); 4] = [
    ("maxmemory", "0"),
    ("appendonly", "no"),
    ("save", ""),
    ("rdbcompression", "no"),
];
/// These options make a server that starts from a copy load that copy, and keep all of it.
pub(super) const ARGUMENTS: [&str; 4] = ["--maxmemory", "0", "--appendonly", "no"];
const POLL: Span = Span::millis(10);

/// The name and the server's own value of each setting that is held back.
#[derive(Debug, Clone, Default)]
pub struct HeldSettings(Vec<(&'static str, String)>);

fn held_value(name: &str) -> &'static str {
    HELD.iter()
        .find(|(held, _)| *held == name)
        .map_or("", |(_, value)| value)
}

impl HeldSettings {
    /// Holds back each setting that the servers have and let us change.
    pub fn hold(destination: Destination) -> Result<HeldSettings> {
        let mut held = Vec::new();
        let mut clients = destination.connect_to_primaries()?;
        for (name, meanwhile) in HELD {
            let Some(own) = setting(&mut clients[0], name)?.filter(|own| own != meanwhile) else {
                continue;
            };
            for client in &mut clients {
                client.call(&["CONFIG", "SET", name, meanwhile])?;
            }
            held.push((name, own));
        }
        Ok(HeldSettings(held))
    }

    pub fn has_memory_limit(&self) -> bool {
        self.0.iter().any(|(name, _)| *name == "maxmemory")
    }

    /// Gives the servers their settings back, and waits until they have evicted and written what follows from that.
    pub fn release(self, destination: Destination) -> Result<()> {
        let mut clients = destination.connect_to_primaries()?;
        for (name, own) in &self.0 {
            for client in &mut clients {
                // A set-up command may have given the setting another value since.
                if setting(client, name)?.as_deref() == Some(held_value(name)) {
                    client.demand(&["CONFIG", "SET", name, own])?;
                }
            }
            for client in &mut clients {
                match *name {
                    "maxmemory" => await_evictions(client, destination.interrupt)?,
                    "appendonly" => drop(await_rewrite(client, destination.interrupt)?),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

/// Asks for INFO until `is_done` holds for it, and returns its fields.
fn await_info(
    client: &mut Client,
    interrupt: &Interrupt,
    mut is_done: impl FnMut(&Fields) -> bool,
) -> Result<Fields> {
    loop {
        let info = info_fields(&client.demand(&["INFO"])?);
        if is_done(&info) {
            return Ok(info);
        } else if !interrupt.sleep(POLL) {
            return Err(Error::Interrupted);
        }
    }
}

/// A server evicts a little at a time, until it is within its limit.
fn await_evictions(client: &mut Client, interrupt: &Interrupt) -> Result<()> {
    let mut before = None;
    let has_stopped = |info: &Fields| {
        let evicted = Some(info_number(info, "evicted_keys"));
        std::mem::replace(&mut before, evicted) == evicted
    };
    await_info(client, interrupt, has_stopped).map(drop)
}

/// Waits until the server has rewritten its append-only file, and returns the fields of its INFO.
pub(super) fn await_rewrite(client: &mut Client, interrupt: &Interrupt) -> Result<Fields> {
    let is_over = |info: &Fields| {
        let flags = ["aof_rewrite_in_progress", "aof_rewrite_scheduled"];
        flags.iter().all(|name| info_number(info, name) != Some(1))
    };
    await_info(client, interrupt, is_over)
}
