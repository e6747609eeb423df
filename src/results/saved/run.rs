//! A run as a result file holds it. Each named group is saved as a run within the run.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::SavedPlan;
use crate::plan::LatencyClock;
use crate::results::audit::{AuditResult, Recovery};
use crate::results::connecting::Connecting;
use crate::results::cpu_profile::CpuProfile;
use crate::results::dataset::{DatasetResult, Neighbours};
use crate::results::deliveries::{Deliveries, Delivery, PubSub, QueueResult};
use crate::results::figures::{
    Bottleneck, CommandResult, CountedTurns, Environment, ErrorGroup, EventResult, Gate, Interval,
    NodeResult, Outage, Verification,
};
use crate::results::maintenance::{Maintenance, MaintenanceLoad};
use crate::results::network::NetworkUse;
use crate::results::replay::ReplayResult;
use crate::results::server::{Reconciliation, ServerStats};
use crate::results::snapshot::SnapshotResult;
use crate::results::stage::Stage;
use crate::results::stall::Stall;
use crate::results::surge::Surge;
use crate::results::{Figures, Ledger, Run, Status, Summary, Warning};

/// The result of one run, or of one of its named groups. Histograms are base64 of compressed HdrHistogram V2, in
/// nanoseconds, of successes only.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Run")]
pub struct SavedRun {
    name: String,
    /// What sets this run apart within an experiment, such as its trial, its side or the values of varied options.
    labels: BTreeMap<String, String>,
    status: Status,
    /// Why the run failed.
    failure: Option<String>,
    /// True when the target lacks this built-in test's command, so that nothing was measured.
    unsupported: bool,
    plan: SavedPlan,
    environment: Environment,
    /// When the timeline starts, in seconds since the Unix epoch.
    started_at: Option<f64>,
    /// When the first operation was sent, in seconds from the timeline's start.
    first_send_seconds: Option<f64>,
    /// The measured time: the duration, or until the last operation ended if that is later or there is none.
    seconds: Option<f64>,
    ops_per_second: Option<f64>,
    ledger: Ledger,
    hit_rate: Option<f64>,
    bytes_sent: Option<u64>,
    bytes_received: Option<u64>,
    /// The latency of the successes. In a closed loop it counts from each operation's send. On a schedule it counts from
    /// when each was due, and leaves out the time that the generator itself lost.
    latency_us: Summary,
    histogram: String,
    /// The time from each operation's actual send to its reply.
    service_time_us: Summary,
    /// The histogram of the service times. Empty unless the rate was fixed.
    service_time_histogram: String,
    /// At a fixed rate, how late the generator sent what it had a free connection for.
    send_lag_us: Summary,
    send_lag_histogram: String,
    commands: Vec<CommandResult>,
    nodes: Vec<NodeResult>,
    errors: Vec<ErrorGroup>,
    timeline: Vec<Interval>,
    outages: Vec<Outage>,
    events: Vec<EventResult>,
    pubsub: Option<PubSub>,
    verification: Option<Verification>,
    /// What the servers said of themselves over the run, summed.
    server: Option<ServerStats>,
    reconciliation: Option<Reconciliation>,
    bottleneck: Bottleneck,
    requirements: Vec<Gate>,
    warnings: Vec<Warning>,
    /// Things worth knowing that are no reason for distrust.
    notes: Vec<String>,
    /// Where the measured time begins on the timeline. In a result that lacks this field, it begins at the first send.
    measured_from_seconds: Option<f64>,
    /// How many turns the measured time was cut into. Null if the run had the machine to itself.
    turns: Option<u64>,
    /// How long the warm-up lasted.
    warmup_seconds: Option<f64>,
    /// The servers' memory for data, divided by the keys that they hold at the end.
    bytes_per_key: Option<f64>,
    /// The CPU time of the servers and their child processes, divided by the operations that succeeded.
    server_cpu_us_per_op: Option<f64>,
    /// Each named group as a run, without what concerns the servers. This run's figures are then their total.
    groups: Vec<SavedRun>,
    /// The figures of each stage. Empty unless the rate or the connections change during the run.
    stages: Vec<Stage>,
    queue: Option<QueueResult>,
    delivery: Option<Delivery>,
    replay: Option<ReplayResult>,
    audit: Option<AuditResult>,
    /// The slowest recovery of latency. Null without a fault or a change of primary.
    recovery: Option<Recovery>,
    /// The time of the slowest reply, if it took 100 ms or more. A blocking command counts if it took that much longer
    /// than it may block.
    stall_seconds: Option<f64>,
    /// The share, from 0 to 1, of the true nearest neighbours that the run's searches returned.
    recall: Option<f64>,
    neighbours: Option<Neighbours>,
    dataset: Option<DatasetResult>,
    /// The longest outage that could have gone unseen, as nothing was sent for that long or every command may block.
    /// Null if none of 100 ms could, or none longer than an outage that was seen.
    unseen_outage_seconds: Option<f64>,
    /// What timed the replies. A result that lacks this field has the generator's delays in its latency.
    latency_clock: Option<LatencyClock>,
    /// On a schedule, the time from when each operation was due until the generator had read its reply.
    seen_latency_us: Summary,
    seen_latency_histogram: String,
    /// How many turns count in no verdict, because the machine disturbed them on this or another side. Their
    /// operations are in the ledger, and not in the latencies. Null if the run had the machine to itself.
    turns_left_out: Option<u64>,
    counted_turns: Option<CountedTurns>,
    /// The data that the run began with. Null without `--snapshot`.
    snapshot: Option<SnapshotResult>,
    /// Each time that a node fell silent, in order of time. At most the longest 1,000 are listed. Null if nothing was
    /// measured.
    stalls: Option<Vec<Stall>>,
    /// Where the servers spent their CPU time. Null without `--profile`.
    #[serde(rename = "profile")]
    cpu_profile: Option<CpuProfile>,
    /// The load's connections. Null if a client library held any of them.
    connecting: Option<Connecting>,
    /// The simulated network between the load and the servers. Null if there was none.
    network: Option<NetworkUse>,
    /// The simulated network between spawned nodes. Null if there was none.
    node_network: Option<NetworkUse>,
    /// The servers' routine work, in order of time. At most the first 1,000 pieces are listed. Null if it was not looked
    /// for, or the servers do not tell of it.
    maintenance: Option<Vec<Maintenance>>,
    /// The load during any routine work, and outside it. Null if there was no such work.
    maintenance_load: Option<MaintenanceLoad>,
    /// Each rise in a group's connections or rate, with what it did to the other groups.
    surges: Vec<Surge>,
}

