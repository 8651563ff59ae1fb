package io.cacheguard.spring;

import io.cacheguard.CacheGuard;
import io.cacheguard.CacheGuardException;
import io.cacheguard.Codec;
import io.cacheguard.DeadlineException;
import io.cacheguard.Invalidation;
import io.cacheguard.ReadOptions;
import io.cacheguard.UnavailableException;
import io.cacheguard.WriteOptions;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import org.springframework.util.ClassUtils;

/**
 * Invalidates from code, as the annotations do. In a transaction a call takes effect after the
 * commit. What Redis cannot take now is retried in the background. Keys are whole Redis keys, such
 * as {@code products::7}.
 */
public final class CacheWrites {
  private static final int MAX_QUEUED_PREFIXES = 10_000;
  private static final String NETTY_THREAD = "io.netty.util.concurrent.FastThreadLocalThread";
  private static final Optional<Class<?>> EVENT_LOOP =
      ClassUtils.isPresent(NETTY_THREAD, CacheWrites.class.getClassLoader())
          ? Optional.of(
              ClassUtils.resolveClassName(NETTY_THREAD, CacheWrites.class.getClassLoader()))
          : Optional.empty();

  private final CacheGuard guard;
  private final CacheGuardProperties properties;
  private final ScheduledExecutorService background;
  private final Set<String> queuedPrefixes = ConcurrentHashMap.newKeySet();

  CacheWrites(
      CacheGuard guard, CacheGuardProperties properties, ScheduledExecutorService background) {
    this.guard = guard;
    this.properties = properties;
    this.background = background;
  }

  /** Invalidates keys. */
  public void invalidate(String... keys) {
    afterCommit(sending(invalidation().keys(keys)));
    note(pending -> List.of(keys).forEach(pending::evict));
  }

  /** Invalidates every value that has one of these tags. */
  public void invalidateTags(String... tags) {
    invalidateTags(List.of(tags), false);
  }

  /** Adds a new row's id to its key's allow-list, now and again after the commit. */
  public void admit(String key) {
    nowAndAfterCommit(limit -> guard.admit(key, timeout(limit)));
  }

  void invalidateTags(Collection<String> tags, boolean soft) {
    afterCommit(sending(invalidation().tags(tags).soft(soft)));
    // Only the server knows which keys have them.
    note(pending -> pending.evictPrefix(""));
  }

  /** For a key that was stored at once, though a transaction may be open. */
  void invalidateUnlessCommitted(String key) {
    if (TransactionWrites.isInTransaction()) {
      TransactionWrites.current().addUndo(sending(invalidation().keys(key)));
    }
  }

  void noteFill(String key) {
    TransactionWrites.undoFillIfChangesFollow(
        limit -> sending(invalidation().keys(key)).accept(limit));
  }

  /** Runs plain commands that delete some of the keys with a prefix. They are not retried. */
  void deleteAmong(String prefix, Runnable deletion) {
    afterCommit(
        limit -> {
          try {
            deletion.run();
          } finally {
            guard.clearLocal();
          }
        });
    note(pending -> pending.evictPrefix(prefix));
  }

  /** Returns whether the key is known to have been cached. */
  boolean invalidateNow(String key) {
    boolean present;
    try {
      var options = ReadOptions.builder().timeout(properties.writeTimeout()).build();
      present = !isOnEventLoop() && guard.getIfPresent(key, Codec.bytes(), options).isPresent();
    } catch (CacheGuardException unknown) {
      present = false;
    }
    nowAndAfterCommit(sending(invalidation().keys(key)));
    note(pending -> pending.evict(key));
    return present;
  }

  void invalidatePrefix(String prefix, boolean alsoNow) {
    Consumer<Duration> write = limit -> scan(prefix, timeout(limit));
    if (alsoNow) {
      nowAndAfterCommit(write);
    } else {
      afterCommit(write);
    }
    note(pending -> pending.evictPrefix(prefix));
  }

