package io.cacheguard.spring;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import java.time.Duration;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeoutException;

/**
 * Keeps readers that hold database connections from waiting for a loader that needs one. Otherwise
 * they could hold the whole pool, and nobody would go on.
 *
 * <p>They wait only while every load in this process has its connection. A loader may also need a
 * second connection or a row's lock, which cannot be seen, so their wait is short.
 */
final class ConnectionWaits {
  /** After a wait that reached its limit, such readers do not wait for this long. */
  private static final Duration REST = Duration.ofSeconds(30);

  private final Duration limit;
  private final Set<CompletableFuture<Void>> waits = new HashSet<>();
  private int loadsWithoutConnection;
  private volatile long restsUntil = System.nanoTime();

  ConnectionWaits(Duration limit) {
    this.limit = limit;
  }

  /** Returns a future that completes when this thread must stop waiting for other readers. */
  CompletableFuture<Void> limitForThisThread() {
    return DatabaseUse.mayHoldConnection() ? limitWithConnection() : new CompletableFuture<>();
  }

  /** The same, for a reader that is known to hold a connection. */
  CompletableFuture<Void> limitWithConnection() {
    var over = new CompletableFuture<Void>();
    if (System.nanoTime() - restsUntil < 0 || !add(over)) {
      return CompletableFuture.completedFuture(null);
    }
    over.orTimeout(limit.toNanos(), NANOSECONDS)
        .whenComplete(
            (done, error) -> {
              remove(over);
              if (error instanceof TimeoutException) {
                restsUntil = System.nanoTime() + REST.toNanos();
              }
            });
    return over;
  }

  /** Returns what to run when the load has ended. */
  Runnable loadBegins(boolean needsConnection) {
    if (!needsConnection) {
      return () -> {};
    }
    count(1).forEach(wait -> wait.complete(null));
    return () -> count(-1);
  }

  private synchronized List<CompletableFuture<Void>> count(int change) {
    loadsWithoutConnection += change;
    return List.copyOf(waits);
  }

  private synchronized boolean add(CompletableFuture<Void> wait) {
    return loadsWithoutConnection == 0 && waits.add(wait);
  }

  private synchronized void remove(CompletableFuture<Void> wait) {
    waits.remove(wait);
  }
}
