//! Steps and ramps of a rate or of a number of connections: `5k for 10s, 5k..20k for 10s`.

use std::fmt;
use std::str::FromStr;

use super::{Span, units};
use crate::error::{Error, Result, usage};

pub const MAX_STAGES: usize = 1000;

/// A rate or a number of connections that changes in stages. After the last stage, it holds the level at which that
/// ended.
#[derive(Debug, Clone, PartialEq)]
pub struct Profile {
    /// There is always at least one stage.
    stages: Vec<ProfileStage>,
}

crate::stored_as_text!(Profile);

/// A level that goes evenly from one value to another.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ProfileStage {
    start: Span,
    /// The length is `FOREVER` for a last stage that takes the rest of the run.
    pub length: Span,
    pub from: f64,
    pub to: f64,
    /// For a rate, the number of operations in the earlier stages.
    count_before: f64,
}

impl ProfileStage {
    pub fn end(&self) -> Span {
        self.start + self.length
    }

    fn level_at(&self, time: Span) -> f64 {
        let passed = (time - self.start).min(self.length);
        self.from + (self.to - self.from) * passed.as_seconds() / self.length.as_seconds()
    }

    fn count_until(&self, time: Span) -> f64 {
        let (within, after) = ((time - self.start).min(self.length), time - self.end());
        self.count_before
            + self.from.midpoint(self.level_at(time)) * within.as_seconds()
            + self.to * after.as_seconds()
    }
}

impl Profile {
    /// Whether the text looks like a profile, and not like a single number.
    pub fn is_meant_by(text: &str) -> bool {
        let has_dash = text
            .trim()
            .rfind('-')
            .is_some_and(|at| at > 0 && !text.contains(['e', 'E']));
        text.contains("..")
            || text.contains("s,")
            || has_dash
            || text.to_lowercase().contains("for")
    }

    /// Reads a profile, using `level` to read each rate or number of connections.
    pub fn parse(text: &str, level: fn(&str) -> Result<f64>) -> Result<Profile> {
        let text = text
            .to_lowercase()
            .replace(", then ", ", ")
            .replace(" then ", ", ");
        let mut rest = text.trim().trim_end_matches(',');
        let mut stages = Vec::new();
        while !rest.is_empty() {
            if stages.len() == MAX_STAGES {
                return Err(usage!(
                    "there are more than 1,000 stages, which is the limit"
                ));
            }
            // A comma may separate thousands, so only the one after a time ends a stage.
            let (levels, after) = rest.split_once("for").unwrap_or((rest, ""));
            let (time, next) = after.split_once(',').unwrap_or((after, ""));
            let time = (levels.len() < rest.len()).then_some(time);
            stages.push(
                stage(levels, time, level)
                    .map_err(|cause| usage!("in stage {}, {cause}", stages.len() + 1))?,
            );
            rest = next.trim();
        }
        if stages.iter().all(|&(from, to, _)| from + to == 0.0) {
            return Err(usage!(
                "every stage is 0, so nothing would be sent; raise one"
            ));
        }
        Ok(Profile::of(stages))
    }

    /// Builds a profile from each stage's first level, last level and length. There must be at least one stage.
    pub fn of(stages: impl IntoIterator<Item = (f64, f64, Span)>) -> Profile {
        let mut timed: Vec<ProfileStage> = Vec::new();
        for (from, to, length) in stages {
            let before = timed.last();
            timed.push(ProfileStage {
                start: before.map_or(Span::ZERO, ProfileStage::end),
                length,
                from,
                to,
                count_before: before.map_or(0.0, |stage| stage.count_until(stage.end())),
            });
        }
        Profile { stages: timed }
    }

    /// The same stages, with every level multiplied by `factor`.
    pub fn scaled(&self, factor: f64) -> Profile {
        Profile::of(
            self.stages()
                .iter()
                .map(|stage| (stage.from * factor, stage.to * factor, stage.length)),
        )
    }

