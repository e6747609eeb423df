//! Brings a vector set into the state that a run needs: empty if the run builds it, or complete if the run searches it.

use std::sync::Arc;

use super::{HEAD_START, NotMeasurable, Preparation, SLOW_STEP_TIMEOUT, ServerContents};
use crate::engine::side_commands::{SideCommands, SideError};
use crate::error::{Result, failed};
use crate::generator::GroupContext;
use crate::plan::line::DataPlaceholder;
use crate::plan::setting::{HOLD_OUT, NEIGHBOURS, PREFILL, QUERIES, TESTS};
use crate::plan::units::{grouped, plural};
use crate::plan::{Address, Span, Target};
use crate::protocol::Value;
use crate::results::dataset::{DatasetResult, Index};
use crate::results::progress::announce;
use crate::results::{Code, Figures, Phase, Run, Warning};
use crate::system::Interrupt;
use crate::system::clock::Clock;
use crate::workload;

/// How often to check whether the other parts (processes) of the run have added their vectors.
const POLL_PERIOD: Span = Span::millis(100);

/// The share of the queries that may be among the indexed vectors without a warning. Real data has some duplicates.
const MAX_INDEXED_QUERIES: f64 = 0.1;

/// The set that `__vector_set__` names in one group's commands.
struct VectorSet<'a> {
    context: &'a GroupContext,
    key: String,
    vectors: u64,
}

/// A set's servers, database and key.
pub(super) type Location = (Vec<Address>, u32, String);

fn location(target: &Target, key: &str) -> Location {
    (target.addresses.clone(), target.database(), key.into())
}

impl VectorSet<'_> {
    fn of(context: &GroupContext) -> Option<VectorSet<'_>> {
        let group = &context.group;
        let data = context.program.loaded.vectors.as_ref()?;
        (group.builds_vector_set() || group.needs_vector_set()).then(|| VectorSet {
            context,
            key: data.key(group.data.dataset.index),
            vectors: data.indexed() as u64,
        })
    }

    /// Sends a command whose last word is the set's key.
    fn ask(&self, command: &str) -> Result<Value, SideError> {
        let words: Vec<_> = command
            .split(' ')
            .chain([&*self.key])
            .map(Vec::from)
            .collect();
        let timeout = self.context.group.load.timeout.max(SLOW_STEP_TIMEOUT);
        let side = SideCommands::of_group(self.context);
        let node = side.destinations(&words)?[0];
        side.send(&mut side.connect(node, timeout.as_duration())?, &words)
    }

    fn size(&self) -> Result<u64, SideError> {
        Ok(self.ask("VCARD")?.integer().unwrap_or(0) as u64)
    }

    /// Whether the group is a built-in test, and the server has no vector sets. A proxy hangs up on a command that it lacks.
    fn is_unsupported(&self) -> bool {
        if !self.context.group.is_builtin_test() || !self.context.run.answers_ping {
            return false;
        }
        match self.size() {
            Err(SideError::Refused { reply, .. }) => {
                reply.to_lowercase().contains("unknown command")
            }
            Err(SideError::HungUp(_)) => true,
            _ => false,
        }
    }

    fn describe(&self, build_seconds: Option<f64>) -> Index {
        // The memory of an incomplete set is not reported, since it would look misleadingly small.
        let is_complete = self.size().is_ok_and(|size| size >= self.vectors);
        let memory = is_complete
            .then(|| self.ask("MEMORY USAGE").ok()?.integer())
            .flatten();
        Index {
            key: self.key.clone(),
            build_seconds,
            memory_bytes: memory.and_then(|bytes| bytes.try_into().ok()),
        }
    }

    /// Adds this process's share of the vectors. Returns the seconds that it took, if this process added them all.
    fn build(&self, preparation: &mut Preparation) -> Result<Option<f64>> {
        let mut plan = workload::prefill::of_vector_set(&self.context.plan());
        plan.target = SideCommands::of_group(self.context).target;
        let part = plan.local_part();
        // In a run of several processes, none may delete what another has added. The key's name shows that the vectors
        // are the same.
        if part.of == 1 {
            self.ask("DEL")?;
        }
        let (record, _) = preparation.send_unmeasured(&plan, Some(part.share(self.vectors)))?;
        let totals = &record.timeline.groups[0];
        if let Some(ending) = record.ending() {
            return Err(failed!(
                "the prefill stopped after {}: {ending}",
                plural(totals.ledger.ok, "vector")
            ));
        }
        if totals.ledger.ok != self.vectors {
            return Ok(None);
        }
        Ok(totals.last_reply.map(|at| at.seconds_since(record.start)))
    }

    /// Waits until the set holds every vector, or fails. Searching an incomplete set would seem fast, and poor in
    /// recall.
    fn await_complete(&self, interrupt: &Interrupt) -> Result<()> {
        let patience = if self.context.part().of > 1 {
            self.context.group.load.timeout
        } else {
            Span::ZERO
        };
        let mut size = self.size()?;
        let mut grew_at = Clock::SYSTEM.now();
        while size < self.vectors
            && Clock::SYSTEM.now() - grew_at < patience
            && interrupt.sleep(POLL_PERIOD)
        {
            let before = std::mem::replace(&mut size, self.size()?);
            if size > before {
                grew_at = Clock::SYSTEM.now();
            }
        }
        if size == self.vectors || interrupt.signal().is_some() {
            return Ok(());
        }
        Err(failed!(
            "the set {} holds {} vectors, and the search is among {}; build it with {PREFILL}, or with {TESTS} vadd,vsim",
            self.key,
            grouped(size),
            grouped(self.vectors)
        ))
    }
}

