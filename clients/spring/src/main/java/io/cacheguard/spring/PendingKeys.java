package io.cacheguard.spring;

import io.cacheguard.Found;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.function.Function;

/** The keys that one transaction will change when it commits. */
final class PendingKeys {
  /** A null stands for a cached null. */
  private final Map<String, byte[]> puts = new HashMap<>();

  private final Set<String> evictions = new HashSet<>();
  private final Set<String> prefixes = new HashSet<>();

  void put(String key, byte[] bytes) {
    puts.put(key, bytes);
  }

  void evict(String key) {
    puts.remove(key);
    evictions.add(key);
  }

  void evictPrefix(String prefix) {
    puts.keySet().removeIf(key -> key.startsWith(prefix));
    prefixes.add(prefix);
  }

  void turnPutsIntoEvictions() {
    evictions.addAll(puts.keySet());
    puts.clear();
  }

  boolean covers(String key) {
    return puts.containsKey(key)
        || evictions.contains(key)
        || prefixes.stream().anyMatch(key::startsWith);
  }

  /** Returns what the transaction has put, unless it has evicted the key since. */
  <T> Optional<Found<T>> find(String key, Function<byte[], T> decode) {
    byte[] bytes = puts.get(key);
    return puts.containsKey(key)
        ? Optional.of(new Found<>(bytes == null ? null : decode.apply(bytes), true))
        : Optional.empty();
  }
}
