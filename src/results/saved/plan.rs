//! A plan as a result file holds it: flat, as its settings are named, with each named group as a plan within the plan.

use std::collections::BTreeMap;
use std::mem::take;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::plan::*;

/// Everything that decides one run.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Plan")]
pub struct SavedPlan {
    pub name: String,
    pub target: Target,
    pub load: SavedLoad,
    pub workload: SavedWorkload,
    pub requirements: Vec<Requirement>,
    /// The client library and its settings, if one sends the load in place of the native generator.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clients: Option<Clients>,
    /// The report's heading.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// The codes of warnings that are expected, and so become notes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub expected: Vec<String>,
    /// The named groups, which run at once. This plan then has no operations or requirements, and its load is their
    /// sum.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<SavedPlan>,
    /// The faults and the audit. A group repeats those of its run.
    #[serde(skip_serializing_if = "Drill::is_empty")]
    pub drill: Drill,
    /// The benchmark specification, for a test of `--suite`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub specification: Option<SavedSpecification>,
    /// Whether the servers' CPU time was sampled.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub profile: bool,
}

/// How hard and how long the load runs. With a `part`, the connections, requests and rate are still those of the whole
/// run.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Load")]
pub struct SavedLoad {
    connections: u32,
    pipeline: u32,
    /// Whether each connection keeps `pipeline` operations in flight, rather than sending them in batches.
    window: bool,
    /// The generator's threads. Null if they are chosen from the machine and the target.
    threads: Option<u32>,
    cpus: Vec<usize>,
    io: Io,
    /// The number of operations to send. With a duration too, the run ends at whichever comes first.
    requests: Option<u64>,
    duration: Option<Span>,
    warmup: Span,
    /// Operations a second in total.
    rate: Option<f64>,
    arrivals: Arrivals,
    spin: bool,
    timeout: Span,
    replies: Replies,
    on_error: OnError,
    reconnect_every: Option<u64>,
    /// Whether the connections are only held open, and send nothing.
    idle: bool,
    part: Option<Part>,
    /// When to begin the load, warm-up included, in seconds since the Unix epoch.
    start_at: Option<f64>,
    /// Whether the warm-up ends once throughput, hit rate and memory have settled. `warmup` is then its longest time.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    warmup_until_settled: bool,
    /// How the rate changes. `rate` is then its mean.
    #[serde(skip_serializing_if = "Option::is_none")]
    rate_profile: Option<Profile>,
    /// How the number of connections changes. `connections` is then the most that it reaches.
    #[serde(skip_serializing_if = "Option::is_none")]
    connections_profile: Option<Profile>,
    /// Whether the load replays a recording, and so needs no duration.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    ends_with_recording: bool,
    /// How long a due operation may wait for others to share its send.
    #[serde(skip_serializing_if = "Span::is_zero")]
    linger: Span,
    /// The clock that was asked for, if it is not the kernel's.
    #[serde(skip_serializing_if = "is_kernel")]
    latency_clock: LatencyClock,
}

fn is_kernel(clock: &LatencyClock) -> bool {
    *clock == LatencyClock::Kernel
}

