//! The one place where measurements add up: over threads, slices, turns, groups and parts.
//!
//! Percentiles and rates are never added. They are read afresh from the sums.

mod connections;
mod deliveries;
mod saved;

use std::collections::HashMap;

pub use connections::ConnectionTotals;
pub use deliveries::DeliveryTotals;

use super::dataset::Neighbours;
use super::deliveries::Deliveries;
use super::figures::Verification;
use super::maintenance::Redirects;
use super::recorder::{Errors, Recorder, Tally};
use super::replay::ReplayResult;
use super::{Latencies, Ledger};
use crate::system::clock::Instant;

/// A count that is unknown if any of its terms is, since a partial sum would pass for the total.
type OptionalCount = Option<u64>;

/// The totals of one operation of the mix, one key pattern or one node.
#[derive(Debug, Clone, Default)]
pub struct RowTotals {
    name: String,
    pub ok: u64,
    /// The latencies of successes only.
    pub latencies: Latencies,
    pub errors: u64,
    pub lost: u64,
    pub hits: OptionalCount,
    pub misses: OptionalCount,
    bytes_sent: OptionalCount,
    bytes_received: OptionalCount,
    moved: OptionalCount,
    asked: OptionalCount,
}

#[derive(Debug, Clone)]
pub struct Totals {
    pub ledger: Ledger,
    pub latencies: Latencies,
    /// Whether any of the load ran at a fixed rate. If none did, the service times and the seen latencies equal the
    /// latencies.
    pub is_paced: bool,
    pub service_times: Latencies,
    pub seen_latencies: Latencies,
    pub send_lags: Latencies,
    pub bytes_sent: OptionalCount,
    pub bytes_received: OptionalCount,
    pub commands: Vec<RowTotals>,
    pub patterns: Vec<RowTotals>,
    pub replay: Option<ReplayResult>,
    /// A row for each node, named by its address.
    pub nodes: Vec<RowTotals>,
    pub errors: Errors,
    /// What the receivers got. There is at most one entry of each kind.
    pub deliveries: Vec<DeliveryTotals>,
    pub verification: Option<Verification>,
    neighbours: Neighbours,

    // A saved result keeps none of the fields below.
    /// Replies to each step of one group's program.
    pub step_replies: Vec<u64>,
    pub accepted: u64,
    pub first_send: Option<Instant>,
    pub last_reply: Option<Instant>,
}

pub fn add_optional(sum: &mut OptionalCount, term: OptionalCount) {
    *sum = sum.zip(term).map(|(sum, term)| sum.saturating_add(term));
}

impl RowTotals {
    pub fn empty(name: String, counts_hits: bool, counts_bytes: bool) -> RowTotals {
        let (hits, bytes) = (counts_hits.then_some(0), counts_bytes.then_some(0));
        RowTotals {
            name,
            hits,
            misses: hits,
            bytes_sent: bytes,
            bytes_received: bytes,
            ..RowTotals::default()
        }
    }

    /// Makes the row count MOVED and ASK redirects, if `counts` is set.
    pub fn with_redirects(self, counts: bool) -> RowTotals {
        let none_yet = counts.then_some(0);
        RowTotals {
            moved: none_yet,
            asked: none_yet,
            ..self
        }
    }

    /// Turns a tally into a row with this row's name. Counts that this row does not keep stay unknown.
    fn with(&self, tally: Tally) -> RowTotals {
        RowTotals {
            name: self.name.clone(),
            ok: tally.latencies.len(),
            latencies: tally.latencies,
            errors: tally.errors,
            lost: tally.lost,
            hits: self.hits.and(Some(tally.hits)),
            misses: self.misses.and(Some(tally.misses)),
            bytes_sent: self.bytes_sent.and(Some(tally.bytes_sent)),
            bytes_received: self.bytes_received.and(Some(tally.bytes_received)),
            moved: self.moved.and(Some(tally.moved)),
            asked: self.asked.and(Some(tally.asked)),
        }
    }

    fn add(&mut self, other: &RowTotals) {
        self.latencies.add(&other.latencies);
        self.ok = self.ok.saturating_add(other.ok);
        self.errors = self.errors.saturating_add(other.errors);
        self.lost = self.lost.saturating_add(other.lost);
        add_optional(&mut self.hits, other.hits);
        add_optional(&mut self.misses, other.misses);
        add_optional(&mut self.bytes_sent, other.bytes_sent);
        add_optional(&mut self.bytes_received, other.bytes_received);
        add_optional(&mut self.moved, other.moved);
        add_optional(&mut self.asked, other.asked);
    }
}

