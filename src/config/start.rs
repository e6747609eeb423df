//! Reads `--start-at` into seconds since the Unix epoch.

use crate::error::{Result, usage};

use jiff::Timestamp;
use jiff::civil::DateTime;

use crate::plan::Span;

/// This Unix time is in 2001. A smaller number was more likely meant as a delay or a time of day.
const EARLIEST_UNIX_TIME: f64 = 1e9;
const LONGEST_WAIT_SECONDS: f64 = 7.0 * 86_400.0;
const FORMS: &str = "write 2030-01-31T12:00:00Z, a Unix time in seconds, or +30s";

/// Parses a date, a Unix time, or a delay such as `+30s` from `now`. Both `now` and the result are Unix times in
/// seconds.
pub fn parse(text: &str, now: f64) -> Result<f64> {
    let text = text.trim();
    let time = match (delay(text), text.trim_start_matches('@').parse::<f64>()) {
        (Some(delay), _) => now + delay?.as_seconds(),
        (None, Ok(seconds)) if seconds >= EARLIEST_UNIX_TIME => seconds,
        (None, Ok(_)) => return Err(usage!("'{text}' is too small for a Unix time; {FORMS}")),
        (None, Err(_)) => date_and_time(text)?,
    };
    if time > now + LONGEST_WAIT_SECONDS {
        return Err(usage!(
            "'{text}' is more than 7 days away, which is the limit; {FORMS}"
        ));
    }
    Ok(time)
}

/// Parses a delay such as `+30s`. Returns `None` if the text does not start with `+`.
pub fn delay(text: &str) -> Option<Result<Span>> {
    text.trim().strip_prefix('+').map(str::parse)
}

/// Parses an RFC 3339 time. The zone is required, since the machines of one run may be set to different ones.
fn date_and_time(text: &str) -> Result<f64> {
    // `date` and git print a space before the zone.
    let joined = match text.rsplit_once(' ') {
        Some((time, zone)) if zone.starts_with(['+', '-', 'Z', 'z']) => {
            format!("{}{zone}", time.trim_end())
        }
        _ => text.into(),
    };
    match joined.parse::<Timestamp>() {
        Ok(time) => Ok(time.as_duration().as_secs_f64()),
        Err(_) if text.parse::<DateTime>().is_ok() => Err(usage!(
            "'{text}' has no time zone; end it with Z for UTC, or an offset such as +02:00"
        )),
        Err(_) => Err(usage!("'{text}' is not a time; {FORMS}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: f64 = 1_700_000_000.0;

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
            assert_eq!(parse(text, NOW), Ok(1_700_000_040.0), "{text}");
        }
        assert_eq!(parse("2023-11-14T22:14:00.25Z", NOW), Ok(1_700_000_040.25));
        assert_eq!(parse("+1.5m", NOW), Ok(NOW + 90.0));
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
            assert!(
                parse(text, NOW).unwrap_err().to_string().contains(advice),
                "{text}"
            );
        }
    }
}
