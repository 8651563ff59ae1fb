package io.cacheguard.internal.support;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.cacheguard.DeadlineException;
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
public final class Loop implements Executor {
  public static final System.Logger LOG = System.getLogger("io.cacheguard");

  private final ScheduledThreadPoolExecutor thread =
      new ScheduledThreadPoolExecutor(1, threads("loop"), new ThreadPoolExecutor.DiscardPolicy());

  public Loop() {
    thread.setRemoveOnCancelPolicy(true);
  }

  /** Makes daemon threads that do not keep the thread-locals of the request that starts them. */
  public static ThreadFactory threads(String job) {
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

  public Future<?> after(Duration delay, Runnable task) {
    return thread.schedule(task, delay.toNanos(), NANOSECONDS);
  }

  public void every(Duration period, Runnable task) {
    every(period, period, task);
  }

  public Future<?> every(Duration first, Duration period, Runnable task) {
    Runnable guarded =
        () -> {
          try {
            task.run();
          } catch (RuntimeException error) {
            // The executor would end the probes or the retries for good, and tell nobody.
            LOG.log(System.Logger.Level.WARNING, "a periodic task failed", error);
          }
        };
    return thread.scheduleWithFixedDelay(guarded, first.toNanos(), period.toNanos(), NANOSECONDS);
  }

  public CompletableFuture<Void> sleep(Duration time) {
    var over = new CompletableFuture<Void>();
    after(time, () -> over.complete(null));
    return over;
  }

  /** Fails a future with {@link DeadlineException} if it takes too long. */
  public <T> CompletableFuture<T> expire(CompletableFuture<T> future, Duration limit) {
    if (!future.isDone()) {
      Future<?> timer = after(limit, () -> future.completeExceptionally(new DeadlineException()));
      future.whenComplete((value, error) -> timer.cancel(false));
    }
    return future;
  }

  /** The same for a copy, which leaves the given one as it is. */
  public <T> CompletableFuture<T> limit(CompletableFuture<T> future, Duration limit) {
    return expire(future.copy(), limit);
  }

  /** Returns a future that completes when the given one ends in any way, or after the limit. */
  public CompletableFuture<Void> settled(CompletableFuture<?> future, Duration limit) {
    return limit(future, limit).handle((value, error) -> null);
  }

  public static CompletableFuture<Void> all(Collection<? extends CompletableFuture<?>> futures) {
    return CompletableFuture.allOf(futures.toArray(CompletableFuture<?>[]::new));
  }

  /** Returns null unless the future has a value by now. */
  public static <T> T valueOf(CompletableFuture<T> future) {
    return future.isDone() && !future.isCompletedExceptionally() ? future.join() : null;
  }

  public void close() {
    thread.shutdownNow();
  }
}
