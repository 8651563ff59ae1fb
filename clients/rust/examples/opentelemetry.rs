//! Connects a guard to OpenTelemetry: a counter of reads by outcome, and a span for each load.

use cacheguard_client::{BoxError, CacheGuard, LoadSpan, Observer, Outcome};
use opentelemetry::global::{self, BoxedTracer};
use opentelemetry::metrics::Counter;
use opentelemetry::trace::{Status, TraceContextExt, Tracer};
use opentelemetry::{Context, KeyValue};

pub struct Telemetry {
    reads: Counter<u64>,
    tracer: BoxedTracer,
}

impl Telemetry {
    /// Call it after the application has set its global providers.
    pub fn from_global_providers() -> Self {
        Self {
            reads: global::meter("cacheguard")
                .u64_counter("cacheguard.reads")
                .build(),
            tracer: global::tracer("cacheguard"),
        }
    }
}

impl Observer for Telemetry {
    fn read(&self, _key: &str, outcome: Outcome) {
        self.reads
            .add(1, &[KeyValue::new("outcome", outcome.as_str())]);
    }

    fn load(&self, keys: &[String]) -> Option<Box<dyn LoadSpan>> {
        let context = Context::current_with_span(self.tracer.start("cacheguard.load"));
        context
            .span()
            .set_attribute(KeyValue::new("cacheguard.keys", keys.len() as i64));
        Some(Box::new(Load(context)))
    }
}

/// The span ends when this is dropped.
struct Load(Context);

impl LoadSpan for Load {
    fn in_scope(&self, poll: &mut dyn FnMut()) {
        let _current = self.0.clone().attach();
        poll();
    }

    fn finish(self: Box<Self>, error: Option<&BoxError>) {
        if let Some(error) = error {
            self.0.span().set_status(Status::error(error.to_string()));
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let guard = CacheGuard::in_memory().observer(Telemetry::from_global_providers());
    let entry = guard.entry("product:7");
    entry
        .get_or_load(|_| async { Ok(Some("teapot".into())) })
        .await?;
    Ok(())
}
