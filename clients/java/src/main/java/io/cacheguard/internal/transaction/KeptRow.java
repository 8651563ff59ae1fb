package io.cacheguard.internal.transaction;

import static java.util.concurrent.CompletableFuture.completedFuture;

import io.cacheguard.internal.Engine;
import io.cacheguard.internal.read.Fill;
import io.cacheguard.internal.read.Grant;
import io.cacheguard.internal.read.Request;
import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;

/**
 * A row that a transaction has loaded, from the end of its load to the end of the transaction.
 *
 * <p>It keeps the load's lease, so that other readers get the row at the commit. If that is long in
 * coming it gives way, and keeps only a token whose lease has passed on. That makes no reader wait,
 * but any change voids it: also a plain {@code DEL}, which no age shows.
 */
public final class KeptRow {
  public final Fill fill;

  /** The step of its transaction's reads at which its load began. */
  public final long step;

  private final Request<?> request;
  private final Engine engine;

  /** What will store the row. It gives null if a token must be asked for after the commit. */
  private CompletableFuture<Grant> token = completedFuture(null);

  /** Null unless it has the lease. */
  private Grant lease;

  private Future<?> timer;

  /** Set if the key has changed since the load, so that no token may store the row. */
  private volatile boolean isVoid;

  public KeptRow(Request<?> request, Fill fill, long step) {
    this.request = request;
    this.fill = fill;
    this.step = step;
    engine = request.engine;
  }

  public synchronized void keepLease(Grant grant, Duration limit) {
    lease = grant;
    token = completedFuture(grant);
    timer = engine.loop.after(limit, this::giveWay);
  }

  public synchronized void takeTokenWithoutLease() {
    token = askAndCancel();
  }

  /** Returns the lease's token, or null if it has no lease. */
  public synchronized byte[] leaseToken() {
    return lease == null ? null : lease.token();
  }

  /** Lets another reader load the key. */
  public synchronized void giveWay() {
    Grant grant = stopKeeping();
    if (grant != null && !request.hasWaited) {
      engine.inboxes.cancel(grant.ticket());
    } else if (grant != null) {
      token =
          end(grant)
              .thenCompose(
                  reply -> {
                    isVoid = !Objects.equals(reply, 1L);
                    return isVoid ? completedFuture(null) : askAndCancel();
                  })
              .exceptionally(unanswered -> null);
    }
  }

  public synchronized CompletableFuture<?> store() {
    stopKeeping();
    return token.thenCompose(
        grant -> {
          if (grant != null) {
            return engine.tokens.fill(grant, fill, false).thenRun(() -> {});
          }
          return isVoid
              ? completedFuture(null)
              : engine.lateFills.offer(request, fill).thenRun(() -> {});
        });
  }

  public synchronized CompletableFuture<?> discard() {
    Grant held = stopKeeping();
    return held != null
        ? end(held)
        : engine.background.track(
            token.thenCompose(
                grant -> grant == null ? completedFuture(null) : engine.tokens.release(grant)));
  }

  /**
   * The next reader may be one that can store its row at once. But if this one had to wait too, the
   * key's readers are probably all long transactions, which must not wait for each other in turn.
   */
  private CompletableFuture<Object> end(Grant grant) {
    return engine.tokens.end(grant, request.hasWaited ? "CG.PASS" : "CG.RELEASE");
  }

  /** Returns the lease that it had, or null. */
  private Grant stopKeeping() {
    Grant held = lease;
    if (held != null) {
      timer.cancel(false);
      lease = null;
    }
    return held;
  }

  /** The two commands travel together, so no other reader meets the lease. */
  private CompletableFuture<Grant> askAndCancel() {
    Request.Question question = request.askLate(fill.key());
    engine.inboxes.cancel(question.ticket());
    return question
        .reply()
        .handle(
            (reply, unanswered) ->
                reply != null && reply.hasToken()
                    ? new Grant(fill.key(), reply, question.ticket())
                    : null);
  }
}
