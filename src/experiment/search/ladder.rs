//! Which rate or value a search tries next: climb, bisect, confirm, and back off if steps disagree.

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

/// Keeps an answer from claiming more digits than it knows.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rounding {
    /// To three significant digits.
    Digits,
    Whole,
    /// To whole mebibytes or kibibytes, where these are fine enough; and to a multiple of this.
    Bytes(u64),
}

/// Runs the steps.
pub trait Trier {
    type Stop;

    /// Whether it passed. `confirming` says that it repeats the step before.
    fn step(&mut self, at: f64, confirming: bool) -> Result<bool, Self::Stop>;

    /// Whether the last step failed by so little that a hiccup could explain it.
    fn failed_narrowly(&self) -> bool;
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Found {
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
            Rounding::Whole => digits.round(),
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
            Rounding::Whole => 1.0,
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

    /// `None` at the end.
    fn towards(&self, end: f64, from: f64, factor: f64) -> Option<f64> {
        let (round, least) = (
            |value| self.rounding.round(value),
            self.rounding.least_step(),
        );
        match from {
            _ if from == end => None,
            0.0 if least == 0.0 => Some(round(end / 1000.0)),
            _ if from < end => Some(round(from * factor).max(from + least).min(end)),
            _ => Some(round(from / factor).min(from - least).max(end)),
        }
    }

    fn between(&self, passed: f64, failed: f64) -> Option<f64> {
        let (low, high) = (passed.min(failed), passed.max(failed));
        let middle = self.rounding.round((low * high).sqrt());
        (!is_within(self.precision, low, high) && low < middle && middle < high).then_some(middle)
    }

    pub fn find<T: Trier>(&self, trier: &mut T) -> Result<Found, T::Stop> {
        let (mut passed, mut failed): (Vec<f64>, Option<f64>) = (Vec::new(), None);
        let mut has_disagreed = false;
        loop {
            let next = match (passed.last(), failed) {
                (None, None) => Some(self.first),
                (Some(&passed), None) => self.towards(self.hardest, passed, self.climb),
                (None, Some(failed)) => self.towards(self.easiest, failed, self.climb),
                (Some(&passed), Some(failed)) => self.between(passed, failed),
            };
            match (next, passed.last()) {
                (Some(at), _) => {
                    let mut passes = trier.step(at, false)?;
                    // One hiccup would cap the whole search.
                    if !passes && !has_disagreed && trier.failed_narrowly() {
                        passes = trier.step(at, true)?;
                    }
                    if passes {
                        passed.push(at)
                    } else {
                        failed = Some(at)
                    }
                }
                (None, Some(&at)) if is_confirmed(trier, at)? => {
                    return Ok(Found {
                        answer: Some(at),
                        failed,
                        has_backed_off: false,
                    });
                }
                (None, Some(&at)) if has_disagreed => return self.back_off(trier, at),
                // One step may have passed by luck.
                (None, Some(_)) => (failed, has_disagreed) = (passed.pop(), true),
                (None, None) => {
                    return Ok(Found {
                        answer: None,
                        failed,
                        has_backed_off: false,
                    });
                }
            }
        }
    }

    /// The limit moves with the machine's noise, so bisecting would creep after it. Each miss
    /// lengthens the stride instead.
    fn back_off<T: Trier>(&self, trier: &mut T, mut failed: f64) -> Result<Found, T::Stop> {
        let mut margin = (2.0 * self.precision).max(0.1);
        while let Some(at) = self.towards(self.easiest, failed, 1.0 + margin) {
            if trier.step(at, false)? && is_confirmed(trier, at)? {
                return Ok(Found {
                    answer: Some(at),
                    failed: Some(failed),
                    has_backed_off: true,
                });
            }
            (failed, margin) = (at, 1.5 * margin);
        }
        Ok(Found {
            answer: None,
            failed: Some(failed),
            has_backed_off: true,
        })
    }
}

fn is_confirmed<T: Trier>(trier: &mut T, at: f64) -> Result<bool, T::Stop> {
    for _ in 0..CONFIRMATIONS {
        if !trier.step(at, true)? {
            return Ok(false);
        }
    }
    Ok(true)
}
