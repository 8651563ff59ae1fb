package io.cacheguard.examples;

import io.cacheguard.Observer;
import io.opentelemetry.api.OpenTelemetry;
import io.opentelemetry.api.common.AttributeKey;
import io.opentelemetry.api.common.Attributes;
import io.opentelemetry.api.metrics.LongCounter;
import io.opentelemetry.api.trace.StatusCode;
import io.opentelemetry.api.trace.Tracer;
import io.opentelemetry.context.Scope;
import java.util.EnumMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;

/** Counts reads by outcome, and makes a span of each load. Copy it into your application. */
public final class OpenTelemetryObserver implements Observer {
  private final Map<Observer.Outcome, Attributes> labels = new EnumMap<>(Observer.Outcome.class);
  private final LongCounter reads;
  private final Tracer tracer;

  public OpenTelemetryObserver(OpenTelemetry telemetry) {
    reads = telemetry.getMeter("cacheguard").counterBuilder("cacheguard.reads").build();
    tracer = telemetry.getTracer("cacheguard");
    for (Observer.Outcome outcome : Observer.Outcome.values()) {
      String label = outcome.name().toLowerCase(Locale.ROOT);
      labels.put(outcome, Attributes.of(AttributeKey.stringKey("outcome"), label));
    }
  }

  /** The key is no label, since each key would make a series of its own. */
  @Override
  public void read(String key, Observer.Outcome outcome) {
    reads.add(1, labels.get(outcome));
  }

  @Override
  public Span load(List<String> keys) {
    var span = tracer.spanBuilder("cacheguard.load").setAttribute("keys", keys.size()).startSpan();
    // The loader's queries become its children.
    Scope current = span.makeCurrent();
    return new Span() {
      @Override
      public void leaveThread() {
        current.close();
      }

      @Override
      public void finish(Throwable error) {
        if (error != null) {
          span.recordException(error).setStatus(StatusCode.ERROR);
        }
        span.end();
      }
    };
  }
}
