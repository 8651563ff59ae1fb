package io.cacheguard;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheguard.spi.Address;
import io.cacheguard.spi.Backend;
import io.cacheguard.spi.Connection;
import io.cacheguard.spi.Deployment;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReferenceArray;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/** Knows which server has each key, and asks the Sentinels or the cluster to keep that true. */
final class Topology {
  /** Stands for the primary of keys for which none is known. */
  static final Address UNKNOWN = new Address("unknown", 0);

  private static final int SLOTS = 16_384;
  private static final Duration MIN_INTERVAL = Duration.ofMillis(100);
  private static final Duration ASK_NEXT_AFTER = Duration.ofMillis(300);
  private static final Duration GIVE_UP_AFTER = Duration.ofSeconds(10);
  private static final Duration CLUSTER_INTERVAL = Duration.ofSeconds(5);

  private record Shard(Address primary, List<Address> replicas) {}

  private final Backend backend;
  private final Deployment deployment;
  private final Loop loop;
  private final boolean replicaReads;
  private final int maxIdle;

  /** Whether the slots are asked for at each tick, since a local hit meets no redirection. */
  private final boolean watchesSlots;

  private final Consumer<Address> onKeysLost;
  private final Map<Address, Node> nodes = new ConcurrentHashMap<>();
  private final Map<Address, Node> sentinels = new ConcurrentHashMap<>();

  /** By slot. Without a cluster there is one slot. */
  private volatile AtomicReferenceArray<Shard> shards;

  private volatile Address lastAnswered;
  private volatile long refreshed = System.nanoTime() - CLUSTER_INTERVAL.toNanos();
  private volatile boolean closed;
  private CompletableFuture<Void> refresh = completedFuture(null);

  /** The listener hears of each server that has stopped being the primary of some keys. */
  Topology(Backend backend, Loop loop, Settings settings, Consumer<Address> onKeysLost) {
    this.backend = backend;
    this.loop = loop;
    this.onKeysLost = onKeysLost;
    replicaReads = settings.readFromReplicas();
    maxIdle = settings.waitConnections();
    deployment = backend.deployment();
    watchesSlots = isCluster() && settings.localBytes() > 0;
    shards = new AtomicReferenceArray<>(isCluster() ? SLOTS : 1);
    if (deployment instanceof Deployment.Standalone standalone) {
      shards.set(0, new Shard(standalone.primary(), List.of()));
    }
  }

  boolean isCluster() {
    return deployment instanceof Deployment.Cluster;
  }

  /** For a null key it gives any primary. */
  Address primary(byte[] key) {
    Shard shard = shards.get(slot(key));
    return shard == null ? UNKNOWN : shard.primary();
  }

  Set<Address> primaries() {
    return shards().map(Shard::primary).collect(Collectors.toSet());
  }

  /** Returns a replica to read the key from, or null. */
  Address replica(byte[] key) {
    Shard shard = replicaReads ? shards.get(slot(key)) : null;
    if (shard == null || shard.replicas().isEmpty()) {
      return null;
    }
    return shard.replicas().get(ThreadLocalRandom.current().nextInt(shard.replicas().size()));
  }

  void moved(byte[] key, Address primary) {
    Shard old = shards.getAndSet(slot(key), new Shard(primary, List.of()));
    if (old != null && !old.primary().equals(primary)) {
      onKeysLost.accept(old.primary());
    }
    refresh();
  }

  Node node(Address address) {
    return open(nodes, address, this::connect);
  }

  /** Notices failovers that give no error: a frozen primary, or one that is not yet demoted. */
  void tick() {
    if (deployment instanceof Deployment.Sentinel
        || watchesSlots
        || System.nanoTime() - refreshed > CLUSTER_INTERVAL.toNanos()
        || nodes.values().stream().anyMatch(node -> node.isSilentFor(ASK_NEXT_AFTER))) {
      refresh();
    }
  }

  /** Asks for the layout, unless that is under way or has just been done. */
  CompletableFuture<Void> refresh() {
    var started = new CompletableFuture<Void>();
    synchronized (this) {
      if (!refresh.isDone() || System.nanoTime() - refreshed < MIN_INTERVAL.toNanos()) {
        return refresh;
      }
      refresh = started;
    }
    loop.limit(discover(), GIVE_UP_AFTER)
        .thenAccept(this::adopt)
        .whenComplete(
            (done, error) -> {
              refreshed = System.nanoTime();
              if (error == null) {
                started.complete(null);
              } else {
                Throwable cause = Failures.unwrap(error);
                started.completeExceptionally(
                    cause instanceof UnavailableException
                        ? cause
                        : new UnavailableException(cause));
              }
            });
    return started;
  }

  /** Opens the shared connection to each primary. */
  CompletableFuture<Void> connectAll() {
    return refresh()
        .thenCompose(
            known ->
                Loop.all(
                    primaries().stream()
                        .map(primary -> node(primary).send(new Command("PING", null)))
                        .toList()));
  }

  void close() {
    closed = true;
    nodes.values().forEach(Node::close);
    sentinels.values().forEach(Node::close);
  }

  private int slot(byte[] key) {
    if (!isCluster()) {
      return 0;
    }
    return key == null ? ThreadLocalRandom.current().nextInt(SLOTS) : backend.slot(key);
  }

  private Stream<Shard> shards() {
    var all = shards;
    return IntStream.range(0, all.length())
        .filter(slot -> slot == 0 || all.get(slot) != all.get(slot - 1))
        .mapToObj(all::get)
        .filter(Objects::nonNull);
  }

