//! Thousands of comparisons whose truth is known, on a machine that drifts and whose noise is skewed.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::{Exp1, StandardNormal};
use respbench::internals::experiment::pair::VerdictRules;
use respbench::internals::experiment::sides::judge;
use respbench::internals::experiment::stats::{Estimate, RISK};
use respbench::internals::experiment::{SIDE, TRIAL, balanced_order};
use respbench::internals::results::answers::Verdict;
use respbench::internals::results::{Comparison, Figures, ResultFile, Run};
use respbench::internals::system::source::Pipes;

const COMPARISONS: usize = 2000;

struct Machine {
    random: Xoshiro256PlusPlus,
    /// The logarithm of how slow it is now, and how far that moves with each run.
    slowness: f64,
    trend: f64,
    setting: Setting,
}

impl Machine {
    fn run(&mut self, speed: f64) -> Run {
        if self.setting.drifts {
            self.slowness += self.trend + 0.01 * self.random.sample::<f64, _>(StandardNormal);
        }
        let hiccup = if self.random.random_bool(self.setting.hiccups) {
            0.2
        } else {
            0.0
        };
        // Noise only ever slows a run down, and the tail feels it most.
        let mut slowness = |noise: f64| {
            (self.slowness + hiccup + noise * self.random.sample::<f64, _>(Exp1)).exp() / speed
        };
        let mut run = Run {
            name: "GET".into(),
            total: Figures {
                ops_per_second: Some(1e5 / slowness(0.03)),
                ..Figures::default()
            },
            ..Run::default()
        };
        (run.total.latency_us.p50, run.total.latency_us.p99) =
            (Some(200.0 * slowness(0.03)), Some(900.0 * slowness(0.15)));
        run
    }
}

#[derive(Clone, Copy)]
struct Setting {
    speeds: &'static [f64],
    trials: u32,
    interleaved: bool,
    drifts: bool,
    /// The share of runs that are a fifth slower.
    hiccups: f64,
}

const TWINS: Setting = Setting {
    speeds: &[1.0, 1.0],
    trials: 6,
    interleaved: true,
    drifts: true,
    hiccups: 0.0,
};
const TEN_PERCENT_FASTER: Setting = Setting {
    speeds: &[1.0, 1.1],
    ..TWINS
};

/// The share of comparisons of which `holds` is true.
fn share(setting: Setting, holds: impl Fn(&ResultFile) -> bool) -> f64 {
    let names: Vec<_> = (0..setting.speeds.len())
        .map(|side| side.to_string())
        .collect();
    let rounds = 0..setting.trials;
    let mut order: Vec<_> = rounds
        .flat_map(|round| {
            balanced_order(names.len(), round)
                .into_iter()
                .map(move |side| (side, round))
        })
        .collect();
    if !setting.interleaved {
        order.sort();
    }
    let compare = |seed: &usize| {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(*seed as u64);
        let trend = random.random_range(-0.02..0.02);
        let mut machine = Machine {
            random,
            slowness: 0.0,
            trend,
            setting,
        };
        let run = |&(side, round): &(usize, u32)| Run {
            labels: [
                (SIDE.into(), names[side].clone()),
                (TRIAL.into(), round.to_string()),
            ]
            .into(),
            ..machine.run(setting.speeds[side])
        };
        let mut file = ResultFile::new(order.iter().map(run).collect());
        judge(
            &mut file,
            &names,
            VerdictRules {
                tolerance: 0.03,
                paired: true,
                ..VerdictRules::default()
            },
            &Pipes::default(),
        );
        assert_eq!(file.comparisons.len(), 3 * (names.len() - 1));
        holds(&file)
    };
    let share = (0..COMPARISONS).filter(compare).count() as f64 / COMPARISONS as f64;
    eprintln!(
        "speeds {:?}, {} trials: {:.2}%",
        setting.speeds,
        setting.trials,
        share * 100.0
    );
    share
}

fn any_differs(file: &ResultFile) -> bool {
    file.comparisons
        .iter()
        .any(|row| matches!(row.verdict, Verdict::Better | Verdict::Worse))
}

#[test]
fn twins_are_called_different_in_any_row_at_most_one_time_in_twenty() {
    for setting in [
        TWINS,
        Setting {
            hiccups: 0.05,
            ..TWINS
        },
        Setting { trials: 3, ..TWINS },
        Setting {
            speeds: &[1.0; 4],
            ..TWINS
        },
    ] {
        assert!(share(setting, any_differs) <= 0.05);
    }
}

#[test]
fn without_taking_turns_the_same_drift_would_pass_for_a_difference() {
    assert!(
        share(
            Setting {
                interleaved: false,
                ..TWINS
            },
            any_differs
        ) > 0.25
    );
}

#[test]
fn an_interval_holds_the_true_ratio_about_95_times_in_100() {
    // Saved results are unpaired, and their interval makes no claim about drift.
    for is_live in [true, false] {
        let covered = share(
            Setting {
                drifts: is_live,
                ..TEN_PERCENT_FASTER
            },
            |file| {
                let [baseline, candidate] = ["0", "1"].map(|side| {
                    let runs = file.runs.iter().filter(|run| run.labels[SIDE] == side);
                    runs.map(|run| run.total.ops_per_second.unwrap())
                        .collect::<Vec<_>>()
                });
                let ratio = match is_live {
                    true => Estimate::crossover_ratio(
                        &baseline,
                        &candidate,
                        &[1.0, -1.0, -1.0, 1.0, 1.0, -1.0],
                    ),
                    false => Estimate::unpaired_ratio(&baseline, &candidate),
                };
                let (low, high) = ratio.unwrap().interval(RISK).unwrap();
                (low..=high).contains(&1.1)
            },
        );
        assert!((0.935..0.975).contains(&covered), "{covered}");
    }
}

#[test]
fn the_intervals_of_a_comparison_all_hold_about_95_times_in_100() {
    let covers = |row: &Comparison| {
        let truth = if row.metric == "ops_per_second" {
            1.1
        } else {
            1.0 / 1.1
        };
        (row.low.unwrap()..=row.high.unwrap()).contains(&truth)
    };
    let covered = share(TEN_PERCENT_FASTER, |file| {
        file.comparisons.iter().all(covers)
    });
    assert!((0.935..0.975).contains(&covered), "{covered}");
}

#[test]
fn a_real_gain_is_found() {
    let found = share(
        Setting {
            speeds: &[1.0, 1.2],
            trials: 10,
            ..TWINS
        },
        |file| file.comparisons[0].verdict == Verdict::Better,
    );
    assert!(found > 0.9, "{found}");
}
