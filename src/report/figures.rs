//! Formats numbers for people to read. A figure that was not measured is "unknown", never zero.

use crate::plan::units::grouped;
pub use crate::plan::units::plural;
use crate::results::answers::Figure;

pub const UNKNOWN: &str = "unknown";

/// Block characters for bar charts, indexed by their height in eighths of a line.
pub(super) const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

pub fn or_unknown(value: Option<f64>, format: impl Fn(f64) -> String) -> String {
    value
        .filter(|value| value.is_finite())
        .map_or(UNKNOWN.into(), format)
}

pub fn count(value: Option<u64>) -> String {
    value.map_or(UNKNOWN.into(), grouped)
}

/// Formats a number to three significant digits. Digits before the decimal point are never dropped.
pub fn digits(value: f64) -> String {
    match value.abs() {
        0.0 => "0".into(),
        ..0.000_999_5 => format!("{value:.2e}"),
        ..0.009_995 => format!("{value:.5}"),
        ..0.099_95 => format!("{value:.4}"),
        ..0.999_5 => format!("{value:.3}"),
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        size => format!(
            "{}{}",
            if value < 0.0 { "-" } else { "" },
            grouped(size.round() as u64)
        ),
    }
}

pub fn time(micros: f64) -> String {
    match micros.abs() {
        0.0 => "0µs".into(),
        ..0.9995 => format!("{:.0}ns", micros * 1e3),
        ..999.5 => digits(micros) + "µs",
        ..999_500.0 => digits(micros / 1e3) + "ms",
        _ => digits(micros / 1e6) + "s",
    }
}

/// Formats a time that is given in nanoseconds.
pub fn nanos(nanos: f64) -> String {
    match nanos.abs() {
        0.0 => "0ns".into(),
        ..9.95 => format!("{nanos:.1}ns"),
        _ => time(nanos / 1e3),
    }
}

pub fn latency(micros: Option<f64>) -> String {
    or_unknown(micros, time)
}

/// Formats a vector search's recall. It is rounded down, so that it never seems to reach a limit that it misses.
pub fn recall(share: f64) -> String {
    match (share * 1e4 + 1e-9).floor() / 100.0 {
        100.0 => "100%".into(),
        percent => format!("{percent:.2}%"),
    }
}

pub fn seconds(seconds: f64) -> String {
    if seconds == 0.0 {
        "0s".into()
    } else {
        time(seconds * 1e6)
    }
}

pub fn rate(per_second: Option<f64>) -> String {
    or_unknown(per_second, digits)
}

/// Formats a rate with its unit, as in `812,346 ops/s`.
pub fn throughput(per_second: Option<f64>) -> String {
    or_unknown(per_second, |rate| digits(rate) + " ops/s")
}

/// Formats a number for a narrow space, as in `812k`.
pub fn compact(value: f64) -> String {
    match value.abs() {
        ..999.5 => digits(value),
        ..999_500.0 => digits(value / 1e3) + "k",
        ..999_500_000.0 => digits(value / 1e6) + "M",
        ..999_500_000_000.0 => digits(value / 1e9) + "G",
        _ => format!("{value:.0e}"),
    }
}

pub fn bytes(bytes: f64) -> String {
    if bytes < 999.5 {
        return format!("{bytes:.0} B");
    }
    let mut value = bytes / 1024.0;
    for unit in ["KiB", "MiB", "GiB"] {
        if value < 999.5 {
            return format!("{} {unit}", digits(value));
        }
        value /= 1024.0;
    }
    digits(value) + " TiB"
}

/// Formats a value of a comparison or a sweep in the unit of its kind of figure.
pub fn of(figure: Figure, value: Option<f64>) -> String {
    let format = match figure {
        Figure::Throughput => digits,
        Figure::ForkTime
        | Figure::MaintenanceP99
        | Figure::ConnectP99
        | Figure::P50
        | Figure::P99
        | Figure::ServerCpu
        | Figure::ServerTime
        | Figure::QueueP99
        | Figure::DeliveryP50
        | Figure::DeliveryP99 => time,
        Figure::HitRate => share,
        Figure::Recall => recall,
        Figure::Outage
        | Figure::BuildTime
        | Figure::SaveTime
        | Figure::RewriteTime
        | Figure::LoadTime
        | Figure::FullSyncTime
        | Figure::PartialSyncTime
        | Figure::ReshardTime => seconds,
        Figure::LostWrites | Figure::Redirects | Figure::Refused => |count: f64| {
            if count.fract() == 0.0 {
                grouped(count as u64)
            } else {
                digits(count)
            }
        },
        Figure::Rss
        | Figure::PeakRss
        | Figure::CopyOnWrite
        | Figure::Memory
        | Figure::BytesPerKey
        | Figure::PeakBuffers
        | Figure::IndexMemory => bytes,
        Figure::Fragmentation => digits,
    };
    or_unknown(value, format)
}

/// Formats a value of a figure for a narrow space, such as a chart's axis.
pub fn compact_of(figure: Figure, value: f64) -> String {
    match figure {
        Figure::Throughput => compact(value),
        _ => of(figure, Some(value)).replace(' ', ""),
    }
}

/// Formats a multiple of a recording's speed to three significant digits, without trailing zeros.
pub fn speed(times: f64) -> String {
    let scale = 10f64.powi(2 - times.log10().floor() as i32);
    ((times * scale).round() / scale).to_string()
}

/// Formats a fraction as a percentage. A value between 0 and 1 is never rounded to 0% or to 100%.
pub fn share(share: f64) -> String {
    match share * 100.0 {
        0.0 => "0%".into(),
        100.0 => "100%".into(),
        0.0..0.01 => "<0.01%".into(),
        99.99..100.0 => ">99.99%".into(),
        percent @ (0.0..1.0 | 99.0..100.0) => format!("{percent:.2}%"),
        percent => format!("{percent:.1}%"),
    }
}

/// Formats a ratio as a change, as in `+12.3%`. A ratio of 2 or more is a factor, as in `4.20×`.
pub fn change(ratio: f64) -> String {
    if ratio >= 2.0 {
        digits(ratio) + "×"
    } else {
        format!("{:+.1}%", (ratio - 1.0) * 100.0)
    }
}

pub fn cpu(percent: f64) -> String {
    format!("{percent:.0}%")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_keep_three_digits_across_each_change_of_unit() {
        let times = [
            0.25, 9.996, 61.23, 999.4, 999.6, 1234.0, 999_600.0, 3.6e9, -12.34,
        ]
        .map(time);
        assert_eq!(
            times,
            [
                "250ns", "10.0µs", "61.2µs", "999µs", "1.00ms", "1.23ms", "1.00s", "3,600s",
                "-12.3µs"
            ]
        );
    }

    #[test]
    fn a_share_never_rounds_to_all_or_none() {
        let shares = [0.0, 1e-9, 0.5, 0.9996, 0.999_999, 1.0].map(share);
        assert_eq!(
            shares,
            ["0%", "<0.01%", "50.0%", "99.96%", ">99.99%", "100%"]
        );
    }

    #[test]
    fn a_slow_rate_is_not_zero_and_no_rate_is_unknown() {
        let rates = [Some(0.004), Some(812_345.6), None, Some(f64::NAN)].map(rate);
        assert_eq!(rates, ["0.00400", "812,346", "unknown", "unknown"]);
    }

    #[test]
    fn sizes_are_binary() {
        assert_eq!(
            [12.0, 1024.0, 5.0 * 1024f64.powi(3)].map(bytes),
            ["12 B", "1.00 KiB", "5.00 GiB"]
        );
    }
}
