package io.cacheguard.spring;

import io.cacheguard.Codec;
import io.cacheguard.Found;
import io.cacheguard.ReadOptions;
import io.cacheguard.UncommittedReads;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import org.springframework.util.function.ThrowingSupplier;

/** How one transaction sees a guard's keys: with the changes that it will make when it commits. */
final class PendingKeys {
  /** How long a commit waits for its loads to be stored. They go on without it. */
  private static final Duration STORE_WAIT = Duration.ofSeconds(1);

  final UncommittedReads reads;

  /** A null stands for a cached null. */
  private final Map<String, byte[]> puts = new HashMap<>();

  private final Set<String> evictedTags = new HashSet<>();

  PendingKeys(CacheWrites writes) {
    reads = writes.uncommittedReads();
  }

  void put(String key, byte[] bytes) {
    puts.put(key, bytes);
    reads.hideKey(key);
  }

  void evict(String key) {
    puts.remove(key);
    reads.hideKey(key);
  }

  void evictPrefix(String prefix, String cacheTag) {
    puts.keySet().removeIf(key -> key.startsWith(prefix));
    evictedTags.add(cacheTag);
    reads.hidePrefix(prefix);
  }

  void evictTags(Collection<String> tags) {
    puts.clear();
    evictedTags.addAll(tags);
    reads.hideTags(tags);
  }

  boolean hasEvicted(String tag) {
    return evictedTags.contains(tag);
  }

  void rollBackToSavepoint() {
    puts.clear();
    reads.forgetLoads();
  }

  /** Looks among the transaction's own puts first. */
  <T> Optional<Found<T>> find(String key, Codec<T> codec, ReadOptions options) {
    if (!puts.containsKey(key)) {
      return reads.getIfPresent(key, codec, options);
    }
    byte[] bytes = puts.get(key);
    T value = bytes == null ? null : ThrowingSupplier.of(() -> codec.decode(bytes)).get();
    return Optional.of(new Found<>(value, true));
  }

  void storeLoads() {
    reads.storeAsync(STORE_WAIT).join();
  }
}
