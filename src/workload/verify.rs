//! Checks that replies are the ones that the workload's writes imply.

use std::collections::HashMap;

use super::field::{Draw, render};
use super::placement::Fnv;
use super::program::{Check, CompiledStep, Program};
use super::values::Sink;
use crate::protocol::{Value, bulk_strings, preview};
use crate::system::clock::Instant;

/// Counters past this many on a thread go unchecked, so that memory stays bounded.
const MAX_COUNTERS: usize = 100_000;

#[derive(Debug, Clone)]
struct CounterHistory {
    by: i64,
    low: i64,
    high: i64,
    replies: u64,
    /// When the furthest value was received.
    seen_at: Instant,
}

/// One thread's memory of the counters that it has moved.
#[derive(Debug, Clone, Default)]
pub struct Verifier {
    counters: HashMap<Vec<u8>, CounterHistory>,
    /// Whether some counters went unchecked because there were too many.
    overflowed: bool,
}

/// A reply that is not the one that the workload's writes imply.
#[derive(Debug, thiserror::Error)]
#[error("key {}: expected {expected}, actual {}", preview(.key), describe(.actual))]
pub struct Mismatch {
    key: Vec<u8>,
    expected: Expected,
    actual: Value,
}

/// What a reply should have been.
#[derive(Debug, thiserror::Error)]
enum Expected {
    #[error("\"{}\" ({sizes} bytes)", preview(.value))]
    Value { value: Vec<u8>, sizes: String },
    #[error("its own value")]
    RequestedKey,
    #[error("a number")]
    Number,
    #[error("more than {0}")]
    MoreThan(i64),
    #[error("less than {0}")]
    LessThan(i64),
    #[error("{total} after {steps} steps from {from}")]
    Total { total: i128, steps: u64, from: i64 },
}

fn mismatch(key: &[u8], expected: Expected, actual: &Value) -> Box<Mismatch> {
    Box::new(Mismatch {
        key: key.to_vec(),
        expected,
        actual: actual.clone(),
    })
}

fn describe(reply: &Value) -> String {
    match reply.bytes() {
        Some(bytes) => format!("\"{}\" ({} bytes)", preview(bytes), bytes.len()),
        None => reply
            .text()
            .unwrap_or_else(|| "a reply of another type".into()),
    }
}

fn check_value(program: &Program, key: &[u8], actual: &Value) -> Result<(), Box<Mismatch>> {
    let values = &program.values;
    let (smallest, largest) = values.sizes.bounds();
    let size = actual
        .bytes()
        .map(|bytes| bytes.len() as u64)
        .filter(|&size| values.sizes.allows(size));
    let identity = Fnv::of(key).identity();
    let mut expected = Vec::new();
    values.write(identity, size.unwrap_or(smallest) as usize, &mut expected);
    match actual.bytes() {
        Some(bytes)
            if bytes == expected || program.literals.iter().any(|literal| literal == bytes) =>
        {
            Ok(())
        }
        Some(bytes) if size.is_some() && values.is_older_value(identity, bytes) => Ok(()),
        None if *actual == Value::Null => Ok(()),
        _ => {
            let sizes = if smallest == largest {
                smallest.to_string()
            } else {
                values.sizes.to_string()
            };
            Err(mismatch(
                key,
                Expected::Value {
                    value: expected,
                    sizes,
                },
                actual,
            ))
        }
    }
}

/// Compares what is written to it with the bytes that it holds. It holds `None` once they differ.
struct Comparison<'a>(Option<&'a [u8]>);

impl Sink for Comparison<'_> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.0 = self.0.and_then(|rest| rest.strip_prefix(bytes));
    }
}

/// Whether a whole RESP reply holds, for each of the command's keys, a null or the value that the key determines. This
/// decodes nothing. A reply that fails here may still pass [`Verifier::check`], which also says what is wrong with one.
#[inline]
pub fn holds_own_values(
    program: &Program,
    command: &CompiledStep,
    draw: &Draw,
    reply: &[u8],
) -> bool {
    let values = &program.values;
    let is_own_value = |key: usize, actual: &[u8]| {
        let mut hash = Fnv::default();
        render(&command.words[key], draw, &mut hash);
        let mut comparison = Comparison(Some(actual));
        values.write(hash.identity(), actual.len(), &mut comparison);
        comparison.0.is_some()
    };
    let mut strings = bulk_strings(reply);
    command.traits.keys.iter().all(|&key| match strings.next() {
        Some(Some(actual)) => values.sizes.allows(actual.len() as u64) && is_own_value(key, actual),
        Some(None) => true,
        None => false,
    })
}

