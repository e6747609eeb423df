//! Compares every key of the sides once the recording has been played.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Instant;

use super::findings::{Case, Findings, Subject};
use super::keys::{KeyHistory, KeyState, NAMED_KEYS, shown_key};
use super::sameness::{Sameness, shown_value};
use super::side::Side;
use crate::error::Result;
use crate::protocol::{Value, parse_number};
use crate::results::check::{BigKey, Check, FindingKind};
use crate::target::scan::Scan;
use crate::traffic::key_id;
use crate::traffic::read::hash;
use crate::workload::random::mix;

const SCAN_COUNT: &str = "500";
/// PTTL gives this for a key that does not exist.
const ABSENT: i64 = -2;
/// A key with less than this many milliseconds to live is not compared, since it could expire after one side has been
/// read and before the next is.
const ABOUT_TO_EXPIRE: i64 = 2000;
/// A HyperLogLog begins with this, in a header that also holds a cached count.
const HYPERLOGLOG_MAGIC: &[u8] = b"HYLL";
const HYPERLOGLOG_HEADER_BYTES: usize = 16;

/// What one side holds under a key.
#[derive(Clone, Default)]
struct Contents {
    millis_left: i64,
    /// A hash of the value, or `None` if the side refused to read it as the baseline's type.
    digest: Option<u64>,
    is_hyperloglog: bool,
    /// The start of the value, if the findings may show it.
    shown: Option<String>,
}

/// A key as the baseline has it.
#[derive(Default)]
struct BaselineKey {
    name: Vec<u8>,
    data_type: String,
    bytes: Option<u64>,
}

/// The commands that read the whole of a key of this type. Of a module's key, only the time to live is compared.
fn readings<'k>(data_type: &str, key: &'k [u8]) -> Vec<Vec<&'k [u8]>> {
    match data_type {
        "string" => vec![vec![b"GET", key]],
        "hash" => vec![vec![b"HGETALL", key]],
        "list" => vec![vec![b"LRANGE", key, b"0", b"-1"]],
        "set" => vec![vec![b"SMEMBERS", key]],
        "zset" => vec![vec![b"ZRANGE", key, b"0", b"-1", b"WITHSCORES"]],
        "stream" => vec![
            vec![b"XRANGE", key, b"-", b"+"],
            vec![b"XINFO", b"GROUPS", key],
        ],
        _ => Vec::new(),
    }
}

/// A hash of the reply to the reading with the index `step`.
fn digest(sameness: &Sameness, data_type: &str, step: usize, value: &Value) -> u64 {
    let leaves = || {
        value.items().iter().flat_map(|item| {
            if item.items().is_empty() {
                std::slice::from_ref(item)
            } else {
                item.items()
            }
        })
    };
    match (data_type, step, value.bytes()) {
        ("string", _, Some(text)) if text.starts_with(HYPERLOGLOG_MAGIC) => {
            hash(text.get(HYPERLOGLOG_HEADER_BYTES..).unwrap_or(text))
        }
        ("set", ..) => sameness.digest_unordered(value, 1),
        ("hash", ..) => sameness.digest_unordered(value, 2),
        // Members and scores come in turn, and servers print a score with different numbers of digits.
        ("zset", ..) => leaves().enumerate().fold(0, |digest, (at, leaf)| {
            let score = leaf
                .bytes()
                .and_then(parse_number::<f64>)
                .filter(|_| at % 2 == 1);
            mix(digest ^ score.map_or_else(|| sameness.digest(leaf), f64::to_bits))
        }),
        ("stream", 1, _) => {
            let is_shared = |name: &Value| {
                matches!(
                    name.bytes(),
                    Some(b"name" | b"pending" | b"last-delivered-id")
                )
            };
            let of_group = |group: &Value| {
                let fields = group
                    .pairs()
                    .into_iter()
                    .filter(|(name, _)| is_shared(name));
                fields.fold(0, |digest, (_, value)| mix(digest ^ sameness.digest(value)))
            };
            value
                .items()
                .iter()
                .map(of_group)
                .fold(0, u64::wrapping_add)
        }
        _ => sameness.digest(value),
    }
}

struct DataComparison<'a, 's> {
    sides: &'a mut [Side<'s>],
    keys: &'a KeyHistory,
    findings: &'a mut Findings,
    sameness: Sameness,
    check: &'a mut Check,
    tells_sizes: bool,
    /// The sorted ids of the snapshot's keys. They are read only if a script leaves a doubt about other keys.
    snapshot_keys: Arc<Vec<u64>>,
    /// The database that is being compared, by its number in the recording.
    database: u32,
}

