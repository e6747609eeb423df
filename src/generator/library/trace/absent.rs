//! Stands in for tracing in a build without the `trace` feature, which refuses `--trace`.

use crate::generator::load_threads::Finished;
use crate::plan::Clients;
use crate::workload::CompiledStep;

pub struct Tracer;

impl Tracer {
    pub fn start(_: &Clients) -> Tracer {
        Tracer
    }

    pub fn adopt_thread(&self) {}

    pub fn release_thread() {}

    pub fn finish(&self, _: &mut Finished) {}
}

#[inline]
pub fn in_span<F: Future>(call: F, _: &CompiledStep, _: &Clients) -> F {
    call
}
