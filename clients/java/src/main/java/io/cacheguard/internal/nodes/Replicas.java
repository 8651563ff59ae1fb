package io.cacheguard.internal.nodes;

import static java.util.concurrent.CompletableFuture.completedFuture;

import io.cacheguard.internal.protocol.Command;
import io.cacheguard.internal.protocol.Reply;
import io.cacheguard.internal.support.Failures;
import io.cacheguard.internal.support.Loop;
import io.cacheguard.spi.Address;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ThreadLocalRandom;
import java.util.stream.Stream;

/**
 * Reads from replicas. It asks each primary for them, because outside a cluster neither client
 * lists them, and in one Jedis does not.
 */
public final class Replicas {
  private static final Duration TIMEOUT = Duration.ofSeconds(1);

  /** A replica that has failed is left out until the next search. */
  private static final Duration SEARCH_INTERVAL = Duration.ofSeconds(5);

  private final Router router;
  private final boolean enabled;
  private final Map<Address, List<Address>> byPrimary = new ConcurrentHashMap<>();
  private long searched = System.nanoTime() - SEARCH_INTERVAL.toNanos();

  public Replicas(Router router, boolean enabled) {
    this.router = router;
    this.enabled = enabled;
  }

  /** Returns null if there is no replica. The future gives null if the primary must be asked. */
  public CompletableFuture<Object> read(Command read) {
    List<Address> replicas = enabled ? byPrimary.get(router.primary(read.key)) : null;
    if (replicas == null || replicas.isEmpty()) {
      return null;
    }
    Address replica = replicas.get(ThreadLocalRandom.current().nextInt(replicas.size()));
    return router
        .send(read, Lane.REPLICA, replica, TIMEOUT)
        .exceptionally(
            error -> {
              if (Failures.code(error).isEmpty()) {
                byPrimary.replaceAll(
                    (primary, all) -> all.stream().filter(each -> !each.equals(replica)).toList());
              }
              return null;
            });
  }

  /** Searches if that is due. */
  public synchronized CompletableFuture<Void> tick() {
    if (!enabled) {
      return completedFuture(null);
    }
    Set<Address> primaries = router.primaries();
    byPrimary.keySet().retainAll(primaries);
    boolean due = System.nanoTime() - searched >= SEARCH_INTERVAL.toNanos();
    searched = due ? System.nanoTime() : searched;
    return Loop.all(
        primaries.stream()
            .filter(primary -> byPrimary.putIfAbsent(primary, List.of()) == null || due)
            .map(this::search)
            .toList());
  }

  private CompletableFuture<?> search(Address primary) {
    Command question =
        router.isCluster() ? new Command("CLUSTER", null).add("SLOTS") : new Command("ROLE", null);
    return router
        .send(question, Lane.READS, primary, SEARCH_INTERVAL)
        .thenApply(reply -> entries((List<?>) reply, primary))
        .thenAccept(
            entries ->
                byPrimary.put(
                    primary, entries.map(entry -> address(entry, primary)).distinct().toList()));
  }

  /** A range of slots is {@code [first, last, primary, replica, ...]}. */
  private Stream<?> entries(List<?> reply, Address primary) {
    if (!router.isCluster()) {
      return ((List<?>) reply.get(2)).stream();
    }
    return reply.stream()
        .map(range -> (List<?>) range)
        .filter(range -> address(range.get(2), primary).equals(primary))
        .flatMap(range -> range.stream().skip(3));
  }

  /** Reads {@code [host, port, ...]}. A missing host means that of the server which was asked. */
  private static Address address(Object entry, Address asked) {
    Object host = ((List<?>) entry).get(0);
    Object port = ((List<?>) entry).get(1);
    String name = host == null ? "" : Reply.text(host);
    return new Address(
        name.isEmpty() ? asked.host() : name,
        port instanceof Long number ? number.intValue() : Integer.parseInt(Reply.text(port)));
  }
}
