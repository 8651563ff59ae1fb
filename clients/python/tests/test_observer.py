"""The observer, and the example that connects it to OpenTelemetry."""

import asyncio
import contextlib

import pytest
import redis
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode
from opentelemetry_observer import OpenTelemetryObserver
from servers import HOST, PRIMARY, wait_until

import cacheguard
import cacheguard.asyncio
from cacheguard import CacheGuard


class Recorder:
    def __init__(self):
        self.reads, self.loads = [], []

    def read(self, key, outcome):
        self.reads.append((key, outcome))

    def load(self, keys):
        self.loads.append(keys)
        return contextlib.suppress(Exception)


def broken(_):
    raise OSError("the database is down")


def test_each_key_is_reported_once_with_its_outcome(primary):
    primary.policy("IDRULE int TTL 1h STALE 1h BACKOFF 1m")
    primary.client.set("p:1", "v")
    primary.client.set("p:2", "old", ex=600)
    assert primary.call("CG.GET", "p:2")[0] == b"refresh"
    primary.call("CG.SETNULL", "p:3")
    primary.call("CG.FAIL", "p:6", primary.lease("p:6"))
    primary.lease("p:7")
    with CacheGuard(primary.client, observer=(seen := Recorder())) as guard:
        guard.get_or_load_many(["p:1", "p:2", "p:3", "p:4", "p:5", "p:x"], lambda _: {"p:4": "v"})
        guard.get_or_load("p:4", pytest.fail)
        for key in "p:6", "p:7":
            with pytest.raises(cacheguard.CacheGuardError):
                guard.get_or_load(key, pytest.fail, timeout=10 if key == "p:6" else 0.2)
        primary.config("min-replicas-to-write", 9)
        guard.get_or_load("p:8", lambda _: "v")
    assert seen.reads == [
        *[("p:1", "hit"), ("p:2", "stale"), ("p:3", "null"), ("p:4", "load"), ("p:5", "load")],
        *[("p:x", "rejected"), ("p:4", "hit"), ("p:6", "failed"), ("p:7", "deadline")],
        ("p:8", "fallback"),
    ]
    assert seen.loads == [["p:4", "p:5"], ["p:8"]]


def test_a_local_hit_is_reported_with_its_key_as_the_application_gave_it(primary):
    options = {"observer": (seen := Recorder()), "local_bytes": 1 << 20, "key_prefix": "p:"}
    with redis.Redis(HOST, PRIMARY) as client, CacheGuard(client, **options) as guard:
        wait_until(lambda: guard.get_or_load("1", lambda _: "v") and ("1", "local") in seen.reads)


def test_an_observer_cannot_swallow_a_loaders_error():
    with pytest.raises(OSError, match="down"):
        CacheGuard.in_memory(observer=Recorder()).get_or_load("k", broken)


@pytest.mark.parametrize("fails_at_once", [True, False])
def test_an_observer_that_raises_changes_no_read(fails_at_once):
    class Broken:
        def read(self, key, outcome):
            raise KeyError("read")

        @contextlib.contextmanager
        def load(self, keys):
            keys.clear()
            if not fails_at_once:
                yield
            raise KeyError("load")

    errors = []
    guard = CacheGuard.in_memory(observer=Broken(), on_error=errors.append)
    assert [guard.get_or_load("k", each) for each in (str.upper, pytest.fail)] == [b"K"] * 2
    assert [error.args[0] for error in errors] == ["load", "read", "read"]


@pytest.mark.parametrize("package", [cacheguard, cacheguard.asyncio])
def test_opentelemetry_counts_reads_and_shows_a_query_inside_its_load(package):
    def query(_):
        with tracers.get_tracer("database").start_as_current_span("query"):
            return "v"

    def read(key, loader):
        async def load(key):
            return loader(key)

        if package is cacheguard:
            return guard.get_or_load(key, loader)
        return asyncio.run(guard.get_or_load(key, load))

    counts, spans, tracers = InMemoryMetricReader(), InMemorySpanExporter(), TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(spans))
    observer = OpenTelemetryObserver(MeterProvider([counts]), tracers)
    guard = package.CacheGuard.in_memory(observer=observer)
    assert [read("k", query) for _ in range(3)] == [b"v"] * 3
    with pytest.raises(OSError, match="down"):
        read("other", broken)

    inner, load, failed = spans.get_finished_spans()
    assert (inner.name, load.name) == ("query", "cacheguard.load")
    assert inner.parent.span_id == load.context.span_id
    assert failed.status.status_code is StatusCode.ERROR
    [counter] = counts.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    points = {point.attributes["outcome"]: point.value for point in counter.data.data_points}
    assert points == {"load": 1, "hit": 2}
