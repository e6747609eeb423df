//! Finds the lasting shifts in a series of noisy values.
//!
//! Lone outliers are set aside first, since one bad night is no change. The rest is cut into level stretches, generously.
//! Then the least convincing cut is undone, again and again, until each that is left would rarely appear in noise.

use std::ops::{Range, RangeInclusive};

use crate::experiment::stats::{RESOLUTION, StandardError, median};
use crate::results::Ratio;

/// With fewer values than this, their noise cannot be told from a shift.
pub const FEWEST_VALUES: usize = 5;
/// A level from which the series turns back must have held for this many values.
const SHORTEST_STRETCH: usize = 3;
/// A value is an outlier if it is this many standard deviations from the median of its neighbourhood.
const OUTLIER_DEVIATIONS: f64 = 4.0;
/// In normal noise, the standard deviation is this many times the median distance between successive values.
const DEVIATION_PER_MEDIAN_GAP: f64 = 1.048;
/// A shift may also lie at any place that adds less than this many variances to the sum of squared residuals.
const PLAUSIBLE_VARIANCES: f64 = 6.0;
const HIGHEST_CORRELATION: f64 = 0.9;

/// A lasting change in a series.
#[derive(Debug, Clone, PartialEq)]
pub struct Shift {
    /// The index of the first value at the new level.
    pub start: usize,
    /// The indexes at which the new level may begin, given the noise.
    pub possible_starts: RangeInclusive<usize>,
    /// The new level divided by the old.
    pub size: Ratio,
}

/// A series as level stretches with shifts between them.
#[derive(Debug, Clone, PartialEq)]
pub struct Fit {
    pub shifts: Vec<Shift>,
    /// The level of each value's stretch.
    pub levels: Vec<f64>,
    /// The standard deviation of the values around their levels, as a share.
    pub noise: f64,
}

/// The logarithms of a series without its outliers, with running sums that give any stretch's mean at once.
struct Logs {
    values: Vec<f64>,
    /// The index that each value has in the whole series.
    indexes: Vec<usize>,
    sums: Vec<f64>,
    /// The standard deviation, as successive values show it. Shifts and outliers barely affect that.
    short_term_noise: f64,
}

/// How the values scatter around the levels of their stretches.
#[derive(Clone, Copy)]
struct Scatter {
    variance: f64,
    degrees_of_freedom: f64,
    /// The correlation of successive residuals. A machine that drifts makes it positive.
    correlation: f64,
}

impl Scatter {
    /// The number of standard errors that noise exceeds with a chance of `risk`.
    fn critical_value(self, risk: f64) -> f64 {
        StandardError::new(1.0, self.degrees_of_freedom).margin(risk)
    }
}

/// Finds the shifts of more than `tolerance` in a series of positive values. The chance of finding any in pure noise is
/// about `risk`. Returns `None` if there are too few values.
pub fn fit(values: &[f64], tolerance: f64, risk: f64) -> Option<Fit> {
    if values.len() < FEWEST_VALUES {
        return None;
    }
    let logs = Logs::without_outliers(values);
    let mut edges = logs.generous_edges();
    // A shift could have been found at any place, and each place has its share of the risk.
    let risk_of_place = risk / values.len() as f64;
    loop {
        let scatter = logs.scatter(&edges);
        let critical_value = scatter.critical_value(risk_of_place);
        let strength = |cut: usize| logs.strength(&edges, cut, scatter, tolerance, critical_value);
        let strengths = (1..edges.len() - 1).map(|cut| (cut, strength(cut)));
        match strengths.min_by(|a, b| a.1.total_cmp(&b.1)) {
            Some((cut, strength)) if strength <= 1.0 => edges.remove(cut),
            _ => return Some(logs.describe(edges, scatter, risk, values.len())),
        };
    }
}