    pub fn stages(&self) -> &[ProfileStage] {
        &self.stages
    }

    fn last(&self) -> &ProfileStage {
        &self.stages[self.stages.len() - 1]
    }

    /// The length of all stages together. It is `None` if the last stage takes the rest of the run.
    pub fn length(&self) -> Option<Span> {
        (self.last().length != Span::FOREVER).then(|| self.last().end())
    }

    /// Gives a last stage without a length the rest of `duration`. Returns `None` if no time is left for it.
    pub fn fitted_to(&self, duration: Span) -> Option<Profile> {
        let stages = self.stages.iter().map(|stage| match stage.length {
            Span::FOREVER if stage.start >= duration => None,
            Span::FOREVER => Some((stage.from, stage.to, duration - stage.start)),
            length => Some((stage.from, stage.to, length)),
        });
        Some(Profile::of(stages.collect::<Option<Vec<_>>>()?))
    }

    /// A profile that holds this one's first level for ever.
    pub fn held_at_start(&self) -> Profile {
        Profile::of([(self.stages[0].from, self.stages[0].from, Span::SECOND)])
    }

    /// The stage that has begun by this time.
    pub fn stage_at(&self, time: Span) -> &ProfileStage {
        &self.stages[self.stages.partition_point(|stage| stage.start <= time) - 1]
    }

    pub fn level_at(&self, time: Span) -> f64 {
        self.stage_at(time).level_at(time)
    }

    /// The levels at both ends of a stretch that lies within one stage.
    pub fn levels_over(&self, start: Span, end: Span) -> (f64, f64) {
        let stage = self.stage_at(start);
        (stage.level_at(start), stage.level_at(end))
    }

    fn levels(&self) -> impl Iterator<Item = f64> {
        self.stages.iter().flat_map(|stage| [stage.from, stage.to])
    }

    pub fn highest(&self) -> f64 {
        self.levels().fold(0.0, f64::max)
    }

    pub fn lowest(&self) -> f64 {
        self.levels().fold(f64::MAX, f64::min)
    }

    /// For connections, the lowest number above zero. A ramp from zero passes through one.
    pub fn fewest_in_use(&self) -> f64 {
        let in_use = self
            .stages
            .iter()
            .filter(|stage| stage.from + stage.to > 0.0);
        let fewest = in_use.map(|stage| stage.from.min(stage.to).max(1.0));
        fewest.fold(f64::MAX, f64::min)
    }

    /// For a rate, how many operations fall due before this time.
    pub fn count_until(&self, time: Span) -> f64 {
        self.stage_at(time).count_until(time)
    }

    /// For a rate, the time at which the next operation falls due after `count` of them have.
    #[inline]
    pub fn time_of(&self, count: f64) -> Span {
        // Rounding must not leave a stage's first operation in the stage before.
        let nudged = count * (1.0 + 1e-12) + 1e-6;
        let passed = self
            .stages
            .partition_point(|stage| stage.count_before <= nudged);
        let stage = &self.stages[passed - 1];
        let total = stage.count_until(stage.end());
        if nudged >= total {
            return match stage.to {
                0.0 => Span::FOREVER,
                rate => stage.end() + Span::from((count - total).max(0.0) / rate),
            };
        }
        let left = (count - stage.count_before).max(0.0);
        let slope = (stage.to - stage.from) / stage.length.as_seconds();
        let rate = (stage.from.powi(2) + 2.0 * slope * left).max(0.0).sqrt();
        stage.start + Span::from(left / stage.from.midpoint(rate).max(f64::MIN_POSITIVE))
    }
}

