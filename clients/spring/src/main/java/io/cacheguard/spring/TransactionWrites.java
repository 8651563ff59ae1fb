package io.cacheguard.spring;

import io.cacheguard.LoadContext;
import java.time.Duration;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;
import org.springframework.core.Ordered;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;

/** The writes to the cache that wait for one transaction's commit. It belongs to that thread. */
final class TransactionWrites implements TransactionSynchronization {
  /** For the rest of a commit's writes once Redis has failed one: they go to the retry queue. */
  private static final Duration NO_WAIT = Duration.ofMillis(1);

  private static final Consumer<Duration> NOTHING = limit -> {};

  /** Hides what the running methods will put or evict. Their transaction may begin inside them. */
  private static final ThreadLocal<Consumer<TransactionWrites>> UPCOMING = new ThreadLocal<>();

  /**
   * Each takes the longest time that it may wait, or null for the usual one.
   *
   * @param ifUnsure what to do if the change may or may not be in the database
   */
  private record Write(
      Consumer<Duration> ifCommitted,
      Consumer<Duration> ifUnsure,
      Consumer<Duration> ifRolledBack) {}

  /** No row that the transaction can see is older than this, by {@link System#nanoTime}. */
  final long viewBegan;

  private final Map<CacheWrites, PendingKeys> pending = new HashMap<>(2);

  /** In order, each under its key if a later put of that key replaces it. */
  private final Map<Object, Write> writes = new LinkedHashMap<>();

  private volatile boolean hasChanged;
  private volatile boolean completed;

  private TransactionWrites(long viewBegan) {
    this.viewBegan = viewBegan;
  }

  static boolean isInTransaction() {
    return TransactionSynchronizationManager.isSynchronizationActive()
        && TransactionSynchronizationManager.isActualTransactionActive();
  }

  /** Whether this thread is in a transaction that may see rows which are not committed. */
  static boolean mayHaveWritten() {
    return isInTransaction()
        && (!TransactionSynchronizationManager.isCurrentTransactionReadOnly() || open().hasChanged);
  }

  /** Runs a method that changes cached data. Its evictions come only when it has ended. */
  static <T> T runWriter(Consumer<TransactionWrites> hideItsKeys, Supplier<T> method) {
    if (isInTransaction()) {
      changing();
    }
    Consumer<TransactionWrites> outer = UPCOMING.get();
    UPCOMING.set(outer == null ? hideItsKeys : outer.andThen(hideItsKeys));
    try {
      return method.get();
    } finally {
      UPCOMING.set(outer);
    }
  }

  /** Returns those of this thread's transaction, which changes cached data. */
  static TransactionWrites changing() {
    TransactionWrites writes = open();
    writes.hasChanged = true;
    return writes;
  }

  /** Returns those of this thread's transaction, even if it began unseen. */
  static TransactionWrites open() {
    TransactionWrites writes = bound();
    return writes == null ? begin(DatabaseUse.lastSeenIdle()) : writes;
  }

  /** Returns how this thread's transaction sees a guard's keys now. */
  static PendingKeys forReading(CacheWrites guard) {
    TransactionWrites writes = open();
    Consumer<TransactionWrites> upcoming = UPCOMING.get();
    if (upcoming != null) {
      // A key's expression may itself call a cached method.
      UPCOMING.remove();
      try {
        upcoming.accept(writes);
      } finally {
        UPCOMING.set(upcoming);
      }
    }
    return writes.keysOf(guard);
  }

  static TransactionWrites begin(long viewBegan) {
    var writes = new TransactionWrites(viewBegan);
    TransactionSynchronizationManager.registerSynchronization(writes);
    writes.bind();
    return writes;
  }

  private static TransactionWrites bound() {
    var writes =
        (TransactionWrites) TransactionSynchronizationManager.getResource(TransactionWrites.class);
    // JTA may complete a transaction in another thread, which cannot unbind it.
    return writes == null || writes.completed ? null : writes;
  }

  PendingKeys keysOf(CacheWrites guard) {
    return pending.computeIfAbsent(guard, PendingKeys::new);
  }

  void add(Consumer<Duration> write) {
    writes.put(new Object(), new Write(write, write, NOTHING));
  }

  /** Only a key's last write is sent, or its age would take the one before for another's change. */
  void addLast(Object key, Consumer<Duration> ifCommitted, Consumer<Duration> ifUnsure) {
    writes.remove(key);
    writes.put(key, new Write(ifCommitted, ifUnsure, NOTHING));
  }

  void addUndo(Consumer<Duration> unlessCommitted) {
    writes.put(new Object(), new Write(NOTHING, unlessCommitted, unlessCommitted));
  }

  /** First, so that a listener that announces the change finds the cache up to date. */
  @Override
  public int getOrder() {
    return Ordered.HIGHEST_PRECEDENCE;
  }

  @Override
  public void suspend() {
    unbind();
    DatabaseUse.countSuspended(1);
    pending.values().forEach(keys -> keys.reads.giveUpLeases());
  }

  @Override
  public void resume() {
    bind();
    DatabaseUse.countSuspended(-1);
  }

  @Override
  public void savepointRollback(Object savepoint) {
    writes.replaceAll(
        (key, write) -> new Write(write.ifUnsure(), write.ifUnsure(), write.ifRolledBack()));
    pending.values().forEach(PendingKeys::rollBackToSavepoint);
  }

  @Override
  public void afterCommit() {
    send(Write::ifCommitted);
  }

  /** Other callbacks may have added writes since {@link #afterCommit}. */
  @Override
  public void afterCompletion(int status) {
    if (bound() == this) {
      unbind();
      DatabaseUse.noteIdle();
    }
    completed = true;
    if (status == STATUS_COMMITTED) {
      send(Write::ifCommitted);
      pending.values().forEach(PendingKeys::storeLoads);
      return;
    }
    pending.values().forEach(keys -> keys.reads.forgetLoads());
    if (hasChanged) {
      // A cached method around the transaction may return rows that are now undone.
      LoadContext.current().ifPresent(LoadContext::skipStore);
    }
    send(status == STATUS_ROLLED_BACK ? Write::ifRolledBack : Write::ifUnsure);
  }

  private void bind() {
    unbind();
    TransactionSynchronizationManager.bindResource(TransactionWrites.class, this);
  }

  private static void unbind() {
    TransactionSynchronizationManager.unbindResourceIfPossible(TransactionWrites.class);
  }

  /** It throws nothing: the caller would think that its transaction had failed. */
  private void send(Function<Write, Consumer<Duration>> choice) {
    List<Write> due = List.copyOf(writes.values());
    writes.clear();
    Duration limit = null;
    for (Write write : due) {
      try {
        choice.apply(write).accept(limit);
      } catch (RuntimeException error) {
        if (!CacheWrites.isOutage(error)) {
          GuardedCaches.LOG.error("A write to the cache failed after the commit", error);
        } else if (limit == null) {
          CacheWrites.logOutage(error);
          limit = NO_WAIT;
        }
      }
    }
  }
}
