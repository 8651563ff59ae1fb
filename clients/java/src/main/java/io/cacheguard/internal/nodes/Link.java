package io.cacheguard.internal.nodes;

import io.cacheguard.internal.protocol.Command;
import io.cacheguard.internal.support.Failures;
import io.cacheguard.internal.support.Loop;
import io.cacheguard.spi.Address;
import io.cacheguard.spi.Connection;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;

/** One connection that is opened when it is needed, and replaced when it is lost or silent. */
final class Link {
  /** Why a call has no reply. */
  enum Cause {
    /** The server replied with an error, or no connection could be opened. */
    REFUSED,
    LOST,
    /** The guard closed the connection itself. */
    DROPPED
  }

  interface Listener {
    void failed(Call<?> call, Cause cause, Throwable error);
  }

  private static final long FIRST_PATIENCE = Duration.ofSeconds(1).toNanos();

  /** Within this time of a replacement the patience doubles, so that a long reply can arrive. */
  private static final long PATIENCE_MEMORY = Duration.ofSeconds(20).toNanos();

  /** Lets a server that has only paused answer the old connection too. */
  private static final Duration GRACE = Duration.ofMillis(100);

  final Address server;
  private final Supplier<CompletableFuture<Connection>> connector;
  private final Loop loop;
  private final Listener listener;

  /** The calls that came while it was connecting. They go out in order. */
  private final Queue<Call<?>> early = new ArrayDeque<>();

  private volatile Session session;
  private volatile long lastReply = System.nanoTime() - PATIENCE_MEMORY;
  private volatile long patience = FIRST_PATIENCE;
  private volatile long lastReplaced = lastReply;
  private volatile boolean probing;
  private boolean connecting;
  private boolean closed;

  Link(
      Address server,
      Supplier<CompletableFuture<Connection>> connector,
      Loop loop,
      Listener listener) {
    this.server = server;
    this.connector = connector;
    this.loop = loop;
    this.listener = listener;
  }

  /** With {@code inCaller}, a client that needs a thread for its socket may use this one. */
  void send(Call<?> call, boolean inCaller) {
    call.link = this;
    Session open = session;
    if (open != null && open.connection.isOpen()) {
      open.send(call, inCaller);
      return;
    }
    boolean wasClosed;
    synchronized (this) {
      wasClosed = closed;
      if (!closed) {
        early.add(call);
        if (connecting) {
          return;
        }
        connecting = true;
      }
    }
    if (wasClosed) {
      listener.failed(call, Cause.DROPPED, Failures.closed());
    } else if (open != session && session != null) {
      sendEarly(session);
    } else {
      drop();
      connector.get().whenComplete(this::connected);
    }
  }

  boolean hasRepliedWithin(Duration time) {
    return System.nanoTime() - lastReply < time.toNanos();
  }

  synchronized boolean isIdleFor(Duration time) {
    return !connecting && !hasRepliedWithin(time) && (session == null || session.owed.get() == 0);
  }

  /**
   * Replaces a silent connection, but only if the server answers a new one. So a connection that a
   * proxy has forgotten is replaced soon, and a server that has stopped gets nothing twice.
   *
   * @return whether it is silent
   */
  boolean checkSilence() {
    synchronized (this) {
      early.removeIf(Call::isDone);
    }
    if (System.nanoTime() - lastReplaced > PATIENCE_MEMORY) {
      patience = FIRST_PATIENCE;
    }
    Session suspect = session;
    boolean silent = suspect != null && suspect.isSilent();
    if (silent && !probing) {
      probing = true;
      connector
          .get()
          .thenCompose(this::ping)
          .thenCompose(answered -> loop.sleep(GRACE))
          .whenComplete(
              (answered, error) -> {
                if (error == null && suspect.isSilent()) {
                  patience *= 2;
                  lastReplaced = System.nanoTime();
                  suspect.drop();
                }
                probing = false;
              });
    }
    return silent;
  }

  /** Closes the connection. The next call opens another. */
  void drop() {
    Session open = session;
    if (open != null) {
      open.drop();
    }
  }

  void close() {
    synchronized (this) {
      closed = true;
    }
    drop();
    failEarly(Cause.DROPPED, Failures.closed());
  }

  private CompletableFuture<?> ping(Connection probe) {
    return loop.limit(probe.send(Command.PING.words(), Duration.ZERO), Router.MAX_CONNECTING)
        .whenComplete((pong, error) -> probe.close());
  }

  private void connected(Connection opened, Throwable error) {
    if (error == null) {
      sendEarly(new Session(opened));
    } else {
      failEarly(Cause.REFUSED, error);
    }
  }

  private void sendEarly(Session opened) {
    while (true) {
      Call<?> next;
      synchronized (this) {
        next = early.poll();
        if (next == null) {
          session = opened;
          connecting = false;
          if (!closed) {
            return;
          }
        }
      }
      if (next == null) {
        opened.drop();
        return;
      }
      opened.send(next, false);
    }
  }

  private void failEarly(Cause cause, Throwable error) {
    List<Call<?>> calls;
    synchronized (this) {
      calls = List.copyOf(early);
      early.clear();
      connecting = false;
    }
    calls.forEach(call -> listener.failed(call, cause, error));
  }

  /** A connection, and the replies that it owes. */
  private final class Session {
    final Connection connection;
    final AtomicInteger owed = new AtomicInteger();

    /** From when on it could have given its next reply. */
    private volatile long due;

    private volatile boolean dropped;

    Session(Connection connection) {
      this.connection = connection;
    }

    void send(Call<?> call, boolean inCaller) {
      if (call.isDone()) {
        return;
      }
      Command command = call.command;
      boolean idle = owed.get() == 0;
      if (idle) {
        due = System.nanoTime() + command.blocksFor().toNanos();
      }
      owed.incrementAndGet();
      var reply = idle && inCaller ? connection.tryReadInCaller(command.words()) : null;
      (reply == null ? connection.send(command.words(), command.blocksFor()) : reply)
          .whenComplete((value, error) -> ended(call, value, error));
    }

    boolean isSilent() {
      return owed.get() > 0 && System.nanoTime() - due > patience;
    }

    void drop() {
      dropped |= connection.isOpen();
      connection.close();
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
        listener.failed(
            call, replied ? Cause.REFUSED : dropped ? Cause.DROPPED : Cause.LOST, error);
      }
    }
  }
}
