package io.cacheguard.internal.read;

import io.cacheguard.internal.Engine;
import io.cacheguard.internal.nodes.Lane;
import io.cacheguard.internal.outage.Fallbacks;
import io.cacheguard.internal.protocol.Command;
import io.cacheguard.internal.protocol.Reply;
import io.cacheguard.internal.support.Failures;
import io.cacheguard.internal.support.Permits;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/**
 * Follows a look-up that was no hit with a plain {@code GET}, which a {@code PLAIN} policy guards.
 * The server then knows a reader only by its connection, so each has one to itself.
 */
public final class PlainGets {
  /** A little over the default {@code PLAINWAIT}. */
  private static final Duration USUAL_WAIT = Duration.ofSeconds(1);

  private final Engine engine;

  /** Each permit stands for a lane. */
  private final Permits permits;

  public PlainGets(Engine engine) {
    this.engine = engine;
    permits = new Permits(engine.settings.waitConnections);
  }

  /** Gives the better reply. If the {@code GET} fails or takes long, the look-up's stands. */
  CompletableFuture<Reply> follow(Request<?> request, Reply asked) {
    Duration limit =
        Collections.min(
            List.of(USUAL_WAIT.plus(engine.settings.breakerTimeout), request.timeLeft()));
    Command get = new Command("GET", engine.key(request.keys.get(0))).blockingFor(limit);
    long began = System.nanoTime();
    CompletableFuture<Integer> permit = engine.loop.expire(permits.acquire(), limit);
    return permit
        .thenComposeAsync(
            lane ->
                engine.router.send(
                    get, Lane.plain(lane), null, limit.minusNanos(System.nanoTime() - began)),
            engine.loop)
        .handle(
            (value, error) -> {
              permits.release(permit);
              if (error != null) {
                boolean isShed = Failures.code(error).equals("OVERLOADED");
                return isShed ? Fallbacks.FAILED : asked;
              }
              boolean hasWaitedForIt = value != null && asked.value() == null;
              Reply.Status status = hasWaitedForIt ? Reply.Status.HIT : Reply.Status.ASK;
              return Reply.of(status, (byte[]) value, 0, List.of());
            });
  }
}
