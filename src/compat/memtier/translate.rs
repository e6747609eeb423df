//! Turns memtier_benchmark's options into a plan that sends the same commands and leaves the same keys as that tool.

use super::options::{CustomCommand, KeyOrder, MemtierOptions, Requests};
use crate::compat::template::{self, id};
use crate::error::{Result, usage};
use crate::plan::profile::MAX_STAGES;
use crate::plan::{
    Address, Arrivals, Contents, Data, Distribution, KeySpace, Load, Operation, Order, Plan,
    Profile, Protocol, Rate, Schedule, Sizes, Source, Span, Step, Streams, Templates,
};

pub const SET: &str = "SET";
pub const GET: &str = "GET";
pub const WAIT: &str = "WAIT";
const IMPORTED_KEY: &str = "__field:key__";
const MAX_CYCLE: usize = 10_000;
const MAX_RECONNECTING_TIME: Span = Span::seconds(3600);

fn operation(name: &str, weight: u64, send: String) -> Operation {
    Operation {
        name: name.into(),
        weight,
        steps: vec![Step::new(send)],
        ..Operation::default()
    }
}

impl MemtierOptions {
    pub fn ratio(&self) -> (u64, u64) {
        self.ratio.unwrap_or((1, 10))
    }

    pub fn connections(&self) -> u64 {
        u64::from(self.threads) * u64::from(self.clients)
    }

    pub fn key_count(&self) -> u64 {
        self.key_maximum - self.key_minimum + 1
    }

    pub fn imports_keys(&self) -> bool {
        self.data_import.is_some() && !self.generate_keys
    }

    pub fn sends_waits(&self) -> bool {
        self.wait_ratio.1 > 0
    }

    /// Returns the requests for each connection after which more would change nothing. Returns `None` unless the
    /// workload only overwrites each connection's slice of the keys.
    pub fn requests_to_fill(&self) -> Option<u64> {
        let values_differ =
            self.random_data || self.size_range.is_some() || self.size_list.is_some();
        let overwrites = |command: &CustomCommand| {
            let is_any = |names: &[&str]| names.iter().any(|name| command.is(name));
            let adds_member = is_any(&["hset", "hmset", "mset", "sadd", "zadd", "pfadd", "setbit"])
                && !values_differ;
            let increments = command
                .words
                .iter()
                .any(|word| word.eq_ignore_ascii_case(b"incr"));
            command.pattern == KeyOrder::Parallel
                && (is_any(&["set", "setex", "psetex"]) || adds_member)
                && !increments
        };
        let cycle = match self.patterns {
            Some((KeyOrder::Parallel, _)) if self.ratio().1 == 0 && !self.sends_waits() => 1,
            None if !self.commands.is_empty() && self.commands.iter().all(overwrites) => {
                self.commands.iter().map(|command| command.ratio).sum()
            }
            _ => return None,
        };
        self.key_count()
            .div_ceil(self.connections())
            .checked_mul(cycle)
    }

    /// Whether all connections take their requests from one sequence.
    pub fn shares_stream(&self) -> bool {
        self.clients_start.is_some() || (self.sends_any_line() && !self.has_random_lines)
    }

    /// Returns the total number of connections over time, if `--clients-start` makes it rise in steps.
    pub fn staircase(&self) -> Result<Option<Profile>> {
        let (Some(start), Some(step), Some(length), Some(end)) = (
            self.clients_start,
            self.clients_step,
            self.step_duration,
            self.test_time,
        ) else {
            return Ok(None);
        };
        let (mut stages, mut clients, mut time) = (Vec::new(), start, Span::ZERO);
        while time < end {
            let length = if clients == self.clients {
                end - time
            } else {
                length.min(end - time)
            };
            let level = f64::from(clients * self.threads);
            stages.push((level, level, length));
            clients = (clients + step).min(self.clients);
            time = time + length;
            if stages.len() > MAX_STAGES {
                return Err(usage!(
                    "there are more than 1,000 steps, which is the limit; raise --clients-step"
                ));
            }
        }
        Ok(Some(Profile::of(stages)))
    }

