package io.cacheguard;

import static java.util.concurrent.CompletableFuture.completedFuture;

import io.cacheguard.Stats.Counter;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;

/** Stores rows that were loaded with no token, by taking one afterwards. */
final class LateFills {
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
            isBusy ->
                isBusy
                    ? delete(engine, get.key).thenCompose(gone -> tryOnce(engine, fill, get))
                    : completedFuture(false));
  }

  /**
   * Outside {@code PLAIN} a plain {@code DEL} is no change, so it outdates no other reader's row.
   */
  private static CompletableFuture<Void> delete(Engine engine, byte[] key) {
    return engine
        .router
        .send(new Command("DEL", key))
        .whenComplete((reply, error) -> engine.local.drop(key))
        .thenRun(() -> {});
  }

  /** Gives whether another load stands in the way. */
  private static CompletableFuture<Boolean> tryOnce(Engine engine, Fill fill, Command get) {
    return engine
        .router
        .send(get)
        .thenApply(Reply::parse)
        .thenCompose(
            reply ->
                reply.hasToken()
                    ? send(engine, fill, new Grant(fill.key(), reply), System.nanoTime())
                        .thenApply(sent -> false)
                    : completedFuture(reply.status() == Reply.Status.BUSY));
  }

  /** Stores the row with a token that had arrived by that time. */
  static CompletableFuture<Void> send(Engine engine, Fill fill, Grant grant, long arrived) {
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
        .thenRun(() -> {});
  }
}
