"""Connects a guard to OpenTelemetry: `CacheGuard(client, observer=OpenTelemetryObserver())`."""

from contextlib import AbstractContextManager

from opentelemetry import metrics, trace

from cacheguard import Outcome


class OpenTelemetryObserver:
    """Counts reads by outcome, and makes each load a span. The loader's queries are its children.

    With no providers it uses the global ones. Keys are left out, since they may name users.
    """

    def __init__(
        self,
        meters: metrics.MeterProvider | None = None,
        tracers: trace.TracerProvider | None = None,
    ) -> None:
        meter = metrics.get_meter("cacheguard", meter_provider=meters)
        self._reads = meter.create_counter("cacheguard.reads")
        self._tracer = trace.get_tracer("cacheguard", tracer_provider=tracers)

    def read(self, key: str, outcome: Outcome) -> None:
        self._reads.add(1, {"outcome": outcome})

    def load(self, keys: list[str]) -> AbstractContextManager[object]:
        return self._tracer.start_as_current_span("cacheguard.load", attributes={"keys": len(keys)})