pub fn compare(
    sides: &mut [Side],
    keys: &KeyHistory,
    findings: &mut Findings,
    sameness: Sameness,
    check: &mut Check,
) -> Result<()> {
    let baseline = sides[0].prepared;
    let tells_sizes = baseline.destination().tells_memory_of_keys()?;
    let export = baseline
        .export
        .as_ref()
        .filter(|_| keys.of_scripts.is_unsure);
    let mut comparison = DataComparison {
        snapshot_keys: export.map_or(Ok(Arc::default()), |export| export.key_ids())?,
        sides,
        keys,
        findings,
        sameness,
        check,
        tells_sizes,
        database: 0,
    };
    for database in baseline.databases() {
        comparison.database = database;
        for index in 0..comparison.sides.len() {
            let side = &comparison.sides[index];
            let Some(own_database) = side.databases.get(database) else {
                continue;
            };
            for mut client in side.prepared.destination().connect_to_primaries()? {
                // A server that has only one database may refuse to select even that.
                client.call(&["SELECT", &own_database.to_string()])?;
                let mut scan = Scan::new(&["SCAN"], &["COUNT", SCAN_COUNT]);
                while let Some(names) = scan.next_page(&mut client)? {
                    comparison.take_page(index, names)?;
                }
            }
        }
    }
    Ok(())
}

impl DataComparison<'_, '_> {
    /// Compares the baseline's keys with every candidate's. Of a candidate's own keys, only those that the baseline lacks
    /// are left to look at.
    fn take_page(&mut self, scanned: usize, names: Vec<Vec<u8>>) -> Result<()> {
        let mut page = self.describe(names, scanned == 0)?;
        if scanned == 0 {
            page.iter().for_each(|key| self.count(key));
        } else {
            page.retain(|key| key.data_type == "none");
        }
        let is_compared = |index: usize| index == 0 || scanned == 0 || index == scanned;
        for (_, side) in self
            .sides
            .iter_mut()
            .enumerate()
            .filter(|&(index, _)| is_compared(index))
        {
            ask_for_contents(side, self.database, &page);
        }
        let baseline = self.read_contents(0, &page)?;
        for index in (1..self.sides.len()).filter(|&index| is_compared(index)) {
            if self.sides[index].databases.get(self.database).is_some() {
                let candidate = self.read_contents(index, &page)?;
                for (key, (baseline, candidate)) in page.iter().zip(baseline.iter().zip(&candidate))
                {
                    self.judge(index, key, baseline, candidate);
                }
            }
        }
        Ok(())
    }

    /// Asks the baseline for the type of each key, and perhaps for its size.
    fn describe(&mut self, names: Vec<Vec<u8>>, with_sizes: bool) -> Result<Vec<BaselineKey>> {
        let mut page = Vec::from_iter(names.into_iter().map(|name| BaselineKey {
            name,
            ..BaselineKey::default()
        }));
        let Side {
            pipeline,
            databases,
            ..
        } = &mut self.sides[0];
        let database = databases.get(self.database).unwrap_or_default();
        for (at, BaselineKey { name, .. }) in page.iter().enumerate() {
            let lane = pipeline.lane_of(name);
            pipeline.push(lane, database, [b"TYPE", &name[..]], at);
            if with_sizes && self.tells_sizes {
                pipeline.push(
                    lane,
                    database,
                    [b"MEMORY", &b"USAGE"[..], name, b"SAMPLES", b"0"],
                    at,
                );
            }
        }
        pipeline.drain(|at, reply| {
            match reply.value() {
                Value::Integer(bytes) => page[at].bytes = Some(bytes as u64),
                Value::Simple(name) => page[at].data_type = String::from_utf8_lossy(&name).into(),
                _ => {}
            }
            Ok(())
        })?;
        Ok(page)
    }

    /// Counts a key of the baseline towards the biggest keys and each side's shards.
    fn count(&mut self, key: &BaselineKey) {
        self.check.keys += 1;
        for side in self.sides.iter_mut() {
            let share = &mut side.shares[side.pipeline.lane_of(&key.name)];
            share.keys += 1;
            if let Some(bytes) = key.bytes {
                *share.bytes.get_or_insert(0) += bytes;
            }
        }
        let biggest = &mut self.check.biggest_keys;
        if let Some(bytes) = key.bytes.filter(|&bytes| {
            biggest
                .get(NAMED_KEYS - 1)
                .is_none_or(|least| bytes > least.bytes)
        }) {
            biggest.push(BigKey {
                key: shown_key(&key.name),
                database: self.database,
                data_type: key.data_type.clone(),
                bytes,
            });
            biggest.sort_by_key(|big| Reverse(big.bytes));
            biggest.truncate(NAMED_KEYS);
        }
    }

