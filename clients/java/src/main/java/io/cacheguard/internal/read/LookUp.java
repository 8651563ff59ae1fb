package io.cacheguard.internal.read;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.cacheguard.Codec;
import io.cacheguard.CodecException;
import io.cacheguard.Found;
import io.cacheguard.Observer.Outcome;
import io.cacheguard.internal.Engine;
import io.cacheguard.internal.outage.Breakers;
import io.cacheguard.internal.protocol.Command;
import io.cacheguard.internal.protocol.Reply;
import io.cacheguard.internal.support.Loop;
import io.cacheguard.internal.values.Encoded;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeoutException;
import java.util.function.Function;

/**
 * One key's {@code CG.READ}, which is sent when this is made. The breaker watches it only once
 * {@link #watched} is called, so a quick hit pays for no timer.
 */
final class LookUp {
  /** The most that a deadline, an interrupt or a breaker can be late by. */
  private static final long QUICK = Duration.ofMillis(10).toNanos();

  /** A client that sends in the reader's thread may hold that for a quarter of this. */
  private static final Duration PATIENCE_TO_SEND = Duration.ofSeconds(1);

  final CompletableFuture<Reply> reply;

  /** Whether a codec has failed on the reply, and so may have changed its bytes. */
  boolean isSpoiled;

  private final Request<?> request;
  private final Engine engine;
  private final String key;
  private final Command read;
  private boolean needsWatch;

  /** With {@code mayBlock}, a client that needs a thread for its socket may use this one. */
  LookUp(Request<?> request, String key, boolean mayBlock) {
    this.request = request;
    this.key = key;
    engine = request.engine;
    read = request.read(key);
    // A lagging replica's value must not be built into a new fill, and a replica reports no change.
    boolean needsPrimary = request.outer != null || request.mayKeep(key);
    CompletableFuture<Object> ofReplica = needsPrimary ? null : engine.replicas.read(read);
    if (ofReplica == null) {
      needsWatch = !engine.breakers.isOpen(read.key);
      reply = needsWatch ? send(mayBlock) : failedFuture(Breakers.OPEN);
    } else {
      reply =
          ofReplica.thenCompose(
              raw -> raw == null ? askPrimary() : completedFuture(Reply.parse(raw)));
    }
  }

  /** Waits a moment for the reply. */
  void awaitBriefly() {
    try {
      reply.get(QUICK, NANOSECONDS);
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
    } catch (ExecutionException | TimeoutException leftToTheReader) {
      // It learns of this from the reply.
    }
  }

  /** Decodes and counts a fresh value or null that has come. Returns null for anything else. */
  <T> Found<T> hit(Codec<T> codec) {
    Reply found = Loop.valueOf(reply);
    if (found == null || !found.isFresh()) {
      return null;
    }
    T value;
    try {
      value = Encoded.decode(codec, key, found.value());
    } catch (CodecException undecodable) {
      isSpoiled = true;
      return null;
    }
    engine.misses.note(found);
    engine.counters.count(key, found.value() == null ? Outcome.NULL : Outcome.HIT);
    return new Found<>(value, true);
  }

  /** Gives the reply, or a failure once the primary counts as down. Call it once. */
  CompletableFuture<Reply> watched() {
    return needsWatch && Loop.valueOf(reply) == null
        ? engine.breakers.watch(read.key, reply, request.began, request.patience())
        : reply;
  }

  private CompletableFuture<Reply> askPrimary() {
    return engine.breakers.isOpen(read.key)
        ? failedFuture(Breakers.OPEN)
        : engine.breakers.watch(read.key, send(false), System.nanoTime(), request.patience());
  }

  private CompletableFuture<Reply> send(boolean mayBlock) {
    Function<Object, Reply> parser = request.parser(key, read.key, null);
    return mayBlock && request.patience().compareTo(PATIENCE_TO_SEND) >= 0
        ? engine.router.sendFromCaller(read, parser)
        : engine.router.send(read, parser);
  }
}
