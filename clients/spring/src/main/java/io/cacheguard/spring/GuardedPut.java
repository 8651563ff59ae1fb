package io.cacheguard.spring;

import io.cacheguard.WriteOptions;
import io.cacheguard.spring.GuardedCache.Entry;
import java.util.List;
import java.util.Optional;
import org.springframework.util.Assert;

/** One put. It works out how old its value may be, so that it cannot undo a later change. */
final class GuardedPut {
  private final GuardedCache cache;
  private final Object key;
  private final String redisKey;
  private final Entry entry;
  private final boolean evictsInstead;
  private final WriteOptions.Builder options = WriteOptions.builder();

  /** By {@link System#nanoTime}, or null if no change by anyone else outdates the value. */
  private final Long viewBegan;

  GuardedPut(GuardedCache cache, Object key, Object value) {
    Assert.isTrue(
        value != null || cache.isAllowNullValues(),
        () -> "The cache '" + cache.getName() + "' does not allow null values");
    this.cache = cache;
    this.key = key;
    redisKey = cache.redisKey(key);
    entry = value == null ? null : cache.entry(value);
    Long callBegan = cache.call.began();
    evictsInstead = callBegan != null && !cache.comesBack(entry);

    Long missed = cache.shared.misses.take(redisKey);
    List<String> tags = cache.tags(value);
    viewBegan = inTransaction(callBegan == null ? missed : callBegan, tags);
    if (viewBegan != null) {
      options.fence(cache.cacheTag());
    }
    options.tags(tags).afterMiss(callBegan == null ? missed != null : cache.call.isRead());
    Optional.ofNullable(cache.ttl(key, value)).ifPresent(options::ttl);
  }

  void send() {
    if (evictsInstead) {
      cache.evictNow(key);
    } else {
      cache.shared.writes.set(redisKey, entry == null ? null : entry.bytes(), options, viewBegan);
      cache.countFill();
    }
  }

  /** Returns the earlier of that time, which may be null, and the start of the transaction. */
  private Long inTransaction(Long began, List<String> tags) {
    if (!TransactionWrites.isInTransaction()) {
      return began;
    }
    TransactionWrites transaction = TransactionWrites.open();
    PendingKeys pending = transaction.keysOf(cache.shared.writes);
    // Code that clears a cache and fills it again must not be outdated by its own clearing.
    if (cache.call.began() == null
        && (pending.hasEvicted(cache.cacheTag()) || tags.stream().anyMatch(pending::hasEvicted))) {
      return null;
    }
    return began != null && began - transaction.viewBegan < 0 ? began : transaction.viewBegan;
  }
}
