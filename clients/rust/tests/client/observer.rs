//! The hook for metrics and traces.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cacheguard_client::{BoxError, CacheGuard, LoadSpan, Observer, Outcome};
use cacheguard_harness::PATIENCE;
use opentelemetry::global;
use opentelemetry::trace::{Status, Tracer};
use opentelemetry_sdk::metrics::data::{AggregatedMetrics, MetricData};
use opentelemetry_sdk::metrics::{InMemoryMetricExporter, SdkMeterProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider};

use crate::support::{Database, broken, builder, guard_for, patient, some};

#[path = "../../examples/opentelemetry.rs"]
#[expect(dead_code, reason = "the example's main")]
mod example;

#[derive(Clone, Default)]
struct Heard(Arc<Mutex<Vec<String>>>);

impl Heard {
    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl Observer for Heard {
    fn read(&self, key: &str, outcome: Outcome) {
        self.0
            .lock()
            .unwrap()
            .push(format!("{key} {}", outcome.as_str()));
    }
}

#[tokio::test]
async fn each_key_is_heard_once_with_its_outcome() {
    let (server, heard) = (builder().start(), Heard::default());
    let mut client = server.client();
    client.ok("CG.POLICY SET p: IDRULE int");
    client.ok("SET warm v");
    client.ok("SET old v EX 600");
    client.ok("CG.SETNULL absent");
    client.call("CG.GET old");
    client.call("CG.GET busy");
    let guard = guard_for(&server).observer(heard.clone()).build();
    let db = Database::new([("cold", "v")]);

    let keys = ["warm", "absent", "old", "cold", "p:x"];
    guard
        .get_or_load_many(&keys, db.many(), patient())
        .await
        .unwrap();
    assert_eq!(
        heard.take(),
        [
            "warm hit",
            "absent null",
            "old stale",
            "cold load",
            "p:x rejected"
        ]
    );

    guard.get_or_load("warm", broken, patient()).await.unwrap();
    for _ in 0..2 {
        guard
            .get_or_load("bad", broken, patient())
            .await
            .unwrap_err();
    }
    let hasty = guard.entry("busy").timeout(Duration::from_millis(50));
    hasty.get_or_load(broken).await.unwrap_err();
    client.ok("CONFIG SET min-replicas-to-write 1");
    guard
        .get_or_load("other", db.one(), patient())
        .await
        .unwrap();
    assert_eq!(
        heard.take(),
        ["warm hit", "bad failed", "busy deadline", "other fallback"]
    );

    let guard = guard_for(&server)
        .local_bytes(1 << 20)
        .observer(heard.clone())
        .build();
    let began = std::time::Instant::now();
    while heard.take() != ["warm local"] {
        assert!(began.elapsed() < PATIENCE, "no local hit");
        guard.get_or_load("warm", broken, patient()).await.unwrap();
    }
}

/// Panics in the call of this name, and in `read`.
#[derive(Clone, Copy)]
struct Panics(&'static str);

impl Observer for Panics {
    fn read(&self, _: &str, _: Outcome) {
        panic!("a bug");
    }

    fn load(&self, _: &[String]) -> Option<Box<dyn LoadSpan>> {
        assert_ne!(self.0, "load");
        Some(Box::new(*self))
    }
}

impl LoadSpan for Panics {
    fn in_scope(&self, poll: &mut dyn FnMut()) {
        assert_ne!(self.0, "before the poll");
        poll();
        assert_ne!(self.0, "after the poll");
    }

    fn finish(self: Box<Self>, _: Option<&BoxError>) {
        assert_ne!(self.0, "finish");
    }
}

#[tokio::test]
async fn an_observer_that_panics_is_reported_and_changes_no_read() {
    for call in ["load", "before the poll", "after the poll", "finish"] {
        let (errors, db) = (Heard::default(), Database::new([("k", "v")]));
        let heard = errors.clone();
        let guard = CacheGuard::in_memory().observer(Panics(call));
        let guard = guard.on_error(move |error| heard.0.lock().unwrap().push(error.to_string()));
        for _ in 0..2 {
            assert_eq!(
                guard.get_or_load("k", db.one(), patient()).await.unwrap(),
                some("v")
            );
        }
        assert_eq!(db.queries().len(), 1);
        assert_eq!(errors.take(), ["the observer panicked"; 3], "{call}");
    }
}

#[tokio::test]
async fn the_opentelemetry_example_counts_reads_and_makes_queries_children_of_their_load() {
    let (spans, metrics) = (
        InMemorySpanExporter::default(),
        InMemoryMetricExporter::default(),
    );
    let meters = SdkMeterProvider::builder()
        .with_periodic_exporter(metrics.clone())
        .build();
    global::set_meter_provider(meters.clone());
    global::set_tracer_provider(
        SdkTracerProvider::builder()
            .with_simple_exporter(spans.clone())
            .build(),
    );
    let guard = CacheGuard::in_memory().observer(example::Telemetry::from_global_providers());

    let query = |_| async {
        tokio::task::yield_now().await;
        drop(global::tracer("shop").start("query"));
        Ok(some("v"))
    };
    for _ in 0..3 {
        guard.get_or_load("k", query, patient()).await.unwrap();
    }
    guard
        .get_or_load("bad", broken, patient())
        .await
        .unwrap_err();

    let spans = spans.get_finished_spans().unwrap();
    let [query, load, failed] = &spans[..] else {
        panic!("{spans:?}");
    };
    assert_eq!((&*query.name, &*load.name), ("query", "cacheguard.load"));
    assert_eq!(query.parent_span_id, load.span_context.span_id());
    assert_eq!(failed.status, Status::error("the database is down"));

    meters.force_flush().unwrap();
    let exported = metrics.get_finished_metrics().unwrap();
    let reads = exported
        .last()
        .unwrap()
        .scope_metrics()
        .flat_map(|it| it.metrics())
        .next();
    let AggregatedMetrics::U64(MetricData::Sum(reads)) = reads.unwrap().data() else {
        panic!("{exported:?}");
    };
    let counts = reads.data_points().map(|it| {
        (
            it.attributes().next().unwrap().value.to_string(),
            it.value(),
        )
    });
    assert_eq!(
        HashMap::from_iter(counts),
        HashMap::from([("load".into(), 1), ("hit".into(), 2)])
    );
}
