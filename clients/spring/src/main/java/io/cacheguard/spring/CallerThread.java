package io.cacheguard.spring;

import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheguard.LoadContext;
import java.security.PrivilegedAction;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.function.Supplier;
import org.springframework.core.task.TaskDecorator;

/**
 * Stands in for the caller of an asynchronous method, who has gone by the time of a miss. The
 * method gets a new thread, so that it never sees what another request has left in a pooled one.
 */
final class CallerThread {
  private static final String NAME = "cacheguard-spring-load";
  private static final boolean NEW_THREAD_WALKS_THE_STACK = Runtime.version().feature() < 24;

  /** Null if the method gets no inheritable thread-locals. */
  private final Thread caller;

  private final CompletableFuture<Thread> made = new CompletableFuture<>();
  private final TaskDecorator decorator;
  private Runnable task;

  private CallerThread(Thread caller, TaskDecorator decorator) {
    this.caller = caller;
    this.decorator = decorator;
  }

  /** The method gets this thread's inheritable thread-locals. */
  static CallerThread ofCaller(TaskDecorator decorator) {
    return new CallerThread(Thread.currentThread(), decorator);
  }

  /** The method gets none: a subscriber's thread may have inherited them from any request. */
  static CallerThread ofSubscriber(TaskDecorator decorator) {
    return new CallerThread(null, decorator);
  }

  /**
   * The caller must do this before it leaves, unless the method will not be called. Java copies
   * inheritable thread-locals only into a new thread, so it makes one, which only a miss starts.
   */
  @SuppressWarnings("removal")
  void leave() {
    if (caller == null || made.isDone()) {
      return;
    }
    PrivilegedAction<Thread> make = () -> new Thread(() -> task.run(), NAME);
    try {
      // The walk is most of a thread's cost, and it stops at a privileged call.
      made.complete(
          NEW_THREAD_WALKS_THE_STACK
              ? java.security.AccessController.doPrivileged(make)
              : make.run());
    } catch (RuntimeException notCopied) {
      made.completeExceptionally(notCopied);
    }
  }

  /** Calls the method there, once, with this thread's load and what the decorator carries. */
  <T> CompletableFuture<T> call(Supplier<CompletableFuture<T>> method) {
    try {
      return prepare(method).get();
    } catch (RuntimeException notDecorated) {
      return failedFuture(notDecorated);
    }
  }

  /**
   * Returns what makes that call later, from any thread. It waits until the method has returned, so
   * that methods which block cannot use up the machine's threads.
   */
  <T> Supplier<CompletableFuture<T>> prepare(Supplier<CompletableFuture<T>> method) {
    Executor here = Runnable::run;
    Executor inThisLoad = LoadContext.current().map(load -> load.wrap(here)).orElse(here);
    var returned = new CompletableFuture<CompletableFuture<T>>();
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
    return () -> {
      try {
        start();
      } catch (RuntimeException | OutOfMemoryError notStarted) {
        return failedFuture(notStarted);
      }
      return returned.join();
    };
  }

  private void start() {
    if (Thread.currentThread() == caller) {
      leave();
    }
    Thread thread = caller == null ? new Thread(null, task, NAME, 0, false) : made.join();
    thread.setDaemon(true);
    thread.start();
  }
}
