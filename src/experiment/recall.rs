//! Compares the recall of vector searches: the share of the true neighbours that they found. Finding fewer
//! is less work, so it must not count as being faster.

use crate::results::Measured;

/// A gap in recall up to this size is always ignored.
const MIN_GAP: f64 = 0.0005;
/// A gap in recall above this size always counts, however noisy the trials were.
const SURE_GAP: f64 = 0.005;

/// The mean recall of several trials. Each trial builds a new index, which is a little better or worse by
/// chance.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Recall {
    pub mean: f64,
    variance_of_mean: f64,
}

impl Recall {
    /// Returns `None` if there are no trials, or any of them did not measure its recall.
    pub fn of<'a>(trials: impl IntoIterator<Item = Measured<'a>>) -> Option<Recall> {
        let values: Vec<_> = trials
            .into_iter()
            .map(|measured| measured.recall)
            .collect::<Option<_>>()?;
        let count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / count;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        (!values.is_empty()).then(|| Recall {
            mean,
            variance_of_mean: squares / (count * (count - 1.0)).max(1.0),
        })
    }
}

/// Whether `side` has a lower recall than `rival`, by more than chance explains (two standard errors).
pub fn recalls_less(side: Option<Recall>, rival: Option<Recall>) -> bool {
    side.zip(rival).is_some_and(|(side, rival)| {
        let luck = 2.0 * (side.variance_of_mean + rival.variance_of_mean).sqrt();
        rival.mean - side.mean > luck.clamp(MIN_GAP, SURE_GAP)
    })
}
