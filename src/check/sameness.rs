//! Tells whether two replies mean the same. The order of a set, times, random choices, generated ids and the wording of an
//! error do not count.

use std::time::{Instant, SystemTime, UNIX_EPOCH};

use foldhash::HashSet;

use crate::protocol::{Value, parse_number, preview};
use crate::traffic::read::hash;
use crate::workload::commands::Leeway;
use crate::workload::random::mix;

/// A server's clock may be this many milliseconds behind ours.
const CLOCK_SKEW_MILLIS: u64 = 2000;
/// Servers print a fraction with different numbers of digits.
const FRACTION_TOLERANCE: f64 = 1e-9;

/// How one command's replies may differ.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Allowance {
    pub leeway: Leeway,
    /// Whether the reply's text may be a fraction that the server printed.
    pub has_fractions: bool,
    /// Whether the elements may come in any order, at any depth, as from a script that passes on a set.
    pub ignores_order: bool,
    /// Whether the reply's times are in seconds, and not in milliseconds.
    pub counts_seconds: bool,
}

#[derive(Clone, Copy)]
pub struct Sameness {
    /// When the first side began to be prepared.
    began: Instant,
    /// A stream's id from this number on was made by a server during the check.
    first_generated_id: u64,
    /// Whether the recording runs scripts. Lua writes the members of a JSON object in the order of its own hash table.
    pub has_scripts: bool,
}

impl Sameness {
    pub fn from_now() -> Sameness {
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        Sameness {
            began: Instant::now(),
            has_scripts: false,
            first_generated_id: (now.as_millis() as u64).saturating_sub(CLOCK_SKEW_MILLIS),
        }
    }

    /// How far two sides' times to live may be apart, in milliseconds. Their snapshots were loaded one after another.
    pub fn time_slack(&self) -> u64 {
        self.began.elapsed().as_millis() as u64 + CLOCK_SKEW_MILLIS
    }

    fn is_generated_id(&self, text: &[u8]) -> bool {
        let Some((millis, [b'-', sequence @ ..])) = text.split_at_checked(13) else {
            return false;
        };
        parse_number::<u64>(sequence).is_some()
            && parse_number::<u64>(millis) >= Some(self.first_generated_id)
    }

    pub fn are_same(&self, baseline: &Value, candidate: &Value, allowance: Allowance) -> bool {
        let in_any_order = |group| {
            self.digest_unordered(baseline, group) == self.digest_unordered(candidate, group)
        };
        match (baseline, candidate) {
            (Value::Error(_), Value::Error(_)) => true,
            (Value::Error(_), _) | (_, Value::Error(_)) => false,
            _ if self.are_alike(baseline, candidate, allowance) => true,
            _ if allowance.ignores_order
                && self.digest_of_leaves(baseline) == self.digest_of_leaves(candidate) =>
            {
                true
            }
            _ => match allowance.leeway {
                Leeway::None | Leeway::Times => false,
                Leeway::Order => in_any_order(1),
                Leeway::OrderOfPairs => in_any_order(2),
                Leeway::Choice => {
                    let shape = |value: &Value| (*value == Value::Null, value.items().len());
                    shape(baseline) == shape(candidate)
                }
                Leeway::Any => true,
            },
        }
    }

    /// Compares two replies element by element.
    fn are_alike(&self, baseline: &Value, candidate: &Value, allowance: Allowance) -> bool {
        match (baseline, candidate) {
            (Value::Array(ours), Value::Array(theirs)) => {
                ours.len() == theirs.len()
                    && ours
                        .iter()
                        .zip(theirs)
                        .all(|(a, b)| self.are_alike(a, b, allowance))
            }
            (Value::Error(_), Value::Error(_)) => true,
            // A negative time says that there is no key, or no time to live.
            (&Value::Integer(ours @ 0..), &Value::Integer(theirs @ 0..))
                if allowance.leeway == Leeway::Times =>
            {
                let unit = if allowance.counts_seconds { 1000 } else { 1 };
                ours.abs_diff(theirs) <= self.time_slack() / unit
            }
            _ => match baseline.bytes().zip(candidate.bytes()) {
                Some((ours, theirs)) => {
                    ours == theirs
                        || self.digest(baseline) == self.digest(candidate)
                        || (allowance.has_fractions && are_same_fraction(ours, theirs))
                }
                None => baseline == candidate,
            },
        }
    }