/// The operations that are sent, their keys and values, and how the servers are prepared for them.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Workload")]
pub struct SavedWorkload {
    operations: Vec<Operation>,
    /// Whether this is a built-in test, which a target that lacks its command may skip.
    builtin: bool,
    order: Order,
    streams: Streams,
    /// The space behind `__key__` and `__rand_int__`.
    keys: KeySpace,
    /// The spaces behind `__key:NAME__`.
    keyspaces: BTreeMap<String, KeySpace>,
    sizes: Sizes,
    contents: Contents,
    expiry: Option<Expiry>,
    seed: u64,
    flush: bool,
    /// Commands sent once, before the prefill.
    setup: Vec<String>,
    /// The source of each function library to load.
    functions: Vec<String>,
    prefill: bool,
    /// The type of prefilled keys. If null, each key gets the type that the commands on it need.
    prefill_type: Option<DataType>,
    /// Elements in each prefilled collection, and the range of `__element__`.
    elements: u64,
    verify: bool,
    events: Vec<Event>,
    /// Connections that listen to every channel that the operations publish on.
    subscribers: u32,
    /// What the subscribers listen for, if not plain channels.
    #[serde(skip_serializing_if = "Option::is_none")]
    listen: Option<Listen>,
    /// The patterns that the subscribers subscribe to, in place of the channels.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    patterns: Vec<String>,
    /// The queue and its consumers, if the operations enqueue jobs.
    #[serde(skip_serializing_if = "Option::is_none")]
    queue: Option<Queue>,
    /// The recording, if the operations come from one.
    #[serde(skip_serializing_if = "Option::is_none")]
    replay: Option<SavedReplay>,
    #[serde(skip_serializing_if = "Dataset::is_empty")]
    dataset: Dataset,
    /// The RDB file whose data the run began with.
    #[serde(skip_serializing_if = "Option::is_none")]
    snapshot: Option<PathBuf>,
    /// The server that was named to read that file.
    #[serde(skip_serializing_if = "Option::is_none")]
    snapshot_reader: Option<String>,
    /// The bytes in each member of a set or a sorted set, and in the name of each field of a hash.
    #[serde(skip_serializing_if = "Option::is_none")]
    member_size: Option<u64>,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Replay")]
struct SavedReplay {
    files: Vec<PathBuf>,
    /// The multiple of the recorded speed, if the replay keeps the recorded times. The load's rate is then the mean
    /// that results.
    speed: Option<f64>,
    /// How many times to go through the recording. Null to repeat it for as long as the run lasts.
    passes: Option<u64>,
    /// Whether commands that destroy data or reconfigure the server are sent too.
    sends_all: bool,
    /// Whether the user named a database, which then replaces the recorded one.
    has_database: bool,
    /// Whether the user gave a value size, which then replaces the sizes that the recording suggests.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    has_value_size: bool,
    /// The files and folders of `--script`, in which the replay looked for the scripts that the recording lacks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    scripts: Vec<PathBuf>,
    /// Whether a key is stored again after a miss, where the recorded application did so.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    refills: bool,
}

/// What a benchmark specification asks of the server. The rest of it is not saved, since the plan's name identifies it.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Specification")]
pub struct SavedSpecification {
    /// Names and values of the server's settings.
    settings: Vec<(String, String)>,
    /// How many keys the server must hold once it is loaded.
    keys: Option<u64>,
}

impl Default for SavedLoad {
    fn default() -> SavedLoad {
        SavedLoad::of(&Plan::default().group(0))
    }
}

impl Default for SavedWorkload {
    fn default() -> SavedWorkload {
        SavedWorkload::of(&Group::default())
    }
}

impl SavedLoad {
    fn of(group: &GroupPlan) -> SavedLoad {
        let GroupPlan { plan, group, .. } = group;
        let load = group.load.clone();
        copy_fields!(load => SavedLoad {
            connections, connections_profile, pipeline, window, threads, cpus, io, requests,
            duration, spin, linger, latency_clock, timeout, replies, on_error, reconnect_every;
            warmup: plan.warmup.time,
            warmup_until_settled: plan.warmup.until_settled,
            part: plan.part,
            start_at: plan.start_at,
            rate: group.schedule.mean_rate(),
            rate_profile: group.schedule.profile().cloned(),
            arrivals: group.schedule.arrivals(),
            idle: group.schedule.is_idle(),
            ends_with_recording: group.replay().is_some(),
        })
    }

    /// The schedule that these settings describe. `speed` is set for a replay that keeps the recorded times.
    fn schedule(&self, speed: Option<f64>) -> Schedule {
        match (speed, self.rate) {
            _ if self.idle => Schedule::Idle,
            (Some(speed), mean_rate) => Schedule::Recorded { speed, mean_rate },
            (None, Some(per_second)) => Schedule::Rate(Rate {
                per_second,
                profile: self.rate_profile.clone(),
                arrivals: self.arrivals,
            }),
            (None, None) => Schedule::ClosedLoop,
        }
    }
}

impl SavedWorkload {
    fn of(group: &Group) -> SavedWorkload {
        let (templates, replay) = match group.source.clone() {
            Source::Templates(templates) => (templates, None),
            Source::Recording(replay) => {
                let saved = copy_fields!(replay => SavedReplay {
                    files, passes, sends_all, has_database, has_value_size, scripts, refills;
                    speed: group.schedule.speed(),
                });
                (Templates::default(), Some(saved))
            }
            // Receivers are saved as settings of the group that sends to them.
            Source::Subscription(_) | Source::Consumption(_) => (Templates::default(), None),
        };
        let subscribers = group.subscribers().cloned().unwrap_or_default();
        let data = group.data.clone();
        copy_fields!(data => SavedWorkload {
            streams, keys, keyspaces, sizes, contents, expiry, seed, prefill_type, elements, member_size, verify, dataset;
            operations: templates.operations,
            builtin: templates.builtin,
            order: templates.order,
            replay,
            flush: false,
            snapshot: None,
            snapshot_reader: None,
            events: Vec::new(),
            setup: group.prepare.setup().to_vec(),
            functions: group.prepare.functions().to_vec(),
            prefill: group.prefills(),
            subscribers: subscribers.count,
            listen: Some(subscribers.listen).filter(|&listen| listen != Listen::Channels),
            patterns: subscribers.patterns,
            queue: group.queue(),
        })
    }
}

impl SavedPlan {
    /// Saves one group, with the settings that it shares with the rest of its plan.
    pub fn of_group(group: &GroupPlan) -> SavedPlan {
        SavedPlan {
            name: group.name().into(),
            target: group.target.clone().into_owned(),
            load: SavedLoad::of(group),
            workload: SavedWorkload::of(group),
            requirements: group.requirements.clone(),
            clients: group.generator.clients().cloned(),
            expected: group.plan.expected.clone(),
            drill: group.plan.drill.clone(),
            ..SavedPlan::default()
        }
    }

