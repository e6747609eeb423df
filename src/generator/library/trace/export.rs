//! Exports spans from a thread of its own, and counts the spans that arrive.

use std::io::Write;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use opentelemetry::Context;
use opentelemetry::trace::SpanId;
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::transform::common::tonic::ResourceAttributesWithSchema;
use opentelemetry_proto::transform::trace::tonic::group_spans_by_resource_and_scope;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, Span, SpanData, SpanExporter, SpanProcessor,
};
use prost::Message;
use serde_json::json;

use crate::plan;
use crate::plan::clients::Trace;
use crate::system::clock::{Clock, Instant};
use crate::system::lock;

/// Spans past this many are dropped, so that a task never waits for the exporter.
const QUEUE: usize = 1 << 16;
const BATCH: usize = 2048;
const COLLECTOR_PATIENCE: Duration = Duration::from_secs(3);
/// After a failure, batches are dropped untried for this long, so that a flush waits only once.
const BACKOFF: plan::Span = plan::Span::seconds(2);

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("cannot send to {url} ({cause})")]
    Collector { url: String, cause: ureq::Error },
    #[error("cannot write to stdout ({0})")]
    Stdout(std::io::Error),
    #[error("the collector rejected them")]
    Rejected,
}

#[derive(Debug, Default)]
pub struct SpanCounts {
    pub ended: AtomicU64,
    pub exported: AtomicU64,
    /// The first export failure.
    pub failure: OnceLock<ExportError>,
}

/// Wraps the SDK's batch processor to count spans, since it drops them without saying how many.
#[derive(Debug)]
pub struct CountingProcessor {
    batches: BatchSpanProcessor,
    counts: Arc<SpanCounts>,
}

impl CountingProcessor {
    pub fn new(destination: &Trace, counts: Arc<SpanCounts>) -> CountingProcessor {
        let http = ureq::Agent::config_builder()
            .timeout_global(Some(COLLECTOR_PATIENCE))
            .proxy(None);
        let exporter = CollectorExporter {
            destination: destination.clone(),
            http: http.max_redirects(0).build().into(),
            resource: Default::default(),
            counts: counts.clone(),
            next_try: Default::default(),
        };
        let config = BatchConfigBuilder::default()
            .with_max_queue_size(QUEUE)
            .with_max_export_batch_size(BATCH)
            .with_scheduled_delay(Duration::from_millis(500));
        CountingProcessor {
            batches: BatchSpanProcessor::builder(exporter)
                .with_batch_config(config.build())
                .build(),
            counts,
        }
    }
}

impl SpanProcessor for CountingProcessor {
    fn on_start(&self, span: &mut Span, context: &Context) {
        self.batches.on_start(span, context);
    }

    fn on_end(&self, span: SpanData) {
        self.counts.ended.fetch_add(1, Relaxed);
        self.batches.on_end(span);
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.batches.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.batches.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.batches.set_resource(resource);
    }
}

#[derive(Debug)]
struct CollectorExporter {
    destination: Trace,
    http: ureq::Agent,
    resource: ResourceAttributesWithSchema,
    counts: Arc<SpanCounts>,
    next_try: std::sync::Mutex<Instant>,
}

impl CollectorExporter {
    /// Returns how many spans the collector rejected.
    fn post(&self, url: &str, batch: Vec<SpanData>) -> Result<u64, ureq::Error> {
        let resource_spans = group_spans_by_resource_and_scope(batch, &self.resource);
        let body = ExportTraceServiceRequest { resource_spans }.encode_to_vec();
        let mut response = self
            .http
            .post(url)
            .content_type("application/x-protobuf")
            .send(body)?;
        if !response.status().is_success() {
            return Err(ureq::Error::StatusCode(response.status().as_u16()));
        }
        let answer = ExportTraceServiceResponse::decode(&response.body_mut().read_to_vec()?[..])
            .unwrap_or_default();
        Ok(answer
            .partial_success
            .map_or(0, |partial| partial.rejected_spans.max(0) as u64))
    }
}

fn json_line(span: &SpanData) -> String {
    let attributes = span
        .attributes
        .iter()
        .map(|pair| (pair.key.to_string(), pair.value.to_string().into()));
    let line = json!({
        "name": span.name,
        "trace_id": span.span_context.trace_id().to_string(),
        "span_id": span.span_context.span_id().to_string(),
        "parent_id": (span.parent_span_id != SpanId::INVALID).then(|| span.parent_span_id.to_string()),
        "start": humantime::format_rfc3339_micros(span.start_time).to_string(),
        "duration_us": span.end_time.duration_since(span.start_time).unwrap_or_default().as_nanos() as f64 / 1e3,
        "attributes": attributes.collect::<serde_json::Map<_, _>>(),
    });
    format!("{line}\n")
}

impl SpanExporter for CollectorExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        if Clock::SYSTEM.now() < *lock(&self.next_try) {
            return Ok(());
        }
        let count = batch.len() as u64;
        let rejected = match &self.destination {
            Trace::Otlp(url) => self
                .post(url, batch)
                .map_err(|cause| ExportError::Collector {
                    url: url.clone(),
                    cause,
                }),
            Trace::Stdout => {
                let written = std::io::stdout()
                    .write_all(batch.iter().map(json_line).collect::<String>().as_bytes());
                written.map(|()| 0).map_err(ExportError::Stdout)
            }
        };
        match rejected {
            Ok(rejected) => {
                self.counts
                    .exported
                    .fetch_add(count.saturating_sub(rejected), Relaxed);
                if rejected > 0 {
                    self.counts.failure.get_or_init(|| ExportError::Rejected);
                }
            }
            Err(failure) => {
                self.counts.failure.get_or_init(|| failure);
                *lock(&self.next_try) = Clock::SYSTEM.now() + BACKOFF;
            }
        }
        Ok(())
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.resource = resource.into();
    }
}