  private Stream<Address> servers() {
    return shards()
        .flatMap(shard -> Stream.concat(Stream.of(shard.primary()), shard.replicas().stream()));
  }

  private Node open(
      Map<Address, Node> known,
      Address address,
      Function<Address, CompletableFuture<Connection>> connector) {
    Node node = known.get(address);
    if (node == null) {
      node =
          known.computeIfAbsent(
              address, unused -> new Node(() -> connector.apply(address), maxIdle));
    }
    if (closed) {
      node.close();
    }
    return node;
  }

  private CompletableFuture<Connection> connect(Address address) {
    if (address.equals(UNKNOWN)) {
      return failedFuture(new IOException("no primary is known for the key"));
    }
    return backend
        .connect(address)
        .thenApply(
            connection -> {
              if (replicaReads && isCluster()) {
                connection.send(new Command("READONLY", null).words, Duration.ZERO);
              }
              return connection;
            });
  }

  private void adopt(Shard[] layout) {
    Set<Address> gone = servers().collect(Collectors.toCollection(HashSet::new));
    var before = shards;
    shards = new AtomicReferenceArray<>(layout);
    Set<Address> losers = new HashSet<>();
    for (int slot = 0; slot < layout.length; slot++) {
      Shard old = before.get(slot);
      if (old != null && (layout[slot] == null || !layout[slot].primary().equals(old.primary()))) {
        losers.add(old.primary());
      }
    }
    losers.forEach(onKeysLost);
    servers().forEach(gone::remove);
    gone.stream().map(nodes::remove).filter(Objects::nonNull).forEach(Node::close);
  }

  private CompletableFuture<Shard[]> discover() {
    if (deployment instanceof Deployment.Cluster cluster) {
      return askAny(Stream.concat(servers(), cluster.seeds().stream()), this::askForSlots);
    }
    if (deployment instanceof Deployment.Sentinel sentinel) {
      return askAny(
              sentinel.sentinels().stream(), address -> askForPrimary(address, sentinel.service()))
          .thenCompose(this::withReplicas);
    }
    return withReplicas(primary(null));
  }

  private CompletableFuture<Address> askForPrimary(Address sentinel, String service) {
    return open(sentinels, sentinel, backend::connectToSentinel)
        .send(new Command("SENTINEL", null).add("GET-MASTER-ADDR-BY-NAME").add(service))
        .thenApply(
            reply -> {
              if (reply == null) {
                throw new CacheGuardException(
                    "the Sentinel at " + sentinel + " knows no " + Text.quote(service));
              }
              return address(reply, sentinel);
            });
  }

  private CompletableFuture<Shard[]> withReplicas(Address primary) {
    CompletableFuture<List<Address>> replicas = completedFuture(List.of());
    if (replicaReads) {
      Shard known = shards.get(0);
      replicas =
          loop.limit(node(primary).send(new Command("ROLE", null)), ASK_NEXT_AFTER.multipliedBy(3))
              .thenApply(
                  role ->
                      list(list(role).get(2)).stream()
                          .map(replica -> address(replica, primary))
                          .toList())
              .exceptionally(
                  error ->
                      known != null && known.primary().equals(primary)
                          ? known.replicas()
                          : List.of());
    }
    return replicas.thenApply(found -> new Shard[] {new Shard(primary, found)});
  }

  private CompletableFuture<Shard[]> askForSlots(Address server) {
    return node(server)
        .send(new Command("CLUSTER", null).add("SLOTS"))
        .thenApply(
            reply -> {
              if (list(reply).isEmpty()) {
                throw new CacheGuardException("the cluster node at " + server + " knows no slots");
              }
              var layout = new Shard[SLOTS];
              for (Object item : list(reply)) {
                List<?> range = list(item);
                List<Address> servers =
                    range.stream().skip(2).map(entry -> address(entry, server)).toList();
                var shard = new Shard(servers.get(0), servers.subList(1, servers.size()));
                Arrays.fill(layout, number(range.get(0)), number(range.get(1)) + 1, shard);
              }
              return layout;
            });
  }

  /** Gives the first answer. It asks one server, and the next whenever one fails or is slow. */
  private <T> CompletableFuture<T> askAny(
      Stream<Address> servers, Function<Address, CompletableFuture<T>> ask) {
    List<Address> order = new ArrayList<>(servers.distinct().toList());
    Collections.rotate(order, -Math.max(0, order.indexOf(lastAnswered)));
    var answer = new CompletableFuture<T>();
    var failures = new AtomicInteger();
    CompletableFuture<Void> turn = completedFuture(null);
    for (Address server : order) {
      turn =
          turn.thenCompose(
              now ->
                  answer.isDone()
                      ? completedFuture(null)
                      : loop.settled(
                          ask.apply(server)
                              .whenComplete(
                                  (value, error) -> {
                                    if (error == null && answer.complete(value)) {
                                      lastAnswered = server;
                                    } else if (error != null
                                        && failures.incrementAndGet() == order.size()) {
                                      answer.completeExceptionally(error);
                                    }
                                  }),
                          ASK_NEXT_AFTER));
    }
    return answer;
  }

  /** Reads {@code [host, port, ...]}. A missing host means that of the server which was asked. */
  private static Address address(Object entry, Address asked) {
    Object host = list(entry).get(0);
    String name = host == null ? "" : Reply.text(host);
    return new Address(name.isEmpty() ? asked.host() : name, number(list(entry).get(1)));
  }

  private static int number(Object reply) {
    return reply instanceof Long number ? number.intValue() : Integer.parseInt(Reply.text(reply));
  }

  private static List<?> list(Object reply) {
    return (List<?>) reply;
  }
}
