package io.cacheguard;

import java.util.Collections;
import java.util.EnumMap;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.atomic.LongAdder;

/** What a guard has counted since it was built. Immutable. */
public final class Stats {
  /** What is counted. A key's read has one outcome, from {@link #HITS} to {@link #FAILED}. */
  public enum Counter {
    /** Fresh values, after a wait too. */
    HITS,
    /** Values that were stale or due for a refresh. */
    STALE,
    /** Rows known to be absent. */
    NULLS,
    /** Keys that their reader loaded with a token. */
    LOADS,
    /** Keys answered by a load with no token, because Redis was down or refused writes. */
    FALLBACKS,
    /** Values kept in the process. Always 0, since this library keeps none. */
    LOCAL_HITS,
    /** Keys that the server rejected. */
    REJECTED,
    /** Keys that were shed, or that another reader failed to load. */
    FAILED,
    /** Reads that reached their deadline. */
    DEADLINES,
    /** Waits sent to the server. */
    WAITS,
    /** Refreshes started in the background. */
    REFRESHES,
    /** Calls of a loader that failed. */
    LOAD_ERRORS,
    /** Loaded values that were not stored. */
    FILLS_REFUSED,
    /** Cached values that were loaded again because the codec could not decode them. */
    DECODE_ERRORS
  }

  private final Map<Counter, Long> counts = new EnumMap<>(Counter.class);

  Stats(Map<Counter, LongAdder> counters) {
    counters.forEach((counter, adder) -> counts.put(counter, adder.sum()));
  }

  /** Returns one count. */
  public long get(Counter counter) {
    return counts.get(counter);
  }

  /** Returns every count by its name in lower case, such as {@code fills_refused}. */
  public Map<String, Long> asMap() {
    Map<String, Long> named = new LinkedHashMap<>();
    counts.forEach((counter, count) -> named.put(counter.name().toLowerCase(Locale.ROOT), count));
    return Collections.unmodifiableMap(named);
  }

  @Override
  public String toString() {
    return asMap().toString();
  }
}