    /// Returns how long memtier_benchmark would keep trying to reconnect. It waits one second, multiplied by the
    /// backoff factor once more for each attempt.
    fn reconnecting_time(&self) -> Span {
        let factor = if self.reconnect_backoff > 0.0 {
            self.reconnect_backoff
        } else {
            1.0
        };
        let attempts = 1..=self.reconnect_attempts.unwrap_or(0).min(10_000) as i32;
        Span::from(
            attempts
                .map(|attempt| factor.powi(attempt))
                .sum::<f64>()
                .min(MAX_RECONNECTING_TIME.as_seconds()),
        )
    }

    /// Returns the group's load and schedule. memtier_benchmark's flags count commands, while a transaction is one
    /// operation here, so counts and rates are converted to operations.
    fn load(&self, operations: &[Operation]) -> Result<(Load, Schedule)> {
        let sum = |size: fn(&Operation) -> usize| {
            operations
                .iter()
                .map(|it| u128::from(it.weight) * size(it) as u128)
                .sum::<u128>()
                .max(1)
        };
        let (total_weight, commands) = (sum(|_| 1), sum(|operation| operation.steps.len()));
        let in_operations =
            |count: u64| (u128::from(count) * total_weight).div_ceil(commands) as u64;
        let connections_profile = self.staircase()?;
        let connections = connections_profile
            .as_ref()
            .map_or(self.connections(), |steps| steps.highest() as u64);
        let each_rate = self
            .rate
            .map(|each| each * total_weight as f64 / commands as f64);
        let rate_profile = connections_profile
            .as_ref()
            .zip(each_rate)
            .map(|(steps, each)| {
                Profile::of(
                    steps
                        .stages()
                        .iter()
                        .map(|stage| (stage.from * each, stage.to * each, stage.length)),
                )
            });
        let mean_rate = rate_profile
            .as_ref()
            .zip(self.test_time)
            .map(|(rates, time)| rates.count_until(time) / time.as_seconds());
        let pipeline = in_operations(self.pipeline.into()) as u32;
        let per_second = mean_rate.or(each_rate.map(|each| each * connections as f64));
        let schedule = match per_second {
            Some(per_second) => Schedule::Rate(Rate {
                per_second,
                profile: rate_profile,
                arrivals: Arrivals::Constant,
            }),
            None => Schedule::ClosedLoop,
        };
        let load = Load {
            connections: connections as u32,
            threads: Some(self.threads),
            pipeline,
            window: pipeline > 1,
            requests: self
                .requests_per_connection()
                .map(|each| in_operations(each) * connections),
            duration: self.test_time,
            reconnect_every: Some(in_operations(self.reconnect_interval))
                .filter(|&every| every > 0),
            counts_by_connection: self.client_stats.is_some(),
            connections_profile,
            ..Load::default()
        };
        Ok((load, schedule))
    }

    /// Returns the requests for each connection, or `None` when time ends the run. As in memtier_benchmark, `allkeys`
    /// is one short of the key count, unless the keys are sliced (pattern P) or imported.
    pub fn requests_per_connection(&self) -> Option<u64> {
        let is_sliced = self
            .patterns
            .is_some_and(|(set, _)| set == KeyOrder::Parallel);
        match self.requests {
            Some(Requests::Each(count)) => Some(count),
            Some(Requests::AllKeys) if is_sliced => {
                Some(self.key_count().div_ceil(self.connections()))
            }
            Some(Requests::AllKeys) if self.imports_keys() => Some(self.key_count()),
            Some(Requests::AllKeys) => Some((self.key_count() - 1).max(1)),
            None => self.test_time.is_none().then_some(10_000),
        }
    }

