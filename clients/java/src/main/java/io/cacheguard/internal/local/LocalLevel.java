package io.cacheguard.internal.local;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import com.github.benmanes.caffeine.cache.Cache;
import com.github.benmanes.caffeine.cache.Caffeine;
import com.github.benmanes.caffeine.cache.Policy;
import io.cacheguard.internal.protocol.Reply;
import io.cacheguard.internal.support.Settings;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLongArray;

/**
 * The values and nulls that are kept in the process. Without {@code localBytes} it does nothing.
 *
 * <p>A hit takes no lock and, but for one in each tick, writes nothing. What drops many entries at
 * once only notes the time, and readers compare that with when an entry's command was sent.
 */
public final class LocalLevel {
  static final long ORIGIN = System.nanoTime() - 1;

  /** The entry, the cache's two nodes, and the headers of the key and the arrays. */
  private static final int ENTRY_BYTES = 200;

  /** Keys share this many bits of hash, and so do tags. A collision loses a good entry. */
  private static final int HASH_BITS = 14;

  /** More than the cache's clock lags, so that it removes no entry before its time. */
  private static final Duration REMOVAL_DELAY = Duration.ofSeconds(1);

  private static final int[] NO_TAGS = {};

  /** One key's reply. */
  public static final class Entry {
    /** Null for an absent row. No codec may see this array. */
    public final byte[] value;

    private final Epoch epoch;
    private final long sent;
    private final long expires;
    private final int[] tags;
    private final int bytes;

    /** The tick in which the cache last heard of a hit. Races on it do no harm. */
    private long used;

    private Entry(byte[] value, Epoch epoch, long sent, long expires, int[] tags, int bytes) {
      this.value = value;
      this.epoch = epoch;
      this.sent = sent;
      this.expires = expires;
      this.tags = tags;
      this.bytes = bytes;
    }
  }

  private final String prefix;
  private final long maxBytes;

  /** Null if the level is off. */
  private final Cache<String, Entry> cache;

  private final Policy<String, Entry> policy;
  private final AtomicLongArray keysDroppedAt;
  private final AtomicLongArray tagsDroppedAt;
  private final AtomicBoolean sweepNeeded = new AtomicBoolean();
  private CompletableFuture<Void> sweep = completedFuture(null);
  private volatile long clearedAt;

  /** Saves the cache its own readings of the clock. */
  private volatile long lastTick = now();

  public LocalLevel(Settings settings) {
    prefix = settings.keyPrefix;
    maxBytes = settings.localBytes;
    keysDroppedAt = new AtomicLongArray(isOn() ? 1 << HASH_BITS : 0);
    tagsDroppedAt = new AtomicLongArray(keysDroppedAt.length());
    cache =
        isOn()
            ? Caffeine.newBuilder()
                .maximumWeight(maxBytes)
                .weigher((String key, Entry entry) -> entry.bytes)
                .expireAfterWrite(settings.localTtl.plus(REMOVAL_DELAY))
                .ticker(() -> lastTick)
                // With a pool that is busy, the cache would grow past its bound.
                .executor(Runnable::run)
                .build()
            : null;
    policy = isOn() ? cache.policy() : null;
  }

  /** A monotonic time in nanoseconds that is always above 0, so that 0 can mean never. */
  public static long now() {
    return System.nanoTime() - ORIGIN;
  }

  public boolean isOn() {
    return maxBytes > 0;
  }

  /** Returns the key's entry if it may be served, or else null. The level must be on. */
  public Entry get(String key) {
    Entry entry = policy.getIfPresentQuietly(key);
    if (entry == null || !isValid(entry, now())) {
      return null;
    }
    if (entry.used != lastTick) {
      entry.used = lastTick;
      cache.getIfPresent(key);
    }
    return entry;
  }

  /**
   * Keeps a reply for as long as it says, unless its key was dropped since its command was sent.
   *
   * @param epoch null if the reply's is not known
   */
  public void keep(String key, byte[] name, Reply reply, Epoch epoch, long sent) {
    byte[] value = reply.value();
    long bytes =
        (long) ENTRY_BYTES
            + name.length
            + (value == null ? 0 : value.length)
            + Integer.BYTES * reply.tags().size();
    if (epoch == null
        || !reply.isFresh()
        || reply.fresh() <= 0
        || bytes > Math.min(maxBytes, Integer.MAX_VALUE)
        // Text with half a surrogate pair has the name of other text, and would miss its change.
        || !key.equals(keyOf(name))) {
      return;
    }
    int[] tags =
        reply.tags().isEmpty()
            ? NO_TAGS
            : reply.tags().stream().mapToInt(LocalLevel::hash).toArray();
    long expires = sent + MILLISECONDS.toNanos(reply.fresh());
    var entry =
        new Entry(value == null ? null : value.clone(), epoch, sent, expires, tags, (int) bytes);
    // A drop notes its time first, and then waits for this to end before it removes the entry.
    cache
        .asMap()
        .compute(
            key,
            (same, old) ->
                keysDroppedAt.get(hash(key)) < sent && isValid(entry, now()) ? entry : old);
  }

  /** Drops a key by its name in Redis, and what its replies on their way would keep. */
  public void drop(byte[] name) {
    String key = isOn() ? keyOf(name) : null;
    if (key != null) {
      keysDroppedAt.accumulateAndGet(hash(key), now(), Math::max);
      cache.asMap().compute(key, (same, old) -> null);
    }
  }

  public void dropTags(List<ByteBuffer> tags) {
    if (isOn()) {
      tags.forEach(tag -> tagsDroppedAt.accumulateAndGet(hash(tag), now(), Math::max));
    }
  }

  public void end(Epoch epoch) {
    epoch.trustedUntil = 0;
    sweepNeeded.set(true);
  }

  public void clear() {
    clearedAt = now();
    sweepNeeded.set(true);
  }

  public long bytes() {
    if (!isOn()) {
      return 0;
    }
    sweep();
    return policy.eviction().orElseThrow().weightedSize().orElseThrow();
  }

  /** Starts a sweep in a pool, since that of a large level would hold up the guard's timers. */
  public void tick(Executor pool) {
    if (isOn()) {
      lastTick = now();
      // A pool that has just been shut down fails this future, where runAsync would throw.
      sweep = sweep.isDone() ? completedFuture(null).thenRunAsync(this::sweep, pool) : sweep;
    }
  }

  /** Frees the entries that have expired, and all invalid ones if a sweep is needed. */
  private void sweep() {
    synchronized (sweepNeeded) {
      if (sweepNeeded.getAndSet(false)) {
        cache.asMap().values().removeIf(entry -> !isValid(entry, now()));
      }
      cache.cleanUp();
    }
  }

  private boolean isValid(Entry entry, long now) {
    if (now >= entry.expires || now >= entry.epoch.trustedUntil || clearedAt >= entry.sent) {
      return false;
    }
    for (int tag : entry.tags) {
      if (tagsDroppedAt.get(tag) >= entry.sent) {
        return false;
      }
    }
    return true;
  }

  private String keyOf(byte[] name) {
    String text = new String(name, UTF_8);
    return text.startsWith(prefix) ? text.substring(prefix.length()) : null;
  }

  /** Fibonacci hashing: the high bits of the product depend on all bits of the hash code. */
  private static int hash(Object name) {
    return (name.hashCode() * 0x9E3779B9) >>> (Integer.SIZE - HASH_BITS);
  }
}