/// Pairs each empty row with the tally at the same index.
fn fill_rows(rows: &[RowTotals], tallies: Vec<Tally>) -> Vec<RowTotals> {
    let pairs = rows.iter().zip(tallies);
    pairs.map(|(row, tally)| row.with(tally)).collect()
}

/// Adds each of `theirs` to the item of `ours` with the same name, or appends it. Items that repeat
/// a name are matched in order, not merged.
pub fn add_by_name<T: Clone>(
    ours: &mut Vec<T>,
    theirs: &[T],
    name: fn(&T) -> &str,
    add: impl Fn(&mut T, &T),
) {
    let mut indexes: HashMap<String, Vec<usize>> = HashMap::new();
    for (index, item) in ours.iter().enumerate().rev() {
        indexes.entry(name(item).into()).or_default().push(index);
    }
    for item in theirs {
        match indexes.get_mut(name(item)).and_then(Vec::pop) {
            Some(index) => add(&mut ours[index], item),
            None => ours.push(item.clone()),
        }
    }
}

impl Default for Totals {
    /// Empty totals, which change nothing when added to others.
    fn default() -> Totals {
        Totals::empty(Vec::new(), false, true)
    }
}

impl Totals {
    pub fn empty(commands: Vec<RowTotals>, counts_hits: bool, counts_bytes: bool) -> Totals {
        let (hits, bytes) = (counts_hits.then_some(0), counts_bytes.then_some(0));
        Totals {
            ledger: Ledger {
                hits,
                misses: hits,
                ..Ledger::default()
            },
            latencies: Latencies::default(),
            is_paced: false,
            service_times: Latencies::default(),
            seen_latencies: Latencies::default(),
            send_lags: Latencies::default(),
            bytes_sent: bytes,
            bytes_received: bytes,
            commands,
            patterns: Vec::new(),
            replay: None,
            nodes: Vec::new(),
            errors: Errors::default(),
            deliveries: Vec::new(),
            verification: None,
            neighbours: Neighbours::default(),
            step_replies: Vec::new(),
            accepted: 0,
            first_send: None,
            last_reply: None,
        }
    }

    /// What a thread recorded, under the names in `self`, which is its group's empty totals.
    pub fn with(&self, recorder: Recorder, node_name: impl Fn(usize) -> String) -> Totals {
        let sum = |field: fn(&Tally) -> u64| recorder.operations.iter().map(field).sum::<u64>();
        let ledger = Ledger {
            due: recorder.due,
            ok: sum(|tally| tally.latencies.len()),
            errors: sum(|tally| tally.errors),
            lost: sum(|tally| tally.lost),
            unsent: recorder.unsent,
            retries: recorder.retries,
            hits: self.ledger.hits.and(Some(sum(|tally| tally.hits))),
            misses: self.ledger.misses.and(Some(sum(|tally| tally.misses))),
            aborted: recorder.aborted,
            commands: recorder.step_replies.iter().sum(),
        };
        let mut latencies = Latencies::default();
        for tally in &recorder.operations {
            latencies.add(&tally.latencies);
        }
        let deliveries = self
            .deliveries
            .iter()
            .map(|kind| kind.with(&recorder))
            .collect();
        let node_row = |(node, tally)| RowTotals::empty(node_name(node), false, false).with(tally);
        let if_paced = |times| {
            if self.is_paced {
                times
            } else {
                latencies.clone()
            }
        };
        Totals {
            ledger,
            is_paced: self.is_paced,
            service_times: if_paced(recorder.service_times),
            seen_latencies: if_paced(recorder.seen_latencies),
            latencies,
            send_lags: recorder.send_lags,
            bytes_sent: self.bytes_sent.and(Some(recorder.bytes_sent)),
            bytes_received: self.bytes_received.and(Some(recorder.bytes_received)),
            commands: fill_rows(&self.commands, recorder.operations),
            patterns: fill_rows(&self.patterns, recorder.patterns),
            replay: None,
            nodes: recorder
                .nodes
                .into_iter()
                .enumerate()
                .map(node_row)
                .collect(),
            errors: recorder.errors,
            deliveries,
            verification: (recorder.verified > 0).then_some(Verification {
                checked: recorder.verified,
                failed: 0,
            }),
            neighbours: recorder.neighbours,
            step_replies: recorder.step_replies,
            accepted: recorder.accepted,
            first_send: recorder.first_send,
            last_reply: recorder.last_reply,
        }
    }