fn stage(
    levels: &str,
    time: Option<&str>,
    level: fn(&str) -> Result<f64>,
) -> Result<(f64, f64, Span)> {
    const FORM: &str = "write stages as in '10 for 5s, 10..50 for 20s'";
    let levels = levels.trim();
    let (from, to) = levels.split_once("..").unwrap_or((levels, levels));
    if from.trim().is_empty() || to.trim().is_empty() {
        return Err(usage!("a value is missing; {FORM}"));
    }
    if levels.contains(", ") {
        return Err(usage!("'{levels}' lacks a time before its comma; {FORM}"));
    }
    let read = |text: &str| {
        level(text.trim().trim_end_matches("/s")).map_err(|cause| {
            let is_dashed_ramp = text.contains('-') && !text.trim().starts_with('-');
            if is_dashed_ramp {
                return usage!("a ramp is written with two dots, as in 10..50");
            }
            cause
        })
    };
    let length = match time {
        None => Span::FOREVER,
        Some(time) if time.trim().is_empty() => return Err(usage!("the time is missing; {FORM}")),
        Some(time) if time.contains("for") => {
            return Err(usage!("a comma must follow the time; {FORM}"));
        }
        Some(time) => time.parse()?,
    };
    if length < Span::MILLISECOND {
        return Err(usage!("the time must be 1ms or more"));
    }
    Ok((read(from)?, read(to)?, length))
}

impl FromStr for Profile {
    type Err = Error;

    fn from_str(text: &str) -> Result<Profile> {
        Profile::parse(text, units::number)
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (at, stage) in self.stages.iter().enumerate() {
            write!(f, "{}{}", if at == 0 { "" } else { ", " }, stage.from)?;
            if stage.to != stage.from {
                write!(f, "..{}", stage.to)?;
            }
            if stage.length != Span::FOREVER {
                write!(f, " for {}", stage.length)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn profile(text: &str) -> Profile {
        text.parse().unwrap()
    }

    #[test]
    fn reads_stages_as_people_type_them() {
        let clean = "5000 for 10s, 5000..20000 for 1.5s";
        for typed in [
            clean,
            "5k for 10s,5k..20k for 1500ms",
            " 5,000/s FOR 10 s, 5,000 .. 20,000/s for 1.5, ",
        ] {
            assert_eq!(profile(typed).to_string(), clean, "{typed}");
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_stage() {
        for (typed, cause) in [
            ("5k for 1s, 6k for", "in stage 2, the time is missing"),
            (
                "5k for 1s 6k for 1s",
                "in stage 1, a comma must follow the time",
            ),
            ("5k, 6k for 1s", "in stage 1, '5k, 6k' lacks a time"),
            (
                "1k-5k for 1s",
                "in stage 1, a ramp is written with two dots",
            ),
            ("1k.. for 1s", "in stage 1, a value is missing"),
            ("5k for 1s, -1 for 1s", "in stage 2, '-1' is negative"),
            ("5k for 0s", "in stage 1, the time must be 1ms or more"),
            ("0 for 1s", "every stage is 0"),
            (
                &"1 for 1s,".repeat(1001),
                "there are more than 1,000 stages",
            ),
        ] {
            let error = typed.parse::<Profile>().unwrap_err().to_string();
            assert!(error.starts_with(cause), "{typed}: {error}");
        }
    }

    #[test]
    fn a_last_stage_without_a_time_takes_the_rest() {
        let open = profile("10 for 2s, 10..30");
        assert_eq!(open.length(), None);
        assert_eq!(
            open.fitted_to(Span::seconds(5)),
            Some(profile("10 for 2s, 10..30 for 3s"))
        );
        assert_eq!(open.fitted_to(Span::seconds(2)), None);
    }

    #[test]
    fn counts_and_times_are_each_others_inverse() {
        let rates = profile("0 for 1s, 0..100 for 2s, 0 for 1s, 100..0 for 2s, 50 for 1s");
        for (count, millis) in [
            (0, 1000),
            (25, 2000),
            (100, 4000),
            (175, 5000),
            (200, 6000),
            (300, 8000),
        ] {
            let time = Span::millis(millis);
            assert_eq!(rates.time_of(count.into()), time);
            assert_eq!(rates.count_until(time), f64::from(count));
        }
        assert_eq!(profile("10 for 1s, 0 for 1s").time_of(10.0), Span::FOREVER);
    }
}
