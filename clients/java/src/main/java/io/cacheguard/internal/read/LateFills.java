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
  private enum Result {
    /** The key has a value, this row or another. */
    WARM,
    COLD,
    /** Another load stands in the way. */
    BUSY
  }

  private final Engine engine;

  /** The last offer of each key that has one under way. */
  private final Map<String, CompletableFuture<Result>> offers = new ConcurrentHashMap<>();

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
    var ended = new CompletableFuture<Result>();
    CompletableFuture<Result> earlier = offers.put(fill.key(), ended);
    return (earlier == null ? completedFuture(Result.COLD) : earlier)
        .thenCompose(before -> before == Result.WARM ? earlier : tryOnce(request, fill))
        .thenCompose(
            first -> first == Result.BUSY ? overtake(request, fill) : completedFuture(first))
        .exceptionallyCompose(
            error ->
                Failures.unwrap(error) == Breakers.OPEN
                    ? completedFuture(Result.COLD)
                    : failedFuture(error))
        .whenComplete(
            (result, error) -> {
              offers.remove(fill.key(), ended);
              ended.complete(result);
            });
  }

  /**
   * Outside {@code PLAIN} a plain {@code DEL} is no change, so it outdates no other reader's row.
   * The request travels with it, so that no other reader comes between them.
   */
  private CompletableFuture<Result> overtake(Request<?> request, Fill fill) {
    byte[] name = engine.key(fill.key());
    return engine
        .router
        .send(new Command("DEL", name), Tokens.END_WAIT)
        .whenComplete((reply, error) -> engine.local.drop(name))
        .thenCombine(tryOnce(request, fill), (deleted, result) -> result);
  }

  private CompletableFuture<Result> tryOnce(Request<?> request, Fill fill) {
    Request.Question question = request.askLate(fill.key());
    return question
        .reply()
        .thenCompose(
            reply ->
                reply.hasToken()
                    ? engine
                        .tokens
                        .fill(new Grant(fill.key(), reply, question.ticket()), fill, false)
                        .thenApply(stored -> stored ? Result.WARM : Result.COLD)
                    : completedFuture(resultOf(reply)))
        .whenComplete((result, error) -> engine.inboxes.forget(question.ticket()));
  }

  private static Result resultOf(Reply reply) {
    if (reply.status() == Reply.Status.BUSY) {
      return Result.BUSY;
    }
    return reply.isFresh() ? Result.WARM : Result.COLD;
  }
}