    /// What a queue's consumers add to a run. Their commands are not among its operations.
    pub fn into_consumption(mut self) -> Totals {
        for kind in &mut self.deliveries {
            if let Deliveries::Jobs(jobs) = &mut kind.counts {
                jobs.consumer_failures = self.ledger.not_ok();
                jobs.consumer_failure = self.errors.iter().next().map(|(.., sample)| sample.into());
            }
        }
        Totals {
            deliveries: self.deliveries,
            bytes_sent: self.bytes_sent,
            bytes_received: self.bytes_received,
            ..Totals::default()
        }
    }

    pub fn add(&mut self, other: &Totals) {
        self.ledger.add(&other.ledger);
        self.latencies.add(&other.latencies);
        self.is_paced |= other.is_paced;
        self.service_times.add(&other.service_times);
        self.seen_latencies.add(&other.seen_latencies);
        self.send_lags.add(&other.send_lags);
        add_optional(&mut self.bytes_sent, other.bytes_sent);
        add_optional(&mut self.bytes_received, other.bytes_received);
        let add_rows = |ours, theirs| add_by_name(ours, theirs, |row| &row.name, RowTotals::add);
        add_rows(&mut self.commands, &other.commands);
        add_rows(&mut self.nodes, &other.nodes);
        add_rows(&mut self.patterns, &other.patterns);
        if let Some(theirs) = &other.replay {
            self.replay.get_or_insert_default().add(theirs);
        }
        for (kind, count, sample) in other.errors.iter() {
            self.errors.note(kind, sample.as_bytes(), count);
        }

        for theirs in &other.deliveries {
            if !self.deliveries.iter_mut().any(|ours| ours.add(theirs)) {
                self.deliveries.push(theirs.clone());
            }
        }
        if let Some(theirs) = &other.verification {
            let ours = self.verification.get_or_insert_default();
            ours.checked = ours.checked.saturating_add(theirs.checked);
            ours.failed = ours.failed.saturating_add(theirs.failed);
        }

        self.step_replies
            .resize(self.step_replies.len().max(other.step_replies.len()), 0);
        for (ours, theirs) in self.step_replies.iter_mut().zip(&other.step_replies) {
            *ours += theirs;
        }
        self.neighbours.add(other.neighbours);
        self.accepted += other.accepted;
        self.first_send = self.first_send.into_iter().chain(other.first_send).min();
        self.last_reply = self.last_reply.max(other.last_reply);
    }

    /// Replaces the latencies with those of `part`, which holds some of the same operations. The counts stay, and so
    /// does a kind of latency of which `part` has none. The generator's own delays are replaced too, since they decide
    /// whether it fell behind.
    pub fn keep_latencies_of(&mut self, part: &Totals) {
        for (ours, theirs) in self.deliveries.iter_mut().zip(&part.deliveries) {
            ours.keep_latencies_of(theirs);
        }
        if part.latencies.is_empty() {
            return;
        }
        self.latencies.clone_from(&part.latencies);
        self.service_times.clone_from(&part.service_times);
        self.seen_latencies.clone_from(&part.seen_latencies);
        self.send_lags.clone_from(&part.send_lags);
        for (ours, theirs) in [
            (&mut self.commands, &part.commands),
            (&mut self.patterns, &part.patterns),
            (&mut self.nodes, &part.nodes),
        ] {
            for row in ours.iter_mut() {
                row.latencies = Latencies::default();
            }
            add_by_name(
                ours,
                theirs,
                |row| &row.name,
                |row, other| row.latencies.add(&other.latencies),
            );
        }
    }

    /// Keeps this share of each kind of latency that `keep_latencies_of` takes.
    pub fn thin_latencies(&mut self, share: f64) {
        self.latencies.thin(share);
        self.service_times.thin(share);
        self.seen_latencies.thin(share);
        self.send_lags.thin(share);
        for row in self
            .commands
            .iter_mut()
            .chain(&mut self.patterns)
            .chain(&mut self.nodes)
        {
            row.latencies.thin(share);
        }
        for deliveries in &mut self.deliveries {
            deliveries.thin_latencies(share);
        }
    }