impl Logs {
    fn without_outliers(values: &[f64]) -> Logs {
        let all: Vec<_> = values
            .iter()
            .map(|value| (value / values[0]).ln())
            .collect();
        let gaps = all.windows(2).map(|pair| (pair[1] - pair[0]).abs());
        let short_term_noise =
            (median(gaps).unwrap_or(0.0) * DEVIATION_PER_MEDIAN_GAP).max(RESOLUTION);
        let distance = |index: usize| {
            let start = index
                .saturating_sub(FEWEST_VALUES / 2)
                .min(all.len() - FEWEST_VALUES);
            let neighbourhood = all[start..start + FEWEST_VALUES].iter().copied();
            (all[index] - median(neighbourhood).unwrap_or(0.0)).abs()
        };
        let is_far = |index: usize| distance(index) > OUTLIER_DEVIATIONS * short_term_noise;
        // The latest values may be the start of a new level, so they are outliers only once the old level is back.
        let is_recent =
            |index: usize| index + SHORTEST_STRETCH > all.len() && (index..all.len()).all(is_far);
        let earlier_outliers = (0..all.len()).filter(|&index| is_far(index) && !is_recent(index));
        let mut distances: Vec<_> = earlier_outliers.map(distance).collect();
        distances.sort_by(|a, b| b.total_cmp(a));
        // If the series has been as far out twice before, a recent value is taken for one more outlier until its level holds.
        let seen_twice = distances.get(1).copied().unwrap_or(0.0);
        let is_kept =
            |&index: &usize| !is_far(index) || (is_recent(index) && distance(index) > seen_twice);
        let mut indexes: Vec<_> = (0..all.len()).filter(is_kept).collect();
        if 2 * indexes.len() < all.len() {
            // Values that make up most of a series are its noise.
            indexes = (0..all.len()).collect();
        }
        let first = values[0].ln();
        let values: Vec<_> = indexes.iter().map(|&index| first + all[index]).collect();
        let mut sums = vec![0.0];
        values
            .iter()
            .for_each(|value| sums.push(sums[sums.len() - 1] + value));
        Logs {
            values,
            indexes,
            sums,
            short_term_noise,
        }
    }

    fn mean(&self, stretch: Range<usize>) -> f64 {
        (self.sums[stretch.end] - self.sums[stretch.start]) / stretch.len() as f64
    }

    /// The sum of a stretch's squared residuals, less a term that is the same however the series is cut.
    fn cost(&self, stretch: Range<usize>) -> f64 {
        -(self.mean(stretch.clone()) - self.values[0]).powi(2) * stretch.len() as f64
    }

    /// Cuts the series where that lowers its residuals by more than noise usually does, by optimal partitioning. Returns
    /// the start of each stretch, and then the end of the last.
    fn generous_edges(&self) -> Vec<usize> {
        let count = self.values.len();
        let penalty = 2.0 * (count as f64).ln() * self.short_term_noise.powi(2);
        // For each length, the least cost of that many values, and where their last stretch starts.
        let mut best = vec![(0.0, 0)];
        for end in 1..=count {
            let costs =
                (0..end).map(|start| (best[start].0 + self.cost(start..end) + penalty, start));
            best.push(costs.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default());
        }
        let earlier = |&end: &usize| (end > 0).then(|| best[end].1);
        let mut edges: Vec<_> = std::iter::successors(Some(count), earlier).collect();
        edges.reverse();
        edges
    }

    fn scatter(&self, edges: &[usize]) -> Scatter {
        let mut residuals = Vec::new();
        for pair in edges.windows(2) {
            let mean = self.mean(pair[0]..pair[1]);
            residuals.extend(
                self.values[pair[0]..pair[1]]
                    .iter()
                    .map(|value| value - mean),
            );
        }
        let (count, stretches) = (residuals.len() as f64, (edges.len() - 1) as f64);
        let squares: f64 = residuals.iter().map(|residual| residual * residual).sum();
        let products: f64 = residuals.windows(2).map(|pair| pair[0] * pair[1]).sum();
        let seen = products / squares.max(f64::MIN_POSITIVE);
        // Each fitted level takes up some of the drift, which makes the correlation look lower than it is.
        let bias = (1.0 + 3.0 * seen.max(0.0)) * stretches / count;
        // Drift must not pass for a shift, so the correlation is also raised by its own standard error.
        let correlation = seen + bias + count.sqrt().recip();
        let degrees_of_freedom = (count - stretches).max(1.0);
        Scatter {
            variance: (squares / degrees_of_freedom).max(RESOLUTION.powi(2)),
            degrees_of_freedom,
            correlation: correlation.clamp(0.0, HIGHEST_CORRELATION),
        }
    }

