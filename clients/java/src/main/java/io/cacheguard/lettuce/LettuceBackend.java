package io.cacheguard.lettuce;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.CompletableFuture.completedFuture;

import io.cacheguard.spi.Address;
import io.cacheguard.spi.Backend;
import io.cacheguard.spi.Connection;
import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.cluster.SlotHash;
import io.lettuce.core.cluster.models.partitions.Partitions;
import io.lettuce.core.cluster.models.partitions.RedisClusterNode;
import io.lettuce.core.codec.ByteArrayCodec;
import java.lang.reflect.Method;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;

/**
 * Connects a guard with Lettuce. The guard's connections use the client's event loops, options and
 * tracing, and the URI's credentials, TLS settings and database. Close the guard before the client.
 */
public final class LettuceBackend implements Backend {
  private final Connector connector;

  /** It has the settings of every connection. In a cluster it is the first seed. */
  private final RedisURI uri;

  /** Null outside a cluster. */
  private final RedisClusterClient cluster;

  /** Null without Sentinel. */
  private final Sentinels sentinels;

  /** The client keeps it up to date. It is null until the client has reached the cluster. */
  private volatile Partitions partitions;

  /** Outside a cluster. It is null until a Sentinel has named it. */
  private volatile Address primary;

  private LettuceBackend(AbstractRedisClient client, RedisURI uri, RedisClusterClient cluster) {
    this.uri = uri;
    this.cluster = cluster;
    connector = new Connector(client);
    boolean hasSentinels = !uri.getSentinels().isEmpty();
    sentinels = hasSentinels ? new Sentinels(connector, uri) : null;
    primary = cluster != null || hasSentinels ? null : address(uri);
  }

  /** Returns a backend for a single server, or for Sentinel if the URI names Sentinels. */
  public static LettuceBackend of(RedisClient client, RedisURI uri) {
    return new LettuceBackend(client, requireNonNull(uri, "uri"), null);
  }

  /** Returns a backend for a cluster. */
  public static LettuceBackend of(RedisClusterClient client) {
    return new LettuceBackend(client, firstSeed(client), client);
  }

  @Override
  public boolean isCluster() {
    return cluster != null;
  }

  @Override
  public Address primary(byte[] key) {
    if (partitions == null) {
      return primary;
    }
    RedisClusterNode node = partitions.getPartitionBySlot(SlotHash.getSlot(key));
    return node == null ? null : address(node.getUri());
  }

  @Override
  public Set<Address> primaries() {
    if (partitions == null) {
      return primary == null ? Set.of() : Set.of(primary);
    }
    return partitions.stream()
        .filter(node -> !node.hasNoSlots())
        .map(node -> address(node.getUri()))
        .collect(Collectors.toSet());
  }

  @Override
  public CompletableFuture<Void> refresh() {
    if (cluster != null) {
      return cluster
          .refreshPartitionsAsync()
          .thenRun(() -> partitions = cluster.getPartitions())
          .toCompletableFuture();
    }
    return sentinels == null
        ? completedFuture(null)
        : sentinels.primary().thenAccept(found -> primary = found);
  }

  @Override
  public CompletableFuture<Connection> connect(Address server) {
    if (cluster == null && sentinels == null && server.equals(primary)) {
      return connector.connect(uri);
    }
    RedisURI node =
        RedisURI.Builder.redis(server.host(), server.port())
            .withSsl(uri)
            .withAuthentication(uri)
            .withDatabase(uri.getDatabase())
            .withTimeout(uri.getTimeout())
            .build();
    node.setClientName(uri.getClientName());
    return connector.connect(node);
  }

  @Override
  public CompletableFuture<Connection> connectToCluster() {
    return cluster.connectAsync(ByteArrayCodec.INSTANCE).thenApply(connector::adopt);
  }

  @Override
  public void close() {
    connector.close();
  }

  /**
   * A cluster client shows its credentials and TLS settings only to subclasses: the URIs of its
   * nodes often lack them. Nor can it open a second connection to a node, which a poll needs.
   */
  private static RedisURI firstSeed(RedisClusterClient client) {
    try {
      Method getter = RedisClusterClient.class.getDeclaredMethod("getFirstUri");
      getter.setAccessible(true);
      return (RedisURI) getter.invoke(client);
    } catch (ReflectiveOperationException unknown) {
      throw new IllegalStateException(
          "cacheguard does not support this version of Lettuce", unknown);
    }
  }

  private static Address address(RedisURI uri) {
    return new Address(uri.getSocket() == null ? uri.getHost() : uri.getSocket(), uri.getPort());
  }
}