    /// The replies for which operations were sent again, if the rows count redirects.
    pub fn redirects(&self) -> Option<Redirects> {
        let sum = |count: fn(&RowTotals) -> OptionalCount| {
            self.commands.iter().map(count).sum::<OptionalCount>()
        };
        let (moved, asked) = (sum(|row| row.moved)?, sum(|row| row.asked)?);
        (!self.commands.is_empty()).then_some(Redirects {
            moved,
            asked,
            other: self.ledger.retries.saturating_sub(moved + asked),
        })
    }

    /// Returns a copy of these totals with only the ledger, the overall latencies and the redirects. A histogram for each
    /// command would take far more memory.
    pub fn in_brief(&self) -> Totals {
        let counts = |row: &RowTotals| RowTotals {
            name: row.name.clone(),
            moved: row.moved,
            asked: row.asked,
            ..RowTotals::default()
        };
        Totals {
            ledger: self.ledger,
            latencies: self.latencies.clone(),
            commands: self.commands.iter().map(counts).collect(),
            ..Totals::default()
        }
    }

    pub fn node(&self, address: &str) -> Option<&RowTotals> {
        self.nodes.iter().find(|row| row.name == address)
    }

    /// All the operations together, as one row.
    pub fn as_row(&self, name: String) -> RowTotals {
        let Ledger {
            ok, errors, lost, ..
        } = self.ledger;
        RowTotals {
            name,
            ok,
            latencies: self.latencies.clone(),
            errors,
            lost,
            ..RowTotals::default()
        }
    }
}

impl<'a> std::iter::Sum<&'a Totals> for Totals {
    fn sum<I: Iterator<Item = &'a Totals>>(terms: I) -> Totals {
        let mut sum = Totals::default();
        terms.for_each(|term| sum.add(term));
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Span;
    use crate::results::Figures;

    /// Each named row has one success of a millisecond, and one hit if hits are counted.
    fn group(names: &[&str], counts_hits: bool) -> Totals {
        let rows = names
            .iter()
            .map(|&name| RowTotals::empty(name.into(), counts_hits, true));
        let mut recorder = Recorder::new(names.len(), 0);
        recorder.due = names.len() as u64;
        for tally in &mut recorder.operations {
            tally.latencies.record(Span::MILLISECOND, 1);
            tally.hits = 1;
        }
        Totals::empty(rows.collect(), counts_hits, true).with(recorder, |_| unreachable!())
    }

    #[test]
    fn rows_add_up_by_name_and_an_unknown_term_makes_an_unknown_sum() {
        let sum: Totals = [
            group(&["GET", "SET", "SET"], true),
            group(&["DEL", "SET"], false),
        ]
        .iter()
        .sum();
        let rows: Vec<_> = sum
            .commands
            .iter()
            .map(|row| (row.name.as_str(), row.latencies.len(), row.hits))
            .collect();
        assert_eq!(
            rows,
            [
                ("GET", 1, Some(1)),
                ("SET", 2, None),
                ("SET", 1, Some(1)),
                ("DEL", 1, None)
            ]
        );
        assert_eq!(
            (sum.ledger.due, sum.ledger.ok, sum.latencies.len()),
            (5, 5, 5)
        );
    }

    #[test]
    fn saved_runs_add_up_as_their_threads_would() {
        let terms = [group(&["GET", "SET"], true), group(&["SET"], true)];
        let saved = |totals: &Totals| {
            let mut run = Figures {
                seconds: Some(2.0),
                ..Figures::default()
            };
            totals.save_in(&mut run);
            run
        };
        let read_back = terms
            .each_ref()
            .map(|totals| Totals::of_figures(&saved(totals)).unwrap());
        // The header of an encoded histogram depends on how the histogram grew.
        let figures = |mut run: Figures| {
            run.histogram.clear();
            run.commands
                .iter_mut()
                .for_each(|command| command.histogram.clear());
            run
        };
        assert_eq!(
            figures(saved(&read_back.iter().sum())),
            figures(saved(&terms.iter().sum()))
        );
    }
}
