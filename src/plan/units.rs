//! Numbers, sizes and shares, read as people type them.

use crate::error::{Result, usage};
/// Splits `1.5e3 kb` into its number and its lower-case unit.
pub(super) fn split_unit(text: &str) -> Result<(String, String)> {
    let lower = text.trim().to_lowercase();
    if lower.starts_with('-') {
        return Err(usage!("'{}' is negative; give zero or more", text.trim()));
    }
    let lower = lower.strip_prefix('+').unwrap_or(&lower);
    let bytes = lower.as_bytes();
    let digit_at = |at: usize| bytes.get(at).is_some_and(u8::is_ascii_digit);
    let mut end = 0;
    while let Some(&byte) = bytes.get(end) {
        end += match byte {
            b'0'..=b'9' | b'.' | b',' | b'_' => 1,
            b'e' if end > 0 && digit_at(end + 1) => 1,
            b'e' if matches!(bytes.get(end + 1), Some(b'+' | b'-')) && digit_at(end + 2) => 2,
            _ => break,
        };
    }
    Ok((
        lower[..end].replace('_', ""),
        lower[end..].trim().to_owned(),
    ))
}

pub(super) fn decimal(digits: &str, typed: &str) -> Result<f64> {
    let typed = typed.trim();
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    if digits.contains(',') {
        let mut groups = whole.split(',');
        let first = groups.next().unwrap_or_default();
        let leads = (1..=3).contains(&first.len()) && !first.starts_with('0');
        if !leads || fraction.contains(',') || !groups.all(|group| group.len() == 3) {
            return Err(usage!(
                "'{typed}' is ambiguous; a comma may only separate thousands, and decimals take a point"
            ));
        }
    }
    let value = digits.replace(',', "").parse::<f64>().ok();
    value
        .filter(|value| value.is_finite())
        .ok_or_else(|| usage!("'{typed}' is not a number"))
}

fn whole_number(digits: &str, scale: f64, typed: &str) -> Result<u64> {
    let typed = typed.trim();
    if scale == 1.0 {
        // A float would round what is past 2^53.
        if let Ok(exact) = digits.parse() {
            return Ok(exact);
        }
        if digits.ends_with(".000") {
            return Err(usage!(
                "'{typed}' is ambiguous; leave out the point, or use commas"
            ));
        }
    }
    let value = decimal(digits, typed)? * scale;
    if value >= u64::MAX as f64 {
        return Err(usage!("'{typed}' is too large"));
    }
    if (value - value.round()).abs() > value * 1e-14 {
        return Err(usage!("'{typed}' is not a whole number"));
    }
    Ok(value.round() as u64)
}

fn multiplier(unit: &str, typed: &str) -> Result<f64> {
    match unit {
        "" => Ok(1.0),
        "k" => Ok(1e3),
        "m" => Ok(1e6),
        "g" => Ok(1e9),
        _ => Err(usage!(
            "'{}' is not a number; write 1000, 1e6, 500k or 1M",
            typed.trim()
        )),
    }
}

/// A whole number: `1_000_000`, `1,000,000`, `1e6`, `1M`.
pub fn count(text: &str) -> Result<u64> {
    let (digits, unit) = split_unit(text)?;
    whole_number(&digits, multiplier(&unit, text)?, text)
}

/// A whole number from 1 to `limit`.
pub fn positive(text: &str, limit: u64) -> Result<u64> {
    match count(text)? {
        0 => Err(usage!("must be at least 1")),
        value if value > limit => Err(usage!(
            "{} is past the limit of {}",
            grouped(value),
            grouped(limit)
        )),
        value => Ok(value),
    }
}

/// A count from 0 up to `limit`.
pub fn at_most(text: &str, limit: u64) -> Result<u64> {
    if count(text)? == 0 {
        Ok(0)
    } else {
        positive(text, limit)
    }
}

/// A number that may have a fraction: `0.5`, `1.5k`.
pub fn number(text: &str) -> Result<f64> {
    let (digits, unit) = split_unit(text)?;
    Ok(multiplier(&unit, text)? * decimal(&digits, text)?)
}

/// Bytes, with the units of redis.conf: `1k` is 1000, and `1kb` or `1KiB` is 1024.
pub fn size(text: &str) -> Result<u64> {
    let (digits, unit) = split_unit(text)?;
    let scale = match unit.as_str() {
        "b" | "bytes" => 1.0,
        "kb" | "kib" => 1024.0,
        "mb" | "mib" => 1024.0 * 1024.0,
        "gb" | "gib" => 1024.0 * 1024.0 * 1024.0,
        other => multiplier(other, text)
            .map_err(|_| usage!("'{}' is not a size; write 200, 1KiB or 2mb", text.trim()))?,
    };
    whole_number(&digits, scale, text)
}

/// Bytes in the largest unit of redis.conf that divides them.
pub fn exact_size(bytes: u64) -> String {
    let units = [(30, "gb"), (20, "mb"), (10, "kb")];
    match units
        .iter()
        .find(|&&(shift, _)| bytes > 0 && bytes.trailing_zeros() >= shift)
    {
        Some((shift, unit)) => format!("{}{unit}", bytes >> shift),
        None => bytes.to_string(),
    }
}

/// A share from 0 to 1: `80%` or `0.8`.
pub fn share(text: &str) -> Result<f64> {
    let typed = text.trim();
    match typed.strip_suffix('%') {
        Some(percent) => match number(percent)? {
            value if value <= 100.0 => Ok(value / 100.0),
            _ => Err(usage!("'{typed}' is more than 100%")),
        },
        None => match number(typed)? {
            value if value <= 1.0 => Ok(value),
            _ => Err(usage!(
                "'{typed}' is ambiguous; write '{typed}%' or a fraction up to 1"
            )),
        },
    }
}

