package io.cacheguard;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheguard.spi.Address;
import java.time.Duration;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;

/** Sends each command to its key's server, and follows redirections and failovers. */
final class Router {
  private static final int MAX_ATTEMPTS = 6;

  /** A command that fails this soon may have met a connection that was lost while it was idle. */
  private static final Duration QUICK_FAILURE = Duration.ofMillis(500);

  private static final Duration REFRESH_WAIT = Duration.ofSeconds(1);
  private static final Duration REPLICA_TIMEOUT = Duration.ofSeconds(1);
  private static final Duration REPLICA_REST = Duration.ofSeconds(5);

  private final Topology topology;
  private final Loop loop;
  private final Set<Address> failedReplicas = ConcurrentHashMap.newKeySet();

  Router(Topology topology, Loop loop) {
    this.topology = topology;
    this.loop = loop;
  }

  /** Sends to the primary. The future fails with a {@link CacheGuardException}. */
  CompletableFuture<Object> send(Command command) {
    return primary(command.key)
        .thenCompose(primary -> attempt(command, primary, false, 1))
        .exceptionallyCompose(error -> failedFuture(Failures.ofRedis(error)));
  }

  /** Goes on as {@link #send} would, with a command that was sent to the primary at that time. */
  CompletableFuture<Object> follow(
      Command command, Address primary, CompletableFuture<Object> reply, long sent) {
    return retryOnFailure(command, primary, reply, sent, 1)
        .exceptionallyCompose(error -> failedFuture(Failures.ofRedis(error)));
  }

  /** Gives the key's primary, after looking for it if none is known. */
  CompletableFuture<Address> primary(byte[] key) {
    return primary(key, 1);
  }

  private CompletableFuture<Address> primary(byte[] key, int attempt) {
    Address known = topology.primary(key);
    if (!known.equals(Topology.UNKNOWN)) {
      return completedFuture(known);
    }
    // A search that is only slow, as the first one is on a busy machine, must not fail the caller.
    return topology
        .refresh()
        .thenApply(found -> topology.primary(key))
        .exceptionallyCompose(
            error ->
                Failures.unwrap(error).getCause() instanceof DeadlineException
                        && attempt < MAX_ATTEMPTS
                    ? loop.sleep(REFRESH_WAIT).thenCompose(later -> primary(key, attempt + 1))
                    : failedFuture(error));
  }

  /** Returns a replica to read the key from, or null. */
  Address replica(byte[] key) {
    Address replica = topology.replica(key);
    return replica == null || failedReplicas.contains(replica) ? null : replica;
  }

  /** Gives a replica's reply, or null if the primary must be asked. */
  CompletableFuture<Object> fromReplica(Address replica, CompletableFuture<Object> reply) {
    return loop.limit(reply, REPLICA_TIMEOUT)
        .exceptionally(
            error -> {
              topology.refresh();
              if (Failures.code(error).isEmpty() && failedReplicas.add(replica)) {
                loop.after(REPLICA_REST, () -> failedReplicas.remove(replica));
              }
              return null;
            });
  }

  private CompletableFuture<Object> attempt(
      Command command, Address server, boolean asking, int attempt) {
    long sent = System.nanoTime();
    Node node = topology.node(server);
    var reply = asking ? node.send(new Command("ASKING", null), command) : node.send(command);
    return attempt == MAX_ATTEMPTS ? reply : retryOnFailure(command, server, reply, sent, attempt);
  }

  private CompletableFuture<Object> retryOnFailure(
      Command command, Address server, CompletableFuture<Object> reply, long sent, int attempt) {
    return reply.exceptionallyCompose(
        error -> {
          String code = Failures.code(error);
          if (topology.isCluster() && (code.equals("MOVED") || code.equals("ASK"))) {
            Address target = target(Failures.unwrap(error).getMessage(), server);
            if (code.equals("MOVED")) {
              topology.moved(command.key, target);
            }
            return attempt(command, target, code.equals("ASK"), attempt + 1);
          }
          if (!code.isEmpty() && !code.equals("READONLY") && !code.equals("CLUSTERDOWN")) {
            return reply;
          }
          boolean quick = System.nanoTime() - sent < QUICK_FAILURE.toNanos();
          return loop.settled(topology.refresh(), REFRESH_WAIT)
              .thenCompose(
                  refreshed -> {
                    Address primary = topology.primary(command.key);
                    boolean again =
                        primary.equals(server)
                            ? quick && code.isEmpty() && attempt == 1
                            : quick || command.canRepeatLate();
                    return again ? attempt(command, primary, false, attempt + 1) : reply;
                  });
        });
  }

  /** Reads {@code MOVED slot host:port}, where an empty host is that of the sender. */
  private static Address target(String redirection, Address sender) {
    String where = redirection.split(" ")[2];
    int colon = where.lastIndexOf(':');
    return new Address(
        colon == 0 ? sender.host() : where.substring(0, colon),
        Integer.parseInt(where.substring(colon + 1)));
  }
}
