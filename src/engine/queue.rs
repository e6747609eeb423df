//! A queue on the server: making it, accounting for its jobs, and removing it.

use roaring::RoaringTreemap;

use super::side_commands::SideCommands;
use crate::error::{Result, failed};
use crate::generator::GroupContext;
use crate::plan::QueueKind;
use crate::plan::queue::{JOBS, TAKEN};
use crate::protocol::Value;
use crate::results::deliveries::QueueResult;
use crate::target::client::{Client, SIDE_TIMEOUT};
use crate::workload::timestamp::Timestamp;

/// The remaining jobs are read in pages of about `PAGE_BYTES`, and of at most `PAGE_JOBS` jobs.
const PAGE_BYTES: u64 = 4 << 20;
const PAGE_JOBS: u64 = 10_000;

/// The tickets (serial numbers) of the measured jobs that the server still holds.
#[derive(Default)]
pub struct Remains {
    waiting: RoaringTreemap,
    /// The jobs that were given to a consumer and not acknowledged.
    taken: RoaringTreemap,
}

struct QueueClient<'a> {
    producers: &'a GroupContext,
    client: Client,
}

pub fn create(producers: &GroupContext) -> Result<()> {
    let Some(set_up) = producers.group.queue().and_then(|queue| queue.set_up()) else {
        return Ok(());
    };
    let made = QueueClient::connect(producers)?.send(&set_up);
    made.map(drop)
        .map_err(|cause| failed!("cannot make the queue: {cause}"))
}

/// Drops the jobs that a warm-up left, since they would delay the measured jobs without appearing in any count.
pub fn empty(producers: &GroupContext, kind: QueueKind) -> Result<()> {
    let command = match kind {
        QueueKind::List => format!("UNLINK {JOBS}"),
        QueueKind::Stream => format!("XTRIM {JOBS} MAXLEN 0"),
    };
    QueueClient::connect(producers)?.send(&command).map(drop)
}

/// Reads what is left in the queue, and deletes its keys.
pub fn remove(producers: &GroupContext, kind: QueueKind) -> Result<Remains> {
    let mut queue = QueueClient::connect(producers)?;
    let remains = match kind {
        QueueKind::List => queue.read_lists(),
        QueueKind::Stream => queue.read_stream(),
    };
    queue.send(&format!("UNLINK {JOBS} {TAKEN}"))?;
    remains
}

/// Works out from the jobs' tickets how many were consumed, left or lost. On entry, `counts.consumed` is the number of
/// deliveries, repeats included.
pub fn account(
    counts: &mut QueueResult,
    acknowledged: &RoaringTreemap,
    consumed: &RoaringTreemap,
    remains: Option<&Remains>,
) {
    let held = remains.map(|remains| &remains.waiting | &remains.taken);
    let found = consumed | held.as_ref().unwrap_or(consumed);
    counts.duplicates = counts.consumed - consumed.len();
    counts.consumed = consumed.len();
    counts.enqueued = acknowledged.union_len(&found);
    counts.left = held.as_ref().map(|held| held.difference_len(consumed));
    counts.missing = remains.map(|_| acknowledged.difference_len(&found));
    counts.stranded = remains.map(|remains| remains.taken.difference_len(consumed));
    counts.unacknowledged = held.map(|held| held.intersection_len(consumed));
}

