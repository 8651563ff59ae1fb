package io.cacheguard.internal.read;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheguard.internal.Engine;
import io.cacheguard.internal.outage.Breakers;
import io.cacheguard.internal.protocol.Command;
import io.cacheguard.internal.protocol.Reply;
import io.cacheguard.internal.support.Failures;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;

/** Stores rows that were loaded with no token, by taking one afterwards. */
public final class LateFills {
  private final Engine engine;

  /** The last offer of each key that has one under way. */
  private final Map<String, CompletableFuture<?>> offers = new ConcurrentHashMap<>();

  public LateFills(Engine engine) {
    this.engine = engine;
  }

  /**
   * Stores the row, unless the key has a fresh value or has changed. It overtakes a load under way,
   * which may be waiting for a database connection that this row's reader holds.
   *
   * <p>Readers that stop waiting together also offer together. They take turns, or each would
   * delete the lease or the value of the one before, and the key would stay cold.
   */
  public CompletableFuture<?> offer(Request<?> request, Fill fill) {
    var ended = new CompletableFuture<Void>();
    CompletableFuture<?> earlier = offers.put(fill.key(), ended);
    return (earlier == null ? completedFuture(null) : earlier)
        .thenCompose(turn -> tryOnce(request, fill))
        .thenCompose(isBusy -> isBusy ? overtake(request, fill) : completedFuture(false))
        .exceptionallyCompose(
            error ->
                Failures.unwrap(error) == Breakers.OPEN
                    ? completedFuture(false)
                    : failedFuture(error))
        .whenComplete(
            (isBusy, error) -> {
              offers.remove(fill.key(), ended);
              ended.complete(null);
            });
  }

  /**
   * Outside {@code PLAIN} a plain {@code DEL} is no change, so it outdates no other reader's row.
   * The request travels with it, so that no other reader comes between them.
   */
  private CompletableFuture<Boolean> overtake(Request<?> request, Fill fill) {
    byte[] name = engine.key(fill.key());
    return engine
        .router
        .send(new Command("DEL", name), Tokens.END_WAIT)
        .whenComplete((reply, error) -> engine.local.drop(name))
        .thenCombine(tryOnce(request, fill), (deleted, isBusy) -> isBusy);
  }

  /** Gives whether another load stands in the way. */
  private CompletableFuture<Boolean> tryOnce(Request<?> request, Fill fill) {
    Request.Question question = request.ask(fill.key());
    engine.loop.expire(question.sent(), Tokens.END_WAIT);
    return question
        .reply()
        .thenCompose(
            reply ->
                reply.hasToken()
                    ? engine
                        .tokens
                        .fill(new Grant(fill.key(), reply, question.ticket()), fill, false)
                        .thenApply(stored -> false)
                    : completedFuture(reply.status() == Reply.Status.BUSY))
        .whenComplete((isBusy, error) -> engine.inboxes.forget(question.ticket()));
  }
}
