package io.cacheguard.spring;

import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.Map;

/**
 * The keys that each thread has lately looked up in vain. If it puts one next, it has probably
 * loaded that value since, and an eviction in between must keep the value out.
 */
final class Misses {
  private static final int MAX_FOR_EACH_THREAD = 256;

  /**
   * Times are by {@link System#nanoTime}.
   *
   * @param viewBegan how old the rows that the thread then read may be
   */
  private record Miss(long at, long viewBegan) {}

  private final ThreadLocal<Map<String, Miss>> misses = ThreadLocal.withInitial(LinkedHashMap::new);
  private final Duration maxLoad;

  Misses(Duration maxLoad) {
    this.maxLoad = maxLoad;
  }

  void noteLookUp(String key, boolean found) {
    forget(key);
    if (!found) {
      Map<String, Miss> own = misses.get();
      if (own.size() == MAX_FOR_EACH_THREAD) {
        own.remove(own.keySet().iterator().next());
      }
      own.put(key, new Miss(System.nanoTime(), DatabaseUse.viewBeganOrNow()));
    }
  }

  /** Returns how old a value for the key may be, or null if it follows no miss. */
  Long take(String key) {
    Miss miss = misses.get().remove(key);
    return miss == null
            || DatabaseUse.ageOf(miss.at()).compareTo(maxLoad) > 0
            || DatabaseUse.isOfEarlierRequest(miss.at())
        ? null
        : miss.viewBegan();
  }

  /** The thread's own eviction must not outdate its next put. */
  void forget(String key) {
    Map<String, Miss> own = misses.get();
    if (!own.isEmpty()) {
      own.remove(key);
    }
  }

  void forgetAll() {
    misses.remove();
  }
}