impl<'a> QueueClient<'a> {
    fn connect(producers: &'a GroupContext) -> Result<QueueClient<'a>> {
        let timeout = if producers.is_stopped() {
            SIDE_TIMEOUT
        } else {
            producers.group.load.timeout.as_duration()
        };
        let client = SideCommands::of_group(producers).connect(producers.nodes()[0], timeout)?;
        Ok(QueueClient { producers, client })
    }

    fn send(&mut self, command: &str) -> Result<Value> {
        let words = self.producers.program.queue_command(command);
        Ok(SideCommands::of_group(self.producers).send(&mut self.client, &words)?)
    }

    fn jobs_per_page(&self) -> u64 {
        let largest = self.producers.group.data.sizes.bounds().1;
        (PAGE_BYTES / largest.max(1)).clamp(1, PAGE_JOBS)
    }

    fn collect_tickets(&self, jobs: &Value, tickets: &mut RoaringTreemap) {
        Timestamp::find_all(jobs, self.producers.program.run_id, &mut |stamp| {
            if !stamp.ticket.is_warmup() {
                tickets.insert(stamp.ticket.0);
            }
        });
    }

    fn read_lists(&mut self) -> Result<Remains> {
        let mut remains = Remains::default();
        // The lists are read in the order in which a job moves through them, so that a moving job is not missed.
        for (key, tickets) in [(JOBS, &mut remains.waiting), (TAKEN, &mut remains.taken)] {
            for first in (0..).step_by(self.jobs_per_page() as usize) {
                let jobs = self.send(&format!(
                    "LRANGE {key} {first} {}",
                    first + self.jobs_per_page() - 1
                ))?;
                self.collect_tickets(&jobs, tickets);
                if (jobs.items().len() as u64) < self.jobs_per_page() {
                    break;
                }
            }
        }
        Ok(remains)
    }

    /// Consumers delete what they acknowledge, so every entry is a job that remains.
    fn read_stream(&mut self) -> Result<Remains> {
        let mut remains = Remains::default();
        if self.send(&format!("EXISTS {JOBS}"))?.integer() == Some(0) {
            return Ok(remains);
        }
        let groups = self.send(&format!("XINFO GROUPS {JOBS}"))?;
        let fields = groups.items().first().map(Value::pairs).unwrap_or_default();
        let last_taken = fields
            .iter()
            .find(|(name, _)| name.bytes() == Some(b"last-delivered-id"));
        let last_taken = last_taken
            .and_then(|(_, id)| id.text())
            .unwrap_or("0-0".into());
        self.read_entries("-".into(), &last_taken, &mut remains.taken)?;
        self.read_entries(format!("({last_taken}"), "+", &mut remains.waiting)?;
        Ok(remains)
    }

    fn read_entries(
        &mut self,
        mut from: String,
        to: &str,
        tickets: &mut RoaringTreemap,
    ) -> Result<()> {
        loop {
            let entries = self.send(&format!(
                "XRANGE {JOBS} {from} {to} COUNT {}",
                self.jobs_per_page()
            ))?;
            self.collect_tickets(&entries, tickets);
            let last = entries.items().get(self.jobs_per_page() as usize - 1);
            match last.and_then(|entry| entry.items().first()?.text()) {
                Some(id) => from = format!("({id}"),
                None => return Ok(()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_job_is_consumed_left_or_missing() {
        let tickets = |list: &[u64]| RoaringTreemap::from_iter(list.iter().copied());
        // The replies to 7 and 8 were lost, though the server took them.
        let (acknowledged, consumed) = (tickets(&[1, 2, 3, 4, 5, 6]), tickets(&[1, 2, 7]));
        let remains = Remains {
            waiting: tickets(&[5, 8]),
            taken: tickets(&[2, 3]),
        };
        let counted = |remains| {
            let mut counts = QueueResult {
                consumed: 4,
                ..QueueResult::default()
            };
            account(&mut counts, &acknowledged, &consumed, remains);
            counts
        };
        let known = counted(Some(&remains));
        assert_eq!(
            (known.enqueued, known.consumed, known.duplicates),
            (8, 3, 1)
        );
        let of_server = |counts: QueueResult| {
            [
                counts.left,
                counts.missing,
                counts.stranded,
                counts.unacknowledged,
            ]
        };
        assert_eq!(of_server(known), [3, 2, 1, 1].map(Some));
        assert_eq!(of_server(counted(None)), [None; 4]);
    }
}
