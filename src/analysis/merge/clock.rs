//! Puts the parts on one clock, and finds how long they ran together.

use std::ops::Range;

use super::number_of;
use crate::error::{Result, usage};
use crate::plan::setting::{DURATION, START_AT};
use crate::results::{Code, Measured, Warning};

/// The share of the run in which all parts should have been sending.
const ENOUGH_OVERLAP: f64 = 0.75;
const TOLERATED_SKEW_SECONDS: f64 = 0.1;
/// Past the year 5000, a time can only come from a damaged file.
const LATEST_SECONDS: f64 = 1e11;

pub struct Alignment {
    /// When the earliest part's timeline starts, by the first part's clock.
    pub started_at: Option<f64>,
    /// For each part, the seconds from `started_at` until its timeline starts.
    pub shifts: Vec<f64>,
    /// The time from the earliest start of a part's measurement to the latest end.
    pub span: Option<Range<f64>>,
    /// How long all the parts that sent anything were sending at once.
    together_seconds: f64,
    /// How far apart the machines' clocks were. Unknown unless each could ask the server the time.
    skew_seconds: Option<f64>,
}

impl Alignment {
    pub fn of(parts: &[Measured]) -> Result<Alignment> {
        parts.iter().try_for_each(|part| check_times(*part))?;
        let started = || parts.iter().filter(|part| part.started_at.is_some());
        let offsets: Option<Vec<f64>> = started()
            .map(|it| it.environment.clock_offset_seconds)
            .collect();
        let offsets = offsets.unwrap_or_default();
        // Differences come first, since a float as large as the Unix time keeps no nanoseconds.
        let reference = started().find_map(|part| part.started_at);
        let since_reference = |part: &Measured| {
            let correction = part.environment.clock_offset_seconds.zip(offsets.first());
            Some(
                part.started_at? - reference?
                    + correction.map_or(0.0, |(offset, first)| offset - first),
            )
        };
        let earliest = parts.iter().filter_map(since_reference).fold(0.0, f64::min);
        let shifts: Vec<f64> = parts
            .iter()
            .map(|part| since_reference(part).map_or(0.0, |start| start - earliest))
            .collect();
        let (starts, ends): (Vec<f64>, Vec<f64>) = (parts.iter().zip(&shifts))
            .filter_map(|(part, shift)| {
                let span = part.measured_span()?;
                Some((shift + span.start, shift + span.end))
            })
            .unzip();
        let (starts, ends) = (min_to_max(&starts), min_to_max(&ends));
        let both = starts.zip(ends);
        Ok(Alignment {
            started_at: reference.map(|reference| reference + earliest),
            shifts,
            span: both.as_ref().map(|(starts, ends)| starts.start..ends.end),
            together_seconds: both.map_or(0.0, |(starts, ends)| (ends.start - starts.end).max(0.0)),
            skew_seconds: min_to_max(&offsets).map(|offsets| offsets.end - offsets.start),
        })
    }

    pub fn seconds(&self) -> Option<f64> {
        self.span.as_ref().map(|span| span.end - span.start)
    }

    pub fn overlaps_little(&self) -> bool {
        self.seconds()
            .is_some_and(|seconds| self.together_seconds < ENOUGH_OVERLAP * seconds)
    }

    pub fn warnings(&self) -> Vec<Warning> {
        let mut warnings = Vec::new();
        if let Some(seconds) = self.seconds()
            && self.overlaps_little()
        {
            let message = format!(
                "The parts all ran together for only {:.3} s of {seconds:.3} s, so for the rest the server had \
                 less than the whole load. Give each the same {START_AT}, far enough ahead, and a {DURATION}.",
                self.together_seconds
            );
            warnings.push(Warning::new(Code::LittleOverlap, message));
        }
        if let Some(skew) = self
            .skew_seconds
            .filter(|&skew| skew > TOLERATED_SKEW_SECONDS)
        {
            let message = format!(
                "The machines' clocks were up to {skew:.3} s apart. The merge allows for it, but {START_AT} \
                 goes by each machine's own clock; keep them in step with NTP."
            );
            warnings.push(Warning::new(Code::ClockSkew, message));
        }
        warnings
    }

    pub fn note(&self) -> Option<String> {
        (self.span.is_some() && self.skew_seconds.is_none()).then(|| {
            "Not every part could read the server's TIME, so the machines' clocks are taken to agree.".into()
        })
    }
}

fn min_to_max(values: &[f64]) -> Option<Range<f64>> {
    Some(values.iter().copied().reduce(f64::min)?..values.iter().copied().reduce(f64::max)?)
}

fn check_times(part: Measured) -> Result<()> {
    let number = number_of(part);
    if (part.ledger.ok > 0 && part.seconds.is_none())
        || (part.seconds.is_some() && part.started_at.is_none())
    {
        return Err(usage!(
            "part {number} does not say when it ran; the result is damaged"
        ));
    }
    let offset = part.environment.clock_offset_seconds.map(f64::abs);
    let of_part = [
        part.started_at,
        part.first_send_seconds,
        part.measured_from_seconds,
        part.seconds,
        offset,
    ];
    let of_timeline = part
        .timeline
        .iter()
        .flat_map(|it| [it.start_seconds.abs(), it.seconds]);
    let mut times = of_part.into_iter().flatten().chain(of_timeline);
    if times.any(|time| !(0.0..LATEST_SECONDS).contains(&time)) {
        return Err(usage!(
            "part {number} holds an impossible time; the result is damaged"
        ));
    }
    Ok(())
}