    /// A hash of a value, in which all generated ids are alike, and so are the orders of the members of a JSON object.
    pub fn digest(&self, value: &Value) -> u64 {
        match (value, value.bytes()) {
            (_, Some(text)) if self.is_generated_id(text) => 1,
            (_, Some(text @ [b'{' | b'[', ..])) if self.has_scripts => serde_json::from_slice(text)
                .map_or_else(|_| hash(text), |json| digest_of_json(&json)),
            (_, Some(text)) => hash(text),
            (Value::Integer(number), _) => mix(*number as u64),
            (Value::Array(items), _) => self.digest_in_order(items),
            _ => 0,
        }
    }

    fn digest_in_order(&self, items: &[Value]) -> u64 {
        items
            .iter()
            .fold(2, |digest, item| mix(digest ^ self.digest(item)))
    }

    /// A hash of an array that does not depend on the order of its groups of `group` elements.
    pub fn digest_unordered(&self, value: &Value, group: usize) -> u64 {
        let Value::Array(items) = value else {
            return self.digest(value);
        };
        items
            .chunks(group)
            .map(|items| self.digest_in_order(items))
            .fold(3, u64::wrapping_add)
    }

    /// Shows what one value has in place of another. Of two lists, it shows an element of each that the other lacks.
    pub fn show_difference(&self, baseline: &Value, candidate: &Value) -> [String; 2] {
        let own_element = |value: &Value, other: &Value| {
            let shared: HashSet<_> = other
                .items()
                .iter()
                .map(|item| self.digest_of_leaves(item))
                .collect();
            value
                .items()
                .iter()
                .position(|item| !shared.contains(&self.digest_of_leaves(item)))
        };
        match own_element(baseline, candidate).zip(own_element(candidate, baseline)) {
            Some((ours, theirs)) => self
                .show_difference(&baseline.items()[ours], &candidate.items()[theirs])
                .map(|element| format!("[…, {element}, …]")),
            None => [baseline, candidate].map(shown_value),
        }
    }

    fn digest_of_leaves(&self, value: &Value) -> u64 {
        match value {
            Value::Array(items) => mix(items
                .iter()
                .map(|item| self.digest_of_leaves(item))
                .fold(4, u64::wrapping_add)),
            leaf => self.digest(leaf),
        }
    }
}

fn digest_of_json(json: &serde_json::Value) -> u64 {
    match json {
        serde_json::Value::Object(members) => members
            .iter()
            .map(|(name, value)| mix(hash(name.as_bytes()) ^ mix(digest_of_json(value))))
            .fold(5, u64::wrapping_add),
        serde_json::Value::Array(items) => items
            .iter()
            .fold(6, |digest, item| mix(digest ^ digest_of_json(item))),
        leaf => hash(leaf.to_string().as_bytes()),
    }
}

fn are_same_fraction(ours: &[u8], theirs: &[u8]) -> bool {
    let is_whole = |text: &[u8]| {
        text.iter()
            .all(|&byte| byte.is_ascii_digit() || byte == b'-')
    };
    let numbers = parse_number::<f64>(ours).zip(parse_number::<f64>(theirs));
    numbers.is_some_and(|(a, b)| {
        let tolerance = if is_whole(ours) || is_whole(theirs) {
            0.0
        } else {
            FRACTION_TOLERANCE
        };
        !(is_whole(ours) && is_whole(theirs)) && (a - b).abs() <= tolerance * a.abs()
    })
}

