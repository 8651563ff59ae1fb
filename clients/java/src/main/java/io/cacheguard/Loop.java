package io.cacheguard;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import java.time.Duration;
import java.util.Collection;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.atomic.AtomicInteger;

/**
 * The guard's one thread for timers and shared queues. It runs no code of the application's, and
 * never blocks. Once it is closed it drops what it is given.
 */
final class Loop implements Executor {
  private final ScheduledThreadPoolExecutor thread =
      new ScheduledThreadPoolExecutor(1, threads("loop"), new ThreadPoolExecutor.DiscardPolicy());

  Loop() {
    thread.setRemoveOnCancelPolicy(true);
  }

  /** Makes daemon threads that do not keep the thread-locals of the request that starts them. */
  static ThreadFactory threads(String job) {
    var count = new AtomicInteger();
    return task -> {
      var thread =
          new Thread(null, task, "cacheguard-" + job + "-" + count.incrementAndGet(), 0, false);
      thread.setDaemon(true);
      return thread;
    };
  }

  @Override
  public void execute(Runnable task) {
    thread.execute(task);
  }

  Future<?> after(Duration delay, Runnable task) {
    return thread.schedule(task, delay.toNanos(), NANOSECONDS);
  }

  Future<?> every(Duration first, Duration period, Runnable task) {
    Runnable guarded =
        () -> {
          try {
            task.run();
          } catch (RuntimeException error) {
            // The executor would end the heartbeats or the retries for good, and tell nobody.
            Engine.LOG.log(System.Logger.Level.WARNING, "a periodic task failed", error);
          }
        };
    return thread.scheduleWithFixedDelay(guarded, first.toNanos(), period.toNanos(), NANOSECONDS);
  }

  CompletableFuture<Void> sleep(Duration time) {
    var over = new CompletableFuture<Void>();
    after(time, () -> over.complete(null));
    return over;
  }

  /** Returns a copy of a future that fails with {@link DeadlineException} if it takes too long. */
  <T> CompletableFuture<T> limit(CompletableFuture<T> future, Duration limit) {
    CompletableFuture<T> copy = future.copy();
    if (!copy.isDone()) {
      Future<?> timer = after(limit, () -> copy.completeExceptionally(new DeadlineException()));
      copy.whenComplete((value, error) -> timer.cancel(false));
    }
    return copy;
  }

  /** Returns a future that completes when the given one ends in any way, or after the limit. */
  CompletableFuture<Void> settled(CompletableFuture<?> future, Duration limit) {
    return limit(future, limit).handle((value, error) -> null);
  }

  static CompletableFuture<Void> all(Collection<? extends CompletableFuture<?>> futures) {
    return CompletableFuture.allOf(futures.toArray(CompletableFuture<?>[]::new));
  }

  void close() {
    thread.shutdownNow();
  }
}
