package io.cacheguard.spring;

import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheguard.LoadContext;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.function.Supplier;
import org.springframework.core.task.TaskDecorator;

/**
 * Stands in for the caller of a method that returns a future, who has gone by the time of a miss.
 * Only a thread that the caller itself makes gets its inheritable thread-locals. So it makes one
 * while it would be waiting for Redis, and that is started only if the method has to run.
 */
final class CallerThread {
  private final Thread caller = Thread.currentThread();
  private final CompletableFuture<Thread> made = new CompletableFuture<>();
  private Runnable task;
  private final TaskDecorator decorator;

  CallerThread(TaskDecorator decorator) {
    this.decorator = decorator;
  }

  /** The caller must do this before it leaves, unless the method will not be called. */
  void make() {
    if (!made.isDone()) {
      made.completeAsync(
          () -> new Thread(() -> task.run(), "cacheguard-spring-load"), Runnable::run);
    }
  }

  /**
   * Calls the method there, once, with this thread's load and what the decorator carries. It waits
   * until the method has returned, so that methods which block cannot use up the machine's threads.
   */
  <T> CompletableFuture<T> call(Supplier<CompletableFuture<T>> method) {
    Executor here = Runnable::run;
    Executor inThisLoad = LoadContext.current().map(load -> load.wrap(here)).orElse(here);
    var returned = new CompletableFuture<CompletableFuture<T>>();
    try {
      Runnable decorated =
          decorator.decorate(() -> inThisLoad.execute(() -> returned.complete(method.get())));
      task =
          () -> {
            try {
              decorated.run();
            } catch (RuntimeException | Error error) {
              returned.complete(failedFuture(error));
            } finally {
              if (!returned.isDone()) {
                returned.complete(
                    failedFuture(new IllegalStateException("the TaskDecorator ran no task")));
              }
            }
          };
      if (Thread.currentThread() == caller) {
        make();
      }
      Thread thread = made.join();
      thread.setDaemon(true);
      thread.start();
    } catch (RuntimeException | OutOfMemoryError notStarted) {
      return failedFuture(notStarted);
    }
    return returned.join();
  }
}
