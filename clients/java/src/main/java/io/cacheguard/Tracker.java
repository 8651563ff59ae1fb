package io.cacheguard;

import static java.util.concurrent.CompletableFuture.completedFuture;

import io.cacheguard.spi.Address;
import io.cacheguard.spi.Backend;
import io.cacheguard.spi.Connection;
import io.cacheguard.spi.InvalidationListener;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Consumer;

/**
 * One connection on which a primary tracks the keys that are read. Replies and invalidations come
 * on it in order, so the answer to a heartbeat shows that no earlier invalidation is missing. Once
 * it is lost or silent it is closed for good, and nothing that it read is served again.
 */
final class Tracker implements InvalidationListener {
  /** Counts from when a heartbeat was sent, so an answer that is read late extends nothing. */
  private static final long TRUST_NANOS = Duration.ofMillis(1_500).toNanos();

  /** For connecting, and again for turning tracking on. */
  private static final long MAX_OPENING_NANOS = Duration.ofSeconds(10).toNanos();

  /** The pause before asking again a server that refused, or that is no primary. */
  private static final long REST_NANOS = Duration.ofSeconds(5).toNanos();

  /** Unlike PING it gives the role, and unlike ROLE no ACL denies it. */
  private static final Command HEARTBEAT = new Command("HELLO", null).add(3);

  private static final Command TRACK = new Command("CLIENT", null).add("TRACKING").add("ON");

  final Address address;
  private final LocalEntries entries;
  private volatile long openingSince = LocalEntries.now();
  private volatile Connection connection;
  private volatile boolean beats;
  private volatile boolean tracks;

  /** It is 0 until tracking is on, and after the close. */
  private volatile long trustedUntil;

  private volatile long droppedAt;
  private volatile long lastReply;
  private boolean closed;
  private long restsUntil;

  Tracker(Address address, LocalEntries entries) {
    this.address = address;
    this.entries = entries;
  }

  /** Completes when tracking is on or has failed. */
  CompletableFuture<Void> open(Backend backend, Consumer<Throwable> onRefusal) {
    return completedFuture(address)
        .thenCompose(server -> backend.connectTracked(server, this))
        .thenCompose(
            opened -> {
              adopt(opened);
              // In one round trip, since the time of trust runs meanwhile.
              CompletableFuture<Long> sent = beat();
              CompletableFuture<Object> tracking = send(TRACK);
              openingSince = LocalEntries.now();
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
    long until = trustedUntil;
    if (until == 0 ? now - openingSince > MAX_OPENING_NANOS : now >= until) {
      close(0);
    } else if (beats) {
      beat().thenAccept(this::trust);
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
    if (tracks && !closed && (trustedUntil == 0 || isUp(LocalEntries.now()))) {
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
      restsUntil = LocalEntries.now() + rest;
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
