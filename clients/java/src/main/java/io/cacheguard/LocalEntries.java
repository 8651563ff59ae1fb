package io.cacheguard;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLongArray;

/**
 * The values and nulls that are kept in the process. A reader takes no lock. What drops many
 * entries at once only notes the time, and readers compare that with when an entry's read was sent.
 */
final class LocalEntries {
  /** The entry, the cache's two nodes, and the headers of the key and the arrays. */
  private static final int ENTRY_BYTES = 200;

  /** Tags share this many bits of hash. A collision drops an entry that was still good. */
  private static final int TAG_BITS = 14;

  /** More than the cache's clock lags, so that it removes no entry before its time. */
  private static final Duration REMOVAL_DELAY = Duration.ofSeconds(1);

  private static final int[] NO_TAGS = {};
  private static final long ORIGIN = System.nanoTime() - 1;

  /**
   * One key's reply.
   *
   * @param value null for an absent row. No codec ever sees this array
   */
  record Entry(byte[] value, Tracker tracker, long sent, long expires, int[] tags, int bytes) {}

  /** A read in flight. It keeps nothing unless its key still has this mark when the reply comes. */
  record Pending(String key, int keyBytes, Object mark, Tracker tracker, long sent) {}

  private final String prefix;
  private final long maxBytes;
  private final long ttl;
  private final Cache<String, Entry> cache;
  private final Map<String, Object> marks = new ConcurrentHashMap<>();
  private final AtomicLongArray tagsDroppedAt = new AtomicLongArray(1 << TAG_BITS);
  private final AtomicBoolean sweepNeeded = new AtomicBoolean();

  /** Saves each hit a second reading of the clock. */
  private volatile long lastTick = now();

  LocalEntries(String prefix, long maxBytes, Duration ttl) {
    this.prefix = prefix;
    this.maxBytes = maxBytes;
    this.ttl = ttl.toNanos();
    cache =
        Caffeine.newBuilder()
            .maximumWeight(maxBytes)
            .weigher((String key, Entry entry) -> entry.bytes())
            .expireAfterWrite(ttl.plus(REMOVAL_DELAY))
            .ticker(() -> lastTick)
            // With a pool that is busy, the cache would grow past its bound.
            .executor(Runnable::run)
            .build();
  }

  /** A monotonic time in nanoseconds that is always above 0, so that 0 can mean never. */
  static long now() {
    return System.nanoTime() - ORIGIN;
  }

  /** Returns the key's entry if it may be served, or else null. */
  Entry get(String key) {
    Entry entry = cache.getIfPresent(key);
    return entry != null && isValid(entry, now()) ? entry : null;
  }

  /** Notes a read that is about to be sent. Returns null if its reply cannot be kept. */
  Pending begin(String key, byte[] name, Tracker tracker) {
    // Text with half a surrogate pair has the name of other text, and would miss its invalidation.
    if (!key.equals(keyOf(name))) {
      return null;
    }
    Object mark = marks.computeIfAbsent(key, same -> new Object());
    return new Pending(key, name.length, mark, tracker, now());
  }

  /** Ends a read, and keeps its reply if it may. The reply is null if there is none to keep. */
  void finish(Pending read, Reply reply) {
    Entry entry = reply == null ? null : entryOf(read, reply);
    marks.computeIfPresent(
        read.key(),
        (key, mark) -> {
          if (mark != read.mark()) {
            return mark;
          }
          // A drop waits for this to end before it removes the entry.
          if (entry != null && isValid(entry, now())) {
            cache.put(key, entry);
          }
          return null;
        });
  }

  /** Drops a key by its name in Redis. */
  void drop(byte[] name) {
    String key = keyOf(name);
    if (key != null) {
      marks.remove(key);
      cache.invalidate(key);
    }
  }

  void dropTags(List<ByteBuffer> tags) {
    long now = now();
    tags.forEach(tag -> tagsDroppedAt.accumulateAndGet(hash(tag), now, Math::max));
  }

  /** Says that many entries have become invalid, and their memory should be freed. */
  void needSweep() {
    sweepNeeded.set(true);
  }

  void tick(long now) {
    lastTick = now;
  }

  /** Frees the entries that have expired, and all invalid ones if a sweep is needed. */
  synchronized void sweep() {
    if (sweepNeeded.getAndSet(false)) {
      cache.asMap().values().removeIf(entry -> !isValid(entry, now()));
    }
    cache.cleanUp();
  }

  long bytes() {
    sweep();
    return cache.policy().eviction().orElseThrow().weightedSize().orElseThrow();
  }

  private boolean isValid(Entry entry, long now) {
    if (now >= entry.expires() || !entry.tracker().covers(entry.sent(), now)) {
      return false;
    }
    for (int tag : entry.tags()) {
      if (tagsDroppedAt.get(tag) >= entry.sent()) {
        return false;
      }
    }
    return true;
  }

  private Entry entryOf(Pending read, Reply reply) {
    byte[] value = reply.value();
    long bytes =
        (long) ENTRY_BYTES
            + read.keyBytes()
            + (value == null ? 0 : value.length)
            + Integer.BYTES * reply.tags().size();
    if (!reply.isFresh() || reply.fresh() == 0 || bytes > Math.min(maxBytes, Integer.MAX_VALUE)) {
      return null;
    }
    long life = reply.fresh() < 0 ? ttl : Math.min(ttl, MILLISECONDS.toNanos(reply.fresh()));
    int[] tags =
        reply.tags().isEmpty()
            ? NO_TAGS
            : reply.tags().stream().mapToInt(LocalEntries::hash).toArray();
    return new Entry(
        value == null ? null : value.clone(),
        read.tracker(),
        read.sent(),
        read.sent() + life,
        tags,
        (int) bytes);
  }

  private String keyOf(byte[] name) {
    String text = new String(name, UTF_8);
    return text.startsWith(prefix) ? text.substring(prefix.length()) : null;
  }

  /** Fibonacci hashing: the high bits of the product depend on all bits of the hash code. */
  private static int hash(ByteBuffer tag) {
    return (tag.hashCode() * 0x9E3779B9) >>> (Integer.SIZE - TAG_BITS);
  }
}
