//! What the user is told about the ways in which a replay departs from its files.

use std::collections::BTreeSet;

use crate::plan::Span;
use crate::plan::setting::SCRIPT;
use crate::plan::units::plural;
use crate::system::clock::Clock;
use crate::traffic::read::{FileFacts, LONGEST_SILENCE, RecordingReader};
use crate::traffic::sift::EARLIEST_REAL_DATE;

/// In a file without times whose dates have passed, the first key to expire is given this long.
const MIN_UNTIMED_LIFE: Span = Span::seconds(3600);

/// Chooses the time from which to count the dates in a file that has no times, and says so in a note.
pub fn choose_untimed_clock(earliest_date: Span, notes: &mut Vec<String>) -> Span {
    let now = Span::from(Clock::SYSTEM.unix_seconds(Clock::SYSTEM.now()));
    let is_still_ahead = earliest_date > now + Span::seconds(60);
    let (clock, basis) = if is_still_ahead {
        (now, "when the file was read")
    } else {
        let clock = (earliest_date - MIN_UNTIMED_LIFE).max(EARLIEST_REAL_DATE);
        (clock, "an hour before the earliest of them")
    };
    let date =
        jiff::Timestamp::from_second(clock.div_floor(Span::SECOND) as i64).unwrap_or_default();
    notes.push(format!(
        "The recording has expiry dates and no times, so each date became the time that was left at {date}, {basis}. \
         With aof-timestamp-enabled, a server writes the true times."
    ));
    clock
}

/// Says how many scripts a search of the user's sources found, and which it did not.
pub fn describe_script_search(found: usize, missing: &BTreeSet<Vec<u8>>) -> String {
    let all = plural((found + missing.len()) as u64, "script");
    match missing.first() {
        None if found == 0 => {
            format!("The recording has the text of all its scripts, so {SCRIPT} added none.")
        }
        None => format!("{SCRIPT} had the text of the {all} that the recording lacks."),
        Some(digest) => format!(
            "{SCRIPT} had the text of {found} of the {all} that the recording lacks. It did not find {:.40}.",
            digest.escape_ascii().to_string()
        ),
    }
}

/// Returns a sentence for each liberty that was taken in reading the files with these names.
pub fn describe_reading(
    names: &[String],
    facts: &[FileFacts],
    reader: &RecordingReader,
    late_transactions: u64,
) -> Vec<String> {
    let mut notes = Vec::new();
    for (name, file) in names.iter().zip(facts) {
        if file.is_cut {
            notes.push(format!(
                "The last line of {name} is cut short, and was left out."
            ));
        }
        if file.steps_back > 0 {
            notes.push(format!("Time goes back in {name}, so its pieces are played in turn. Give them as separate files to merge them by time."));
        }
    }
    if reader.silences > 0 {
        notes.push(format!(
            "Each silence of over {LONGEST_SILENCE} was cut to a second."
        ));
    }
    if !reader.is_timed && facts.iter().any(|file| file.is_timed) {
        notes.push("Not every file has times, so they are played one after another.".into());
    }
    if late_transactions > 0 {
        notes.push(format!(
            "The log has the commands of {} after the EXEC, as Dragonfly writes them, so they were sent before it.",
            plural(late_transactions, "transaction")
        ));
    }
    notes
}