    fn key_space(&self, pattern: KeyOrder) -> KeySpace {
        let (mut first, mut count) = (self.key_minimum, self.key_count());
        let distribution = match pattern {
            KeyOrder::Uniform => Distribution::Uniform,
            KeyOrder::Sequential => Distribution::Sequential,
            KeyOrder::Parallel => Distribution::Sliced,
            KeyOrder::Zipf => {
                if first == 0 && count > 1 {
                    (first, count) = (1, count - 1);
                }
                Distribution::Zipf {
                    exponent: self.zipf_exponent.unwrap_or(1.0),
                    scattered: false,
                    skipped: first.saturating_sub(1),
                }
            }
            KeyOrder::Gaussian => Distribution::Gaussian {
                deviation: self
                    .key_stddev
                    .map_or(1.0 / 6.0, |deviation| deviation / count as f64),
                centre: self
                    .key_median
                    .map_or(0.5, |median| (median - first as f64 + 0.5) / count as f64),
            },
        };
        KeySpace {
            prefix: self.key_prefix.clone(),
            first,
            count,
            padded: false,
            distribution,
            ..KeySpace::default()
        }
    }

    /// Adds the key space that a command draws from to `data`, and returns its name, which is empty for the default
    /// space. A space that is walked in order is never shared, so that each command keeps a separate position.
    pub fn space_for(
        &self,
        data: &mut Data,
        name: &str,
        pattern: KeyOrder,
        is_first: bool,
    ) -> String {
        let space = self.key_space(pattern);
        if is_first {
            data.keys = space;
        } else if space.distribution.is_ordered() || space != data.keys {
            data.keyspaces.insert(name.into(), space);
            return name.into();
        }
        String::new()
    }

    fn reads(&self, space: &str) -> Vec<Operation> {
        let gets = self.ratio().1;
        let key = |per_occurrence| {
            if self.imports_keys() {
                IMPORTED_KEY.into()
            } else {
                template::command(&[vec![id(space, true, per_occurrence)]])
            }
        };
        if self.data_offset > 0 {
            return vec![operation(
                GET,
                gets,
                format!("GETRANGE {} {} -1", key(false), self.data_offset),
            )];
        }
        if self.multi_key_get == 0 {
            return vec![operation(GET, gets, format!("GET {}", key(false)))];
        }
        // The ratio counts keys, so the cycle's last read takes what is left.
        let read = |times, keys: u64| {
            operation(
                GET,
                times,
                format!("MGET{}", format!(" {}", key(true)).repeat(keys as usize)),
            )
        };
        let rest = gets % self.multi_key_get;
        vec![
            read(gets / self.multi_key_get, self.multi_key_get),
            read(rest.min(1), rest),
        ]
    }

    fn wait(&self, data: &mut Data) -> Operation {
        let mut argument = |name: &str, (low, high): (u64, u64), distribution| {
            if low == high {
                return low.to_string();
            }
            let space = KeySpace {
                first: low,
                count: high - low + 1,
                padded: false,
                distribution,
                ..KeySpace::default()
            };
            data.keyspaces.insert(name.into(), space);
            format!("__id:{name}__")
        };
        let replicas = argument("replicas", self.wait_replicas, Distribution::Uniform);
        let bell = Distribution::Gaussian {
            deviation: 1.0 / 6.0,
            centre: 0.5,
        };
        let timeout = argument("timeout", self.wait_timeout, bell);
        operation(
            WAIT,
            self.wait_ratio.1,
            format!("WAIT {replicas} {timeout}"),
        )
    }

    /// Returns the write operation. With `--data-import`, each connection writes the file from its first row on.
    fn write(&self, data: &mut Data) -> Operation {
        let imports = self.data_import.is_some();
        let key = if self.imports_keys() {
            IMPORTED_KEY
        } else {
            "__key__"
        };
        let value = if imports {
            "__field:data__"
        } else {
            "__data__"
        };
        data.expiry = if self.no_expiry { None } else { self.expiry };
        let has_setex = self.target.protocol != Protocol::Memcache;
        let send = match data.expiry {
            _ if self.data_offset > 0 => format!("SETRANGE {key} {} {value}", self.data_offset),
            Some(_) if has_setex => format!("SETEX {key} __ttl__ {value}"),
            None if self.expiring_rows > 0 && !self.no_expiry => {
                if has_setex && self.expiring_rows == self.imported_rows {
                    format!("SETEX {key} __field:exptime__ {value}")
                } else {
                    format!("SET {key} {value} EX __field:exptime__")
                }
            }
            _ => format!("SET {key} {value}"),
        };
        let rows = imports.then(|| "rows".to_owned());
        let in_order = KeySpace {
            count: self.imported_rows.max(1),
            distribution: Distribution::Sequential,
            ..KeySpace::default()
        };
        if let Some(name) = &rows {
            data.keyspaces.insert(name.clone(), in_order);
        }
        data.dataset.file.clone_from(&self.data_import);
        Operation {
            rows,
            ..operation(SET, 0, send)
        }
    }

