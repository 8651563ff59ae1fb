package io.cacheguard;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.cacheguard.spi.Address;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeoutException;

/**
 * One key's {@code CG.READ}, which is sent when this is made. Timers, retries and redirections are
 * added only when {@link #reply} is called, so a quick hit pays for none of them.
 */
final class LookUp {
  /** The most that a deadline, an interrupt or a breaker can be late by. */
  private static final Duration QUICK = Duration.ofMillis(10);

  private final Request<?> request;
  private final Engine engine;
  private final String key;
  private final Command read;
  private final long sent = System.nanoTime();
  private Tracker tracker;
  private Address replica;
  private Address primary;

  /** Null if it is not sent yet, because no server is known or its breaker is open. */
  private final CompletableFuture<Object> raw;

  /** With {@code mayBlock}, a client that needs a thread for its socket may use this one. */
  LookUp(Request<?> request, String key, boolean mayBlock) {
    this.request = request;
    this.key = key;
    engine = request.engine;
    read = request.read(key);
    raw = send(mayBlock);
  }

  /** Waits a moment for a fresh value or null. Returns null for anything else. */
  Reply awaitFresh() {
    if (raw == null) {
      return null;
    }
    try {
      Reply reply = Reply.parse(raw.get(sent + QUICK.toNanos() - System.nanoTime(), NANOSECONDS));
      return reply.isFresh() ? reply : null;
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
      return null;
    } catch (ExecutionException | TimeoutException leftToReply) {
      return null;
    }
  }

  /** Gives the reply, from another server if need be. Call it once. */
  CompletableFuture<Reply> reply() {
    if (tracker != null) {
      var reply = raw.exceptionallyCompose(error -> engine.router.send(read));
      return request.watch(key, read, reply, tracker::hasRepliedWithin);
    }
    if (replica != null) {
      return engine
          .router
          .fromReplica(replica, raw)
          .thenCompose(
              found ->
                  found == null ? request.ask(key, read) : completedFuture(Reply.parse(found)));
    }
    return raw == null
        ? request.ask(key, read)
        : request.watch(key, read, engine.router.follow(read, primary, raw, sent), time -> false);
  }

  private CompletableFuture<Object> send(boolean mayBlock) {
    boolean down = engine.breakers.isOpen(read.key);
    Tracker usable = down ? null : engine.local.trackerFor(request, key, read.key);
    if (usable != null && !engine.local.isWary()) {
      tracker = usable;
      return engine.local.read(tracker, key, read.key);
    }
    // A lagging replica's value must not be built into a new fill.
    replica = request.outer == null ? engine.router.replica(read.key) : null;
    primary = engine.topology.primary(read.key);
    if (replica == null && (down || primary.equals(Topology.UNKNOWN))) {
      return null;
    }
    Node node = engine.topology.node(replica == null ? primary : replica);
    var reply = mayBlock ? node.sendFromCaller(read, QUICK) : node.send(read);
    return usable == null
        ? reply
        : reply.thenApply(raw -> engine.local.noteUntracked(usable, key, read.key, raw));
  }
}