    fn into_group(self) -> Group {
        let SavedPlan { load, workload, .. } = self;
        let schedule = load.schedule(workload.replay.as_ref().and_then(|replay| replay.speed));
        let source = match workload.replay {
            Some(replay) => Source::Recording(copy_fields!(replay => Replay {
                files, passes, sends_all, has_database, has_value_size, scripts, refills; ..Replay::default()
            })),
            None => Source::Templates(
                copy_fields!(workload => Templates { operations, builtin, order }),
            ),
        };
        let receivers = match (workload.queue, workload.subscribers) {
            (Some(queue), _) => Some(Receivers::Consumers(queue)),
            (None, 0) => None,
            (None, count) => Some(Receivers::Subscribers(Subscribers {
                count,
                listen: workload.listen.unwrap_or_default(),
                patterns: workload.patterns,
            })),
        };
        Group {
            name: self.name,
            login: Some(self.target.login()),
            generator: self.clients.into(),
            load: copy_fields!(load => Load {
                connections, connections_profile, pipeline, window, threads, cpus, io, requests,
                duration, spin, linger, latency_clock, timeout, replies, on_error, reconnect_every;
                ..Load::default()
            }),
            schedule,
            source,
            data: copy_fields!(workload => Data {
                streams, keys, keyspaces, sizes, contents, expiry, seed, prefill_type, elements, member_size, verify, dataset;
                ..Data::default()
            }),
            receivers,
            prepare: Preparations::of_settings(
                false,
                workload.functions,
                workload.setup,
                workload.prefill,
            ),
            requirements: self.requirements,
        }
    }
}

impl From<&Plan> for SavedPlan {
    fn from(plan: &Plan) -> SavedPlan {
        let mut saved = SavedPlan::of_group(&GroupPlan::new(plan, &plan.outer_group()));
        saved.title.clone_from(&plan.title);
        saved.profile = plan.sampling.period().is_some();
        saved.workload.flush = plan.flushes();
        if let Some(file) = plan.snapshot() {
            saved.workload.snapshot = Some(file.path.clone());
            saved.workload.snapshot_reader.clone_from(&file.reader);
        }
        saved.workload.events.clone_from(&plan.events);
        if plan.has_named_groups() {
            saved.groups = Vec::from_iter(plan.group_plans().map(|it| SavedPlan::of_group(&it)));
            saved.load.rate = plan.mean_rate();
            saved.load.idle = plan.is_idle();
            saved.load.ends_with_recording = plan.has_replay();
        }
        if plan.specification.is_some() {
            let specification = saved.specification.insert(SavedSpecification::default());
            for prepare in plan.prepare.iter() {
                match prepare {
                    Prepare::Configure(settings) => specification.settings.clone_from(settings),
                    Prepare::CountKeys { expected } => specification.keys = *expected,
                    _ => {}
                }
            }
        }
        saved
    }
}

impl From<SavedPlan> for Plan {
    fn from(mut saved: SavedPlan) -> Plan {
        let mut plan = Plan {
            name: take(&mut saved.name),
            title: saved.title.take(),
            expected: take(&mut saved.expected),
            target: saved.target.clone(),
            warmup: Warmup {
                time: saved.load.warmup,
                until_settled: saved.load.warmup_until_settled,
            },
            part: saved.load.part,
            start_at: saved.load.start_at,
            events: take(&mut saved.workload.events),
            drill: take(&mut saved.drill),
            sampling: if saved.profile {
                CpuSampling::Sparse
            } else {
                CpuSampling::Off
            },
            ..Plan::default()
        };
        plan.prepare.set(Prepare::Flush, saved.workload.flush);
        plan.prepare
            .set_snapshot(saved.workload.snapshot.take().map(|path| SnapshotFile {
                path,
                reader: saved.workload.snapshot_reader.take(),
                ..SnapshotFile::default()
            }));
        if let Some(SavedSpecification { settings, keys }) = saved.specification.take() {
            plan.specification = Some(Specification::default());
            plan.prepare.add(Prepare::Configure(settings));
            plan.prepare.add(Prepare::CountKeys { expected: keys });
        }
        let named_groups = take(&mut saved.groups);
        let outer = Group {
            login: None,
            ..saved.into_group()
        };
        if named_groups.is_empty() {
            plan.groups = vec![outer];
        } else {
            let named_groups = named_groups.into_iter().map(SavedPlan::into_group);
            plan.name_groups(named_groups.collect(), &outer);
        }
        plan
    }
}
