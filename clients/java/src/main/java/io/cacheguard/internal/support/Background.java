package io.cacheguard.internal.support;

import static java.util.concurrent.TimeUnit.SECONDS;

import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.function.Supplier;

/** Runs and keeps track of the work that no caller waits for, and reports its failures. */
public final class Background {
  /** The task that a decorated {@link Runnable} is to run in this thread. */
  private static final ThreadLocal<Runnable> DECORATED_TASK = new ThreadLocal<>();

  public final ThreadPoolExecutor ownWorkers;
  private final Settings settings;
  private final Executor workers;
  private final Set<CompletableFuture<?>> running = ConcurrentHashMap.newKeySet();

  public Background(Settings settings) {
    this.settings = settings;
    int threads = Math.max(4, Runtime.getRuntime().availableProcessors());
    ownWorkers =
        new ThreadPoolExecutor(
            threads, threads, 60, SECONDS, new LinkedBlockingQueue<>(), Loop.threads("worker"));
    ownWorkers.allowCoreThreadTimeOut(true);
    workers = settings.asyncExecutor == null ? ownWorkers : settings.asyncExecutor;
  }

  /** Runs a task where the application's code may run. */
  public void execute(Runnable task) {
    try {
      workers.execute(task);
    } catch (RejectedExecutionException refused) {
      // A dropped step would leave a future that never completes, or a token that never ends.
      task.run();
    }
  }

  /** Returns an executor that runs tasks at once, in the context that this thread has now. */
  public Executor captureContext() {
    if (settings.contextDecorator == null) {
      return Runnable::run;
    }
    Runnable decorated = settings.contextDecorator.apply(() -> DECORATED_TASK.get().run());
    return task -> {
      DECORATED_TASK.set(task);
      try {
        decorated.run();
      } finally {
        DECORATED_TASK.remove();
      }
    };
  }

  public void report(Throwable error) {
    try {
      settings.onError.accept(error);
    } catch (RuntimeException thrown) {
      Loop.LOG.log(System.Logger.Level.WARNING, "the onError handler failed", thrown);
    }
  }

  /** Reports from a thread that must not run the application's code. */
  public void reportLater(Throwable error) {
    track(CompletableFuture.runAsync(() -> report(Failures.unwrap(error)), this::execute));
  }

  /** Makes {@link #drained} wait for it. */
  public <T> CompletableFuture<T> track(CompletableFuture<T> work) {
    running.add(work);
    work.whenComplete((value, error) -> running.remove(work));
    return work;
  }

  /** Completes when the work that runs now has ended, with the reports that it makes. */
  public CompletableFuture<Void> drained() {
    Supplier<CompletableFuture<Void>> present =
        () -> Loop.all(List.copyOf(running)).exceptionally(error -> null);
    return present.get().thenCompose(ended -> present.get());
  }
}