    /// Returns the cycle of SETs and then GETs. With WAITs, it is repeated until `--ratio` and `--wait-ratio` end
    /// together.
    fn cycle(&self, data: &mut Data) -> Result<Vec<Operation>> {
        let (sets, _) = self.ratio();
        let (set_pattern, get_pattern) = self.patterns.unwrap_or_default();
        self.space_for(data, "set", set_pattern, true);
        let space = self.space_for(data, "get", get_pattern, sets == 0);
        let mut reads = self.reads(&space);
        reads[0].rows = self.imports_keys().then_some(space);
        let write = self.write(data);
        let write = |weight| Operation {
            weight,
            ..write.clone()
        };
        if !self.sends_waits() {
            return Ok([write(sets)].into_iter().chain(reads).collect());
        }
        let wait = self.wait(data);
        let (period, _) = self.wait_ratio;
        let (mut cycle, mut written) = (Vec::new(), 0);
        while written == 0 || written % period != 0 || written % sets != 0 {
            let stretch = (sets - written % sets).min(period - written % period);
            written += stretch;
            cycle.push(write(stretch));
            if written % period == 0 {
                cycle.push(wait.clone());
            }
            if written % sets == 0 {
                cycle.extend_from_slice(&reads);
            }
            if cycle.len() > MAX_CYCLE {
                return Err(usage!(
                    "--ratio and --wait-ratio repeat too rarely; use smaller numbers"
                ));
            }
        }
        Ok(cycle)
    }

    fn sizes(&self) -> Sizes {
        match (self.size_range, &self.size_list) {
            (Some((low, high)), _) if low == high => Sizes::Fixed(low),
            (Some((low, high)), _) if self.size_by_key => Sizes::ByKey(low, high),
            (Some((low, high)), _) => Sizes::Range(low, high),
            (_, Some(list)) => list.clone(),
            _ => Sizes::Fixed(self.data_size.unwrap_or(32)),
        }
    }

    /// Returns the plan. `seed` is used only with `--randomize`.
    pub fn plan(&self, seed: u64) -> Result<Plan> {
        self.refuse_contradictions()?;
        let mut plan = Plan {
            name: "memtier".into(),
            target: self.target.clone(),
            ..Plan::default()
        };
        let target = &mut plan.target;
        let group = &mut plan.groups[0];
        let data = &mut group.data;
        target.addresses = vec![
            self.socket
                .clone()
                .map_or(Address::tcp(&self.host, self.port), Address::Unix),
        ];
        if let Some(tls) = &mut target.tls {
            tls.clone_from(&self.tls);
        }
        if self.protocol == "resp2" {
            target.on_connect.push("HELLO 2".into());
        }

        data.streams = if self.shares_stream() {
            Streams::Shared
        } else if self.distinct_seeds {
            Streams::PerConnection
        } else {
            Streams::Identical
        };
        data.seed = if self.randomize { seed } else { 0 };
        data.sizes = self.sizes();
        data.contents = if self.random_data {
            Contents::Random
        } else {
            Contents::Constant
        };
        let mut templates = if self.commands.is_empty() {
            Templates {
                operations: self.cycle(data)?,
                builtin: false,
                order: Order::Cycle,
            }
        } else {
            self.custom_templates(data)?
        };
        templates
            .operations
            .retain(|operation| operation.weight > 0);
        (group.load, group.schedule) = self.load(&templates.operations)?;
        group.source = Source::Templates(templates);
        group.load.timeout = group.load.timeout.max(self.reconnecting_time());
        // `--max-reconnect-attempts` asks for broken connections to be tolerated, and the output counts them.
        group.load.expects_disconnects = self.reconnect_attempts.is_some();
        self.respbench_flags.apply(&mut plan);

        Ok(plan)
    }
}
