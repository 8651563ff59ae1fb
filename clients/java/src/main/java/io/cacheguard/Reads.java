package io.cacheguard;

import io.cacheguard.Stats.Counter;
import java.util.Map;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.function.Function;

/** The two ways to run a read: in the caller's thread, or behind a future. */
final class Reads {
  private Reads() {}

  /** Reads one key in this thread. A hit that comes quickly needs no {@link Read}. */
  static <T> T blockingOne(Request<T> request) {
    String key = request.keys.get(0);
    LookUp lookUp = null;
    if (request.outer == null && !Thread.currentThread().isInterrupted()) {
      request.engine.checkOpen();
      lookUp = new LookUp(request, key, true);
      Reply fresh = lookUp.awaitFresh();
      try {
        if (fresh != null) {
          T value = request.decode(key, fresh.value());
          request.engine.count(fresh.value() == null ? Counter.NULLS : Counter.HITS);
          return value;
        }
      } catch (CodecException undecodable) {
        // The codec may have changed those bytes, so the read starts again and deals with new ones.
        lookUp = null;
      }
    }
    return blocking(request, lookUp).get(key);
  }

  /** Reads in this thread, where the loader runs too. */
  static <T> Map<String, T> blocking(Request<T> request) {
    return blocking(request, null);
  }

  private static <T> Map<String, T> blocking(Request<T> request, LookUp sent) {
    var read = new Read<>(request, true);
    try {
      read.begin(sent);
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
    read.begin(null);
    read.mailbox.leave();
    return future;
  }
}
