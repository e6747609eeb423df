//! The rules for one group.

use super::{check_side_command, target};
use crate::error::{Result, usage};
use crate::plan::dataset::{LINK_COUNTS, MAX_EF, MAX_TOP};
use crate::plan::elements::MEMBER_SIZES;
use crate::plan::keys::MAX_KEYS;
use crate::plan::load::{
    MAX_CONNECTIONS, MAX_LINGER, MAX_PIPELINE, MAX_RATE, MAX_REQUESTS, MAX_THREADS,
};
use crate::plan::requirement::Metric;
use crate::plan::setting::*;
use crate::plan::sizes::{MAX_VALUE_BYTES, MAX_WEIGHT};
use crate::plan::{
    Distribution, GroupPlan, Layout, Listen, Protocol, Receivers, Replay, Replies, Schedule,
    Source, Span, Streams, Templates,
};

fn within(value: impl Into<u64>, limit: u64) -> bool {
    (1..=limit).contains(&value.into())
}

impl GroupPlan<'_> {
    /// Checks all that does not depend on the plan's other groups.
    pub fn validate(&self) -> Result<()> {
        target::check(&self.target)?;
        let mut setup = self.prepare.setup().iter();
        setup.try_for_each(|command| check_side_command(command))?;
        // The library comes before the load, whose errors name flags that a library does not take.
        if let Some(clients) = self.generator.clients() {
            clients.validate(self)?;
        }
        self.validate_load()?;
        self.validate_profiles()?;
        match &self.source {
            Source::Templates(templates) => self.validate_templates(templates)?,
            Source::Recording(replay) => self.validate_replay(replay)?,
            Source::Subscription(_) | Source::Consumption(_) => {
                return Err(usage!(
                    "receivers belong to the group that sends to them; give that group {SUBSCRIBERS} or a {QUEUE}"
                ));
            }
        }
        self.validate_data()?;
        self.validate_member_size()?;
        self.validate_dataset()?;
        self.validate_receivers()
    }

    fn validate_templates(&self, templates: &Templates) -> Result<()> {
        let operations = || templates.operations.iter();
        refuse_if! {
            operations().all(|operation| operation.weight == 0)
                => "there is nothing to send; give {TESTS}, or a {COMMAND} with a weight above 0",
            operations().any(|operation| operation.weight > MAX_WEIGHT) => "a {WEIGHT} must be at most 10^9",
            operations().any(|operation| operation.steps.is_empty())
                => "a command has no steps; give it something to send",
            self.steps().count() > 60_000 => "there are more than 60,000 commands, which is the limit",
            self.schedule.speed().is_some() => "{SPEED} goes with a recording; add {REPLAY} FILE",
        }
        Ok(())
    }

    fn validate_replay(&self, replay: &Replay) -> Result<()> {
        refuse_if! {
            replay.files.is_empty() => "{REPLAY} needs a file",
            self.generator.clients().is_some() => "a client library cannot replay; use respbench run",
            self.data.verify => "{VERIFY} knows only the values that it wrote; leave it out of a replay",
            self.schedule.is_idle() => "{IDLE} sends nothing; leave out it or {REPLAY}",
            self.load.has_connection_stages()
                => "each recorded client keeps its connection; give {CONNECTIONS} no stages",
            self.receivers.is_some()
                => "{REPLAY} brings its own commands; to send others beside them, give each load a {GROUP}",
            !within(replay.passes.unwrap_or(1), MAX_REQUESTS) => "{LOOP} must be from 1 to 10^12",
            self.schedule.speed().is_some_and(|speed| !(speed > 0.0 && speed.is_finite()))
                => "{SPEED} must be above 0",
        }
        Ok(())
    }

    fn validate_member_size(&self) -> Result<()> {
        let Some(size) = self.data.member_size else {
            return Ok(());
        };
        let names = self.data.element_names();
        let counts = self
            .data
            .all_keyspaces()
            .map(|space| space.elements.unwrap_or(self.data.elements));
        let capacity = names.capacity();
        refuse_if! {
            !MEMBER_SIZES.contains(&size) => "{MEMBER_SIZE} must be from 2 bytes to 64 KiB",
            self.replay().is_some() => "a recording has its own members; leave out {MEMBER_SIZE}",
            counts.max() > Some(capacity)
                => "only {capacity} members can differ in {size} bytes; raise {MEMBER_SIZE}, or lower {ELEMENTS}",
            self.has_builtin_members() && !(names.is_padded && self.data.keys.padded)
                => "the built-in tests put an id of 12 digits in each member, so {MEMBER_SIZE} must be at least 13, and ids \
                    must be padded; for less, give a {COMMAND} such as 'SADD __key__ __element__'",
        }
        Ok(())
    }

    fn validate_receivers(&self) -> Result<()> {
        let is_memcache = self.target.protocol == Protocol::Memcache;
        let parts = self.plan.local_part().of;
        match &self.receivers {
            Some(Receivers::Subscribers(subscribers)) => {
                let hears_channels = subscribers.listen == Listen::Channels;
                refuse_if! {
                    !within(subscribers.count, MAX_CONNECTIONS) => "{SUBSCRIBERS} must be at most 1,000,000",
                    parts > 1 => "{SUBSCRIBERS} times messages on one machine's clock; leave out {PART}",
                    is_memcache || (self.target.layout == Layout::Shards && hears_channels)
                        => "{SUBSCRIBERS} needs one RESP server or a cluster",
                    !subscribers.patterns.is_empty() && !hears_channels
                        => "{PATTERN} matches plain channels only; leave out {LISTEN}",
                }
            }
            Some(Receivers::Consumers(queue)) => refuse_if! {
                is_memcache => "memcached has no lists or streams; {QUEUE} needs a RESP server",
                self.schedule.is_idle() => "{IDLE} enqueues nothing; leave out it or {QUEUE}",
                !within(queue.consumers, MAX_CONNECTIONS) => "{CONSUMERS} must be from 1 to 1,000,000",
                queue.consumers < parts
                    => "{CONSUMERS} is shared among the parts; give at least one for each",
            },
            None => {}
        }
        let times_deliveries = self.steps().any(|step| step.delivery);
        let limits_deliveries = self.requirements.iter().any(|limit| limit.is_of_deliveries);
        refuse_if! {
            times_deliveries && parts > 1 => "a delivery is timed on one machine's clock; leave out {PART}",
            limits_deliveries && self.receivers.is_none() && !times_deliveries
                => "a {REQUIRE} limits deliveries, and this load has none; add {SUBSCRIBERS} or {QUEUE}",
        }
        Ok(())
    }

    fn validate_load(&self) -> Result<()> {
        let load = &self.load;
        let needs_hits = self.limits(|metric| metric == Metric::HitRate);
        let rate = self.schedule.mean_rate();
        refuse_if! {
            !within(load.connections, MAX_CONNECTIONS) => "{CONNECTIONS} must be from 1 to 1,000,000",
            !within(load.pipeline, MAX_PIPELINE) => "{PIPELINE} must be from 1 to 1,000,000",
            !within(load.threads.unwrap_or(1), MAX_THREADS) => "{THREADS} must be from 1 to 1,024",
            !within(load.requests.unwrap_or(1), MAX_REQUESTS) => "{REQUESTS} must be from 1 to 10^12",
            rate.is_some_and(|rate| !(0.001..=MAX_RATE).contains(&rate))
                => "{RATE} must be from 0.001 to 10^9 a second",
            load.duration == Some(Span::ZERO) => "{DURATION} must be above 0",
            load.timeout == Span::ZERO => "{TIMEOUT} must be above 0",
            load.reconnect_every == Some(0) => "{RECONNECT_EVERY} must be at least 1",
            !load.linger.is_zero() && self.schedule == Schedule::ClosedLoop
                => "{LINGER} needs a {RATE}; without one, {PIPELINE} says how many share a send",
            load.linger > MAX_LINGER
                => "{LINGER} must be at most {MAX_LINGER}, as in 100us; a bare number is seconds",
            load.connections < self.plan.local_part().of
                => "{CONNECTIONS} is shared among the parts; give at least one for each",
            self.limits(Metric::is_of_servers) && !self.plan.target.watch
                => "the server's CPU time and memory are read from its statistics; turn {WATCH} on to limit them",
            self.limits(|metric| metric == Metric::ServerCpu) && self.plan.local_part().of > 1
                => "no part knows its share of the server's CPU time; leave out {PART}, or the limit on cpu",
            load.replies == Replies::Drop && needs_hits
                => "{REPLIES} drop does not tell hits from misses; use {REPLIES} header to require a hit rate",
            load.replies == Replies::Drop && self.data.verify
                => "{VERIFY} must read replies; leave out {REPLIES} drop",
        }
        Ok(())
    }

    fn validate_profiles(&self) -> Result<()> {
        let load = &self.load;
        let connections = load.connections_profile.as_ref();
        refuse_if! {
            self.schedule.profile().is_some_and(|rates| rates.highest() > MAX_RATE)
                => "{RATE} must stay within 10^9 a second",
            self.schedule.is_paced() && connections.is_some_and(|profile| profile.lowest() == 0.0)
                => "at a {RATE}, every stage needs a connection; for a lull, set the rate to 0 instead",
            connections.is_some() && self.data.streams != Streams::Shared
                => "connections that come and go cannot each have a stream; leave out {STREAMS}",
        }
        Ok(())
    }

    fn validate_data(&self) -> Result<()> {
        let data = &self.data;
        let spaces = || data.all_keyspaces();
        let memcache = self.target.protocol == Protocol::Memcache;
        refuse_if! {
            spaces().any(|space| space.count == 0) => "{KEYSPACE} must be at least 1",
            spaces().any(|space| space.count > MAX_KEYS || (space.padded
                && space.first > MAX_KEYS - space.count))
                => "{KEYSPACE} is past the limit of 10^12 ids",
            spaces().any(|space| space.first > u64::MAX / 4) => "{KEY_FIRST} is past the limit of 2^62",
            spaces().any(|space| space.hit_rate.is_some() && space.first + space.count > MAX_KEYS / 2)
                => "{HIT_RATE} needs ids left over to miss with; keep {KEYSPACE} under 5*10^11",
            data.streams == Streams::Shared
                && spaces().any(|space| space.distribution == Distribution::Sliced)
                => "{KEYS} sliced gives each connection its own ids; add {STREAMS} per-connection",
            (data.verify || self.publishes()) && spaces().any(|space| space.sizes.is_some())
                => "with {VERIFY} or {SUBSCRIBERS}, all values have one {VALUE_SIZE}; give it outside the key spaces",
            !within(data.elements, u32::MAX.into()) => "{ELEMENTS} must be from 1 to 4,294,967,295",
            spaces().any(|space| space.hit_rate.is_some_and(|share| !(0.0..=1.0).contains(&share)))
                => "{HIT_RATE} must be from 0% to 100%",
            data.sizes.bounds().1 > MAX_VALUE_BYTES => "{VALUE_SIZE} must be at most 512 MiB",
            memcache && !self.prepare.functions().is_empty()
                => "memcached has no functions; leave out {FUNCTION}",
        }
        Ok(())
    }

    fn validate_dataset(&self) -> Result<()> {
        let dataset = &self.data.dataset;
        let (fewest_links, most_links) = LINK_COUNTS.into_inner();
        let is_within = |count: Option<u32>, limit| within(count.unwrap_or(1), limit);
        refuse_if! {
            self.limits(|metric| metric == Metric::Recall) && !self.measures_recall()
                => "only a search has a recall; use {TESTS} vsim, or give your own __query__ a {RECALL_PREFIX}",
            self.load.replies == Replies::Drop && self.measures_recall()
                => "recall is read from replies; leave out {REPLIES} drop",
            self.plan.warmup.time > Span::ZERO && self.builds_vector_set()
                => "a warm-up would add the vectors, and leave vadd only to update them; leave out {WARMUP}",
            !is_within(dataset.top, MAX_TOP) => "{TOP} must be from 1 to 1,000",
            !is_within(dataset.ef, MAX_EF) || !is_within(dataset.index.build_ef, MAX_EF)
                => "{EF} and {BUILD_EF} must be from 1 to 1,000,000",
            dataset.index.links.is_some_and(|links| !LINK_COUNTS.contains(&links.into()))
                => "{LINKS} must be from {fewest_links} to {most_links}",
            dataset.queries.is_some() && dataset.hold_out.is_some()
                => "{QUERIES} and {HOLD_OUT} each say what to search for; keep one",
            dataset.neighbours.is_some() && dataset.queries.is_none()
                => "{NEIGHBOURS} has a row for each query; add the {QUERIES} that it belongs to",
        }
        Ok(())
    }
}
