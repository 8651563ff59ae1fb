package io.cacheguard;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheguard.spi.Connection;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashSet;
import java.util.List;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;

/**
 * The guard's connections to one server: one that all quick commands share, and others that are
 * lent to one blocking command at a time.
 */
final class Node {
  /** A shared connection that owes replies and gives none for this long is replaced. */
  private static final Duration MAX_SILENCE = Duration.ofSeconds(15);

  /** The client's own timeouts normally end an attempt sooner. Its first one loads many classes. */
  private static final Duration MAX_CONNECTING = Duration.ofSeconds(60);

  /** Short of the minutes after which firewalls drop a quiet connection and tell neither end. */
  private static final long MAX_IDLE_NANOS = Duration.ofSeconds(30).toNanos();

  private record Idle(Connection connection, long since) {}

  private final Supplier<CompletableFuture<Connection>> connector;
  private final int maxIdle;
  private final Deque<Idle> idle = new ArrayDeque<>();
  private final Set<Connection> lent = new HashSet<>();
  private volatile Shared shared;
  private boolean closed;
  private volatile long lastReply = System.nanoTime() - MAX_SILENCE.toNanos();

  Node(Supplier<CompletableFuture<Connection>> connector, int maxIdle) {
    this.connector = connector;
    this.maxIdle = maxIdle;
  }

  /** Sends commands on the shared connection, and gives the last one's reply. */
  CompletableFuture<Object> send(Command... commands) {
    return shared().send(commands);
  }

  /** Sends from a thread that will wait for the reply, and may block it for that long. */
  CompletableFuture<Object> sendFromCaller(Command command, Duration patience) {
    return shared().sendFromCaller(command, patience);
  }

  boolean hasRepliedWithin(Duration time) {
    return System.nanoTime() - lastReply < time.toNanos();
  }

  synchronized boolean isSilentFor(Duration time) {
    return shared != null && shared.isSilentFor(time);
  }

  /** Lends a connection, which must come back through {@link #giveBack} or {@link #discard}. */
  CompletableFuture<Connection> borrow() {
    synchronized (this) {
      for (Idle next; (next = idle.poll()) != null; next.connection().close()) {
        if (next.connection().isOpen() && System.nanoTime() - next.since() < MAX_IDLE_NANOS) {
          lent.add(next.connection());
          return completedFuture(next.connection());
        }
      }
    }
    return connect().thenApply(this::lend);
  }

  /** Sends on a connection of its own, which is closed if the call is over before the reply. */
  CompletableFuture<Object> sendAlone(Command command, Duration blocks, CompletableFuture<?> over) {
    return borrow()
        .thenCompose(
            connection -> {
              CompletableFuture<Object> reply = connection.send(command.words, blocks);
              over.thenRun(
                  () -> {
                    if (!reply.isDone()) {
                      discard(connection);
                    }
                  });
              return reply.whenComplete(
                  (value, error) -> {
                    if (error != null && Failures.code(error).isEmpty()) {
                      discard(connection);
                      discardIdle();
                    } else {
                      giveBack(connection);
                    }
                  });
            });
  }

  void giveBack(Connection connection) {
    synchronized (this) {
      if (lent.remove(connection) && connection.isOpen() && idle.size() < maxIdle) {
        idle.push(new Idle(connection, System.nanoTime()));
        return;
      }
    }
    connection.close();
  }

  void discard(Connection connection) {
    synchronized (this) {
      lent.remove(connection);
    }
    connection.close();
  }

  /** Closes the idle connections, which are probably lost if another one is. */
  void discardIdle() {
    List<Connection> lost;
    synchronized (this) {
      lost = idle.stream().map(Idle::connection).toList();
      idle.clear();
    }
    lost.forEach(Connection::close);
  }

  void close() {
    List<Connection> inUse;
    Shared last;
    synchronized (this) {
      closed = true;
      inUse = List.copyOf(lent);
      lent.clear();
      last = shared;
    }
    discardIdle();
    inUse.forEach(Connection::close);
    if (last != null) {
      last.close();
    }
  }