    /// The logarithm of the shift between two stretches, which these three edges bound, and its standard error.
    fn shift(&self, edges: &[usize], scatter: Scatter) -> (f64, f64) {
        let (before, after) = (edges[0]..edges[1], edges[1]..edges[2]);
        // Correlated values tell less than independent ones, though never less than a single value does.
        let inflation = (1.0 + scatter.correlation) / (1.0 - scatter.correlation);
        let of_mean =
            |stretch: &Range<usize>| scatter.variance * (inflation / stretch.len() as f64).min(1.0);
        let error = (of_mean(&before) + of_mean(&after)).sqrt();
        (self.mean(after) - self.mean(before), error)
    }

    /// Whether the stretch with this index is a brief excursion: a short one that opens the series, or from which the
    /// series turns back.
    fn is_excursion(&self, edges: &[usize], index: usize) -> bool {
        let level = |index: usize| self.mean(edges[index]..edges[index + 1]);
        let is_short = edges[index + 1] - edges[index] < SHORTEST_STRETCH;
        let is_last = index + 2 == edges.len();
        let turns_back = || (level(index) > level(index - 1)) == (level(index) > level(index + 1));
        is_short && !is_last && (index == 0 || turns_back())
    }

    /// How convincing the shift at `edges[cut]` is. It stands if that is more than 1.
    fn strength(
        &self,
        edges: &[usize],
        cut: usize,
        scatter: Scatter,
        tolerance: f64,
        critical_value: f64,
    ) -> f64 {
        let (size, error) = self.shift(&edges[cut - 1..=cut + 1], scatter);
        let strength = size.abs() / (error * critical_value).max(tolerance.ln_1p());
        match self.is_excursion(edges, cut - 1) || self.is_excursion(edges, cut) {
            true => strength / (1.0 + strength),
            false => strength,
        }
    }

    fn describe(&self, mut edges: Vec<usize>, scatter: Scatter, risk: f64, length: usize) -> Fit {
        let mut possible_starts = Vec::new();
        // Undoing a cut may leave its neighbour slightly off, so each is placed again.
        for cut in 1..edges.len() - 1 {
            let (from, to) = (edges[cut - 1], edges[cut + 1]);
            let cost = |start: usize| self.cost(from..start) + self.cost(start..to);
            let best = (from + 1..to).min_by(|&a, &b| cost(a).total_cmp(&cost(b)));
            edges[cut] = best.unwrap_or(edges[cut]);
            let highest_cost = cost(edges[cut]) + PLAUSIBLE_VARIANCES * scatter.variance;
            let mut plausible = (from + 1..to).filter(|&start| cost(start) <= highest_cost);
            let earliest = plausible.next().unwrap_or(edges[cut]);
            let latest = plausible.next_back().unwrap_or(earliest);
            // An outlier that was set aside just before a shift may be on either side of it.
            possible_starts.push(self.indexes[earliest - 1] + 1..=self.indexes[latest]);
        }
        let shift = |(edges, possible_starts): (&[usize], _)| {
            let (size, error) = self.shift(edges, scatter);
            let [low, ratio, high] = [-1.0, 0.0, 1.0]
                .map(|side| (size + side * error * scatter.critical_value(risk)).exp());
            Shift {
                start: self.indexes[edges[1]],
                possible_starts,
                size: Ratio { ratio, low, high },
            }
        };
        let mut levels = Vec::new();
        for pair in edges.windows(2) {
            let end = self.indexes.get(pair[1]).copied().unwrap_or(length);
            levels.resize(end, self.mean(pair[0]..pair[1]).exp());
        }
        Fit {
            shifts: edges.windows(3).zip(possible_starts).map(shift).collect(),
            levels,
            noise: scatter.variance.sqrt(),
        }
    }
}
