package io.cacheguard.spring;

import io.cacheguard.CacheGuard;
import io.cacheguard.CacheGuardException;
import io.cacheguard.Codec;
import io.cacheguard.DeadlineException;
import io.cacheguard.Invalidation;
import io.cacheguard.ReadOptions;
import io.cacheguard.UnavailableException;
import io.cacheguard.UncommittedReads;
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
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Consumer;
import java.util.function.Supplier;
import org.springframework.expression.EvaluationException;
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
    Consumer<Duration> eviction = sending(invalidation().keys(keys));
    if (keys.length == 1) {
      afterCommit(keys[0], eviction, eviction);
    } else {
      afterCommit(eviction);
    }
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
    note(pending -> pending.evictTags(tags));
  }

  UncommittedReads uncommittedReads() {
    return guard.uncommittedReads(properties.waitForCommit());
  }

  /** Hides the tags that a running method will invalidate, if they are known before it ends. */
  void hideTags(TransactionWrites transaction, Supplier<List<String>> tags) {
    try {
      transaction.keysOf(this).reads.hideTags(tags.get());
    } catch (EvaluationException notKnownYet) {
      GuardedCaches.LOG.debug("A method's tags are not known before it ends", notKnownYet);
    }
  }

  /** For a key that was stored at once, though a transaction may be open. */
  void invalidateUnlessCommitted(String key) {
    if (TransactionWrites.isInTransaction()) {
      TransactionWrites.changing().addUndo(sending(invalidation().keys(key)));
    }
  }

  /** Runs plain commands that delete some of the keys with a prefix. They are not retried. */
  void deleteAmong(String prefix, String cacheTag, Runnable deletion) {
    afterCommit(sending(invalidation().tags(cacheTag)));
    afterCommit(
        limit -> {
          try {
            deletion.run();
          } finally {
            guard.clearLocal();
          }
        });
    note(pending -> pending.evictPrefix(prefix, cacheTag));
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

  /**
   * Deletes the keys with a prefix. The scan leaves no record for the keys that it does not find,
   * so the cache's tag goes first. It fences every write with an age: that is refused, or has
   * landed before the scan begins.
   *
   * @return whether it has found a key by now
   */
  boolean invalidatePrefix(String prefix, String cacheTag, boolean alsoNow) {
    var found = new AtomicBoolean();
    Consumer<Consumer<Duration>> schedule = alsoNow ? this::nowAndAfterCommit : this::afterCommit;
    try {
      schedule.accept(sending(invalidation().tags(cacheTag)));
    } finally {
      schedule.accept(limit -> found.set(scan(prefix, timeout(limit))));
    }
    note(pending -> pending.evictPrefix(prefix, cacheTag));
    return found.get();
  }

  /**
   * Stores bytes, or a null. If that fails, the old value must still go.
   *
   * @param viewBegan how old the value may be, by {@link System#nanoTime}, or null if it is new
   */
  void set(String key, byte[] bytes, WriteOptions.Builder options, Long viewBegan) {
    Consumer<Duration> set =
        limit -> {
          if (viewBegan != null) {
            options.age(DatabaseUse.ageOf(viewBegan));
          }
          try {
            guard.set(key, bytes, Codec.bytes(), options.timeout(timeout(limit)).build());
          } catch (CacheGuardException error) {
            // The guard retries it, so nobody needs to wait.
            guard.invalidateAsync(invalidation().keys(key).timeout(timeout(limit)).build());
            throw error;
          }
        };
    afterCommit(key, set, sending(invalidation().keys(key)));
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

  private void note(Consumer<PendingKeys> change) {
    if (TransactionWrites.isInTransaction()) {
      change.accept(TransactionWrites.changing().keysOf(this));
    }
  }

  private void afterCommit(Consumer<Duration> write) {
    afterCommit(new Object(), write, write);
  }

  private void afterCommit(Object key, Consumer<Duration> write, Consumer<Duration> ifUnsure) {
    if (TransactionWrites.isInTransaction()) {
      TransactionWrites.changing().addLast(List.of(this, key), write, ifUnsure);
    } else {
      now(write);
    }
  }

  private void nowAndAfterCommit(Consumer<Duration> write) {
    if (TransactionWrites.isInTransaction()) {
      TransactionWrites.changing().add(write);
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
  private boolean scan(String prefix, Duration timeout) {
    try {
      return guard.invalidatePrefix(prefix, timeout);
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