/// Moves the fields of `Figures` between that type and `SavedRun`.
macro_rules! copy_figures {
    ($from:expr => $type:ident { $($rest:tt)* }) => {
        copy_fields!($from => $type {
            status, failure, environment, started_at, first_send_seconds, seconds,
            ops_per_second, ledger, hit_rate, bytes_sent, bytes_received, latency_us, histogram,
            service_time_us, service_time_histogram, send_lag_us, send_lag_histogram, commands,
            nodes, errors, timeline, outages, verification, bottleneck, requirements,
            warnings, notes, measured_from_seconds, turns, warmup_seconds, stages, replay, recall, neighbours, dataset,
            latency_clock, seen_latency_us, seen_latency_histogram, turns_left_out, counted_turns, connecting, network;
            $($rest)*
        })
    };
}

impl SavedRun {
    fn of_figures(figures: Figures) -> SavedRun {
        let mut saved = copy_figures!(figures => SavedRun { ..SavedRun::default() });
        for deliveries in figures.deliveries {
            match deliveries {
                Deliveries::Messages(messages) => saved.pubsub = Some(messages),
                Deliveries::Jobs(jobs) => saved.queue = Some(jobs),
                Deliveries::Timestamps(timestamps) => saved.delivery = Some(timestamps),
            }
        }
        saved
    }

    fn take_deliveries(&mut self) -> Vec<Deliveries> {
        let kinds = [
            self.pubsub.take().map(Deliveries::Messages),
            self.queue.take().map(Deliveries::Jobs),
            self.delivery.take().map(Deliveries::Timestamps),
        ];
        kinds.into_iter().flatten().collect()
    }
}

impl From<Run> for SavedRun {
    fn from(run: Run) -> SavedRun {
        let plan = SavedPlan::from(&run.plan);
        let save_group = |(figures, plan): (Figures, &SavedPlan)| SavedRun {
            name: plan.name.clone(),
            plan: plan.clone(),
            ..SavedRun::of_figures(figures)
        };
        let groups = run.by_group.into_iter().zip(&plan.groups);
        let groups = groups.map(save_group).collect();
        let total = SavedRun::of_figures(run.total);
        copy_fields!(run => SavedRun {
            name, labels, unsupported, events, server, reconciliation, bytes_per_key,
            server_cpu_us_per_op, audit, recovery, stall_seconds, unseen_outage_seconds, snapshot, stalls, cpu_profile,
            maintenance, maintenance_load, surges, node_network;
            plan, groups, ..total
        })
    }
}

impl From<SavedRun> for Run {
    fn from(mut saved: SavedRun) -> Run {
        let deliveries = saved.take_deliveries();
        let mut plan = saved.plan;
        if !saved.groups.is_empty() {
            // Each group's figures are paired with the plan that was saved beside them.
            let named_plan = |group: &SavedRun| SavedPlan {
                name: group.name.clone(),
                ..group.plan.clone()
            };
            plan.groups = saved.groups.iter().map(named_plan).collect();
        }
        let figures = |mut group: SavedRun| {
            let deliveries = group.take_deliveries();
            copy_figures!(group => Figures { deliveries, clients: Vec::new() })
        };
        copy_fields!(saved => Run {
            name, labels, unsupported, events, server, reconciliation, bytes_per_key,
            server_cpu_us_per_op, audit, recovery, stall_seconds, unseen_outage_seconds, snapshot, stalls, cpu_profile,
            maintenance, maintenance_load, surges, node_network;
            plan: plan.into(),
            total: copy_figures!(saved => Figures { deliveries, clients: Vec::new() }),
            by_group: saved.groups.into_iter().map(figures).collect(),
        })
    }
}

impl Serialize for Run {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        SavedRun::from(self.clone()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Run {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Run, D::Error> {
        SavedRun::deserialize(deserializer).map(Run::from)
    }
}
