package io.cacheguard.internal.support;

import static java.util.concurrent.CompletableFuture.completedFuture;

import java.util.LinkedHashSet;
import java.util.Set;
import java.util.concurrent.CompletableFuture;

/** A semaphore that blocks no thread and serves in order. */
public final class Permits {
  private final Set<CompletableFuture<Void>> queue = new LinkedHashSet<>();
  private int free;

  public Permits(int count) {
    free = count;
  }

  /** To leave the queue, cancel the future. If it is too late for that, release the permit. */
  public synchronized CompletableFuture<Void> acquire() {
    if (free > 0) {
      free--;
      return completedFuture(null);
    }
    var permit = new CompletableFuture<Void>();
    queue.add(permit);
    permit.whenComplete((granted, cancelled) -> leave(permit));
    return permit;
  }

  public void release() {
    CompletableFuture<Void> next;
    do {
      synchronized (this) {
        if (queue.isEmpty()) {
          free++;
          return;
        }
        next = queue.iterator().next();
        queue.remove(next);
      }
    } while (!next.complete(null));
  }

  /** Leaves the queue, or releases the permit if it has been granted. Call it once. */
  public void abandon(CompletableFuture<Void> permit) {
    if (!permit.cancel(false)) {
      release();
    }
  }

  private synchronized void leave(CompletableFuture<Void> permit) {
    queue.remove(permit);
  }
}
