package io.cacheguard;

import io.cacheguard.spi.Address;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Future;
import java.util.concurrent.TimeoutException;
import java.util.function.Predicate;

/** One breaker for each primary. While it is open, readers of its keys do not ask Redis. */
final class Breakers {
  private final Engine engine;

  /** Each open breaker, with a key of that primary to probe it with. */
  private final Map<Address, byte[]> open = new ConcurrentHashMap<>();

  Breakers(Engine engine) {
    this.engine = engine;
  }

  boolean isEnabled() {
    return engine.settings.fallbackLoads() > 0;
  }

  boolean isOpen(byte[] key) {
    return !open.isEmpty() && open.containsKey(engine.topology.primary(key));
  }

  /**
   * Watches a command. The result fails with {@link UnavailableException}, and the breaker opens,
   * if the primary is down or is silent for the given time. One that only has much to answer is
   * not.
   */
  <T> CompletableFuture<T> watch(byte[] key, CompletableFuture<T> reply, Duration patience) {
    return watch(key, reply, patience, time -> false);
  }

  /** Watches a command on another connection, given whether that has replied within a time. */
  <T> CompletableFuture<T> watch(
      byte[] key, CompletableFuture<T> reply, Duration patience, Predicate<Duration> hasReplied) {
    if (!isEnabled()) {
      return reply;
    }
    CompletableFuture<T> watched = reply.copy();
    Future<?> timer =
        engine.loop.every(
            patience,
            patience,
            () -> {
              Address primary = engine.topology.primary(key);
              if (!engine.topology.node(primary).hasRepliedWithin(patience)
                  && !hasReplied.test(patience)) {
                watched.completeExceptionally(
                    new UnavailableException(
                        new TimeoutException(
                            "no reply from " + primary + " in " + patience.toMillis() + " ms")));
              }
            });
    return watched.whenComplete(
        (value, error) -> {
          timer.cancel(false);
          if (Failures.isDown(error)) {
            open(key, Failures.unwrap(error));
          }
        });
  }

  /** Probes the primaries whose breakers are open. */
  void tick() {
    open.forEach(
        (primary, key) -> {
          if (!engine.topology.primary(key).equals(primary)) {
            open.remove(primary);
            return;
          }
          engine
              .router
              .send(new Command("CG.PEEK", key))
              .whenComplete(
                  (reply, error) -> {
                    if (!Failures.isDown(error)) {
                      open.remove(primary);
                    }
                  });
        });
  }

  private void open(byte[] key, Throwable cause) {
    Address primary = engine.topology.primary(key);
    if (open.putIfAbsent(primary, key) == null) {
      engine.waits.abort(primary);
      engine.reportLater(cause);
    }
  }
}
