//! Chooses the rate or value that a search tries next. It climbs until one step passes and one fails,
//! bisects between them, and repeats the best step to confirm it. If steps contradict each other, it backs
//! off.

/// How many more times in a row a step must pass to be the answer.
pub const CONFIRMATIONS: usize = 2;

/// The rates or values that may be tried. A higher rate is harder to pass, and so is a lower value.
#[derive(Debug, Clone, Copy)]
pub struct Ladder {
    pub first: f64,
    pub easiest: f64,
    pub hardest: f64,
    /// The factor from one step to the next, until one has passed and one has failed.
    pub climb: f64,
    /// The search ends when a step that failed is within this share of one that passed.
    pub precision: f64,
    pub rounding: Rounding,
}

/// How steps are rounded, so that an answer shows no more digits than were measured.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rounding {
    /// Rounds to three significant digits.
    Digits,
    Integer,
    /// Rounds to mebibytes or kibibytes where these are fine enough, and to a multiple of this many bytes.
    Bytes(u64),
}

/// Runs the steps that a [`Ladder`] chooses.
pub trait StepRunner {
    type Error;

    /// Runs a step at this rate or value, and returns whether it passed. `confirming` is set when it
    /// repeats the step before.
    fn step(&mut self, value: f64, confirming: bool) -> Result<bool, Self::Error>;

    /// Whether the last step failed by so little that a hiccup could explain it.
    fn failed_narrowly(&self) -> bool;
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct LadderResult {
    pub answer: Option<f64>,
    /// The easiest step that failed.
    pub failed: Option<f64>,
    /// Whether steps disagreed so often that the answer is not as precise as was asked.
    pub has_backed_off: bool,
}

impl Rounding {
    fn round(self, value: f64) -> f64 {
        let digits = format!("{value:.2e}").parse().unwrap_or(value);
        match self {
            Rounding::Digits => digits,
            Rounding::Integer => digits.round(),
            Rounding::Bytes(least) => {
                let unit = [1u64 << 20, 1 << 10]
                    .into_iter()
                    .find(|&unit| value >= 20.0 * unit as f64);
                let unit = unit.unwrap_or(1).max(least) as f64;
                (value / unit).round() * unit
            }
        }
    }

    fn least_step(self) -> f64 {
        match self {
            Rounding::Digits => 0.0,
            Rounding::Integer => 1.0,
            Rounding::Bytes(least) => least as f64,
        }
    }
}

fn is_within(share: f64, a: f64, b: f64) -> bool {
    a.max(b) <= a.min(b) * (1.0 + share)
}

impl Ladder {
    pub fn is_easier(&self, a: f64, than: f64) -> bool {
        if self.easiest <= self.hardest {
            a < than
        } else {
            a > than
        }
    }

    /// Moves `from` towards `end` by `factor`. Returns `None` if it is already there.
    fn towards(&self, end: f64, from: f64, factor: f64) -> Option<f64> {
        let round = |value| self.rounding.round(value);
        let least = self.rounding.least_step();
        match from {
            _ if from == end => None,
            0.0 if least == 0.0 => Some(round(end / 1000.0)),
            _ if from < end => Some(round(from * factor).max(from + least).min(end)),
            _ => Some(round(from / factor).min(from - least).max(end)),
        }
    }

    /// Returns the geometric middle of two steps, or `None` if they are already close enough.
    fn between(&self, passed: f64, failed: f64) -> Option<f64> {
        let (low, high) = (passed.min(failed), passed.max(failed));
        let middle = self.rounding.round((low * high).sqrt());
        (!is_within(self.precision, low, high) && low < middle && middle < high).then_some(middle)
    }

    /// Runs steps until the hardest one that passes is found and confirmed.
    pub fn find<T: StepRunner>(&self, runner: &mut T) -> Result<LadderResult, T::Error> {
        let mut passed: Vec<f64> = Vec::new();
        let mut failed = None;
        let mut has_disagreed = false;
        loop {
            let next = match (passed.last(), failed) {
                (None, None) => Some(self.first),
                (Some(&passed), None) => self.towards(self.hardest, passed, self.climb),
                (None, Some(failed)) => self.towards(self.easiest, failed, self.climb),
                (Some(&passed), Some(failed)) => self.between(passed, failed),
            };
            match (next, passed.last()) {
                (Some(value), _) => {
                    let mut passes = runner.step(value, false)?;
                    // A narrow failure is tried again, or one hiccup would cap the whole search.
                    if !passes && !has_disagreed && runner.failed_narrowly() {
                        passes = runner.step(value, true)?;
                    }
                    if passes {
                        passed.push(value)
                    } else {
                        failed = Some(value)
                    }
                }
                (None, Some(&value)) if is_confirmed(runner, value)? => break,
                (None, Some(&value)) if has_disagreed => return self.back_off(runner, value),
                // The best step was not confirmed, so it passed by luck. It now counts as failed.
                (None, Some(_)) => {
                    failed = passed.pop();
                    has_disagreed = true;
                }
                (None, None) => break,
            }
        }
        Ok(LadderResult {
            answer: passed.pop(),
            failed,
            has_backed_off: false,
        })
    }

    /// Steps back from a failure in growing strides until a step is confirmed. The limit moves with the
    /// machine's noise, so bisecting would only creep after it.
    fn back_off<T: StepRunner>(
        &self,
        runner: &mut T,
        mut failed: f64,
    ) -> Result<LadderResult, T::Error> {
        let mut margin = (2.0 * self.precision).max(0.1);
        while let Some(value) = self.towards(self.easiest, failed, 1.0 + margin) {
            if runner.step(value, false)? && is_confirmed(runner, value)? {
                return Ok(LadderResult {
                    answer: Some(value),
                    failed: Some(failed),
                    has_backed_off: true,
                });
            }
            failed = value;
            margin *= 1.5;
        }
        Ok(LadderResult {
            answer: None,
            failed: Some(failed),
            has_backed_off: true,
        })
    }
}

fn is_confirmed<T: StepRunner>(runner: &mut T, value: f64) -> Result<bool, T::Error> {
    for _ in 0..CONFIRMATIONS {
        if !runner.step(value, true)? {
            return Ok(false);
        }
    }
    Ok(true)
}
