//! Brings a vector set into the state that a run needs: empty to be built, or whole to be searched.

use std::sync::Arc;

use super::prefill;
use super::set_up::{HEAD_START, LEAST_PATIENCE};
use super::side_commands::{self, destinations};
use crate::error::{Error, Result};
use crate::generator::GroupContext;
use crate::plan::line::Input;
use crate::plan::setting::{HOLD_OUT, NEIGHBOURS, PREFILL, QUERIES, TESTS};
use crate::plan::units::{grouped, plural};
use crate::plan::{Address, Span};
use crate::protocol::Value;
use crate::results::dataset::{DatasetResult, Index};
use crate::results::progress::announce;
use crate::results::{Code, Observer, Phase, Run, Warning};
use crate::system::Interrupt;
use crate::system::clock::Clock;
use crate::workload;

/// How often to look whether the other parts have added their share.
const LOOK_PERIOD: Span = Span::millis(100);

/// Real data has some duplicates.
const MOST_INDEXED_QUERIES: f64 = 0.1;

/// The set that `__vector_set__` names in one group's commands.
struct VectorSet<'a> {
    context: &'a GroupContext,
    key: String,
    vectors: u64,
}

/// A set's servers, database and key.
type Place = (Vec<Address>, u32, String);

impl VectorSet<'_> {
    fn of(context: &GroupContext) -> Option<VectorSet<'_>> {
        let workload = &context.plan.workload;
        let data = context.program.loaded.vectors.as_ref()?;
        (workload.builds_vector_set() || workload.needs_vector_set()).then(|| VectorSet {
            context,
            key: data.key(workload.dataset.index),
            vectors: data.indexed() as u64,
        })
    }

    fn place(&self) -> Place {
        let target = &self.context.plan.target;
        (
            target.addresses.clone(),
            target.database(),
            self.key.clone(),
        )
    }

    fn ask(&self, command: &str) -> Result<Value> {
        let words: Vec<_> = command
            .split(' ')
            .chain([&*self.key])
            .map(Vec::from)
            .collect();
        let timeout = self.context.plan.load.timeout.max(LEAST_PATIENCE);
        let node = destinations(self.context, &words)?[0];
        side_commands::send(
            self.context,
            &mut self.context.connect(node, timeout.as_duration())?,
            &words,
        )
    }

    fn size(&self) -> Result<u64> {
        Ok(self.ask("VCARD")?.integer().unwrap_or(0) as u64)
    }

    fn describe(&self, build_seconds: Option<f64>) -> Index {
        // Part of a set would pass for a small one.
        let is_whole = self.size().is_ok_and(|size| size >= self.vectors);
        let memory = is_whole
            .then(|| self.ask("MEMORY USAGE").ok()?.integer())
            .flatten();
        Index {
            key: self.key.clone(),
            build_seconds,
            memory_bytes: memory.and_then(|bytes| bytes.try_into().ok()),
        }
    }

    /// Returns how long it took, if this process did it all.
    fn build(&self, interrupt: &Interrupt, observer: &mut dyn Observer) -> Result<Option<f64>> {
        let mut plan = workload::prefill::of_vector_set(&self.context.plan);
        plan.target = self.context.side_target();
        let part = plan.load.own_part();
        // A part must not delete what another has added, and the key tells that the vectors are the same.
        if part.of == 1 {
            self.ask("DEL")?;
        }
        let (record, _) = prefill::send(
            &plan,
            Some(part.share(self.vectors)),
            self.context,
            interrupt,
            observer,
        )?;
        let totals = &record.timeline.groups[0];
        if let Some(ending) = record.ending() {
            return Err(Error::Failed(format!(
                "the prefill stopped after {}: {ending}",
                plural(totals.ledger.ok, "vector")
            )));
        }
        let ended = totals
            .last_reply
            .filter(|_| totals.ledger.ok == self.vectors);
        Ok(ended.map(|ended| ended.seconds_since(record.start)))
    }

    /// A set that lacks some vectors would only seem quick, and poor in recall.
    fn await_whole(&self, interrupt: &Interrupt) -> Result<()> {
        let load = &self.context.plan.load;
        let patience = if load.own_part().of > 1 {
            load.timeout
        } else {
            Span::ZERO
        };
        let (mut size, mut grew_at) = (self.size()?, Clock::SYSTEM.now());
        while size < self.vectors
            && Clock::SYSTEM.now() - grew_at < patience
            && interrupt.sleep(LOOK_PERIOD)
        {
            let before = std::mem::replace(&mut size, self.size()?);
            if size > before {
                grew_at = Clock::SYSTEM.now();
            }
        }
        match size == self.vectors || interrupt.signal().is_some() {
            true => Ok(()),
            false => Err(Error::Failed(format!(
                "the set {} holds {} vectors, and the search is among {}; build it with {PREFILL}, or with {TESTS} vadd,vsim",
                self.key,
                grouped(size),
                grouped(self.vectors)
            ))),
        }
    }
}

/// The sets that earlier runs built whole and did not change since, with the seconds that took.
#[derive(Default)]
pub struct Built(Vec<(Place, f64)>);

