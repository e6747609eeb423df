//! A plan as a whole: its target, its groups, and what holds for all of them.

use super::requirement::Metric;
use super::{Data, Drill, Event, Group, Load, Part, Preparations, Span, Target, Warmup};

/// Everything that decides one run.
#[derive(Debug, Clone, PartialEq)]
pub struct Plan {
    pub name: String,
    /// The report's heading.
    pub title: Option<String>,
    /// The codes of warnings that are expected, and so become notes.
    pub expected: Vec<String>,
    pub target: Target,
    /// The loads that run at once. There is always at least one.
    pub groups: Vec<Group>,
    /// The settings given outside the groups. They exist only if the user named the groups with `--group`, in which
    /// case reports show each group apart.
    pub group_defaults: Option<GroupDefaults>,
    /// The preparations that belong to no group, such as flushing.
    pub prepare: Preparations,
    pub warmup: Warmup,
    /// The share of the run that this process sends. The groups' counts and rates stay those of the whole run.
    pub part: Option<Part>,
    /// When to begin the load, warm-up included, in seconds since the Unix epoch.
    pub start_at: Option<f64>,
    pub events: Vec<Event>,
    pub drill: Drill,
    /// The specification that this plan was made from, if it is one of the benchmarks that `--suite` runs.
    pub specification: Option<Specification>,
    pub sampling: CpuSampling,
}

/// Whether the servers' CPU time is sampled, to find the functions in which they spend it.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum CpuSampling {
    #[default]
    Off,
    /// A later run will be sampled. This one is not, but is refused if its servers could not be.
    Later,
    /// The servers are sampled at a low rate, since the run also reports throughput and latency, which sampling affects.
    Sparse,
    /// The servers are sampled at a high rate, since the run is made only for its profile.
    Dense,
}

impl CpuSampling {
    /// The mean CPU time between two samples.
    pub fn period(self) -> Option<Span> {
        match self {
            CpuSampling::Off | CpuSampling::Later => None,
            CpuSampling::Sparse => Some(Span::MILLISECOND),
            CpuSampling::Dense => Some(Span::micros(250)),
        }
    }
}

/// The settings that were given outside the named groups, and that the run as a whole still uses.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct GroupDefaults {
    /// Only the settings that [`Load::on_same_machine`] keeps are set.
    load: Load,
    seed: u64,
}

/// What a plan keeps of its benchmark specification. The specification's demands on the server are among the plan's
/// preparations.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Specification {
    /// The bytes of memory that a server needs, or 0 if it needs little.
    pub memory: u64,
    /// Why the specification cannot run, where that is known without a server. Its plan then has no load.
    pub obstacle: Option<String>,
}

impl Default for Plan {
    fn default() -> Plan {
        Plan::of(Group::default())
    }
}

impl Plan {
    /// A plan of one group, on the default target.
    pub fn of(group: Group) -> Plan {
        Plan {
            name: String::new(),
            title: None,
            expected: Vec::new(),
            target: Target::default(),
            groups: vec![group],
            group_defaults: None,
            prepare: Preparations::default(),
            warmup: Warmup::default(),
            part: None,
            start_at: None,
            events: Vec::new(),
            drill: Drill::default(),
            specification: None,
            sampling: CpuSampling::Off,
        }
    }

    pub fn has_named_groups(&self) -> bool {
        self.group_defaults.is_some()
    }

    /// Gives the plan named groups. `outer` has the settings that were given outside them.
    pub fn name_groups(&mut self, groups: Vec<Group>, outer: &Group) {
        self.groups = groups;
        for group in &mut self.groups {
            group.login.get_or_insert_with(|| self.target.login());
        }
        self.group_defaults = Some(GroupDefaults {
            load: outer.load.on_same_machine(),
            seed: outer.data.seed,
        });
        self.prepare.set_setup(outer.prepare.setup().to_vec());
    }

    /// The plan's only group, if the user named none.
    pub fn unnamed_group(&self) -> Option<&Group> {
        (!self.has_named_groups()).then(|| &self.groups[0])
    }

    /// The settings that were given outside any `--group`, as a group. With named groups, it sends nothing.
    pub fn outer_group(&self) -> Group {
        let Some(defaults) = &self.group_defaults else {
            return self.groups[0].clone();
        };
        Group {
            load: self.total_load(),
            data: Data {
                seed: defaults.seed,
                ..Data::default()
            },
            prepare: self.prepare.clone(),
            ..Group::default()
        }
    }

    fn outer_load(&self) -> &Load {
        match &self.group_defaults {
            Some(defaults) => &defaults.load,
            None => &self.groups[0].load,
        }
    }

    /// The longest wait for a connection or a reply in work that belongs to no group, such as a flush.
    pub fn timeout(&self) -> Span {
        self.outer_load().timeout
    }

    /// This process's part. A run that is not divided is part 1 of 1.
    pub fn local_part(&self) -> Part {
        self.part.unwrap_or(Part::WHOLE)
    }

    /// How long the longest group runs, if every group has a time limit.
    pub fn time_limit(&self) -> Option<Span> {
        let mut limits = self.groups.iter().map(Group::time_limit);
        limits.try_fold(Span::ZERO, |longest, limit| Some(longest.max(limit?)))
    }

