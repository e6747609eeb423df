//! Sends many commands to a target's primaries without waiting for each reply. It serves bulk work that is not
//! measured, such as loading a snapshot.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::Servers;
use super::client::{Client, RawReply};
use super::topology::Topology;
use super::watch::{info_fields, info_number};
use crate::error::{Error, Result, failed};
use crate::plan::setting::CLUSTER;
use crate::protocol::append_resp;
use crate::results::ErrorKind;
use crate::system::Interrupt;

/// The commands that wait for one node are sent once there are this many of them.
const BATCH_COMMANDS: usize = 1000;
/// The commands that wait for one node are also sent once they take this many bytes.
const BATCH_BYTES: usize = 128 << 10;
/// A reply may hold a whole key.
pub const MAX_REPLY_BYTES: usize = 2 << 30;

/// The servers that bulk work goes to.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub servers: &'a Servers,
    /// Whether shards place keys by their hash tags.
    pub places_by_tag: bool,
    pub timeout: Duration,
    pub interrupt: &'a Interrupt,
}

impl Destination<'_> {
    /// A connection to each primary, in the order of [`Topology::primaries`].
    pub fn connect_to_primaries(&self) -> Result<Vec<Client>> {
        let primaries = self.servers.topology().primaries().into_iter();
        primaries
            .map(|node| self.servers.connect(node, self.timeout))
            .collect()
    }

    /// The sum over the primaries of one field of INFO, or `None` if one of them lacks the field.
    pub fn info_total(&self, name: &str) -> Result<Option<u64>> {
        let mut total = Some(0);
        for mut client in self.connect_to_primaries()? {
            let number = info_number(&info_fields(&client.call(&["INFO"])?), name);
            total = total.zip(number).map(|(total, number)| total + number);
        }
        Ok(total)
    }

    /// Whether MEMORY USAGE gives the memory of a key. Kvrocks answers it with a guess at the key's size on disk.
    pub fn tells_memory_of_keys(&self) -> Result<bool> {
        // A cluster's node sends the question on if it lacks this key, and that shows that it knows the command.
        let reply = self.connect_to_primaries()?[0].call(&[
            "MEMORY",
            "USAGE",
            "respbench",
            "SAMPLES",
            "0",
        ])?;
        let knows_command = reply.error().is_none_or(|error| is_redirect(&error));
        Ok(knows_command && self.info_total("used_memory")?.is_some())
    }
}

fn is_redirect(error: &str) -> bool {
    matches!(
        ErrorKind::of_reply(error.as_bytes()),
        ErrorKind::Moved | ErrorKind::Ask
    )
}

/// The commands for one primary.
struct Lane<T> {
    client: Client,
    /// The database that the connection will be in after the commands so far, if that is known.
    database: Option<u32>,
    unsent: Vec<u8>,
    /// The tag of each command whose reply has not been read. A SELECT of the pipeline's own has none.
    tags: VecDeque<Option<T>>,
    /// How many of those commands have been sent.
    in_flight: usize,
}

/// Each command has a tag of type `T`, which is handed back with its reply.
pub struct Pipeline<'a, T> {
    destination: Destination<'a>,
    topology: Arc<Topology>,
    /// The index in the topology of each lane's node.
    primaries: Vec<usize>,
    lanes: Vec<Lane<T>>,
}

