//! The trials of one test at one point of a sweep, taken together.

use super::SweepPoint;
use crate::analysis::{gate, rate};
use crate::experiment::cores::Crowding;
use crate::experiment::recall::Recall;
use crate::experiment::stats::{Estimate, RISK};
use crate::experiment::{hits, words};
use crate::plan::{Plan, Protocol};
use crate::report::figures;
use crate::results::answers::{Cell, Figure, GroupFigures};
use crate::results::{Ledger, Run, Status};
use crate::system::source::Pipes;

/// One test at one point.
pub struct CellRuns {
    /// The test's index among the point's tests. Cells with the same index are ranked together.
    pub test: usize,
    pub summary: Cell,
    /// The indexes of the cell's runs in the result file.
    pub runs: Vec<usize>,
    /// The mean throughput, with its uncertainty.
    pub estimate: Option<Estimate>,
    pub has_errors: bool,
    /// The fixed rate, if there is one.
    pub rate: Option<f64>,
    /// The index of the cell's heat: the set of cells that took short turns with each other.
    pub heat: usize,
    /// The throughput of each trial.
    pub throughputs: Vec<f64>,
    /// The counts of all the trials, added up.
    pub ledger: Ledger,
    pub requires_hits: bool,
    pub recall: Option<Recall>,
    pub requires_recall: bool,
    pub crowding: Option<Crowding>,
    /// Whether the servers hold only this cell's data, as respbench started or flushed them.
    pub has_own_data: bool,
    /// Whether respbench started the servers, so that no other cell has left them any resident memory.
    pub has_own_servers: bool,
    pub is_of_memcached: bool,
}

impl CellRuns {
    pub fn all_of(point: &SweepPoint) -> Vec<CellRuns> {
        let cell = |(test, plan): (usize, &Plan)| CellRuns {
            test,
            summary: Cell {
                name: plan.redacted().name,
                test: test as u32,
                labels: point.labels.clone(),
                ..Cell::default()
            },
            runs: Vec::new(),
            estimate: None,
            has_errors: false,
            rate: plan.mean_rate(),
            heat: 0,
            throughputs: Vec::new(),
            ledger: Ledger::default(),
            requires_hits: plan.requires_hit_rate(),
            recall: None,
            requires_recall: plan.requires_recall(),
            crowding: None,
            has_own_data: plan.target.is_private() || point.plans[0].flushes(),
            has_own_servers: plan.target.is_private(),
            is_of_memcached: false,
        };
        point.plans.iter().enumerate().map(cell).collect()
    }

