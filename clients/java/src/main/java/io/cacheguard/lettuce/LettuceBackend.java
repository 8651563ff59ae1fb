package io.cacheguard.lettuce;

import static java.util.concurrent.TimeUnit.SECONDS;

import io.cacheguard.spi.Address;
import io.cacheguard.spi.Backend;
import io.cacheguard.spi.Connection;
import io.cacheguard.spi.Deployment;
import io.cacheguard.spi.InvalidationListener;
import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.ClientOptions;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.TimeoutOptions;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.cluster.SlotHash;
import io.lettuce.core.cluster.models.partitions.RedisClusterNode;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.protocol.ProtocolVersion;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeoutException;
import java.util.function.Consumer;

/**
 * Connects a guard with Lettuce. The guard's connections use the client's event loops and options,
 * and the URI's credentials, TLS settings and database. Close the guard before the client.
 */
public final class LettuceBackend implements Backend {
  private static final int CLOSE_WAIT_SECONDS = 5;

  private final RedisClient client;

  /** Speaks RESP3, whatever the application's client does. */
  private final RedisClient trackingClient;

  private final RedisURI uri;
  private final Deployment deployment;
  private final Set<LettuceConnection> connections = ConcurrentHashMap.newKeySet();

  private LettuceBackend(AbstractRedisClient source, RedisURI uri, Deployment deployment) {
    this.uri = uri;
    this.deployment = deployment;
    ClientOptions options = source.getOptions();
    client = RedisClient.create(source.getResources());
    // Reconnecting would replay commands, and a timeout would drop a reply that holds a token.
    ClientOptions own =
        (options == null ? ClientOptions.builder() : options.mutate())
            .autoReconnect(false)
            .disconnectedBehavior(ClientOptions.DisconnectedBehavior.REJECT_COMMANDS)
            .timeoutOptions(TimeoutOptions.builder().timeoutCommands(false).build())
            .build();
    client.setOptions(own);
    trackingClient = RedisClient.create(source.getResources());
    trackingClient.setOptions(own.mutate().protocolVersion(ProtocolVersion.RESP3).build());
  }

  /** Returns a backend for a single server, or for Sentinel if the URI names Sentinels. */
  public static LettuceBackend of(RedisClient client, RedisURI uri) {
    Deployment deployment =
        uri.getSentinels().isEmpty()
            ? new Deployment.Standalone(address(uri))
            : new Deployment.Sentinel(uri.getSentinelMasterId(), addresses(uri.getSentinels()));
    return new LettuceBackend(client, uri, deployment);
  }

  /** Returns a backend for a cluster. The client must know its nodes or be able to reach one. */
  public static LettuceBackend of(RedisClusterClient client) {
    return of(client, client.getPartitions().stream().map(RedisClusterNode::getUri).toList());
  }

  /** Returns a backend for a cluster that may be down. The first URI's settings apply to all. */
  public static LettuceBackend of(RedisClusterClient client, List<RedisURI> seeds) {
    Deployment deployment = new Deployment.Cluster(addresses(seeds));
    return new LettuceBackend(client, seeds.get(0), deployment);
  }

  @Override
  public Deployment deployment() {
    return deployment;
  }

  @Override
  public CompletableFuture<Connection> connect(Address server) {
    return open(client, uriOf(server), connection -> {});
  }

  @Override
  public CompletableFuture<Connection> connectTracked(
      Address server, InvalidationListener listener) {
    return open(trackingClient, uriOf(server), connection -> connection.listen(listener));
  }

  @Override
  public CompletableFuture<Connection> connectToSentinel(Address sentinel) {
    RedisURI target = uri.getSentinels().get(addresses(uri.getSentinels()).indexOf(sentinel));
    return open(client, target, connection -> {});
  }

  @Override
  public int slot(byte[] key) {
    return SlotHash.getSlot(key);
  }

  @Override
  public void close() {
    connections.forEach(LettuceConnection::close);
    // The client would close them again, with a warning, if they were still closing.
    var closed =
        CompletableFuture.allOf(
            connections.stream()
                .map(connection -> connection.closed)
                .toArray(CompletableFuture<?>[]::new));
    try {
      closed
          .thenCompose(
              all ->
                  CompletableFuture.allOf(client.shutdownAsync(), trackingClient.shutdownAsync()))
          .get(CLOSE_WAIT_SECONDS, SECONDS);
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
    } catch (ExecutionException | TimeoutException unfinished) {
      // The application has shut the event loops down, and the sockets with them.
    }
  }

  private RedisURI uriOf(Address server) {
    if (deployment.equals(new Deployment.Standalone(server))) {
      return uri;
    }
    RedisURI node =
        RedisURI.Builder.redis(server.host(), server.port())
            .withSsl(uri)
            .withAuthentication(uri)
            .withDatabase(uri.getDatabase())
            .withTimeout(uri.getTimeout())
            .build();
    node.setClientName(uri.getClientName());
    return node;
  }

  private CompletableFuture<Connection> open(
      RedisClient opener, RedisURI target, Consumer<LettuceConnection> setUp) {
    return opener
        .connectAsync(ByteArrayCodec.INSTANCE, target)
        .toCompletableFuture()
        .thenApply(
            opened -> {
              var connection = new LettuceConnection(opened);
              connections.add(connection);
              connection.closed.thenRun(() -> connections.remove(connection));
              setUp.accept(connection);
              return connection;
            });
  }

  private static List<Address> addresses(List<RedisURI> uris) {
    return uris.stream().map(LettuceBackend::address).toList();
  }

  private static Address address(RedisURI uri) {
    return new Address(uri.getSocket() == null ? uri.getHost() : uri.getSocket(), uri.getPort());
  }
}
