package io.cacheguard.spring;

import io.cacheguard.LoadContext;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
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

  /** Set while a method that puts or evicts runs. Its transaction may begin inside it. */
  private static final ThreadLocal<Boolean> IN_WRITER = new ThreadLocal<>();

  /**
   * Each takes the longest time that it may wait, or null for the usual one.
   *
   * @param ifUnsure what to do if the change may or may not be in the database
   */
  private record Write(
      Consumer<Duration> ifCommitted,
      Consumer<Duration> ifUnsure,
      Consumer<Duration> ifRolledBack) {}

  final PendingKeys keys = new PendingKeys();
  private final List<Write> writes = new ArrayList<>();
  private volatile boolean hasChanged;
  private volatile boolean completed;

  private TransactionWrites() {}

  static boolean isInTransaction() {
    return TransactionSynchronizationManager.isSynchronizationActive()
        && TransactionSynchronizationManager.isActualTransactionActive();
  }

  /**
   * Whether this thread's transaction has changed cached data. The cache then lacks its changes,
   * and must not be given them.
   */
  static boolean hidesCache() {
    if (!isInTransaction()) {
      return false;
    }
    TransactionWrites writes = bound();
    return IN_WRITER.get() != null || (writes != null && writes.hasChanged);
  }

  /** Runs a method that changes cached data. Its eviction comes only when it has ended. */
  static <T> T runWriter(Supplier<T> method) {
    if (isInTransaction()) {
      current();
    }
    if (IN_WRITER.get() != null) {
      return method.get();
    }
    IN_WRITER.set(true);
    try {
      return method.get();
    } finally {
      IN_WRITER.remove();
    }
  }

  /** Returns those of this thread's transaction, which from now on hides the cache. */
  static TransactionWrites current() {
    TransactionWrites writes = register();
    writes.hasChanged = true;
    return writes;
  }

  /** A fill may hold a row that the transaction has changed, and evicts only later. */
  static void undoFillIfChangesFollow(Consumer<Duration> eviction) {
    if (isInTransaction() && !TransactionSynchronizationManager.isCurrentTransactionReadOnly()) {
      TransactionWrites writes = register();
      writes.addUndo(limit -> (writes.hasChanged ? eviction : NOTHING).accept(limit));
    }
  }

  private static TransactionWrites register() {
    TransactionWrites writes = bound();
    if (writes == null) {
      writes = new TransactionWrites();
      TransactionSynchronizationManager.registerSynchronization(writes);
      writes.resume();
    }
    return writes;
  }

  private static TransactionWrites bound() {
    var writes =
        (TransactionWrites) TransactionSynchronizationManager.getResource(TransactionWrites.class);
    // JTA may complete a transaction in another thread, which cannot unbind it.
    return writes == null || writes.completed ? null : writes;
  }

  void add(Consumer<Duration> ifCommitted, Consumer<Duration> ifUnsure) {
    writes.add(new Write(ifCommitted, ifUnsure, NOTHING));
  }

  void addUndo(Consumer<Duration> unlessCommitted) {
    writes.add(new Write(NOTHING, unlessCommitted, unlessCommitted));
  }

  /** First, so that a listener that announces the change finds the cache up to date. */
  @Override
  public int getOrder() {
    return Ordered.HIGHEST_PRECEDENCE;
  }

  @Override
  public void suspend() {
    TransactionSynchronizationManager.unbindResourceIfPossible(TransactionWrites.class);
  }

  @Override
  public void resume() {
    suspend();
    TransactionSynchronizationManager.bindResource(TransactionWrites.class, this);
  }

  @Override
  public void savepointRollback(Object savepoint) {
    writes.replaceAll(write -> new Write(write.ifUnsure(), write.ifUnsure(), write.ifRolledBack()));
    keys.turnPutsIntoEvictions();
  }

  @Override
  public void afterCommit() {
    send(Write::ifCommitted);
  }

  /** Other callbacks may have added writes since {@link #afterCommit}. */
  @Override
  public void afterCompletion(int status) {
    if (bound() == this) {
      suspend();
    }
    completed = true;
    if (status == STATUS_COMMITTED) {
      send(Write::ifCommitted);
      return;
    }
    if (hasChanged) {
      // A cached method around the transaction may return rows that are now undone.
      LoadContext.current().ifPresent(LoadContext::skipStore);
    }
    send(status == STATUS_ROLLED_BACK ? Write::ifRolledBack : Write::ifUnsure);
  }

  /** It throws nothing: the caller would think that its transaction had failed. */
  private void send(Function<Write, Consumer<Duration>> choice) {
    List<Write> due = List.copyOf(writes);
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
