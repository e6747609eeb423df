//! The axes of charts: where on an axis a value falls, and which values get a label.

use crate::report::figures;

pub const MEBIBYTE: f64 = 1024.0 * 1024.0;
const MAX_TICKS: usize = 7;

#[derive(Debug, Clone)]
pub struct Scale {
    low: f64,
    high: f64,
    is_log: bool,
    pub ticks: Vec<(f64, String)>,
}

/// The least and greatest of the values that an axis can hold.
fn extent(values: impl IntoIterator<Item = f64>) -> Option<(f64, f64)> {
    let drawable = values
        .into_iter()
        .filter(|value| (1e-9..1e18).contains(value));
    drawable
        .map(|value| (value, value))
        .reduce(|(low, high), (value, _)| (low.min(value), high.max(value)))
}

/// 1, 2 and 5 times each power of ten that an axis can hold, in rising order.
fn round_numbers() -> impl DoubleEndedIterator<Item = f64> {
    (-10..=18).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power)))
}

fn is_power_of_ten(value: f64) -> bool {
    (value.log10() - value.log10().round()).abs() < 1e-9
}

/// Drops the trailing zeros from a label, so that `1.50ms` becomes `1.5ms`.
fn without_zeros(label: String) -> String {
    let (number, unit) = label.split_at(label.find(char::is_alphabetic).unwrap_or(label.len()));
    if number.contains('.') && !unit.starts_with('e') {
        format!(
            "{}{unit}",
            number.trim_end_matches('0').trim_end_matches('.')
        )
    } else {
        label
    }
}

impl Scale {
    /// A linear axis from zero to a round number at or above the greatest value.
    pub fn linear(values: impl IntoIterator<Item = f64>, format: impl Fn(f64) -> String) -> Scale {
        let high = extent(values).map_or(1.0, |(_, high)| high);
        let step = Scale::step_for(high);
        Scale::up_to((high / step).ceil() * step, format)
    }

    /// A linear axis from zero to exactly `high`.
    pub fn up_to(high: f64, format: impl Fn(f64) -> String) -> Scale {
        let high = extent([high]).map_or(1.0, |(_, high)| high);
        let step = Scale::step_for(high);
        // A run of 7.9997 seconds still gets its tick at 8.
        let values = (0..=(high / step + 0.01) as u32).map(|index| f64::from(index) * step);
        Scale {
            low: 0.0,
            high,
            is_log: false,
            ticks: values.map(|at| (at, without_zeros(format(at)))).collect(),
        }
    }

    /// A linear axis between round numbers just below and above the values. It spans a tenth of them at least, so that
    /// slight noise does not fill it.
    pub fn around(values: impl IntoIterator<Item = f64>, format: impl Fn(f64) -> String) -> Scale {
        let (least, most) = extent(values).unwrap_or((1.0, 1.0));
        let middle = least.midpoint(most);
        let (least, most) = (least.min(middle * 0.95), most.max(middle * 1.05));
        let step = Scale::step_for(most - least);
        let indexes = (least / step).floor() as u32..=(most / step).ceil() as u32;
        let [low, high] = [indexes.start(), indexes.end()].map(|&index| f64::from(index) * step);
        let ticks = indexes.map(|index| f64::from(index) * step);
        Scale {
            low,
            high,
            is_log: false,
            ticks: ticks.map(|at| (at, without_zeros(format(at)))).collect(),
        }
    }

    fn step_for(high: f64) -> f64 {
        round_numbers()
            .find(|step| high / step <= (MAX_TICKS - 1) as f64 + 1e-9)
            .unwrap_or(high)
    }

    /// A log axis from a round number below the values to one above them.
    pub fn log(values: impl IntoIterator<Item = f64>, format: impl Fn(f64) -> String) -> Scale {
        let (least, most) = extent(values).unwrap_or((1.0, 10.0));
        let low = round_numbers()
            .rev()
            .find(|&round| round < least)
            .unwrap_or(least);
        let mut high = round_numbers().find(|&round| round > most).unwrap_or(most);
        if round_numbers()
            .filter(|round| (low..=high).contains(round))
            .count()
            > MAX_TICKS
        {
            // With too many ticks only powers of ten are labelled, so end the axis on one.
            high = round_numbers()
                .find(|&round| round >= high && is_power_of_ten(round))
                .unwrap_or(high);
        }
        let mut values: Vec<f64> = round_numbers()
            .filter(|round| (low..=high).contains(round))
            .collect();
        if values.len() > MAX_TICKS {
            values.retain(|&value| is_power_of_ten(value));
        }
        let every = values.len().div_ceil(MAX_TICKS + 2).max(1);
        let ticks = values
            .into_iter()
            .step_by(every)
            .map(|at| (at, without_zeros(format(at))))
            .collect();
        Scale {
            low,
            high,
            is_log: true,
            ticks,
        }
    }

    /// An axis from 0% to 100%.
    pub fn shares() -> Scale {
        Scale::up_to(1.0, |share| format!("{:.0}%", share * 100.0))
    }