impl Verifier {
    /// Checks the reply to a command that was `sent`, and answered `now`.
    pub fn check(
        &mut self,
        program: &Program,
        command: &CompiledStep,
        draw: &Draw,
        reply: &Value,
        sent: Instant,
        now: Instant,
    ) -> Result<(), Box<Mismatch>> {
        let mut keys = command.keys(draw);
        match (command.check, reply) {
            (None, _) | (_, Value::Null) => Ok(()),
            (Some(Check::Value), Value::Array(items)) => keys
                .zip(items)
                .try_for_each(|(key, item)| check_value(program, &key, item)),
            (Some(Check::Value), Value::Map(found)) => {
                let asked: Vec<_> = keys.collect();
                found.iter().try_for_each(|(key, value)| {
                    match asked.iter().find(|asked| key.bytes() == Some(asked)) {
                        Some(key) => check_value(program, key, value),
                        None => Err(mismatch(&asked[0], Expected::RequestedKey, key)),
                    }
                })
            }
            (Some(Check::Value), _) => keys.try_for_each(|key| check_value(program, &key, reply)),
            (Some(Check::Counter(by)), _) => {
                self.check_counter(keys.next().unwrap_or_default(), by, reply, sent, now)
            }
        }
    }

    fn check_counter(
        &mut self,
        key: Vec<u8>,
        by: i64,
        reply: &Value,
        sent: Instant,
        now: Instant,
    ) -> Result<(), Box<Mismatch>> {
        let &Value::Integer(value) = reply else {
            return Err(mismatch(&key, Expected::Number, reply));
        };
        let first_reply = CounterHistory {
            by,
            low: value,
            high: value,
            replies: 1,
            seen_at: now,
        };
        let Some(counter) = self.counters.get_mut(&key) else {
            if self.counters.len() < MAX_COUNTERS {
                self.counters.insert(key, first_reply);
            } else {
                self.overflowed = true;
            }
            return Ok(());
        };
        let (furthest, is_further) = if by > 0 {
            (counter.high, value > counter.high)
        } else {
            (counter.low, value < counter.low)
        };
        // Replies on different connections may cross, so only one sent afterwards must be further.
        if !is_further && sent >= counter.seen_at {
            *counter = first_reply;
            let expected = if by > 0 {
                Expected::MoreThan(furthest)
            } else {
                Expected::LessThan(furthest)
            };
            return Err(mismatch(&key, expected, reply));
        }
        counter.low = counter.low.min(value);
        counter.high = counter.high.max(value);
        counter.replies += 1;
        if is_further {
            counter.seen_at = now;
        }
        Ok(())
    }

    /// Describes each counter that did not take every step exactly once. This holds only if `threads` has every
    /// thread's verifier, and no reply was lost.
    pub fn audit(threads: Vec<Verifier>) -> Vec<String> {
        let is_fully_tracked = |key: &Vec<u8>| {
            threads
                .iter()
                .all(|thread| !thread.overflowed || thread.counters.contains_key(key))
        };
        let mut all: HashMap<&Vec<u8>, CounterHistory> = HashMap::new();
        for (key, counter) in threads
            .iter()
            .flat_map(|thread| &thread.counters)
            .filter(|(key, _)| is_fully_tracked(key))
        {
            let joined = all.entry(key).or_insert(CounterHistory {
                replies: 0,
                ..*counter
            });
            joined.low = joined.low.min(counter.low);
            joined.high = joined.high.max(counter.high);
            joined.replies += counter.replies;
        }
        let mut mismatches = Vec::new();
        for (key, counter) in all {
            let (from, reached) = if counter.by > 0 {
                (counter.low, counter.high)
            } else {
                (counter.high, counter.low)
            };
            let steps = counter.replies;
            let total = i128::from(from) + i128::from(counter.by) * i128::from(steps - 1);
            if total != i128::from(reached) {
                let expected = Expected::Total { total, steps, from };
                mismatches.push(mismatch(key, expected, &Value::Integer(reached)).to_string());
            }
        }
        mismatches.sort();
        mismatches
    }
}
