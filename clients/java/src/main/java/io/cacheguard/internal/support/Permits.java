package io.cacheguard.internal.support;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.LinkedHashSet;
import java.util.Set;
import java.util.concurrent.CompletableFuture;

/**
 * A semaphore that blocks no thread and serves in order. Its permits have numbers from 0, and the
 * last one that came back goes out first.
 */
public final class Permits {
  private final Set<CompletableFuture<Integer>> queue = new LinkedHashSet<>();
  private final Deque<Integer> returned = new ArrayDeque<>(1);
  private final int count;
  private int made;

  public Permits(int count) {
    this.count = count;
  }

  /** The future leaves the queue if it fails. Otherwise pass it to {@link #release} once. */
  public synchronized CompletableFuture<Integer> acquire() {
    if (!returned.isEmpty() || made < count) {
      return CompletableFuture.completedFuture(returned.isEmpty() ? made++ : returned.pop());
    }
    var permit = new CompletableFuture<Integer>();
    queue.add(permit);
    permit.whenComplete((granted, cancelled) -> leave(permit));
    return permit;
  }

  /** Gives the permit back, or leaves the queue if it has not been granted. */
  public void release(CompletableFuture<Integer> permit) {
    permit.cancel(false);
    permit.thenAccept(this::passOn);
  }

  private void passOn(int number) {
    CompletableFuture<Integer> next;
    do {
      synchronized (this) {
        if (queue.isEmpty()) {
          returned.push(number);
          return;
        }
        next = queue.iterator().next();
        queue.remove(next);
      }
    } while (!next.complete(number));
  }

  private synchronized void leave(CompletableFuture<Integer> permit) {
    queue.remove(permit);
  }
}