  private synchronized Connection lend(Connection connection) {
    if (closed) {
      connection.close();
    } else {
      lent.add(connection);
    }
    return connection;
  }

  private Shared shared() {
    Shared old = shared;
    if (old != null && old.isUsable()) {
      return old;
    }
    Shared current;
    synchronized (this) {
      if (shared != null && shared.isUsable()) {
        return shared;
      }
      old = shared;
      current = shared = new Shared();
    }
    if (old != null) {
      old.close();
    }
    current.open();
    return current;
  }

  private CompletableFuture<Connection> connect() {
    synchronized (this) {
      if (closed) {
        return failedFuture(new IOException("the guard no longer uses this server"));
      }
    }
    return completedFuture(null).thenCompose(now -> connector.get());
  }

  private final class Shared {
    private final CompletableFuture<Connection> connection = new CompletableFuture<>();
    private final AtomicInteger owed = new AtomicInteger();
    private volatile long lastProgress = System.nanoTime();

    /** Commands that came while it was connecting go out in the order in which they came. */
    private final Queue<Runnable> early = new ArrayDeque<>();

    private volatile boolean settled;

    void open() {
      connect()
          .whenComplete(
              (opened, error) -> {
                lastProgress = System.nanoTime();
                if (error != null) {
                  connection.completeExceptionally(error);
                } else if (!connection.complete(opened)) {
                  opened.close();
                }
                sendEarly();
              });
    }

    CompletableFuture<Object> send(Command... commands) {
      owe();
      return writeInOrder(commands).whenComplete(this::answered);
    }

    CompletableFuture<Object> sendFromCaller(Command command, Duration patience) {
      CompletableFuture<Object> reply = null;
      if (owe() && settled && !connection.isCompletedExceptionally()) {
        reply = connection.join().trySendFromCaller(command.words, patience);
      }
      return (reply == null ? writeInOrder(command) : reply).whenComplete(this::answered);
    }

    /** Returns whether this is the only reply that is owed. */
    private boolean owe() {
      boolean idle = owed.getAndIncrement() == 0;
      if (idle) {
        lastProgress = System.nanoTime();
      }
      return idle;
    }

    private void answered(Object value, Throwable error) {
      if (error == null || !Failures.code(error).isEmpty()) {
        lastReply = lastProgress = System.nanoTime();
      }
      owed.decrementAndGet();
    }

    private CompletableFuture<Object> writeInOrder(Command... commands) {
      if (!settled) {
        synchronized (this) {
          if (!settled) {
            var turn = new CompletableFuture<Void>();
            early.add(() -> turn.complete(null));
            return turn.thenCompose(now -> connection).thenCompose(open -> write(open, commands));
          }
        }
      }
      return connection.thenCompose(open -> write(open, commands));
    }

    boolean isSilentFor(Duration time) {
      return owed.get() > 0 && System.nanoTime() - lastProgress > time.toNanos();
    }

    boolean isUsable() {
      if (!connection.isDone()) {
        return !isSilentFor(MAX_CONNECTING);
      }
      return !connection.isCompletedExceptionally()
          && connection.join().isOpen()
          && !isSilentFor(MAX_SILENCE);
    }

    void close() {
      connection.completeExceptionally(new IOException("the server did not answer the connection"));
      connection.thenAccept(Connection::close);
      sendEarly();
    }

    private CompletableFuture<Object> write(Connection open, Command... commands) {
      CompletableFuture<Object> reply = null;
      // Keeps ASKING and its command together.
      synchronized (open) {
        for (Command command : commands) {
          reply = open.send(command.wordsToSend(), Duration.ZERO);
        }
      }
      return reply;
    }

    private void sendEarly() {
      while (true) {
        Runnable next;
        synchronized (this) {
          next = early.poll();
          settled = next == null;
        }
        if (next == null) {
          return;
        }
        next.run();
      }
    }
  }
}
