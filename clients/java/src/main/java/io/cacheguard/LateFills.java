package io.cacheguard;

import static java.util.concurrent.CompletableFuture.completedFuture;

import io.cacheguard.Stats.Counter;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;

/**
 * Stores rows that were loaded with no token, by taking one afterwards. {@code CG.SET} would count
 * as a change, so readers that missed together would keep deleting each other's values.
 */
final class LateFills {
  /** Each try voids the lease that stood in the way of the one before. */
  private static final int MAX_TRIES = 3;

  enum Outcome {
    STORED,
    REFUSED,
    BUSY,
    NO_TOKEN
  }

  private LateFills() {}

  /**
   * Stores the row, unless the key has a fresh value or has changed. It overtakes a load under way,
   * which may be waiting for a database connection that this row's reader holds.
   */
  static CompletableFuture<?> offer(Engine engine, Fill fill, Command get) {
    if (engine.breakers.isOpen(get.key)) {
      return completedFuture(null);
    }
    return tryOnce(engine, fill, get)
        .thenCompose(
            outcome ->
                outcome == Outcome.BUSY
                    ? delete(engine, get.key).thenCompose(gone -> tryOnce(engine, fill, get))
                    : completedFuture(outcome));
  }

  /** Stores the row over any value. If it cannot, the key is left with no value. */
  static CompletableFuture<Void> replace(Engine engine, Fill fill) {
    return replace(engine, fill, 1);
  }

  private static CompletableFuture<Void> replace(Engine engine, Fill fill, int tries) {
    byte[] key = engine.key(fill.key());
    return tryOnce(engine, fill, new Command("CG.GET", key).add("BOUND").add("REFRESH"))
        .thenCompose(
            outcome -> {
              if (outcome == Outcome.STORED) {
                return completedFuture(null);
              }
              return outcome == Outcome.REFUSED || tries == MAX_TRIES
                  ? delete(engine, key)
                  : delete(engine, key).thenCompose(gone -> replace(engine, fill, tries + 1));
            });
  }

  /** A plain {@code DEL} is no change for {@code AGE}, so it outdates no other reader's row. */
  private static CompletableFuture<Void> delete(Engine engine, byte[] key) {
    return engine
        .router
        .send(new Command("DEL", key))
        .whenComplete((reply, error) -> engine.local.drop(key))
        .thenRun(() -> {});
  }

  private static CompletableFuture<Outcome> tryOnce(Engine engine, Fill fill, Command get) {
    return engine
        .router
        .send(get)
        .thenApply(Reply::parse)
        .thenCompose(
            reply ->
                reply.hasToken()
                    ? send(engine, fill, new Grant(fill.key(), reply), System.nanoTime())
                    : completedFuture(
                        reply.status() == Reply.Status.BUSY ? Outcome.BUSY : Outcome.NO_TOKEN));
  }

  /** Stores the row with a token that had arrived by that time. */
  static CompletableFuture<Outcome> send(Engine engine, Fill fill, Grant grant, long arrived) {
    return engine
        .endToken(grant, fill.command(engine, grant, arrived))
        .whenComplete(
            (reply, error) -> {
              if (error != null) {
                engine.release(grant);
              }
              if (!Objects.equals(reply, 1L)) {
                engine.count(Counter.FILLS_REFUSED);
              }
            })
        .thenApply(reply -> Objects.equals(reply, 1L) ? Outcome.STORED : Outcome.REFUSED);
  }
}
