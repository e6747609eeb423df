//! Tells whether a pair's runs can say anything about the size of a cache.

use super::TestPair;
use crate::plan::setting::SNAPSHOT;
use crate::results::answers::Figure;
use crate::results::{Code, Run, Warning};

impl<'a> TestPair<'a> {
    fn runs(&self) -> impl Iterator<Item = &'a Run> {
        self.all_samples().filter_map(|sample| sample.run)
    }

    /// Whether the sides are one product with different memory limits or eviction policies.
    fn differs_in_limit(&self) -> bool {
        // Two products, such as Redis and memcached, differ in their default limits, which nobody has asked about.
        let product = |run: &'a Run| {
            run.total
                .environment
                .server
                .as_ref()
                .map(|server| &server.name)
        };
        let limits = |run: &'a Run| {
            run.memory_limit()
                .map(|limit| (limit, run.eviction_policy()))
        };
        self.runs().next().is_some_and(|first| {
            self.runs()
                .any(|run| product(run) == product(first) && limits(run) != limits(first))
        })
    }

    /// Whether the question is what another memory limit does to the hit rate on the user's own data.
    pub(super) fn is_about_hit_rate(&self) -> bool {
        self.differs_in_limit()
            && self.runs().all(|run| run.snapshot.is_some())
            && self.all_samples().all(|sample| sample.hit_rate.is_some())
            && self.doubt_about_size().is_none()
    }

    /// Why the hit rate and the memory of these runs would not be those of the real cache, if they would not.
    pub(super) fn doubt_about_size(&self) -> Option<Warning> {
        let shortages: Option<Vec<_>> = self.runs().map(|run| run.data_shortage()).collect();
        if let Some(mildest) = shortages
            .into_iter()
            .flatten()
            .max_by_key(|shortage| shortage.held_bytes)
        {
            let message = format!(
                "the hit rate and the memory get no verdict, as {mildest}; begin with that server's data, through {SNAPSHOT}"
            );
            return Some(Warning::new(Code::SmallData, message));
        }
        (self.differs_in_limit() && !self.runs().any(Run::has_reached_limit)).then(|| {
            let [baseline, candidate] = self.sides;
            let message = format!(
                "the hit rate and the memory get no verdict, as neither {baseline} nor {candidate} reached its memory \
                 limit; give them more data, as with {SNAPSHOT}"
            );
            Warning::new(Code::LimitNotReached, message)
        })
    }

    /// Why this figure gets no verdict, if it depends on the size of the cache and that is in doubt.
    pub(super) fn reason_to_withhold(&self, figure: Figure) -> Option<Code> {
        let depends_on_size =
            figure.is_of_memory() || matches!(figure, Figure::HitRate | Figure::BytesPerKey);
        let code = depends_on_size.then(|| self.doubt_about_size())??.code;
        // What each key costs does not depend on a limit.
        (figure != Figure::BytesPerKey || code == Code::SmallData).then_some(code)
    }
}
