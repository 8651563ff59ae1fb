package io.cacheguard.internal.nodes;

import io.cacheguard.internal.protocol.Command;
import io.cacheguard.internal.support.Failures;
import io.cacheguard.internal.support.Loop;
import io.cacheguard.spi.Address;
import io.cacheguard.spi.Connection;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;

/** One connection, from its opening until it is lost or closed, and the replies that it owes. */
final class Link {
  /** Why a call has no reply. */
  enum Cause {
    /** The server replied with an error, or no connection could be opened. */
    REFUSED,
    LOST,
    /** The guard closed the connection itself. */
    DROPPED
  }

  private static final long FIRST_PATIENCE = Duration.ofSeconds(1).toNanos();

  /** Within this time of a replacement the patience doubles, so that a long reply can arrive. */
  private static final long PATIENCE_MEMORY = Duration.ofSeconds(20).toNanos();

  /** Lets a server that has only paused answer the old connection too. */
  private static final Duration GRACE = Duration.ofMillis(100);

  final Address server;
  private final Router router;
  private final CompletableFuture<Connection> opening;
  private final AtomicInteger owed = new AtomicInteger();

  /** Ends as the opening does, once the calls that came meanwhile have gone out in order. */
  private volatile CompletableFuture<Connection> ready;

  /** From when on the server could have given its next reply. */
  private volatile long due;

  private volatile long lastReply = System.nanoTime() - PATIENCE_MEMORY;
  private volatile long lastReplaced = lastReply;
  private volatile long patience = FIRST_PATIENCE;
  private volatile boolean probing;
  private volatile boolean dropped;

  /** Begins to connect. It goes on from the link that it replaces, unless that is null. */
  Link(Router router, Address server, Lane lane, Link replaced) {
    this.router = router;
    this.server = server;
    if (replaced != null) {
      lastReply = replaced.lastReply;
      lastReplaced = replaced.lastReplaced;
      patience = replaced.patience;
    }
    opening = router.connect(server);
    ready =
        opening.thenApply(
            opened -> {
              if (lane == Lane.REPLICA && router.isCluster()) {
                opened.send(new Command("READONLY", null).words(), Duration.ZERO);
              }
              return opened;
            });
  }

  /** With {@code inCaller}, a client that needs a thread for its socket may use this one. */
  void send(Call<?> call, boolean inCaller) {
    Connection open = Loop.valueOf(ready);
    if (open != null) {
      write(open, call, inCaller);
      return;
    }
    // Nothing may be sent under the lock, since a call that fails can go on to another link.
    var queued = new CompletableFuture<Void>();
    synchronized (this) {
      CompletableFuture<Connection> before = ready;
      ready =
          queued
              .thenCompose(now -> before)
              .whenComplete(
                  (opened, error) -> {
                    if (error == null) {
                      write(opened, call, false);
                    } else {
                      router.failed(call, server, dropped ? Cause.DROPPED : Cause.REFUSED, error);
                    }
                  });
    }
    queued.complete(null);
  }

  /** Whether it could not be opened, is lost or is closed. The next call then needs another. */
  boolean isOver() {
    return opening.isDone()
        && (opening.isCompletedExceptionally()
            || ready.isCompletedExceptionally()
            || !opening.join().isOpen());
  }

  boolean hasRepliedWithin(Duration time) {
    return System.nanoTime() - lastReply < time.toNanos();
  }

  boolean isIdleFor(Duration time) {
    return ready.isDone() && owed.get() == 0 && !hasRepliedWithin(time);
  }

  /**
   * Closes a silent connection, but only if the server answers a new one. So a connection that a
   * proxy has forgotten is replaced soon, and a server that has stopped gets nothing twice.
   *
   * @return whether it is silent
   */
  boolean checkSilence() {
    if (System.nanoTime() - lastReplaced > PATIENCE_MEMORY) {
      patience = FIRST_PATIENCE;
    }
    boolean silent = isSilent();
    if (silent && !probing) {
      probing = true;
      router
          .connect(server)
          .thenCompose(this::ping)
          .thenCompose(answered -> router.loop.sleep(GRACE))
          .whenComplete(
              (answered, error) -> {
                if (error == null && isSilent()) {
                  patience *= 2;
                  lastReplaced = System.nanoTime();
                  close();
                }
                probing = false;
              });
    }
    return silent;
  }

  /** Its calls that have no reply go back to the router. */
  void close() {
    if (!isOver()) {
      dropped = true;
    }
    opening.completeExceptionally(Failures.closed());
    opening.thenAccept(Connection::close);
  }

  private boolean isSilent() {
    return owed.get() > 0 && System.nanoTime() - due > patience;
  }

  private CompletableFuture<?> ping(Connection probe) {
    return router
        .loop
        .limit(probe.send(Command.PING.words(), Duration.ZERO), Router.MAX_CONNECTING)
        .whenComplete((pong, error) -> probe.close());
  }

  private void write(Connection connection, Call<?> call, boolean inCaller) {
    // First, so that a call which ends after the check finds the link that it must close.
    call.link = this;
    if (call.isDone()) {
      return;
    }
    Command command = call.command;
    List<byte[]> words = command.words();
    boolean idle = owed.get() == 0;
    if (idle) {
      due = System.nanoTime() + command.blocksFor().toNanos();
    }
    owed.incrementAndGet();
    var reply = idle && inCaller ? connection.tryReadInCaller(words) : null;
    (reply == null ? connection.send(words, command.blocksFor()) : reply)
        .whenComplete((value, error) -> ended(call, value, error));
  }

  private void ended(Call<?> call, Object value, Throwable error) {
    boolean replied = error == null || !Failures.code(error).isEmpty();
    if (replied) {
      lastReply = System.nanoTime();
      due = lastReply + call.command.blocksFor().toNanos();
    }
    owed.decrementAndGet();
    if (error == null) {
      call.answer(value);
    } else {
      router.failed(
          call, server, replied ? Cause.REFUSED : dropped ? Cause.DROPPED : Cause.LOST, error);
    }
  }
}
