//! Writes figures and lists for use in sentences.

use crate::plan::units::grouped;
use crate::report::figures;
use crate::results::Run;

pub fn rate(per_second: f64) -> String {
    match per_second {
        ..100.0 => format!("{per_second:.1} ops/s"),
        _ => format!("{} ops/s", grouped(per_second.round() as u64)),
    }
}

pub fn time(micros: f64) -> String {
    match micros {
        0.0 => "too little to see".into(),
        _ => figures::time(micros),
    }
}

pub fn time_if_known(micros: Option<f64>) -> String {
    micros.map_or("unknown".into(), time)
}

/// Joins the first few items, and says how many more there are.
pub fn some_of(items: &[String], separator: &str) -> String {
    const SHOWN: usize = 4;
    match items.len() {
        ..=SHOWN => items.join(separator),
        count => format!(
            "{} and {} more",
            items[..SHOWN].join(separator),
            count - SHOWN
        ),
    }
}

/// Says why a run measured nothing.
pub fn failure_reason(run: &Run) -> String {
    let cause = run.total.failure_in_brief().or(run
        .total
        .errors
        .first()
        .map(|group| group.sample.as_str()));
    match cause {
        _ if run.unsupported => format!("the server lacks {}", run.name),
        Some(cause) => format!("{} failed ({cause})", run.name),
        None => format!("no {} succeeded", run.name),
    }
}