impl<'a, T> Pipeline<'a, T> {
    pub fn connect(destination: Destination<'a>) -> Result<Pipeline<'a, T>> {
        let lane = |mut client: Client| {
            client.max_reply_bytes = MAX_REPLY_BYTES;
            Lane {
                client,
                database: Some(destination.servers.target.database()),
                unsent: Vec::new(),
                tags: VecDeque::new(),
                in_flight: 0,
            }
        };
        let topology = destination.servers.topology();
        Ok(Pipeline {
            lanes: destination
                .connect_to_primaries()?
                .into_iter()
                .map(lane)
                .collect(),
            primaries: topology.primaries(),
            topology,
            destination,
        })
    }

    /// The number of lanes. There is one for each primary.
    pub fn lanes(&self) -> usize {
        self.lanes.len()
    }

    /// The lane of the primary that holds a key.
    pub fn lane_of(&self, key: &[u8]) -> usize {
        let node = self
            .topology
            .placement
            .primary_of(key, self.destination.places_by_tag);
        self.primaries.binary_search(&node).unwrap_or_default()
    }

    /// Adds a command, which is sent by a later call.
    pub fn push<'w>(
        &mut self,
        lane: usize,
        database: u32,
        words: impl IntoIterator<Item = &'w [u8], IntoIter: ExactSizeIterator>,
        tag: T,
    ) {
        let lane = &mut self.lanes[lane];
        if lane.database.replace(database) != Some(database) {
            let number = database.to_string();
            append_resp([b"SELECT", number.as_bytes()].into_iter(), &mut lane.unsent);
            lane.tags.push_back(None);
        }
        append_resp(words.into_iter(), &mut lane.unsent);
        lane.tags.push_back(Some(tag));
    }

    /// Notes that a command of the caller's may have selected another database.
    pub fn forget_database(&mut self, lane: usize) {
        self.lanes[lane].database = None;
    }

    /// Sends a lane's commands if they fill a batch, and then gives `take` the replies to the batch before. The server
    /// so has work while those are read.
    pub fn flow(&mut self, lane: usize, take: impl FnMut(T, RawReply) -> Result<()>) -> Result<()> {
        let lane = &mut self.lanes[lane];
        let earlier = lane.in_flight;
        if lane.unsent.len() < BATCH_BYTES && lane.tags.len() - earlier < BATCH_COMMANDS {
            return Ok(());
        }
        lane.send();
        lane.receive(earlier, self.destination.interrupt, take)
    }

    /// Sends every command, and reads no reply.
    pub fn send(&mut self) {
        self.lanes.iter_mut().for_each(Lane::send);
    }

    /// Sends every command, and gives `take` every reply. Each lane's replies come in order.
    pub fn drain(&mut self, mut take: impl FnMut(T, RawReply) -> Result<()>) -> Result<()> {
        self.send();
        let interrupt = self.destination.interrupt;
        let mut lanes = self.lanes.iter_mut();
        lanes.try_for_each(|lane| lane.receive(lane.in_flight, interrupt, &mut take))
    }
}

impl<T> Lane<T> {
    fn send(&mut self) {
        if !self.unsent.is_empty() {
            let next = Vec::with_capacity(self.unsent.len().min(2 * BATCH_BYTES));
            self.client.send(std::mem::replace(&mut self.unsent, next));
        }
        self.in_flight = self.tags.len();
    }

    fn receive(
        &mut self,
        count: usize,
        interrupt: &Interrupt,
        mut take: impl FnMut(T, RawReply) -> Result<()>,
    ) -> Result<()> {
        self.in_flight -= count;
        for tag in self.tags.drain(..count) {
            let outcome = self
                .client
                .await_raw_reply(Some(&|_| interrupt.signal().is_none()));
            if interrupt.signal().is_some() {
                return Err(Error::Interrupted);
            }
            let reply = match outcome {
                Ok(reply) => reply,
                Err(failure) => return Err(Error::Failed(self.client.explain_loss(&failure))),
            };
            let error = if reply.is_error() {
                reply.value().error()
            } else {
                None
            };

            match (tag, error) {
                (_, Some(error)) if is_redirect(&error) => {
                    return Err(failed!(
                        "{} answered {error}; give {CLUSTER}, and let no slot move meanwhile",
                        self.client.address
                    ));
                }
                (Some(tag), _) => take(tag, reply)?,
                (None, Some(error)) => {
                    return Err(failed!("{} refused SELECT: {error}", self.client.address));
                }
                (None, None) => {}
            }
        }
        Ok(())
    }
}
