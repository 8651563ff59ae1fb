package io.cacheguard;

import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;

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
    /** Keys that their reader loaded or refreshed while Redis was up. */
    LOADS,
    /** Keys answered by a load with no token, because Redis was down or refused writes. */
    FALLBACKS,
    /** Keys answered from the local level. Each also counts in {@link #HITS} or {@link #NULLS}. */
    LOCAL_HITS,
    /** Keys that the server rejected. */
    REJECTED,
    /** Keys that were shed, or that another reader failed to load. */
    FAILED,
    /** Reads that reached their deadline. */
    DEADLINES,
    /** Waits for another reader's load, or for a place. */
    WAITS,
    /** Refreshes started. */
    REFRESHES,
    /** Calls of a loader that failed. */
    LOAD_ERRORS,
    /** Loaded values that were not stored. */
    FILLS_REFUSED,
    /** Cached values that were loaded again because the codec could not decode them. */
    DECODE_ERRORS
  }

  private final Map<Counter, Long> counts;
  private final long localBytes;

  Stats(Map<Counter, Long> counts, long localBytes) {
    this.localBytes = localBytes;
    this.counts = counts;
  }

  /** Returns one count. */
  public long get(Counter counter) {
    return counts.get(counter);
  }

  /** Returns what the local level held: keys, values, tags and a fixed cost for each entry. */
  public long localBytes() {
    return localBytes;
  }

  /**
   * Returns every count by its name in lower case, such as {@code fills_refused}, and {@code
   * local_bytes}.
   */
  public Map<String, Long> asMap() {
    Map<String, Long> named = new LinkedHashMap<>();
    counts.forEach((counter, count) -> named.put(counter.name().toLowerCase(Locale.ROOT), count));
    named.put("local_bytes", localBytes);
    return Collections.unmodifiableMap(named);
  }

  @Override
  public String toString() {
    return asMap().toString();
  }
}