    /// The groups' loads summed up as one, as far as that is possible.
    pub fn total_load(&self) -> Load {
        if let Some(group) = self.unnamed_group() {
            return group.load.clone();
        }
        let loads = || self.groups.iter().map(|group| &group.load);
        let duration = self.time_limit();
        let counts = loads().filter_map(|load| load.requests);
        Load {
            connections: loads()
                .map(|load| load.connections)
                .fold(0, u32::saturating_add),
            pipeline: loads().map(|load| load.pipeline).max().unwrap_or(1),
            requests: match duration {
                Some(_) => None,
                None => counts.reduce(u64::saturating_add),
            },
            duration,
            spin: loads().any(|load| load.spin),
            ..self.outer_load().on_same_machine()
        }
    }

    /// The operations a second of all groups together, over the time of the longest.
    /// It is `None` unless every group that sends has a rate.
    pub fn mean_rate(&self) -> Option<f64> {
        if let Some(group) = self.unnamed_group() {
            return group.schedule.mean_rate();
        }
        let mut rates_and_lengths = Vec::new();
        for group in self.groups.iter().filter(|it| !it.schedule.is_idle()) {
            let rate = group.schedule.mean_rate()?;
            let by_count = group.load.requests.map(|count| count as f64 / rate);
            let by_time = group.time_limit().map(Span::as_seconds);
            let seconds = by_count.into_iter().chain(by_time).reduce(f64::min)?;
            rates_and_lengths.push((rate, seconds));
        }
        let lengths = rates_and_lengths.iter().map(|&(_, seconds)| seconds);
        let longest = lengths.reduce(f64::max)?;
        let weighted = |&(rate, seconds): &(f64, f64)| rate * (seconds / longest);
        Some(rates_and_lengths.iter().map(weighted).sum())
    }

    /// Whether no group sends anything.
    pub fn is_idle(&self) -> bool {
        self.groups.iter().all(|group| group.schedule.is_idle())
    }

    /// Whether the connections of any group change during the run.
    pub fn has_connection_stages(&self) -> bool {
        self.groups
            .iter()
            .any(|group| group.load.has_connection_stages())
    }

    /// Whether the rate or the connections of any group change during the run.
    pub fn has_profile(&self) -> bool {
        self.groups.iter().flat_map(Group::profiles).count() > 0
    }

    pub fn has_replay(&self) -> bool {
        self.groups.iter().any(|group| group.replay().is_some())
    }

    /// Whether any group has a requirement of this kind.
    pub fn limits(&self, is_of_kind: impl Fn(Metric) -> bool) -> bool {
        self.groups.iter().any(|group| group.limits(&is_of_kind))
    }

    pub fn has_requirements(&self) -> bool {
        self.limits(|_| true)
    }

    pub fn requires_hit_rate(&self) -> bool {
        self.limits(|metric| metric == Metric::HitRate)
    }

    pub fn requires_recall(&self) -> bool {
        self.limits(|metric| metric == Metric::Recall)
    }

    /// Whether the plan counts on a server going away, by causing that or by limiting the harm.
    pub fn expects_outage(&self) -> bool {
        self.drill.has_failures() || self.limits(Metric::is_drill_metric)
    }

    /// The target, with what the faults will need of its spawned servers.
    pub fn target_to_start(&self) -> Target {
        let mut target = self.target.clone();
        if let Some(spawn) = &mut target.spawn {
            spawn.spares = self.drill.added_nodes() as u32;
            spawn.is_partitioned_later = self.drill.partitions_nodes();
        }
        target
    }

    /// Whether the load passes through a simulated network. Even a perfect one is simulated if a fault is to cut it.
    pub fn simulates_network(&self) -> bool {
        !self.target.network.is_perfect() || self.drill.partitions_clients()
    }

    /// The load of every group, and the one that was given outside the groups.
    pub fn loads_mut(&mut self) -> impl Iterator<Item = &mut Load> {
        let outer = self.group_defaults.iter_mut().map(|it| &mut it.load);
        outer.chain(self.groups.iter_mut().map(|group| &mut group.load))
    }

    /// The seed of every group, and the one that was given outside the groups.
    pub fn seeds_mut(&mut self) -> impl Iterator<Item = &mut u64> {
        let outer = self.group_defaults.iter_mut().map(|it| &mut it.seed);
        outer.chain(self.groups.iter_mut().map(|group| &mut group.data.seed))
    }

    pub fn shift_seeds(&mut self, by: u64) {
        for seed in self.seeds_mut() {
            *seed = seed.wrapping_add(by);
        }
    }

    /// Puts a number that identifies this run in the groups' timestamps and in the keys of their queues. A group with
    /// receivers gets a number of its own, so that they can tell its messages from any others.
    pub fn set_run_id(&mut self, run_id: u32) {
        let mut group_run_id = run_id;
        for group in &mut self.groups {
            // The lowest bit of a published message's run id says whether it is of the warm-up.
            group_run_id = group_run_id.wrapping_add(2);
            group.data.run_id = match group.receivers {
                Some(_) => group_run_id,
                None => run_id,
            };
            if group.queue().is_some() {
                group.data.keys.prefix += &format!("{group_run_id:08x}:");
            }
        }
    }
}
