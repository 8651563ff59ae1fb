package io.cacheguard;

import static java.util.concurrent.CompletableFuture.completedFuture;

import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;

/**
 * A row that a transaction has loaded, from the end of its load to the end of the transaction.
 *
 * <p>It keeps the load's lease, so that other readers get the row at the commit. If that is long in
 * coming it gives way, and keeps only a token whose lease has lapsed. That makes no reader wait,
 * but any change voids it: also a plain {@code DEL}, which no age shows.
 */
final class KeptRow {
  /**
   * What will store the row.
   *
   * @param grant null if a token must be asked for after the commit
   */
  private record Token(Grant grant, long arrived, boolean isVoid) {
    static final Token NONE = new Token(null, 0, false);
    static final Token VOID = new Token(null, 0, true);
  }

  final Fill fill;

  /** The step of its transaction's reads at which its load began. */
  final long step;

  private final Request<?> request;
  private final Engine engine;
  private CompletableFuture<Token> token;

  /** Null unless it has the lease. */
  private Leases leases;

  private Future<?> timer;

  KeptRow(Request<?> request, Fill fill, long step) {
    this.request = request;
    this.fill = fill;
    this.step = step;
    engine = request.engine;
    token = completedFuture(Token.NONE);
  }

  synchronized void keepLease(Leases held, long arrived, Duration limit) {
    leases = held;
    token = completedFuture(new Token(held.grantOf(fill.key()), arrived, false));
    timer = engine.loop.after(limit, this::giveWay);
  }

  synchronized void takeLapsedToken() {
    token = askForLapsedToken();
  }

  /** Returns the lease's token, or null if it has no lease. */
  synchronized byte[] leaseToken() {
    return leases == null ? null : leases.grantOf(fill.key()).token();
  }

  /** Lets another reader load the key. */
  synchronized void giveWay() {
    if (leases == null) {
      return;
    }
    // Even a lapsed token would keep its place.
    boolean needsPlace = Grant.isUnderCeiling(leaseToken());
    token =
        endLease()
            .thenCompose(
                reply ->
                    !Objects.equals(reply, 1L)
                        ? completedFuture(Token.VOID)
                        : needsPlace ? completedFuture(Token.NONE) : askForLapsedToken())
            .exceptionally(unanswered -> Token.NONE);
  }

  synchronized CompletableFuture<?> store() {
    stopKeeping();
    return token.thenCompose(
        own -> {
          if (own.grant() != null) {
            return LateFills.send(engine, fill, own.grant(), own.arrived());
          }
          return own.isVoid()
              ? completedFuture(null)
              : LateFills.offer(engine, fill, request.get(fill.key(), null)).thenRun(() -> {});
        });
  }

  synchronized CompletableFuture<?> discard() {
    return leases != null
        ? endLease()
        : engine.track(
            token.thenCompose(
                own -> own.grant() == null ? completedFuture(null) : engine.release(own.grant())));
  }

  /**
   * The next reader may be one that can store its row at once. But if this one had to wait too, the
   * key's readers are probably all long transactions, which must not wait for each other in turn.
   */
  private CompletableFuture<Object> endLease() {
    Grant grant = leases.grantOf(fill.key());
    Command command = leases.command(request.hasWaited ? "CG.PASS" : "CG.RELEASE", grant);
    stopKeeping();
    return engine.endToken(grant, command);
  }

  private void stopKeeping() {
    if (leases != null) {
      leases.stopRenewing();
      timer.cancel(false);
      leases = null;
    }
  }

  private CompletableFuture<Token> askForLapsedToken() {
    String key = fill.key();
    return request
        .ask(key, request.getLapsing(key))
        .handle(
            (reply, unanswered) -> {
              if (reply == null || !reply.hasToken()) {
                return Token.NONE;
              }
              var grant = new Grant(key, reply);
              if (Grant.isUnderCeiling(grant.token())) {
                engine.release(grant);
                return Token.NONE;
              }
              return new Token(grant, System.nanoTime(), false);
            });
  }
}