impl Built {
    /// Readies a group's vector set and true neighbours, and says what data it has.
    pub fn prepare(
        &mut self,
        main: &Arc<GroupContext>,
        run: &mut Run,
        interrupt: &Interrupt,
        observer: &mut dyn Observer,
    ) -> Result<Option<DatasetResult>> {
        let loaded = &main.program.loaded;
        if let Some(truth) = loaded.truth.clone() {
            announce(&main.plan, Phase::Neighbours, observer);
            let (agreement, indexed) =
                interrupt.race(move || Ok((truth.work_out(), truth.share_indexed())))?;
            run.warnings
                .extend((indexed > MOST_INDEXED_QUERIES).then(|| indexed_queries(indexed)));
            run.warnings
                .extend(agreement.filter(|&share| share < 1.0).map(other_neighbours));
        }
        let index = VectorSet::of(main)
            .map(|set| self.make_ready(&set, interrupt, observer))
            .transpose()?;
        let vectors = loaded.vectors.as_ref();
        let workload = &main.plan.workload;
        let held_out = vectors.map_or(0, |data| data.all.rows() - data.indexed());
        if held_out > 0
            && !workload.builtin
            && !workload.uses(Input::Query)
            && workload.dataset.hold_out.is_none()
        {
            run.notes.push(format!(
                "{} vectors are held out as queries, and not sent; {HOLD_OUT} 0 sends them all.",
                grouped(held_out as u64)
            ));
        }
        let facts = DatasetResult {
            rows: loaded.table.as_ref().map(|table| table.rows() as u64),
            vectors: vectors.map(|data| data.indexed() as u64),
            dimensions: vectors.map(|data| data.all.dimensions as u64),
            queries: vectors.map(|data| data.queries.rows() as u64),
            index,
            digest: main.plan.load.part.and_then(|_| loaded.digest()),
        };
        Ok(Some(facts).filter(|facts| *facts != DatasetResult::default()))
    }

    fn make_ready(
        &mut self,
        set: &VectorSet,
        interrupt: &Interrupt,
        observer: &mut dyn Observer,
    ) -> Result<Index> {
        let (plan, place) = (&set.context.plan, set.place());
        let known = self.0.extract_if(.., |(own, _)| *own == place).last();
        if plan.workload.builds_vector_set() {
            match plan.load.own_part().number {
                1 => drop(set.ask("DEL")?),
                _ => drop(interrupt.sleep(HEAD_START)),
            }
            return Ok(Index {
                key: set.key.clone(),
                ..Index::default()
            });
        }
        let is_whole = set.size()? == set.vectors;
        let mut seconds = known.map(|(_, seconds)| seconds).filter(|_| is_whole);
        // Another part may have been quicker.
        let is_shared = plan.load.own_part().of > 1 && is_whole;
        if plan.workload.prefill && seconds.is_none() && !is_shared {
            seconds = set.build(interrupt, observer)?;
        }
        if plan.workload.measures_recall() || !set.context.program.may_write() {
            set.await_whole(interrupt)?;
        }
        self.0.extend(
            seconds
                .filter(|_| !set.context.program.may_write())
                .map(|seconds| (place, seconds)),
        );
        Ok(set.describe(seconds))
    }

    /// Takes note of a set that this run built.
    pub fn remember(&mut self, run: &Run) {
        let target = &run.plan.target;
        if let Some(index) = run
            .index()
            .filter(|_| run.plan.workload.builds_vector_set())
        {
            let place = (
                target.addresses.clone(),
                target.database(),
                index.key.clone(),
            );
            self.0
                .extend(index.build_seconds.map(|seconds| (place, seconds)));
        }
    }
}

fn indexed_queries(share: f64) -> Warning {
    let message = format!(
        "{:.0}% of the queries are among the indexed vectors, whose neighbours are far easier to find. \
         Unless yours will be too, give other {QUERIES}, or none so that some are held out.",
        share * 100.0
    );
    Warning::new(Code::IndexedQueries, message)
}

fn other_neighbours(agreement: f64) -> Warning {
    let message = format!(
        "In a sample, only {:.1}% of those in {NEIGHBOURS} are the nearest by cosine, and recall is held against the file. \
         Unless your search goes by the file's own distance, leave it out.",
        (agreement * 1000.0).floor() / 10.0
    );
    Warning::new(Code::OtherNeighbours, message)
}

/// Why the server cannot run this built-in test, if it has no vector sets. A proxy hangs up on what it lacks.
pub fn lack(main: &GroupContext) -> Option<String> {
    let set = VectorSet::of(main).filter(|_| main.plan.workload.builtin && main.answers_ping)?;
    let cause = set.size().err()?.to_string().to_lowercase();
    (cause.contains("unknown command") || cause.contains("closed the connection"))
        .then(|| "it has no vector sets, which came with Redis 8".into())
}

/// After a run that added vectors, what the set came to.
pub fn describe_built(main: &GroupContext, run: &mut Run) {
    let Some(set) =
        VectorSet::of(main).filter(|_| main.plan.workload.builds_vector_set() && run.ledger.ok > 0)
    else {
        return;
    };
    let is_whole = run.ledger.ok == set.vectors && main.plan.load.own_part().of == 1;
    let seconds = run
        .seconds
        .filter(|_| is_whole && main.plan.load.rate.is_none());
    if run.ledger.ok > main.plan.load.own_part().share(set.vectors) {
        run.notes.push(format!(
            "There are {} vectors, so the other operations updated one.",
            grouped(set.vectors)
        ));
    }
    if let Some(dataset) = run.dataset.as_mut().filter(|_| run.outages.is_empty()) {
        dataset.index = Some(set.describe(seconds));
    }
}
