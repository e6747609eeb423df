//! Reads `--start-at` into seconds since the Unix epoch.

use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::plan::Span;

/// Read once, so that `+30s` is the same moment in every plan.
pub static NOW: LazyLock<f64> = LazyLock::new(|| since_epoch(SystemTime::now()));

/// A smaller number is more likely a delay or a time of day than a date before 2001.
const EARLIEST_UNIX_TIME: f64 = 1e9;
const LONGEST_WAIT_SECONDS: f64 = 7.0 * 86_400.0;
const FORMS: &str = "write 2030-01-31T12:00:00Z, a Unix time in seconds, or +30s";

fn since_epoch(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

pub fn parse(text: &str) -> Result<f64, String> {
    let text = text.trim();
    let time = match (delay(text), text.trim_start_matches('@').parse::<f64>()) {
        (Some(delay), _) => *NOW + delay?.as_seconds(),
        (None, Ok(seconds)) if seconds >= EARLIEST_UNIX_TIME => seconds,
        (None, Ok(_)) => return Err(format!("'{text}' is too small for a Unix time; {FORMS}")),
        (None, Err(_)) => date_and_time(text)?,
    };
    if time > *NOW + LONGEST_WAIT_SECONDS {
        return Err(format!("'{text}' is more than 7 days away, which is the limit; {FORMS}"));
    }
    Ok(time)
}

/// The wait, if the text is of the form `+30s`.
pub fn delay(text: &str) -> Option<Result<Span, String>> {
    text.trim().strip_prefix('+').map(str::parse)
}

/// RFC 3339. The zone is required, since the machines of one run may be set to different ones.
fn date_and_time(text: &str) -> Result<f64, String> {
    let upper = text.to_uppercase();
    let clock_at = upper.find(['T', ' ']).unwrap_or(upper.len());
    let zone_at = upper[clock_at..].find(['Z', '+', '-']).map_or(upper.len(), |at| clock_at + at);
    let (local, zone) = upper.split_at(zone_at);
    let local = local.trim();
    let seconds = if local.matches(':').count() == 1 { ":00" } else { "" };
    let malformed = || format!("'{text}' is not a time; {FORMS}");
    let time = humantime::parse_rfc3339_weak(&format!("{local}{seconds}")).map_err(|_| malformed())?;
    if zone.is_empty() {
        return Err(format!("'{text}' has no time zone; end it with Z for UTC, or an offset such as +02:00"));
    }
    Ok(since_epoch(time) - zone_seconds(zone).ok_or_else(malformed)?)
}

fn zone_seconds(zone: &str) -> Option<f64> {
    let (sign, digits) = match zone.split_at(1) {
        ("Z", "") => return Some(0.0),
        ("+", digits) => (1.0, digits.replace(':', "")),
        ("-", digits) => (-1.0, digits.replace(':', "")),
        _ => return None,
    };
    let (hours, minutes) =
        digits.split_at_checked(2).filter(|(_, minutes)| matches!(minutes.len(), 0 | 2))?;
    let (hours, minutes): (u32, u32) = (hours.parse().ok()?, format!("0{minutes}").parse().ok()?);
    (hours < 24 && minutes < 60).then(|| sign * f64::from(hours * 3600 + minutes * 60))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_moment_in_every_spelling() {
        for text in [
            "1700000040",
            "@1700000040.0",
            "2023-11-14T22:14:00Z",
            "2023-11-14t22:14z",
            "2023-11-15 00:14:00+02:00",
            "2023-11-14 16:44:00 -0530",
            "2023-11-14T23:14:00+01",
        ] {
            assert_eq!(parse(text), Ok(1_700_000_040.0), "{text}");
        }
        assert_eq!(parse("2023-11-14T22:14:00.25Z"), Ok(1_700_000_040.25));
        assert_eq!(parse("+1.5m"), Ok(*NOW + 90.0));
    }

    #[test]
    fn what_is_ambiguous_is_refused() {
        for (text, advice) in [
            ("30", "+30s"),
            ("30s", "+30s"),
            ("nan", "+30s"),
            ("inf", "7 days"),
            ("12:00", "not a time"),
            ("2023-11-14T22:14:00", "time zone"),
            ("2023-11-14T22:14:00+2é", "not a time"),
            ("2023-02-30T22:14:00Z", "not a time"),
            ("1700000040000", "7 days"),
        ] {
            assert!(parse(text).unwrap_err().contains(advice), "{text}");
        }
    }
}
