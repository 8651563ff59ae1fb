package io.cacheguard.internal.read;

import io.cacheguard.DeadlineException;
import io.cacheguard.Found;
import java.util.Collections;
import java.util.Map;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.Function;

/**
 * The future of a read. Cancelling it ends the read.
 *
 * <p>It never completes in a client's I/O thread, since its stages may block. A hit is decoded by a
 * worker, or by a thread that already waits for it, which saves a change of thread.
 */
public final class AsyncRead<T, R> extends CompletableFuture<R> {
  private final Request<T> request;
  private final Function<Map<String, T>, R> view;
  private final Executor callerContext;

  /** Whether some thread has taken on what follows the look-up. */
  private final AtomicBoolean taken = new AtomicBoolean();

  private LookUp lookUp;
  private volatile Future<?> timer;

  private AsyncRead(Request<T> request, Function<Map<String, T>, R> view) {
    this.request = request;
    this.view = view;
    callerContext = request.engine.background.captureContext();
  }

  /** Starts a read whose result is that view of its keys' values. */
  public static <T, R> CompletableFuture<R> start(
      Request<T> request, Function<Map<String, T>, R> view) {
    var read = new AsyncRead<>(request, view);
    if (request.isPage || request.outer != null || request.skipsLookUp()) {
      read.taken.set(true);
      read.startReader(null);
    } else {
      read.lookUp = new LookUp(request, request.keys.get(0), false);
      read.timer = request.engine.loop.after(request.patience(), read::leaveToWorker);
      read.lookUp.reply.whenComplete((reply, error) -> read.leaveToWorker());
    }
    return read;
  }

  @Override
  public R join() {
    help();
    return super.join();
  }

  @Override
  public R get() throws InterruptedException, ExecutionException {
    help();
    return super.get();
  }

  private void help() {
    if (taken.compareAndSet(false, true)) {
      lookUp.awaitBriefly();
      afterLookUp();
    }
  }

  /** A thread that begins to wait before the worker has started still comes first. */
  private void leaveToWorker() {
    if (!taken.get()) {
      request.engine.background.execute(
          () -> {
            if (taken.compareAndSet(false, true)) {
              afterLookUp();
            }
          });
    }
  }

  private void afterLookUp() {
    if (timer != null) {
      timer.cancel(false);
    }
    try {
      Found<T> hit = lookUp.hit(request.codec);
      if (hit == null) {
        startReader(lookUp);
      } else {
        complete(view.apply(Collections.singletonMap(request.keys.get(0), hit.value())));
      }
    } catch (RuntimeException | Error error) {
      completeExceptionally(error);
    }
  }

  private void startReader(LookUp sent) {
    var reader = new Reader<>(request, callerContext);
    Future<?> deadline =
        request.engine.loop.after(request.timeLeft(), () -> reader.abort(new DeadlineException()));
    reader.result.whenComplete(
        (values, error) -> {
          deadline.cancel(false);
          finish(values, error);
        });
    // Also when the caller completes it, as orTimeout does.
    whenComplete(
        (value, error) -> {
          if (!reader.result.isDone()) {
            reader.markCancelled();
            reader.abort(new CancellationException());
          }
        });
    reader.begin(sent);
    reader.mailbox.leave();
  }

  /**
   * Completes it so that its stages can go on with the loader that made this read, or after a
   * failure can run the query themselves.
   */
  private void finish(Map<String, T> values, Throwable error) {
    Runnable completion =
        error == null ? () -> complete(view.apply(values)) : () -> completeExceptionally(error);
    try {
      if (request.outer != null || error != null) {
        callerContext.execute(() -> LoadScope.run(request.outer, completion));
      }
    } finally {
      // It does nothing if the future is complete by now.
      LoadScope.run(request.outer, completion);
    }
  }
}
