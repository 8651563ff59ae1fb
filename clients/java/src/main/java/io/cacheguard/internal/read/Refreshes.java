package io.cacheguard.internal.read;

import static java.util.concurrent.CompletableFuture.completedFuture;

import io.cacheguard.internal.Engine;
import io.cacheguard.internal.support.Failures;
import io.cacheguard.internal.support.Loop;
import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;

/** Runs loads in the background, a bounded number at a time. */
public final class Refreshes {
  private final Engine engine;
  private final Semaphore room;
  private final ExecutorService own;
  private final Executor executor;

  public Refreshes(Engine engine) {
    this.engine = engine;
    room = new Semaphore(engine.settings.maxRefreshes);
    Executor given = engine.settings.refreshExecutor;
    own = given == null ? Executors.newCachedThreadPool(Loop.threads("refresh")) : null;
    executor = given == null ? own : given;
  }

  /** With no room it hands the tokens back, since a queued refresh would hold its place idle. */
  <T> void start(Request<T> request, List<Grant> grants, Executor readerContext) {
    if (!room.tryAcquire()) {
      grants.forEach(engine.tokens::release);
      return;
    }
    Load<T> load = Load.withTokens(request, grants);
    engine.background.track(load.ended);
    // An executor's refusal fails this future, where runAsync would throw.
    var ran =
        completedFuture(null)
            .thenRunAsync(() -> readerContext.execute(() -> run(load)), executor)
            .whenComplete(
                (done, error) -> {
                  room.release();
                  load.abandonUnlessStarted();
                  if (error != null) {
                    engine.background.report(Failures.unwrap(error));
                  }
                });
    engine.background.track(ran);
  }

  public void close() {
    if (own != null) {
      own.shutdownNow();
    }
  }

  /**
   * It waits for an asynchronous loader too, so that a wrapper's clean-up comes after the query.
   */
  private void run(Load<?> load) {
    try {
      load.start().handle((rows, error) -> null).get();
    } catch (InterruptedException | ExecutionException stopped) {
      load.cancel();
      Thread.currentThread().interrupt();
    }
    load.finish();
    load.reportFailures();
  }
}