    /// Reads the replies to [`ask_for_contents`]. Each is reduced to a hash at once, so only one value is held at a time.
    fn read_contents(&mut self, side: usize, page: &[BaselineKey]) -> Result<Vec<Contents>> {
        let mut all = vec![
            Contents {
                digest: Some(0),
                ..Contents::default()
            };
            page.len()
        ];
        let mut replies = vec![0usize; page.len()];
        let shows_values = self.findings.shows_values;
        self.sides[side].pipeline.drain(|at, reply| {
            let (contents, value) = (&mut all[at], reply.value());
            replies[at] += 1;
            let Some(step) = replies[at].checked_sub(2) else {
                contents.millis_left = value.integer().unwrap_or(ABSENT);
                return Ok(());
            };
            let own = digest(&self.sameness, &page[at].data_type, step, &value);
            contents.digest = contents
                .digest
                .filter(|_| !reply.is_error())
                .map(|earlier| mix(earlier ^ own));
            contents.is_hyperloglog |= value
                .bytes()
                .is_some_and(|text| text.starts_with(HYPERLOGLOG_MAGIC));
            if shows_values && step == 0 {
                contents.shown = Some(shown_value(&value));
            }
            Ok(())
        })?;
        Ok(all)
    }

    /// Says how a candidate's key differs from the baseline's, if it does.
    fn difference(&self, baseline: &Contents, candidate: &Contents) -> Option<&'static str> {
        Some(match (baseline.millis_left, candidate.millis_left) {
            (ABSENT, ABSENT)
            | (0..ABOUT_TO_EXPIRE, ABSENT | 0..)
            | (ABSENT | 0.., 0..ABOUT_TO_EXPIRE) => return None,
            (_, ABSENT) => "the key is missing at the end",
            (ABSENT, _) => "it has the key at the end, and the baseline has not",
            // Kvrocks keeps a HyperLogLog as a type of its own, and not as a string.
            _ if candidate.digest.is_none() && !baseline.is_hyperloglog => {
                "the key has another type at the end"
            }
            _ if candidate.digest.is_some() && candidate.digest != baseline.digest => {
                "the key has another value at the end"
            }
            (ours, theirs)
                if (ours < 0) != (theirs < 0)
                    || ours.abs_diff(theirs) > self.sameness.time_slack() =>
            {
                "the key has another time to live at the end"
            }
            _ => return None,
        })
    }

    fn judge(&mut self, side: usize, key: &BaselineKey, baseline: &Contents, candidate: &Contents) {
        let Some(detail) = self.difference(baseline, candidate) else {
            return;
        };
        let id = key_id(self.database, &key.name);
        let state = self.keys.get(id);
        // Only a script can have made or changed a key that no recorded command wrote.
        let scripts = if state.last_write.is_none() {
            self.keys.of_scripts
        } else {
            KeyState::default()
        };
        let is_made_by_chance = scripts.is_unsure && self.snapshot_keys.binary_search(&id).is_err();
        if state.differs_on(side) || scripts.differs_on(side) {
            return self.findings.count_consequence(side);
        } else if state.is_excused(Instant::now()) || state.is_trimmed_roughly || is_made_by_chance
        {
            return self.findings.count_excused(side);
        }
        let prepared = self.sides[0].prepared;
        let survey = prepared.survey();
        let patterns = match &prepared.export {
            Some(export) if state.last_write.is_none() => &export.patterns,
            _ => &survey.patterns,
        };
        let subject = Subject {
            side,
            kind: FindingKind::Data,
            command: state
                .last_write
                .map(|origin| survey.kinds[origin.kind].title.clone()),
            pattern: Some(patterns.name(patterns.find(&key.name))),
            database: None,
        };
        let shown = |contents: &Contents| {
            let value = contents.shown.as_deref().unwrap_or("a value");
            match contents.millis_left {
                ABSENT => "nothing".into(),
                millis => format!("{value} with a PTTL of {millis}"),
            }
        };
        self.findings.add(subject, 1, || Case {
            origin: state.last_write,
            detail: detail.into(),
            example: Some(format!(
                "{} holds {}, and on the baseline {}",
                shown_key(&key.name),
                shown(candidate),
                shown(baseline)
            )),
        });
    }
}

/// Sends a side the commands that read the time to live and the value of each key.
fn ask_for_contents(side: &mut Side, database: u32, page: &[BaselineKey]) {
    let Some(database) = side.databases.get(database) else {
        return;
    };
    for (at, key) in page.iter().enumerate() {
        let lane = side.pipeline.lane_of(&key.name);
        side.pipeline
            .push(lane, database, [b"PTTL", &key.name[..]], at);
        for words in readings(&key.data_type, &key.name) {
            side.pipeline.push(lane, database, words, at);
        }
    }
    side.pipeline.send();
}
