package io.cacheguard.spring;

import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.springframework.transaction.reactive.TransactionContext;
import org.springframework.transaction.reactive.TransactionSynchronization;
import org.springframework.transaction.reactive.TransactionSynchronizationManager;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;
import reactor.util.context.ContextView;

/** The writes to the cache that wait for one reactive transaction's commit. */
final class ReactiveWrites implements TransactionSynchronization {
  private static final Runnable NOTHING = () -> {};

  /**
   * One put or eviction.
   *
   * @param ifUnsure what to do if the change may or may not be in the database
   */
  private record Write(Runnable ifCommitted, Runnable ifUnsure) {}

  /** In order, each under its key if a later write of that key replaces it. */
  private final Map<Object, Write> writes = new LinkedHashMap<>();

  /** The keys that it has changed, and the tags of the caches that it has cleared. */
  private final Set<String> hidden = new HashSet<>();

  private final boolean isReadOnly;
  private boolean completed;

  private ReactiveWrites(boolean isReadOnly) {
    this.isReadOnly = isReadOnly;
  }

  /** Returns those of a subscriber's transaction, or null if it is in none. */
  static ReactiveWrites of(ContextView subscriber) {
    TransactionContext context = subscriber.getOrDefault(TransactionContext.class, null);
    if (context == null) {
      return null;
    }
    // The branches of one transaction may subscribe in several threads.
    synchronized (context) {
      var open = new TransactionSynchronizationManager(context);
      if (!open.isSynchronizationActive() || !open.isActualTransactionActive()) {
        return null;
      }
      for (TransactionSynchronization each : open.getSynchronizations()) {
        if (each instanceof ReactiveWrites writes) {
          return writes;
        }
      }
      var writes = new ReactiveWrites(open.isCurrentTransactionReadOnly());
      open.registerSynchronization(writes);
      return writes;
    }
  }

  synchronized boolean mayHaveWritten() {
    return !isReadOnly || !hidden.isEmpty();
  }

  /** Whether the cached value is older than what this transaction sees. */
  synchronized boolean hides(GuardedCache cache, String redisKey) {
    return !hidden.isEmpty() && (hidden.contains(redisKey) || hidden.contains(cache.cacheTag()));
  }

  /**
   * Adds a change of one key, or with a null key of a whole cache.
   *
   * @return false if the transaction has ended, so that the caller must make the change
   */
  synchronized boolean add(GuardedCache cache, String redisKey, Runnable write, Runnable ifUnsure) {
    if (!completed) {
      hidden.add(redisKey == null ? cache.cacheTag() : redisKey);
      writes.remove(redisKey);
      writes.put(redisKey == null ? new Object() : redisKey, new Write(write, ifUnsure));
    }
    return !completed;
  }

  synchronized void addLoad(GuardedCache cache, String redisKey, Runnable put) {
    if (!hides(cache, redisKey)) {
      writes.put(redisKey, new Write(put, NOTHING));
    }
  }

  /** The transaction ends when Redis has its writes, so the next read sees them. */
  @Override
  public synchronized Mono<Void> afterCompletion(int status) {
    completed = true;
    List<Write> due = List.copyOf(writes.values());
    return due.isEmpty() || status == STATUS_ROLLED_BACK
        ? Mono.empty()
        : Mono.defer(
            // They go on if the subscriber leaves.
            () ->
                Mono.fromFuture(
                    Mono.<Void>fromRunnable(() -> send(due, status == STATUS_COMMITTED))
                        .subscribeOn(Schedulers.boundedElastic())
                        .toFuture(),
                    true));
  }

  private static void send(List<Write> due, boolean committed) {
    for (Write write : due) {
      try {
        (committed ? write.ifCommitted() : write.ifUnsure()).run();
      } catch (RuntimeException error) {
        GuardedCaches.LOG.error("A write to the cache failed after the commit", error);
      }
    }
  }
}
