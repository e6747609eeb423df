//! Whether one side's searches found fewer of the true neighbours than another's. Finding fewer is less work.

use crate::results::Measured;

/// A gap this small is no matter, and one this large is no luck.
const LEAST_GAP: f64 = 0.0005;
const SURE_GAP: f64 = 0.005;

/// The recall of some trials. Each builds its own graph, which is a little better or worse by chance.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Recall {
    pub mean: f64,
    variance_of_mean: f64,
}

impl Recall {
    /// `None` unless each run tells its own.
    pub fn of<'a>(runs: impl IntoIterator<Item = Measured<'a>>) -> Option<Recall> {
        let values: Vec<_> = runs
            .into_iter()
            .map(|run| run.recall)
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

pub fn recalls_less(own: Option<Recall>, other: Option<Recall>) -> bool {
    own.zip(other).is_some_and(|(own, other)| {
        let luck = 2.0 * (own.variance_of_mean + other.variance_of_mean).sqrt();
        other.mean - own.mean > luck.clamp(LEAST_GAP, SURE_GAP)
    })
}
