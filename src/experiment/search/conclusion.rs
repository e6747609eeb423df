//! Writes the sentences that say what a search found.

use super::ladder::LadderResult;
use super::searcher::Searcher;
use super::steps::{rate_for_percentiles, speed_at};
use crate::analysis::{gate, queue, rate};
use crate::experiment::words;
use crate::plan::Requirement;
use crate::plan::load::DEFAULT_DURATION;
use crate::plan::requirement::Metric;
use crate::plan::setting::{CONNECTIONS, DURATION, WARMUP};
use crate::plan::units::grouped;
use crate::report::figures;
use crate::results::answers::SearchStep;
use crate::results::figures::Limit;
use crate::results::{Code, Run, Search};

impl Searcher<'_> {
    /// Concludes a search whose errors would come at any rate.
    pub(super) fn conclude_with_errors(&mut self, cause: &str) {
        let is_replay = self.plan.groups[self.raised].schedule.speed().is_some();
        let pace = if is_replay { "speed" } else { "rate" };
        let limits = self.search.requirements.join(" and ");
        self.search.conclusion = format!("No {pace} keeps {limits}: {cause}.");
    }

    /// Concludes a search that could not go on, with the best step so far.
    pub(super) fn conclude_early(&mut self, cause: &str) {
        let best = if self.sought.is_some() {
            "smallest value"
        } else {
            "highest rate"
        };
        let mut conclusion = format!("The search has no answer: {cause}.");
        if let Some(at) = self.best_unconfirmed() {
            conclusion += &format!(
                " The {best} that passed, unconfirmed, was {}.",
                self.describe_step(at)
            );
        }
        self.search.conclusion = conclusion;
    }

    /// Concludes a search that ran to its end: the answer, and what stopped it from being better.
    pub(super) fn conclude(&mut self, found: LadderResult) {
        let LadderResult {
            answer,
            failed,
            has_backed_off,
        } = found;
        let steps = || self.search.steps.iter().zip(self.runs());
        let limits = self.search.requirements.join(" and ");
        let at_answer = || steps().filter(|(step, _)| Some(step.tried()) == answer);
        let record = format!(
            "in {} of {} steps",
            at_answer().filter(|(step, _)| step.passed).count(),
            at_answer().count()
        );
        let mut conclusion = match (answer.map(|at| self.describe_step(at)), self.sought) {
            (Some(rate), None) => format!("{rate} keeps {limits}, {record}."),
            (Some(value), Some(sought)) => format!(
                "The {} that keeps {limits} is {value}, {record}.",
                Search::smallest(&sought.option.to_string())
            ),
            (None, None) => format!("No rate keeps {limits}."),
            (None, Some(sought)) => format!("No {} in the range keeps {limits}.", sought.option),
        };
        let failure = steps()
            .filter(|(step, _)| Some(step.tried()) == failed && !step.passed)
            .last();
        // A slow generator is not to blame for a missed limit on hit rate, recall, or the servers' CPU time or memory.
        let is_about_speed = |run: &Run| {
            let missed = run.total.requirements.iter().filter(|gate| !gate.met);
            let mut missed = missed.filter_map(|gate| gate.requirement.parse::<Requirement>().ok());
            !missed.any(|required| {
                matches!(required.metric, Metric::HitRate | Metric::Recall)
                    || required.metric.is_of_servers()
            })
        };
        let generator_bound =
            failure.is_some_and(|(_, run)| is_about_speed(run) && self.is_generators_fault(run));
        match failure {
            Some((step, run)) => {
                let lead = if answer.is_some() { "At" } else { "Even at" };
                conclusion += &format!(
                    " {lead} {}, {}.",
                    self.describe_step(step.tried()),
                    self.shortfall(run)
                );
                if run
                    .total
                    .warnings
                    .iter()
                    .any(|warning| warning.code == Code::StillWarming)
                {
                    conclusion += &format!(
                        " The server was still warming there, so it might pass with a longer {WARMUP}."
                    );
                }
                let raised = &self.plan.groups[self.raised];
                let duration = raised.load.duration.unwrap_or(DEFAULT_DURATION);
                let rtt = self.plan.target.network.rtt;
                let is_within_round_trip = |limit: &Requirement| {
                    limit.metric.is_latency() && limit.limit < rtt.as_nanos() as f64
                };
                if answer.is_none() && raised.requirements.iter().any(is_within_round_trip) {
                    conclusion +=
                        &format!(" The simulated round trip of {rtt} is longer than that limit.");
                } else if self.sought.is_none()
                    && answer.is_none()
                    && step.tried() <= rate_for_percentiles(raised, duration)
                {
                    conclusion += &format!(
                        " A lower rate gives too few samples for the percentile; a longer {DURATION} allows one."
                    );
                }
                if generator_bound {
                    conclusion += " The generator was the limit, so the server may do more; \
                                   give it more cores, or cores of its own.";
                } else if answer.is_some()
                    && self.sought.is_none()
                    && run.total.bottleneck.verdict == Limit::RoundTrip
                {
                    conclusion += &format!(
                        " Every connection was waiting for a reply; more {CONNECTIONS} may carry more."
                    );
                }
            }
            None if self.sought.is_some() => {
                conclusion += " That is where the range begins, so less may do."
            }
            None => conclusion += " That is the highest rate allowed, so the server may do more.",
        }
        if has_backed_off {
            conclusion += &format!(
                " Steps near the limit passed and failed by turns, so the search backed off; \
                 a longer {DURATION} or a quieter machine would tell more."
            );
        }
        self.search.speed = answer.and_then(|rate| self.speed_at(rate));
        self.search.generator_bound = generator_bound;
        self.search.conclusion = conclusion;
        if self.sought.is_some() {
            self.search.value = answer;
        } else {
            self.search.rate = answer;
        }
    }

    /// Says why a step failed.
    fn shortfall(&self, run: &Run) -> String {
        match run.total.requirements.iter().find(|gate| !gate.met) {
            _ if run.has_failed() => words::failure_reason(run),
            Some(gate) => format!("{} was missed ({})", gate.title(), gate.measured),
            None if gate::is_broken(run) => {
                format!(
                    "{} operations or deliveries failed",
                    grouped(gate::failures(run.measured_total()))
                )
            }
            None if rate::share_served(run.measured_total()) < 0.99 => format!(
                "only {:.0}% of the rate was served",
                (rate::share_served(run.measured_total()) * 100.0).floor()
            ),
            None if !queue::was_kept_up_with(run) => "the consumers fell behind".into(),
            None => "a backlog was left at the end".into(),
        }
    }

    /// Writes the rate or value of a step for a sentence.
    fn describe_step(&self, at: f64) -> String {
        match (self.sought, &self.search.raised_group) {
            (Some(sought), _) => sought.unit.write(at),
            (None, Some(group)) => format!("{} from {group}", self.pace(at)),
            (None, None) => self.pace(at),
        }
    }

    fn speed_at(&self, rate: f64) -> Option<f64> {
        if self.sought.is_some() {
            return None;
        }
        speed_at(&self.plan.groups[self.raised], rate)
    }

    fn pace(&self, rate: f64) -> String {
        match self.speed_at(rate) {
            Some(speed) => format!(
                "{} times the recorded speed ({})",
                figures::speed(speed),
                words::rate(rate)
            ),
            None => words::rate(rate),
        }
    }

    /// Returns the hardest step that passed and is easier than every step that failed. Of repeated steps,
    /// only the last counts.
    fn best_unconfirmed(&self) -> Option<f64> {
        let steps = &self.search.steps;
        let is_latest = |&(at, step): &(usize, &SearchStep)| {
            steps[at + 1..]
                .iter()
                .all(|later| later.tried() != step.tried())
        };
        let latest = || {
            steps
                .iter()
                .enumerate()
                .filter(is_latest)
                .map(|(_, step)| step)
        };
        let is_below_failures =
            |&at: &f64| latest().all(|step| step.passed || self.ladder.is_easier(at, step.tried()));
        let harder = |a, b| if self.ladder.is_easier(a, b) { b } else { a };
        latest()
            .map(SearchStep::tried)
            .filter(is_below_failures)
            .reduce(harder)
    }

    /// The tightest limit on latency, in microseconds.
    fn latency_limit(&self) -> Option<f64> {
        let limits = self.plan.groups[self.limited]
            .requirements
            .iter()
            .filter(|requirement| requirement.metric.is_latency());
        limits
            .map(|requirement| requirement.limit / 1e3)
            .reduce(f64::min)
    }

    /// Whether the generator was out of CPU, or sent so late that it broke a latency limit which the server
    /// kept.
    fn is_generators_fault(&self, run: &Run) -> bool {
        let limited = run.group(self.limited);
        let linger = limited.load().linger.as_micros();
        let figures = (limited.send_lag_us.p99.map(|lag| lag - linger))
            .zip(limited.service_time_us.p99)
            .zip(self.latency_limit());
        run.total.is_client_bound()
            || figures.is_some_and(|((lag, service), limit)| service < limit && lag > limit / 2.0)
    }
}
