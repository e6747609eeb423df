//! Turns the options into the plan that sends the same commands and leaves the same keys.

use super::options::{Command, Options, Pattern, Requests};
use crate::compat::template;
use crate::compat::template::id;
use crate::plan::line::Piece;
use crate::plan::load::{MAX_CONNECTIONS, MAX_REQUESTS};
use crate::plan::{
    Address, Contents, Distribution, KeySpace, Operation, Order, Pick, Plan, Protocol, Sizes, Step,
    Streams, Tls, Workload,
};

pub const SET: &str = "SET";
pub const GET: &str = "GET";
pub const WAIT: &str = "WAIT";
const MAX_CYCLE: usize = 10_000;
const NEEDS_SCAN: &str =
    "--scan-incremental-iteration needs one --command, such as 'SCAN 0 COUNT 100'";

fn operation(name: &str, weight: u64, send: String) -> Operation {
    Operation {
        name: name.into(),
        weight,
        steps: vec![Step::new(send)],
        ..Operation::default()
    }
}

fn first_that_applies(rules: &[(bool, &'static str)]) -> Result<(), String> {
    rules
        .iter()
        .find(|(applies, _)| *applies)
        .map_or(Ok(()), |(_, message)| Err((*message).into()))
}

impl Options {
    pub fn ratio(&self) -> (u64, u64) {
        self.ratio.unwrap_or((1, 10))
    }

    fn connections(&self) -> u64 {
        u64::from(self.threads) * u64::from(self.clients)
    }

    fn key_count(&self) -> u64 {
        self.key_maximum - self.key_minimum + 1
    }

    fn sends_waits(&self) -> bool {
        self.wait_ratio.1 > 0
    }

    /// The patterns of the commands that name a key.
    fn patterns_in_use(&self) -> Vec<Pattern> {
        if self.commands.is_empty() {
            let ((set, get), (sets, gets)) = (self.patterns.unwrap_or_default(), self.ratio());
            return [(sets > 0).then_some(set), (gets > 0).then_some(get)]
                .into_iter()
                .flatten()
                .collect();
        }
        let has_key = |word: &Vec<u8>| memchr::memmem::find(word, b"__key__").is_some();
        let keyed = self
            .commands
            .iter()
            .filter(|command| command.words.iter().any(has_key));
        keyed.map(|command| command.pattern).collect()
    }

    /// None when time ends the run. `allkeys` is one short of the key count, unless it is P:P.
    pub fn requests_per_connection(&self) -> Option<u64> {
        let is_sliced = self
            .patterns
            .is_some_and(|(set, _)| set == Pattern::Parallel);
        match self.requests {
            Some(Requests::Each(count)) => Some(count),
            Some(Requests::AllKeys) if is_sliced => {
                Some(self.key_count().div_ceil(self.connections()))
            }
            Some(Requests::AllKeys) => Some((self.key_count() - 1).max(1)),
            None => self.test_time.is_none().then_some(10_000),
        }
    }

    fn key_space(&self, pattern: Pattern) -> KeySpace {
        let (mut first, mut count) = (self.key_minimum, self.key_count());
        let distribution = match pattern {
            Pattern::Uniform => Distribution::Uniform,
            Pattern::Sequential => Distribution::Sequential,
            Pattern::Parallel => Distribution::Sliced,
            Pattern::Zipf => {
                if first == 0 && count > 1 {
                    (first, count) = (1, count - 1);
                }
                Distribution::Zipf {
                    exponent: self.zipf_exponent.unwrap_or(1.0),
                    scattered: false,
                }
            }
            Pattern::Gaussian => Distribution::Gaussian {
                deviation: self
                    .key_stddev
                    .map_or(1.0 / 6.0, |deviation| deviation / count as f64),
                centre: self
                    .key_median
                    .map_or(0.5, |median| (median - first as f64 + 0.5) / count as f64),
            },
        };
        KeySpace {
            sizes: None,
            prefix: self.key_prefix.clone(),
            first,
            count,
            padded: false,
            distribution,
            hit_rate: None,
            elements: None,
        }
    }

    /// The name of the space that a command draws from. One that counts has a cursor of its own.
    fn space_for(
        &self,
        workload: &mut Workload,
        name: &str,
        pattern: Pattern,
        is_first: bool,
    ) -> String {
        let space = self.key_space(pattern);
        if is_first {
            workload.keys = space;
        } else if space.distribution.is_ordered() || space != workload.keys {
            workload.keyspaces.insert(name.into(), space);
            return name.into();
        }
        String::new()
    }

    fn custom(
        &self,
        workload: &mut Workload,
        index: usize,
        command: &Command,
    ) -> Result<Operation, String> {
        let space = self.space_for(
            workload,
            &format!("command{}", index + 1),
            command.pattern,
            index == 0,
        );
        let keys: usize = command
            .words
            .iter()
            .map(|word| memchr::memmem::find_iter(word, "__key__").count())
            .sum();
        let markers = [
            ("__key__", vec![id(&space, true, keys > 1)]),
            ("__data__", vec![Piece::Data]),
        ];
        let mut words: Vec<_> = command
            .words
            .iter()
            .map(|word| template::word(word, &markers))
            .collect();
        let mut step = Step::default();
        if self.follow_scan {
            let [name, cursor, ..] = &command.words[..] else {
                return Err(NEEDS_SCAN.into());
            };
            if !name.eq_ignore_ascii_case(b"scan") {
                return Err(NEEDS_SCAN.into());
            }
            words[1] = vec![Piece::Reply {
                name: "cursor".into(),
                add: None,
            }];
            step.carry = Some(String::from_utf8_lossy(cursor).into());
            (step.save, step.pick) = (Some("cursor".into()), Some(Pick::Element(0)));
        }
        step.send = template::command(&words);
        let mut operation = Operation {
            weight: command.ratio,
            ..Operation::of(vec![step])
        };
        let is_namesake = |other: &&Command| other.words[0].eq_ignore_ascii_case(&command.words[0]);
        let earlier = self.commands[..index].iter().filter(is_namesake).count();
        if self.row_per_line && earlier > 0 {
            operation.name += &format!("#{}", earlier + 1);
        }
        Ok(operation)
    }

    fn reads(&self, space: &str) -> Vec<Operation> {
        let gets = self.ratio().1;
        let key = |many| template::command(&[vec![id(space, true, many)]]);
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

    fn wait(&self, workload: &mut Workload) -> Operation {
        let mut argument = |name: &str, (low, high): (u64, u64), distribution| {
            if low == high {
                return low.to_string();
            }
            let space = KeySpace {
                first: low,
                count: high - low + 1,
                padded: false,
                ..KeySpace::default()
            };
            workload.keyspaces.insert(
                name.into(),
                KeySpace {
                    distribution,
                    ..space
                },
            );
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

    /// SETs then GETs, repeated until the WAITs between the SETs come out even.
    fn cycle(&self, workload: &mut Workload) -> Result<Vec<Operation>, String> {
        let ((sets, _), (set_pattern, get_pattern)) =
            (self.ratio(), self.patterns.unwrap_or_default());
        self.space_for(workload, "set", set_pattern, true);
        let reads = self.reads(&self.space_for(workload, "get", get_pattern, sets == 0));
        let write = match self.expiry {
            _ if self.data_offset > 0 => format!("SETRANGE __key__ {} __data__", self.data_offset),
            Some(_) if self.target.protocol != Protocol::Memcache => {
                "SETEX __key__ __ttl__ __data__".into()
            }
            _ => "SET __key__ __data__".into(),
        };
        workload.expiry = self.expiry;
        if !self.sends_waits() {
            return Ok([operation(SET, sets, write)]
                .into_iter()
                .chain(reads)
                .collect());
        }
        let (wait, period) = (self.wait(workload), self.wait_ratio.0);
        let (mut cycle, mut written) = (Vec::new(), 0);
        while written == 0 || written % period != 0 || written % sets != 0 {
            let stretch = (sets - written % sets).min(period - written % period);
            written += stretch;
            cycle.push(operation(SET, stretch, write.clone()));
            cycle.extend((written % period == 0).then(|| wait.clone()));
            cycle.extend(reads.iter().filter(|_| written % sets == 0).cloned());
            if cycle.len() > MAX_CYCLE {
                return Err(
                    "--ratio and --wait-ratio repeat too rarely; use smaller numbers".into(),
                );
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

    fn refuse_contradictions(&self) -> Result<(), String> {
        first_that_applies(&[
            (
                self.key_minimum > self.key_maximum,
                "--key-minimum is above --key-maximum",
            ),
            (
                self.connections() > MAX_CONNECTIONS,
                "-t times -c is past the limit of 1,000,000 connections",
            ),
        ])?;
        let is_custom = !self.commands.is_empty();
        let memcache = self.target.protocol == Protocol::Memcache;
        let size_flags = [
            self.data_size.is_some(),
            self.size_range.is_some(),
            self.size_list.is_some(),
        ];
        let ids = self.key_minimum as f64..=self.key_maximum as f64;
        let total = self
            .requests_per_connection()
            .unwrap_or(1)
            .saturating_mul(self.connections());
        first_that_applies(&[
            (
                self.requests.is_some() && self.test_time.is_some(),
                "-n and --test-time each say when to stop; keep one",
            ),
            (
                total > MAX_REQUESTS,
                "-n times the connections is past the limit of 10^12 requests",
            ),
            (self.ratio() == (0, 0), "--ratio 0:0 sends nothing"),
            (
                is_custom && self.ratio.is_some(),
                "--ratio is for SET and GET; give a --command its --command-ratio",
            ),
            (
                is_custom && self.patterns.is_some(),
                "--key-pattern is for SET and GET; give a --command its --command-key-pattern",
            ),
            (
                is_custom && (self.sends_waits() || self.multi_key_get > 0 || self.data_offset > 0),
                "--wait-ratio, --multi-key-get and --data-offset are for SET and GET; write them as a --command",
            ),
            (
                size_flags.iter().filter(|&&given| given).count() > 1,
                "--data-size, --data-size-range and --data-size-list each set the size; keep one",
            ),
            (
                self.size_by_key && self.size_range.is_none(),
                "--data-size-pattern S needs --data-size-range",
            ),
            (
                self.data_offset > 0 && (self.expiry.is_some() || self.multi_key_get > 0),
                "--data-offset works with neither --expiry-range nor --multi-key-get",
            ),
            (
                memcache && (self.sends_waits() || self.data_offset > 0),
                "--wait-ratio and --data-offset need a RESP server",
            ),
            (
                self.sends_waits() && (self.wait_ratio.0 == 0 || self.ratio().0 == 0),
                "--wait-ratio sends WAIT after SETs; let it and --ratio each start with 1 or more",
            ),
            (
                self.multi_key_get > 1 && self.target.layout.is_partitioned(),
                "--multi-key-get would span a cluster's slots; use a --command whose keys share a {hash tag}",
            ),
            (
                self.key_median.is_some_and(|median| !ids.contains(&median)),
                "--key-median must lie between --key-minimum and --key-maximum",
            ),
            (
                self.key_stddev
                    .is_some_and(|deviation| deviation > self.key_count() as f64),
                "--key-stddev is wider than the key range; use the pattern R",
            ),
            (self.follow_scan && self.commands.len() != 1, NEEDS_SCAN),
            (
                self.follow_scan && (self.pipeline > 1 || self.target.layout.is_partitioned()),
                "--scan-incremental-iteration follows one server's cursor; leave out --pipeline and --cluster-mode",
            ),
        ])
    }

    /// `seed` applies with `--randomize`.
    pub fn plan(&self, seed: u64) -> Result<Plan, String> {
        self.refuse_contradictions()?;
        let mut plan = Plan {
            name: "memtier".into(),
            target: self.target.clone(),
            ..Plan::default()
        };
        let (target, load, workload) = (&mut plan.target, &mut plan.load, &mut plan.workload);
        target.addresses = vec![
            self.socket
                .clone()
                .map_or(Address::tcp(&self.host, self.port), Address::Unix),
        ];
        target.tls = target.tls.take().map(|_| self.tls.clone());
        target
            .on_connect
            .extend((self.protocol == "resp2").then(|| "HELLO 2".into()));

        load.connections = self.connections() as u32;
        load.threads = Some(self.threads);
        load.pipeline = self.pipeline;
        load.window = self.pipeline > 1;
        load.requests = self
            .requests_per_connection()
            .map(|each| each * self.connections());
        load.duration = self.test_time;
        load.rate = self.rate.map(|each| each * self.connections() as f64);
        load.reconnect_every = Some(self.reconnect_interval).filter(|&every| every > 0);

        workload.order = Order::Cycle;
        workload.streams = if self.distinct_seeds {
            Streams::PerConnection
        } else {
            Streams::Identical
        };
        workload.seed = if self.randomize { seed } else { 0 };
        workload.sizes = self.sizes();
        workload.contents = if self.random_data {
            Contents::Random
        } else {
            Contents::Constant
        };
        let mut operations = if self.commands.is_empty() {
            self.cycle(workload)?
        } else {
            Vec::new()
        };
        for (index, command) in self.commands.iter().enumerate() {
            operations.push(self.custom(workload, index, command)?);
        }
        operations.retain(|operation| operation.weight > 0);
        workload.operations = operations;
        self.own.apply(&mut plan);
        Ok(plan)
    }

    /// What may surprise whoever typed these flags. The plan must be valid.
    pub fn warnings(&self) -> Vec<&'static str> {
        let patterns = self.patterns_in_use();
        let uses = |pattern| patterns.contains(&pattern);
        let is_random = uses(Pattern::Uniform) || uses(Pattern::Gaussian) || uses(Pattern::Zipf);
        let warnings = [
            (
                is_random && !self.distinct_seeds && self.connections() > 1,
                "every connection draws the same random keys, as in memtier_benchmark. Add --distinct-client-seed to spread them.",
            ),
            (
                self.has_stray_words,
                "an argument that belongs to no flag is ignored. Check the quoting.",
            ),
            (
                uses(Pattern::Zipf) && self.key_minimum > 1,
                "the pattern Z ranks keys from --key-minimum, so they are more skewed than memtier_benchmark's, which ranks from 1.",
            ),
            (
                !uses(Pattern::Gaussian)
                    && (self.key_stddev.is_some() || self.key_median.is_some()),
                "--key-stddev and --key-median are ignored without the pattern G.",
            ),
            (
                !uses(Pattern::Zipf) && self.zipf_exponent.is_some(),
                "--key-zipf-exp is ignored without the pattern Z.",
            ),
            (
                !self.commands.is_empty() && self.expiry.is_some(),
                "--expiry-range is ignored with --command. Write the expiry in the command.",
            ),
            (
                !self.sends_waits() && (self.wait_replicas.1 > 0 || self.wait_timeout.1 > 0),
                "--num-slaves and --wait-timeout are ignored without --wait-ratio.",
            ),
            (
                self.jitter != (0, 0),
                "the --thread-conn-start jitter is ignored: every connection is opened before the clock starts.",
            ),
            (
                self.target.tls.is_none() && self.tls != Tls::default(),
                "the TLS options are ignored without --tls.",
            ),
        ];
        warnings
            .iter()
            .filter(|(applies, _)| *applies)
            .map(|&(_, text)| text)
            .collect()
    }
}