/// Names the kind of a reply, and none of its data.
pub fn kind_of(value: &Value) -> String {
    match value {
        Value::Null => "nothing".into(),
        Value::Error(text) => {
            let code = text
                .split(|&byte| byte == b' ')
                .next()
                .filter(|word| word.iter().all(u8::is_ascii_uppercase));
            format!("the error {}", code.unwrap_or(b"ERR").escape_ascii())
        }
        Value::Integer(_) | Value::Double(_) | Value::Boolean(_) => "a number".into(),
        Value::Simple(_) | Value::Bulk(_) => "a string".into(),
        _ => format!("a list of {}", value.items().len()),
    }
}

/// The start of a reply, with its data.
pub fn shown_value(value: &Value) -> String {
    const SHOWN_ELEMENTS: usize = 6;
    match value {
        Value::Null => "nil".into(),
        Value::Error(text) => format!("the error {}", text.escape_ascii()),
        Value::Simple(text) | Value::Bulk(text) => format!("\"{}\"", preview(text)),
        Value::Array(items) => {
            let more = if items.len() > SHOWN_ELEMENTS {
                ", …"
            } else {
                ""
            };
            format!(
                "[{}{more}]",
                Vec::from_iter(items.iter().take(SHOWN_ELEMENTS).map(shown_value)).join(", ")
            )
        }
        other => other.text().unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(words: &str) -> Value {
        Value::Array(
            words
                .split_whitespace()
                .map(|word| Value::Bulk(word.into()))
                .collect(),
        )
    }

    fn are_same(baseline: &Value, candidate: &Value, leeway: Leeway, has_fractions: bool) -> bool {
        let allowance = Allowance {
            leeway,
            has_fractions,
            ignores_order: false,
            counts_seconds: true,
        };
        Sameness::from_now().are_same(baseline, candidate, allowance)
    }

    #[test]
    fn only_differences_that_mean_nothing_are_allowed() {
        let cases = [
            ("a b", "b a", Leeway::None, false),
            ("a b", "b a", Leeway::Order, true),
            ("a b", "a a", Leeway::Order, false),
            ("f 1 g 2", "g 2 f 1", Leeway::OrderOfPairs, true),
            ("f 1 g 2", "g 1 f 2", Leeway::OrderOfPairs, false),
            ("a b", "c d", Leeway::Choice, true),
            ("a b", "c", Leeway::Choice, false),
            ("9000000000001-0", "9000000000002-7", Leeway::None, true),
            ("1700000000001-0", "1700000000002-0", Leeway::None, false),
            ("1.1", "1.1000000000000001", Leeway::None, false),
        ];
        for (baseline, candidate, leeway, is_same) in cases {
            assert_eq!(
                are_same(&list(baseline), &list(candidate), leeway, false),
                is_same,
                "{baseline} and {candidate}"
            );
        }
        for (baseline, candidate, is_same) in [
            ("1.1", "1.1000000000000001", true),
            ("1e+20", "100000000000000000000", true),
            ("1.1", "1.2", false),
            ("9007199254740993", "9007199254740992", false),
        ] {
            assert_eq!(
                are_same(&list(baseline), &list(candidate), Leeway::None, true),
                is_same,
                "{baseline}"
            );
        }
        for (baseline, candidate, is_same) in [
            (60, 59, true),
            (60, 30, false),
            (0, -1, false),
            (-1, -2, false),
        ] {
            assert_eq!(
                are_same(
                    &Value::Integer(baseline),
                    &Value::Integer(candidate),
                    Leeway::Times,
                    false
                ),
                is_same
            );
        }
        let error = |text: &str| Value::Error(text.into());
        assert!(are_same(
            &error("ERR one"),
            &error("WRONGTYPE other"),
            Leeway::None,
            false
        ));
        assert!(!are_same(&list(""), &error("ERR one"), Leeway::Any, false));
    }
}
