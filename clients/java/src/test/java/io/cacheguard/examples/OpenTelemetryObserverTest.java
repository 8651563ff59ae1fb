package io.cacheguard.examples;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.cacheguard.CacheGuard;
import io.cacheguard.Codec;
import io.opentelemetry.api.common.AttributeKey;
import io.opentelemetry.api.trace.Span;
import io.opentelemetry.api.trace.StatusCode;
import io.opentelemetry.sdk.metrics.data.LongPointData;
import io.opentelemetry.sdk.testing.junit5.OpenTelemetryExtension;
import io.opentelemetry.sdk.trace.data.SpanData;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.stream.Collectors;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.RegisterExtension;

class OpenTelemetryObserverTest {
  @RegisterExtension static final OpenTelemetryExtension SDK = OpenTelemetryExtension.create();

  private CacheGuard guard;

  @BeforeEach
  void open() {
    guard =
        CacheGuard.inMemoryBuilder()
            .observer(new OpenTelemetryObserver(SDK.getOpenTelemetry()))
            .build();
  }

  @AfterEach
  void close() {
    guard.close();
  }

  @Test
  void readsAreCountedAndAQueryIsTheChildOfItsLoad() {
    for (int read = 0; read < 3; read++) {
      guard.getOrLoad(
          "key",
          Codec.utf8(),
          key -> {
            SDK.getOpenTelemetry().getTracer("database").spanBuilder("query").startSpan().end();
            return "row";
          });
    }

    List<SpanData> spans = SDK.getSpans();
    assertEquals(
        List.of("query", "cacheguard.load"), spans.stream().map(SpanData::getName).toList());
    assertEquals(spans.get(1).getSpanId(), spans.get(0).getParentSpanId());
    assertFalse(Span.current().getSpanContext().isValid());
    assertEquals(
        Map.of("load", 1L, "hit", 2L),
        SDK.getMetrics().stream()
            .filter(metric -> metric.getName().equals("cacheguard.reads"))
            .flatMap(metric -> metric.getLongSumData().getPoints().stream())
            .collect(
                Collectors.toMap(
                    point -> point.getAttributes().get(AttributeKey.stringKey("outcome")),
                    LongPointData::getValue)));
  }

  @Test
  void theSpanOfAFutureEndsWithItsQuery() {
    var started = new CompletableFuture<Void>();
    var query = new CompletableFuture<String>();
    var read =
        guard.getOrLoadAsync(
            "key",
            Codec.utf8(),
            key -> {
              started.complete(null);
              return query;
            });
    started.join();
    assertEquals(List.of(), SDK.getSpans());

    query.completeExceptionally(new IOException("no database"));

    assertThrows(CompletionException.class, read::join);
    assertEquals(StatusCode.ERROR, SDK.getSpans().get(0).getStatus().getStatusCode());
  }
}
