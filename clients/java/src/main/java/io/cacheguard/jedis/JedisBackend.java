package io.cacheguard.jedis;

import static java.util.Objects.requireNonNull;

import io.cacheguard.spi.Address;
import io.cacheguard.spi.Backend;
import io.cacheguard.spi.Connection;
import io.cacheguard.spi.Deployment;
import io.cacheguard.spi.InvalidationListener;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.JedisClientConfig;
import redis.clients.jedis.util.JedisClusterCRC16;

/**
 * Connects a guard with Jedis. Give it the addresses and the {@link JedisClientConfig} that your
 * client was built from. The guard opens connections of its own with them, each with its thread,
 * and takes none from your pool.
 */
public final class JedisBackend implements Backend {
  private final Deployment deployment;
  private final JedisClientConfig config;
  private final JedisClientConfig sentinelConfig;
  private final Set<JedisConnection> connections = ConcurrentHashMap.newKeySet();

  private JedisBackend(
      Deployment deployment, JedisClientConfig config, JedisClientConfig sentinelConfig) {
    this.deployment = deployment;
    this.config = requireNonNull(config, "config");
    this.sentinelConfig = requireNonNull(sentinelConfig, "sentinelConfig");
  }

  /** Returns a backend for a single server. */
  public static JedisBackend of(HostAndPort server, JedisClientConfig config) {
    return new JedisBackend(new Deployment.Standalone(address(server)), config, config);
  }

  /** Returns a backend for the primary that the Sentinels monitor as {@code masterName}. */
  public static JedisBackend sentinel(
      String masterName,
      JedisClientConfig config,
      Set<HostAndPort> sentinels,
      JedisClientConfig sentinelConfig) {
    return new JedisBackend(
        new Deployment.Sentinel(masterName, addresses(sentinels)), config, sentinelConfig);
  }

  /** Returns a backend for the cluster that these nodes belong to. */
  public static JedisBackend cluster(Set<HostAndPort> seeds, JedisClientConfig config) {
    return new JedisBackend(new Deployment.Cluster(addresses(seeds)), config, config);
  }

  @Override
  public Deployment deployment() {
    return deployment;
  }

  @Override
  public CompletableFuture<Connection> connect(Address server) {
    return open(new PlainConnection(hostAndPort(server), config));
  }

  @Override
  public CompletableFuture<Connection> connectTracked(
      Address server, InvalidationListener listener) {
    return open(new TrackedConnection(hostAndPort(server), config, listener));
  }

  @Override
  public CompletableFuture<Connection> connectToSentinel(Address sentinel) {
    return open(new PlainConnection(hostAndPort(sentinel), sentinelConfig));
  }

  @Override
  public int slot(byte[] key) {
    return JedisClusterCRC16.getSlot(key);
  }

  @Override
  public void close() {
    connections.forEach(JedisConnection::close);
  }

  private CompletableFuture<Connection> open(JedisConnection connection) {
    connections.add(connection);
    return connection.start(() -> connections.remove(connection));
  }

  private static HostAndPort hostAndPort(Address server) {
    return new HostAndPort(server.host(), server.port());
  }

  private static List<Address> addresses(Set<HostAndPort> servers) {
    return servers.stream().map(JedisBackend::address).toList();
  }

  private static Address address(HostAndPort server) {
    return new Address(server.getHost(), server.getPort());
  }
}
