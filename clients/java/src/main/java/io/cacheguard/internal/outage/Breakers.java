package io.cacheguard.internal.outage;

import io.cacheguard.DeadlineException;
import io.cacheguard.UnavailableException;
import io.cacheguard.internal.nodes.Router;
import io.cacheguard.internal.protocol.Command;
import io.cacheguard.internal.support.Background;
import io.cacheguard.internal.support.Failures;
import io.cacheguard.internal.support.Loop;
import io.cacheguard.spi.Address;
import java.io.IOException;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Future;
import java.util.concurrent.TimeoutException;

/** One breaker for each primary. While it is open, readers of its keys do not ask Redis. */
public final class Breakers {
  /** Never reaches a caller, so all readers can share it. */
  public static final UnavailableException OPEN =
      new UnavailableException(new IOException("the breaker is open"));

  private static final Duration PROBE_TIMEOUT = Duration.ofSeconds(5);

  public final boolean enabled;
  private final Router router;
  private final Loop loop;
  private final Background background;

  /** Each open breaker, with a key of that primary to probe it with. */
  private final Map<Address, byte[]> open = new ConcurrentHashMap<>();

  public Breakers(Router router, Loop loop, Background background, boolean enabled) {
    this.router = router;
    this.loop = loop;
    this.background = background;
    this.enabled = enabled;
  }

  public boolean isOpen(byte[] key) {
    return !open.isEmpty() && open.containsKey(router.primary(key));
  }

  /**
   * Watches a command that was sent at that time. It fails with {@link UnavailableException}, and
   * the breaker opens, if the primary is down or silent. One that only has much to answer is not.
   */
  public <T> CompletableFuture<T> watch(
      byte[] key, CompletableFuture<T> reply, long sent, Duration patience) {
    if (!enabled) {
      return reply;
    }
    Future<?> timer =
        loop.every(
            patience.minusNanos(System.nanoTime() - sent),
            patience,
            () -> {
              Address primary = router.primary(key);
              if (!router.hasRepliedWithin(primary, patience)) {
                String silence = "no reply from " + primary + " in " + patience.toMillis() + " ms";
                reply.completeExceptionally(
                    new UnavailableException(new TimeoutException(silence)));
              }
            });
    return reply.whenComplete(
        (value, error) -> {
          timer.cancel(false);
          if (Failures.isDown(error) && open.putIfAbsent(router.primary(key), key) == null) {
            background.reportLater(error);
          }
        });
  }

  /**
   * Probes the primaries whose breakers are open. A breaker closes only after the queued writes
   * have had a try, or its first readers would get values that this process has invalidated.
   */
  public void tick(Retries retries, Duration patience) {
    open.forEach(
        (primary, key) -> {
          if (!router.primary(key).equals(primary)) {
            open.remove(primary);
            return;
          }
          router.refresh();
          router
              .send(new Command("CG.PEEK", key), PROBE_TIMEOUT)
              .whenComplete(
                  (reply, error) -> {
                    if (!Failures.isDown(error) && !(error instanceof DeadlineException)) {
                      loop.settled(retries.runAfresh(), patience)
                          .thenRun(() -> open.remove(primary, key));
                    }
                  });
        });
  }
}
