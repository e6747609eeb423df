//! Stands in for tracing in a build without the `trace` feature, which refuses `--trace`.

use crate::generator::load_threads::Finished;
use crate::plan::Clients;
use crate::workload::CompiledStep;

struct Tracer;

impl Tracer {
    fn start(_: &Clients) -> Tracer {
        Tracer
    }

    fn adopt_thread(&self) {}

    fn release_thread() {}

    fn finish(&self, _: &mut Finished) {}
}

#[inline]
fn in_span<F: Future>(call: F, _: &CompiledStep, _: &Clients) -> F {
    call
}
