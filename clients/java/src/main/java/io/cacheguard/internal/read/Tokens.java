package io.cacheguard.internal.read;

import io.cacheguard.Stats.Counter;
import io.cacheguard.internal.Engine;
import io.cacheguard.internal.local.Epoch;
import io.cacheguard.internal.local.LocalLevel;
import io.cacheguard.internal.protocol.Command;
import io.cacheguard.internal.protocol.Reply;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.function.BiFunction;

/** Ends tokens. A request stays known to the inbox until that is answered or has failed. */
public final class Tokens {
  /** How long the guard waits for Redis to end a token. */
  public static final Duration END_WAIT = Duration.ofSeconds(5);

  private final Engine engine;

  public Tokens(Engine engine) {
    this.engine = engine;
  }

  public CompletableFuture<Object> release(Grant grant) {
    return end(grant, "CG.RELEASE");
  }

  /** Sends {@code CG.RELEASE}, {@code CG.PASS} or {@code CG.FAIL}. */
  public CompletableFuture<Object> end(Grant grant, String verb) {
    Command command = new Command(verb, grant.ticket().key).add(grant.token());
    return engine.background.track(
        engine
            .router
            .send(command, END_WAIT)
            .whenComplete((reply, error) -> engine.inboxes.forget(grant.ticket())));
  }

  /** Gives whether the row was stored. With {@code keep}, the local level gets it too. */
  public CompletableFuture<Boolean> fill(Grant grant, Fill fill, boolean keep) {
    Command command = fill.command(grant);
    if (keep) {
      command.option("INBOX", engine.inboxes.name).option("KEEP", engine.settings.localTtl);
    }
    long sent = LocalLevel.now();
    BiFunction<Object, Throwable, Boolean> take =
        (raw, error) -> {
          engine.inboxes.forget(grant.ticket());
          Object stored = raw;
          if (raw instanceof List<?> reply) {
            stored = reply.get(0);
            keep(fill, command.key, reply, sent);
          } else {
            // A read that went past the local level may have filled a newer value.
            engine.local.drop(command.key);
          }
          if (error != null) {
            releaseAfter(error, grant);
          }
          if (!Objects.equals(stored, 1L)) {
            engine.counters.count(Counter.FILLS_REFUSED);
          }
          return Objects.equals(stored, 1L);
        };
    return engine.background.track(
        engine.router.send(command.withTags(fill.tags()), END_WAIT).handle(take));
  }

  /** Reports that a token could not be ended as it should, and frees its key. */
  CompletableFuture<Object> releaseAfter(Throwable error, Grant grant) {
    engine.background.reportLater(error);
    return release(grant);
  }

  /** The reply is {@code [stored, fresh, epoch]}. */
  private void keep(Fill fill, byte[] name, List<?> reply, long sent) {
    Epoch epoch = reply.get(2) instanceof Long number ? engine.inboxes.epoch(number) : null;
    Reply row = Reply.loaded(fill.value(), (Long) reply.get(1), fill.tags());
    engine.local.keep(fill.key(), name, row, epoch, sent);
  }
}