    /// Recomputes the cell's figures from its runs. `all` is every run of the sweep.
    pub fn summarise(&mut self, all: &[Run], pipes: &Pipes) {
        let runs = || self.runs.iter().map(|&index| &all[index]);
        let samples = || runs().filter(|run| run.is_sample());
        let totals = || samples().map(Run::measured_total);
        let pooled = GroupFigures::of(&totals().collect::<Vec<_>>()).unwrap_or_default();
        let throughputs: Vec<_> = samples()
            .filter_map(|run| run.measured_total().judged_throughput())
            .collect();
        // The majority decides. Otherwise one trial's hiccup would make the cells be ranked by throughput,
        // which at a fixed rate is only noise.
        let kept = samples()
            .filter(|run| rate::was_kept(run.measured_total()))
            .count();
        self.summary.kept_rate = self.rate.map(|_| 2 * kept >= samples().count());
        self.crowding = runs().find_map(|run| Crowding::of(run, pipes));
        self.is_of_memcached = runs().any(|run| run.plan.target.protocol == Protocol::Memcache);
        self.has_errors =
            runs().any(|run| run.has_failed() || gate::failures(run.measured_total()) > 0);
        let judged = runs()
            .filter(|run| run.total.status != Status::Interrupted && run.plan.has_requirements());
        let meets =
            |run: &Run| run.is_sample() && run.total.requirements.iter().all(|gate| gate.met);
        self.summary.meets_requirements = judged.map(meets).reduce(|a, b| a && b);
        let estimate = Estimate::mean(&throughputs);
        // The geometric mean fails if a trial's throughput is zero, so the arithmetic mean stands in.
        let arithmetic_mean = throughputs.iter().sum::<f64>() / throughputs.len() as f64;
        self.estimate = estimate;
        let cell = &mut self.summary;
        cell.trials = samples().count() as u32;
        cell.ops_per_second = estimate
            .map(Estimate::value)
            .or(Some(arithmetic_mean).filter(|mean| mean.is_finite()));
        (cell.low, cell.high) = estimate
            .and_then(|estimate| estimate.interval(RISK))
            .unzip();
        cell.latency_us = pooled.latency_us;
        cell.queue_p99_us = pooled.queue_p99_us;
        let of_group = |index| {
            GroupFigures::of(
                &samples()
                    .filter_map(|run| run.named_groups().nth(index))
                    .collect::<Vec<_>>(),
            )
        };
        cell.groups = (0..).map_while(of_group).collect();
        cell.failed = runs().map(|run| run.total.shortfall()).sum();
        let mean = |read: fn(&Run) -> Option<f64>| {
            let values: Option<Vec<_>> = samples().map(read).collect();
            Estimate::mean(&values?).map(Estimate::value)
        };
        cell.memory_bytes = mean(|run| run.memory_figure(Figure::Memory));
        cell.rss_bytes = mean(|run| run.memory_figure(Figure::Rss));
        cell.peak_rss_bytes = mean(|run| run.memory_figure(Figure::PeakRss));
        cell.fragmentation = mean(|run| run.memory_figure(Figure::Fragmentation));
        cell.copy_on_write_bytes = mean(|run| run.memory_figure(Figure::CopyOnWrite));
        cell.longest_fork_us = mean(|run| run.memory_figure(Figure::ForkTime));
        cell.bytes_per_key = mean(|run| run.bytes_per_key);
        cell.server_cpu_us_per_op = mean(|run| run.server_cpu_us_per_op);
        let arithmetic_mean = |read: &dyn Fn(&Run) -> Option<f64>| {
            Some(samples().map(read).sum::<Option<f64>>()? / f64::from(cell.trials))
                .filter(|mean| mean.is_finite())
        };
        cell.outage_seconds = arithmetic_mean(&Run::outage_seconds);
        cell.lost_writes = arithmetic_mean(&Run::lost_writes);
        let named_mean = |&figure: &Figure| {
            let mean = arithmetic_mean(&|run| run.measured_total().figure(figure))?;
            Some((figure.name().into(), mean))
        };
        let occasional = Figure::ALL.iter().filter(|figure| figure.is_occasional());
        let more_figures = occasional.filter_map(named_mean).collect();
        cell.more_figures = more_figures;
        let ledger = hits::HitSource::of(totals()).pooled(totals());
        cell.hit_rate = ledger.hit_rate();
        self.recall = Recall::of(totals());
        cell.recall = self.recall.map(|recall| recall.mean);
        cell.index_build_seconds = mean(|run| run.total.index_build_seconds());
        cell.index_bytes = mean(|run| run.total.index_bytes());
        // A vector search always finds something, and its vector set is a single key.
        if cell.index_bytes.is_some() {
            cell.hit_rate = None;
            cell.bytes_per_key = None;
        }
        self.ledger = ledger;
        self.throughputs = throughputs;
    }

    pub fn cache_figures(&self) -> String {
        let hits = format!(
            "{} hits",
            figures::or_unknown(self.summary.hit_rate, figures::share)
        );
        self.summary.memory_bytes.map_or(hits.clone(), |bytes| {
            format!("{hits} in {}", figures::bytes(bytes))
        })
    }

    pub fn throughput(&self) -> f64 {
        self.summary.ops_per_second.unwrap_or(0.0)
    }

    /// Whether the cell has a fixed rate, and most of its trials kept that rate.
    pub fn kept_rate(&self) -> bool {
        self.summary.kept_rate == Some(true)
    }

    /// What cells are ranked by. A cell that kept its rate counts as serving just that, so that noise in its throughput
    /// decides nothing, and its p99 breaks the tie.
    pub fn speed(&self) -> (f64, f64) {
        let served = self
            .rate
            .filter(|_| self.kept_rate())
            .unwrap_or(self.throughput());
        (served, -self.p99().unwrap_or(f64::INFINITY))
    }

    /// Writes the cell's labels for a sentence, as in `connections=4, pipeline=16`.
    pub fn label_text(&self) -> String {
        let labels: Vec<_> = self
            .summary
            .labels
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        labels.join(", ")
    }

    /// Returns the p99 latency in microseconds. With a queue, it is the p99 of the jobs' wait.
    pub fn p99(&self) -> Option<f64> {
        self.summary.queue_p99_us.or(self.summary.latency_us.p99)
    }

    pub fn figures(&self) -> String {
        let figure = if self.summary.queue_p99_us.is_some() {
            Figure::QueueP99
        } else {
            Figure::P99
        };
        let rate = words::rate(self.throughput());
        let time = words::time_if_known(self.p99());
        let recall = self
            .summary
            .recall
            .map(|recall| format!(" and {} recall", figures::recall(recall)));
        format!(
            "{rate} with {} {time}{}",
            figure.title(),
            recall.unwrap_or_default()
        )
    }
}