impl Preparation<'_> {
    /// Readies each group's vector set and true neighbours, and notes what data the group has.
    pub(super) fn ready_vectors(
        &mut self,
        groups: &[Arc<GroupContext>],
    ) -> Result<Option<NotMeasurable>> {
        for context in groups {
            let set = VectorSet::of(context);
            if !self.plan().has_named_groups()
                && set.as_ref().is_some_and(VectorSet::is_unsupported)
            {
                let cause = "it has no vector sets, which came with Redis 8";
                return Ok(Some(NotMeasurable::Unsupported(cause.into())));
            }
            self.work_out_neighbours(context)?;
            let index = set.map(|set| self.make_ready(&set)).transpose()?;
            let dataset = self.describe_data(context, index);
            self.findings.datasets.push(dataset);
        }
        Ok(None)
    }

    fn work_out_neighbours(&mut self, context: &GroupContext) -> Result<()> {
        let Some(truth) = context.program.loaded.truth.clone() else {
            return Ok(());
        };
        announce(self.plan(), Phase::Neighbours, self.observer);
        let (agreement, indexed) = self
            .interrupt
            .race(move || Ok((truth.work_out(), truth.share_indexed())))?;
        if indexed > MAX_INDEXED_QUERIES {
            self.run.total.warnings.push(indexed_queries(indexed));
        }
        if let Some(share @ ..1.0) = agreement {
            self.run.total.warnings.push(other_neighbours(share));
        }
        Ok(())
    }

    /// Describes a group's data file and vectors. Returns `None` for a group that uses neither.
    fn describe_data(
        &mut self,
        context: &GroupContext,
        index: Option<Index>,
    ) -> Option<DatasetResult> {
        let GroupContext { group, program, .. } = context;
        let loaded = &program.loaded;
        let vectors = loaded.vectors.as_ref();
        let held_out = vectors.map_or(0, |data| data.all.rows() - data.indexed());
        if held_out > 0
            && !group.is_builtin_test()
            && !group.uses(DataPlaceholder::Query)
            && group.data.dataset.hold_out.is_none()
        {
            self.note(format!(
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
            digest: self.plan().part.and_then(|_| loaded.digest()),
        };
        (facts != DatasetResult::default()).then_some(facts)
    }

    fn make_ready(&mut self, set: &VectorSet) -> Result<Index> {
        let GroupContext { group, program, .. } = set.context;
        let location = location(&set.context.target, &set.key);
        let sets = &mut self.contents.vector_sets;
        let built_earlier = sets.extract_if(.., |(at, _)| *at == location).last();
        if group.builds_vector_set() {
            if self.is_first_part() {
                set.ask("DEL")?;
            } else {
                self.interrupt.sleep(HEAD_START);
            }
            return Ok(Index {
                key: set.key.clone(),
                ..Index::default()
            });
        }

        let is_complete = set.size()? == set.vectors;
        let mut build_seconds = match built_earlier {
            Some((_, seconds)) if is_complete => Some(seconds),
            _ => None,
        };
        let was_built_by_other_parts = set.context.part().of > 1 && is_complete;
        if group.prefills() && build_seconds.is_none() && !was_built_by_other_parts {
            build_seconds = set.build(self)?;
        }
        if group.measures_recall() || !program.may_write() {
            set.await_complete(self.interrupt)?;
        }
        if let Some(seconds) = build_seconds
            && !program.may_write()
        {
            self.contents.vector_sets.push((location, seconds));
        }
        Ok(set.describe(build_seconds))
    }
}

impl ServerContents {
    /// Takes note of a vector set that this run built as its test.
    pub fn remember_built_set(&mut self, run: &Run) {
        if let Some(index) = run.total.index()
            && let Some(seconds) = index.build_seconds
            && run.plan.groups[0].builds_vector_set()
        {
            let location = location(&run.plan.target, &index.key);
            self.vector_sets.push((location, seconds));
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

/// Adds the size and the build time of a vector set to the figures of the group that built it.
pub fn describe_built(context: &GroupContext, figures: &mut Figures) {
    let added = figures.ledger.ok;
    let Some(set) = VectorSet::of(context) else {
        return;
    };
    if !context.group.builds_vector_set() || added == 0 {
        return;
    }
    if added > context.part().share(set.vectors) {
        figures.notes.push(format!(
            "There are {} vectors, so the other operations updated one.",
            grouped(set.vectors)
        ));
    }
    if let Some(dataset) = &mut figures.dataset
        && figures.outages.is_empty()
    {
        let is_complete = added == set.vectors && context.part().of == 1;
        let is_timed = is_complete && !context.group.schedule.is_paced();
        dataset.index = Some(set.describe(if is_timed { figures.seconds } else { None }));
    }
}
