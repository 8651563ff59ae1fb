package io.cacheguard.internal.support;

import io.cacheguard.Observer;
import io.cacheguard.Observer.Outcome;
import io.cacheguard.Stats.Counter;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.stream.Stream;

/** Counts what a guard does, and tells its observer. Threads that count do not slow each other. */
public final class Counters {
  private final Map<Counter, LongAdder> counts = new EnumMap<>(Counter.class);

  /** Those of the local hits that are nulls. A local hit of a value then adds to one count only. */
  private final LongAdder localNulls = new LongAdder();

  private final Observer observer;
  private final Consumer<Throwable> onError;

  /** The observer may be null. */
  public Counters(Observer observer, Consumer<Throwable> onError) {
    this.observer = observer;
    this.onError = onError;
    Stream.of(Counter.values()).forEach(counter -> counts.put(counter, new LongAdder()));
  }

  public void count(Counter counter) {
    counts.get(counter).increment();
  }

  public void countLocal(String key, boolean isNull) {
    (isNull ? localNulls : counts.get(Counter.LOCAL_HITS)).increment();
    observe(key, Outcome.LOCAL);
  }

  public void count(String key, Outcome outcome) {
    count(
        switch (outcome) {
          case LOCAL -> Counter.LOCAL_HITS;
          case HIT -> Counter.HITS;
          case NULL -> Counter.NULLS;
          case STALE -> Counter.STALE;
          case LOAD -> Counter.LOADS;
          case FALLBACK -> Counter.FALLBACKS;
          case REJECTED -> Counter.REJECTED;
          case FAILED -> Counter.FAILED;
          case DEADLINE -> Counter.DEADLINES;
        });
    observe(key, outcome);
  }

  /** Counts one read, whatever the number of keys that it still lacked. */
  public void countDeadline(List<String> keys) {
    count(Counter.DEADLINES);
    keys.forEach(key -> observe(key, Outcome.DEADLINE));
  }

  /**
   * Calls a loader, which must not throw, inside the observer's span. The result completes when the
   * span has ended.
   */
  public CompletableFuture<?> observeLoad(
      List<String> keys, Supplier<CompletableFuture<?>> loader) {
    Observer.Span[] span = {null};
    if (observer != null) {
      guarded(() -> span[0] = observer.load(keys));
    }
    CompletableFuture<?> query = loader.get();
    if (span[0] == null) {
      return query;
    }
    guarded(span[0]::leaveThread);
    return query.whenComplete(
        (rows, error) -> guarded(() -> span[0].finish(Failures.unwrap(error))));
  }

  public Map<Counter, Long> sums() {
    Map<Counter, Long> sums = new EnumMap<>(Counter.class);
    counts.forEach((counter, adder) -> sums.put(counter, adder.sum()));
    long nulls = localNulls.sum();
    sums.merge(Counter.HITS, sums.get(Counter.LOCAL_HITS), Long::sum);
    sums.merge(Counter.NULLS, nulls, Long::sum);
    sums.merge(Counter.LOCAL_HITS, nulls, Long::sum);
    return sums;
  }

  private void observe(String key, Outcome outcome) {
    if (observer != null) {
      guarded(() -> observer.read(key, outcome));
    }
  }

  private void guarded(Runnable callOfObserver) {
    try {
      callOfObserver.run();
    } catch (RuntimeException | LinkageError error) {
      onError.accept(error);
    }
  }
}
