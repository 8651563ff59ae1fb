package io.cacheguard;

import static java.util.concurrent.CompletableFuture.completedFuture;

import io.cacheguard.spi.Address;
import io.cacheguard.spi.Connection;
import io.cacheguard.spi.InvalidationListener;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;
import java.util.function.Function;

/**
 * One connection on which a primary tracks the keys that are read. Replies and invalidations come
 * on it in order, so the answer to a heartbeat shows that no earlier invalidation is missing. What
 * it has read is served only while such an answer is recent, and never again once it is closed.
 */
final class Tracker implements InvalidationListener {
  /** Counts from when a heartbeat was sent, so an answer that is read late extends nothing. */
  private static final long TRUST_NANOS = Duration.ofMillis(1_500).toNanos();

  /** Ticks and not time, so that a pause of this process costs no connection and no entries. */
  private static final int MAX_SILENT_TICKS = 4;

  private static final long MAX_CONNECTING_NANOS = Duration.ofSeconds(15).toNanos();

  /** The pause before asking again a server that refused, or that is no primary. */
  private static final long REST_NANOS = Duration.ofSeconds(5).toNanos();

  /** Unlike PING it gives the role, and unlike ROLE no ACL denies it. */
  private static final Command HEARTBEAT = new Command("HELLO", null).add(3);

  private static final Command TRACK = new Command("CLIENT", null).add("TRACKING").add("ON");

  final Address address;
  private final LocalEntries entries;
  private final long began = LocalEntries.now();
  private volatile Connection connection;
  private volatile boolean beats;
  private volatile boolean tracks;

  /** It is 0 until tracking is on, and after the close. */
  private volatile long trustedUntil;

  private volatile long droppedAt;
  private volatile long lastReply;
  private boolean closed;
  private long restsUntil;

  // These two belong to the loop's thread.
  private long repliedAtLastTick;
  private int silentTicks;

  Tracker(Address address, LocalEntries entries) {
    this.address = address;
    this.entries = entries;
  }

  /** Completes when tracking is on or has failed. */
  CompletableFuture<Void> open(
      Function<InvalidationListener, CompletableFuture<Connection>> connector,
      Consumer<Throwable> onRefusal) {
    return completedFuture(this)
        .thenCompose(connector)
        .thenCompose(
            opened -> {
              adopt(opened);
              // In one round trip, since the time of trust runs meanwhile.
              CompletableFuture<Long> sent = beat();
              CompletableFuture<Object> tracking = send(TRACK);
              beats = true;
              return sent.thenCombine(tracking, (time, on) -> time);
            })
        .handle(
            (sent, error) -> {
              if (error == null) {
                tracks = true;
                trust(sent);
              } else if (isRefusal(Failures.unwrap(error))) {
                close(REST_NANOS);
                onRefusal.accept(Failures.unwrap(error));
              } else {
                close(0);
              }
              return null;
            });
  }

  /** Sends a heartbeat, or closes a connection that has been silent for too long. */
  void tick(long now) {
    if (!beats) {
      if (now - began > MAX_CONNECTING_NANOS) {
        close(0);
      }
      return;
    }
    long replied = lastReply;
    silentTicks = replied == repliedAtLastTick ? silentTicks + 1 : 0;
    repliedAtLastTick = replied;
    if (silentTicks < MAX_SILENT_TICKS) {
      beat().thenAccept(this::trust);
    } else {
      close(0);
    }
  }

  boolean isUp(long now) {
    return now < trustedUntil;
  }

  /** Whether every change to a key since its read was sent would have been heard of. */
  boolean covers(long sent, long now) {
    return now < trustedUntil && sent > droppedAt;
  }

  synchronized boolean canBeReplaced(long now) {
    return closed && now >= restsUntil;
  }

  boolean hasRepliedWithin(Duration time) {
    return LocalEntries.now() - lastReply < time.toNanos();
  }

  CompletableFuture<Object> send(Command command) {
    return completedFuture(connection)
        .thenCompose(open -> open.send(command.words, Duration.ZERO))
        .thenApply(
            reply -> {
              lastReply = LocalEntries.now();
              return reply;
            });
  }

  @Override
  public void invalidated(byte[] key) {
    entries.drop(key);
  }

  @Override
  public synchronized void flushed() {
    droppedAt = LocalEntries.now();
    entries.needSweep();
  }

  @Override
  public void lost() {
    close(0);
  }

  private void adopt(Connection opened) {
    synchronized (this) {
      connection = opened;
      if (!closed) {
        return;
      }
    }
    opened.close();
  }

  /** Gives the time at which it was sent. A demoted primary sends no invalidation to say so. */
  private CompletableFuture<Long> beat() {
    long sent = LocalEntries.now();
    return send(HEARTBEAT)
        .thenApply(
            fields -> {
              if (!isPrimary((List<?>) fields)) {
                close(REST_NANOS);
              }
              return sent;
            });
  }

  private synchronized void trust(long sent) {
    if (tracks && !closed) {
      trustedUntil = Math.max(trustedUntil, sent + TRUST_NANOS);
    }
  }

  private void close(long rest) {
    Connection open;
    synchronized (this) {
      if (closed) {
        return;
      }
      closed = true;
      beats = false;
      restsUntil = rest == 0 ? 0 : LocalEntries.now() + rest;
      if (trustedUntil != 0) {
        trustedUntil = 0;
        entries.needSweep();
      }
      open = connection;
    }
    if (open != null) {
      open.close();
    }
  }

  private static boolean isRefusal(Throwable error) {
    return error instanceof UnsupportedOperationException
        || !Failures.isTemporary(Failures.ofRedis(error));
  }

  private static boolean isPrimary(List<?> fields) {
    for (int i = 0; i < fields.size(); i += 2) {
      if (Reply.text(fields.get(i)).equals("role")) {
        return Reply.text(fields.get(i + 1)).equals("master");
      }
    }
    return false;
  }
}
