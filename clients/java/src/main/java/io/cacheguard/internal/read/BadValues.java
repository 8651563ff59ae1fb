package io.cacheguard.internal.read;

import java.time.Duration;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Set;

/**
 * Decides what a read does about cached bytes that it cannot decode. Only the reader that wins a
 * {@code REFRESH} token deletes them, because each further delete would void the new load.
 */
final class BadValues {
  static final Duration PAUSE = Duration.ofMillis(20);

  /** No token may come for a long time under a full ceiling or a backoff. */
  private static final int MAX_PAUSES = 50;

  enum Action {
    PAUSE,
    DELETE,
    GIVE_UP
  }

  private final Map<String, Integer> pauses = new HashMap<>(0);
  private final Set<String> deleted = new HashSet<>(0);

  void suspect(String key) {
    pauses.putIfAbsent(key, 0);
  }

  boolean isSuspect(String key) {
    return pauses.containsKey(key);
  }

  Action judge(String key, boolean hasToken) {
    if (deleted.contains(key)) {
      return Action.GIVE_UP;
    }
    if (!hasToken && pauses.merge(key, 1, Integer::sum) <= MAX_PAUSES) {
      return Action.PAUSE;
    }
    pauses.remove(key);
    deleted.add(key);
    return Action.DELETE;
  }
}
