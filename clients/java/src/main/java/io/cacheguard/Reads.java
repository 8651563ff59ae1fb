package io.cacheguard;

import java.util.Map;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.function.Function;

/** The two ways to run a read: in the caller's thread, or behind a future. */
final class Reads {
  private Reads() {}

  /** Reads in this thread, where the loader runs too. */
  static <T> Map<String, T> blocking(Request<T> request) {
    var read = new Read<>(request, true);
    try {
      read.begin();
      while (!read.result.isDone()) {
        long nanos = read.patience().toNanos();
        if (!read.mailbox.runNext(nanos)) {
          read.stop(new DeadlineException());
        }
      }
    } catch (InterruptedException interrupted) {
      read.markCancelled();
      read.stop(new CallInterruptedException(interrupted));
      Thread.currentThread().interrupt();
    } finally {
      read.mailbox.leave();
    }
    Throwable error = read.result.handle((page, failure) -> failure).join();
    if (error == null) {
      return read.result.join();
    }
    if (error instanceof LoaderException && error.getCause() instanceof InterruptedException) {
      Thread.currentThread().interrupt();
      throw new CallInterruptedException(error.getCause());
    }
    throw Failures.unchecked(error);
  }

  /** Starts a read whose future can be cancelled, and completes in the context of its caller. */
  static <T, R> CompletableFuture<R> async(Request<T> request, Function<Map<String, T>, R> view) {
    var read = new Read<>(request, false);
    var future = new CompletableFuture<R>();
    Future<?> deadline =
        request.engine.loop.after(request.timeLeft(), () -> read.abort(new DeadlineException()));
    read.result.whenComplete(
        (page, error) -> {
          deadline.cancel(false);
          read.inCallerContext(
              () -> {
                if (error == null) {
                  future.complete(view.apply(page));
                } else {
                  future.completeExceptionally(error);
                }
              });
        });
    // Also when the caller completes it, as orTimeout does.
    future.whenComplete(
        (value, error) -> {
          if (!read.result.isDone()) {
            read.markCancelled();
            read.abort(new CancellationException());
          }
        });
    read.mailbox.execute(read::begin);
    return future;
  }
}