/// Writes a share as a percentage that [`share`] reads back.
pub fn percent(share: f64) -> String {
    format!("{}%", (share * 1e12).round() / 1e10)
}

pub fn switch(text: &str) -> Result<bool> {
    match text.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(usage!(
            "'{}' is neither on nor off; write true or false",
            text.trim()
        )),
    }
}

/// Reads `a-b`, or `a` alone as both ends.
pub fn range<T: PartialOrd + Copy>(
    text: &str,
    parse: impl Fn(&str) -> Result<T>,
) -> Result<(T, T)> {
    let text = text.trim();
    let is_dash = |&(at, _): &(usize, &str)| at > 0 && !text[..at].ends_with(['e', 'E']);
    let Some((at, _)) = text.match_indices('-').find(is_dash) else {
        return parse(text).map(|only| (only, only));
    };
    let (low, high) = (parse(&text[..at])?, parse(&text[at + 1..])?);
    if low > high {
        return Err(usage!(
            "the range '{text}' runs backwards; put the smaller end first"
        ));
    }
    Ok((low, high))
}

/// Core numbers: `0-3,8`.
pub fn cpu_list(text: &str) -> Result<Vec<usize>> {
    let mut cpus = Vec::new();
    for item in text.split(',') {
        let (low, high) = range(item, count)?;
        if high >= 1024 {
            return Err(usage!("core {high} is past the limit of 1023"));
        }
        cpus.extend(low as usize..=high as usize);
    }
    cpus.sort_unstable();
    cpus.dedup();
    Ok(cpus)
}

/// Writes CPUs as [`cpu_list`] reads them, in order and with ranges of three or more: `0-3,8,9`.
pub fn cpu_ranges(cpus: &[usize]) -> String {
    let mut cpus = cpus.to_vec();
    cpus.sort_unstable();
    let write = |range: &[usize]| match range {
        [low, _, .., high] => vec![format!("{low}-{high}")],
        few => few.iter().map(usize::to_string).collect(),
    };
    let ranges = cpus.chunk_by(|low, high| high - low == 1);
    Vec::from_iter(ranges.flat_map(write)).join(",")
}

/// Writes a number with commas between its thousands: `1,234,567`.
pub fn grouped(value: u64) -> String {
    let digits = value.to_string();
    let mut text = String::new();
    for (at, digit) in digits.chars().enumerate() {
        if at > 0 && (digits.len() - at).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// Writes a count with its noun: `1 connection`, `50 connections`.
pub fn plural(count: impl Into<u64>, noun: &str) -> String {
    let count = count.into();
    format!(
        "{} {noun}{}",
        grouped(count),
        if count == 1 { "" } else { "s" }
    )
}

/// Parses `5%` or `0.05` as a fraction. A bare number from 0.5 up is refused: `1` could mean 1% or 100%, and a gate
/// set to the wrong one would never fail.
pub fn percentage(text: &str) -> Result<f64> {
    match text.trim().strip_suffix('%') {
        Some(percent) => Ok(number(percent)? / 100.0),
        None if number(text)? < 0.5 => number(text),
        None => Err(usage!("'{0}' is ambiguous; write '{0}%'", text.trim())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Span;

    #[test]
    fn counts_are_read_as_typed() {
        for text in [
            "1000000",
            "1_000_000",
            "1,000,000",
            "1e6",
            "1E+6",
            "1M",
            " 1000k ",
            "0.001g",
        ] {
            assert_eq!(count(text), Ok(1_000_000), "{text}");
        }
        assert_eq!(count("1.1k"), Ok(1100));
        assert_eq!(count("18446744073709551615"), Ok(u64::MAX));
        for text in [
            "",
            "-5",
            "1.5",
            "1,5",
            "1,0000",
            "0,100",
            "1.000",
            "1.000.000",
            "ten",
            "1e30",
            "nan",
            "5x",
        ] {
            assert!(count(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_follow_redis_conf() {
        assert_eq!(size("1k"), Ok(1000));
        assert_eq!(size("1kb"), Ok(1024));
        assert_eq!(size("1.5 KiB"), Ok(1536));
        assert_eq!(size("100MB"), Ok(100 << 20));
    }

    #[test]
    fn durations_read_back() {
        let cases = [
            ("250us", 250_000),
            ("1.5s", 1_500_000_000),
            ("2M", 120_000_000_000),
            ("3", 3_000_000_000),
            ("1m30s", 90_000_000_000),
        ];
        for (text, nanos) in cases {
            assert_eq!(text.parse(), Ok(Span(nanos)), "{text}");
            assert_eq!(Span(nanos).to_string().parse(), Ok(Span(nanos)));
        }
        for text in ["", "s", "1,5s", "-1s", "1e99", "5 parsecs"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_bare_percentage_is_refused() {
        assert_eq!(share("80%"), Ok(0.8));
        assert_eq!(share("0.8"), Ok(0.8));
        assert!(share("80").unwrap_err().to_string().contains("80%"));
        assert_eq!(percent(0.07), "7%");
    }

    #[test]
    fn core_lists_expand() {
        assert_eq!(cpu_list("0-3, 8"), Ok(vec![0, 1, 2, 3, 8]));
        assert!(cpu_list("3-1").is_err());
    }
}
