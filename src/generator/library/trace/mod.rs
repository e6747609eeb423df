//! A span for each command, and fred's own spans where they are compiled in.

mod export;

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use export::{CountingProcessor, SpanCounts};
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{Sampler, SdkTracerProvider};
use tracing::dispatcher::{self, DefaultGuard};
use tracing::instrument::Instrumented;
use tracing::{Dispatch, Instrument, Span};
use tracing_subscriber::layer::SubscriberExt;

use crate::generator::load_threads::Finished;
use crate::plan::Clients;
use crate::plan::setting::RATE;
use crate::plan::units::grouped;
use crate::results::{Code, Warning};
use crate::workload::CompiledStep;

/// How long the spans still queued at the end may take to get out.
const FLUSH_PATIENCE: Duration = Duration::from_secs(5);

thread_local! {
    static DISPATCH_GUARD: RefCell<Option<DefaultGuard>> = const { RefCell::new(None) };
}

/// A tracer belongs to one run's threads rather than the process, as a sweep traces some runs and not others.
pub struct Tracer(Option<SpanPipeline>);

struct SpanPipeline {
    dispatch: Dispatch,
    provider: SdkTracerProvider,
    counts: Arc<SpanCounts>,
}

impl Tracer {
    pub fn start(clients: &Clients) -> Tracer {
        Tracer(clients.trace.as_ref().map(|destination| {
            let counts = Arc::new(SpanCounts::default());
            let provider = SdkTracerProvider::builder()
                .with_resource(Resource::builder().with_service_name("respbench").build())
                .with_sampler(Sampler::AlwaysOn)
                .with_span_processor(CountingProcessor::new(destination, counts.clone()))
                .build();
            let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("respbench"));
            SpanPipeline {
                dispatch: Dispatch::new(tracing_subscriber::registry().with(layer)),
                provider,
                counts,
            }
        }))
    }

    /// Sends the calling thread's spans to this tracer, until `release_thread`.
    pub fn adopt_thread(&self) {
        DISPATCH_GUARD.set(
            self.0
                .as_ref()
                .map(|pipeline| dispatcher::set_default(&pipeline.dispatch)),
        );
    }

    pub fn release_thread() {
        DISPATCH_GUARD.take();
    }

    /// Flushes what is queued, and says what became of the spans.
    pub fn finish(&self, finished: &mut Finished) {
        let Some(SpanPipeline {
            provider, counts, ..
        }) = &self.0
        else {
            return;
        };
        // Whatever the shutdown fails to flush shows in the counts.
        let _ = provider.shutdown_with_timeout(FLUSH_PATIENCE);
        let exported = counts.exported.load(Relaxed);
        let dropped = counts.ended.load(Relaxed).saturating_sub(exported);
        finished.notes.push(format!(
            "Exported {} spans and dropped {}.",
            grouped(exported),
            grouped(dropped)
        ));
        if dropped > 0 {
            let cause = match counts.failure.get() {
                Some(failure) => format!("{failure}. Check that something is there to take them."),
                None => format!(
                    "they came faster than they could be exported. Lower the load with {RATE}."
                ),
            };
            let message = format!(
                "{} spans were dropped, so their export cost nothing: {cause}",
                grouped(dropped)
            );
            finished.warnings.push(Warning::new(Code::Tracing, message));
        }
    }
}

#[inline]
pub fn in_span<F: Future>(call: F, command: &CompiledStep, clients: &Clients) -> Instrumented<F> {
    call.instrument(match clients.trace {
        Some(_) => tracing::info_span!(
            "command",
            otel.name = command.name,
            otel.kind = "client",
            db.system.name = "redis",
            library = clients.library.name(),
        ),
        None => Span::none(),
    })
}