    /// An axis from a round percentage below the values to 100%, since recalls lie close together near the top.
    pub fn recalls(values: impl IntoIterator<Item = f64>) -> Scale {
        let missed = Scale::linear(
            values.into_iter().map(|share| 1.0 - share).chain([0.005]),
            |_| String::new(),
        );
        let tick = |&(missed, _): &(f64, String)| {
            (
                1.0 - missed,
                without_zeros(format!("{:.1}", 100.0 - 100.0 * missed)) + "%",
            )
        };
        Scale {
            low: 1.0 - missed.high,
            high: 1.0,
            is_log: false,
            ticks: missed.ticks.iter().rev().map(tick).collect(),
        }
    }

    /// A log axis for latencies in microseconds.
    pub fn latency(values: impl IntoIterator<Item = f64>) -> Scale {
        Scale::log(values, figures::time)
    }

    /// An axis of evenly spaced names, on which the value of a name is its index.
    pub fn categories(names: &[String]) -> Scale {
        let every = names.len().div_ceil(10).max(1);
        let ticks = names
            .iter()
            .enumerate()
            .step_by(every)
            .map(|(index, name)| (index as f64, name.clone()));
        Scale {
            low: -0.5,
            high: names.len().max(1) as f64 - 0.5,
            is_log: false,
            ticks: ticks.collect(),
        }
    }

    /// A percentile axis in 1/(1-q), so that 90%, 99% and 99.9% are evenly spaced. It extends as
    /// far as `count` samples can resolve.
    pub fn tail(count: u64) -> Scale {
        let nines = (count.max(10) as f64).log10().ceil().min(6.0) as usize;
        let labels = ["0%", "90%", "99%", "99.9%", "99.99%", "99.999%", "99.9999%"];
        let mut ticks: Vec<_> = (0..=nines)
            .map(|nines| (10f64.powi(nines as i32), labels[nines].to_string()))
            .collect();
        ticks[0] = (2.0, "50%".into());
        Scale {
            low: 1.0,
            high: 10f64.powi(nines as i32),
            is_log: true,
            ticks,
        }
    }

    /// A log axis for ratios, centred on 1, so that 0.5 and 2 are equally far from the middle.
    pub fn ratios(values: impl IntoIterator<Item = f64>) -> Scale {
        let reach = extent(values)
            .map_or(1.0, |(low, high)| high.max(1.0 / low))
            .clamp(1.01, 1000.0)
            .powf(1.1);
        let values = if reach < 1.9 {
            let step = Scale::step_for((reach - 1.0) * 2.0);
            (-6..=6)
                .map(|index| 1.0 + f64::from(index) * step)
                .collect()
        } else {
            let base = [1.5, 2.0, 5.0]
                .into_iter()
                .find(|base| reach.log(*base) < 4.0)
                .unwrap_or(10.0);
            (-3..=3).map(|power| base.powi(power)).collect::<Vec<f64>>()
        };
        let (low, high) = (1.0 / reach, reach);
        let shown = values
            .into_iter()
            .filter(|value| (low..=high).contains(value));
        Scale {
            low,
            high,
            is_log: true,
            ticks: shown
                .map(|at| (at, without_zeros(format!("{at:.3}")) + "×"))
                .collect(),
        }
    }

    pub fn reversed(self) -> Scale {
        Scale {
            low: self.high,
            high: self.low,
            ..self
        }
    }

    pub fn high(&self) -> f64 {
        self.high
    }

    pub fn holds(&self, value: f64) -> bool {
        (self.low.min(self.high)..=self.low.max(self.high)).contains(&value)
    }

    /// Where `value` falls along the axis, from 0 to 1. A value beyond an end is put at that end.
    pub fn position(&self, value: f64) -> f64 {
        let transform = |value: f64| if self.is_log { value.ln() } else { value };
        let position =
            (transform(value) - transform(self.low)) / (transform(self.high) - transform(self.low));
        if position.is_nan() {
            0.0
        } else {
            position.clamp(0.0, 1.0)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(scale: &Scale) -> Vec<&str> {
        scale
            .ticks
            .iter()
            .map(|(_, label)| label.as_str())
            .collect()
    }

    #[test]
    fn ticks_are_round_and_enclose_the_values() {
        let linear = Scale::linear([812_345.0], figures::compact);
        assert_eq!(labels(&linear), ["0", "200k", "400k", "600k", "800k", "1M"]);
        assert_eq!(linear.position(250_000.0), 0.25);
        assert_eq!(
            labels(&Scale::latency([61.0, 480.0])),
            ["50µs", "100µs", "200µs", "500µs"]
        );
        assert_eq!(
            labels(&Scale::latency([61.0, 950_000.0])),
            ["100µs", "1ms", "10ms", "100ms", "1s"]
        );
    }

    #[test]
    fn each_nine_of_the_tail_takes_the_same_room() {
        let tail = Scale::tail(10_000);
        assert_eq!(labels(&tail), ["50%", "90%", "99%", "99.9%", "99.99%"]);
        assert!((tail.position(100.0) - 0.5).abs() < 1e-9);
    }

    #[test]
    fn any_value_has_a_position() {
        for value in [0.0, -1.0, 1e-300, 1e300, f64::NAN, f64::INFINITY] {
            let scales = [
                Scale::linear([value], figures::compact),
                Scale::latency([value]),
                Scale::ratios([value]),
            ];
            for scale in scales {
                assert!(
                    (0.0..=1.0).contains(&scale.position(value)) && !scale.ticks.is_empty(),
                    "{value}"
                );
            }
        }
    }
}