  /** Stores bytes, or a null. If that fails, the old value must still go. */
  void set(String key, byte[] bytes, Duration ttl, List<String> tags) {
    var options = WriteOptions.builder().tags(tags);
    if (ttl != null) {
      options.ttl(ttl);
    }
    Consumer<Duration> set =
        limit -> {
          try {
            guard.set(key, bytes, Codec.bytes(), options.timeout(timeout(limit)).build());
          } catch (CacheGuardException error) {
            // The guard retries it, so nobody needs to wait.
            guard.invalidateAsync(invalidation().keys(key).timeout(timeout(limit)).build());
            throw error;
          }
        };
    afterCommit(set, sending(invalidation().keys(key)));
    note(pending -> pending.put(key, bytes));
  }

  static boolean isOutage(RuntimeException error) {
    return error instanceof UnavailableException || error instanceof DeadlineException;
  }

  static void logOutage(RuntimeException error) {
    GuardedCaches.LOG.warn("An eviction has not reached Redis, and will be retried: " + error);
  }

  private Invalidation.Builder invalidation() {
    var builder = Invalidation.builder();
    return properties.hold().isZero() ? builder : builder.hold(properties.hold());
  }

  private Consumer<Duration> sending(Invalidation.Builder invalidation) {
    return limit -> guard.invalidate(invalidation.timeout(timeout(limit)).build());
  }

  private Duration timeout(Duration limit) {
    return limit == null ? properties.writeTimeout() : limit;
  }

  private static void note(Consumer<PendingKeys> change) {
    if (TransactionWrites.isInTransaction()) {
      change.accept(TransactionWrites.current().keys);
    }
  }

  private void afterCommit(Consumer<Duration> write) {
    afterCommit(write, write);
  }

  private void afterCommit(Consumer<Duration> write, Consumer<Duration> ifUnsure) {
    if (TransactionWrites.isInTransaction()) {
      TransactionWrites.current().add(write, ifUnsure);
    } else {
      now(write);
    }
  }

  private void nowAndAfterCommit(Consumer<Duration> write) {
    if (TransactionWrites.isInTransaction()) {
      TransactionWrites.current().add(write, write);
    }
    now(write);
  }

  /** In an outage it returns: after an exception Spring would drop the method's other evictions. */
  private void now(Consumer<Duration> write) {
    if (isOnEventLoop()) {
      // The reply may need this very thread.
      CompletableFuture.runAsync(() -> now(write), background)
          .exceptionally(
              error -> {
                GuardedCaches.LOG.error("A write to the cache failed", error);
                return null;
              });
      return;
    }
    try {
      write.accept(null);
    } catch (CacheGuardException error) {
      if (!isOutage(error) || properties.fallbackLoads() == 0) {
        throw error;
      }
      logOutage(error);
    }
  }

  private static boolean isOnEventLoop() {
    return EVENT_LOOP.filter(type -> type.isInstance(Thread.currentThread())).isPresent();
  }

  /** The guard retries keys and tags, but not a scan. */
  private void scan(String prefix, Duration timeout) {
    try {
      guard.invalidatePrefix(prefix, timeout);
    } catch (CacheGuardException error) {
      if (queuedPrefixes.size() >= MAX_QUEUED_PREFIXES) {
        GuardedCaches.LOG.error("The retry queue is full, so a cache will not be cleared");
      } else if (queuedPrefixes.add(prefix)) {
        background.schedule(() -> scanAgain(prefix), 1, TimeUnit.SECONDS);
      }
      throw error;
    }
  }

  private void scanAgain(String prefix) {
    queuedPrefixes.remove(prefix);
    try {
      scan(prefix, properties.writeTimeout());
    } catch (CacheGuardException queuedAgain) {
      GuardedCaches.LOG.debug("A cache could still not be cleared", queuedAgain);
    } catch (RuntimeException closed) {
      GuardedCaches.LOG.error("The application stopped before a cache could be cleared", closed);
    }
  }
}
