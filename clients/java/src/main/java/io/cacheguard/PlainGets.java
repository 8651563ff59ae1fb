package io.cacheguard;

import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/**
 * Follows a look-up that was no hit with a plain {@code GET}, which a {@code PLAIN} policy guards.
 * That may wait in the server, so it has a connection of its own.
 */
final class PlainGets {
  /** A little over the default {@code PLAINWAIT}. */
  private static final Duration USUAL_WAIT = Duration.ofSeconds(1);

  private final Engine engine;
  private final Permits connections;

  PlainGets(Engine engine) {
    this.engine = engine;
    connections = new Permits(engine.settings.waitConnections());
  }

  /** Gives the better reply. If the {@code GET} fails or takes long, the look-up's stands. */
  CompletableFuture<Reply> follow(Request<?> request, String key, Reply asked) {
    var get = new Command("GET", engine.key(key));
    Duration limit =
        Collections.min(
            List.of(USUAL_WAIT.plus(engine.settings.breakerTimeout()), request.timeLeft()));
    CompletableFuture<Void> permit = connections.acquire();
    var over = new CompletableFuture<Void>();
    CompletableFuture<Object> reply =
        permit
            .thenComposeAsync(granted -> engine.router.primary(get.key), engine.loop)
            .thenCompose(primary -> engine.topology.node(primary).sendAlone(get, limit, over));
    return engine
        .loop
        .limit(reply, limit)
        .handle(
            (value, error) -> {
              over.complete(null);
              connections.abandon(permit);
              if (error != null) {
                boolean isShed = Failures.code(error).equals("OVERLOADED");
                return isShed ? Reply.failed(Fallbacks.RETRY_AFTER) : asked;
              }
              boolean hasWaitedForIt = value != null && asked.value() == null;
              Reply.Status status = hasWaitedForIt ? Reply.Status.HIT : Reply.Status.ASK;
              return new Reply(status, (byte[]) value, null, 0, List.of());
            });
  }
}
