package io.cacheguard.spring;

import io.cacheguard.spi.Address;
import io.cacheguard.spi.Backend;
import io.cacheguard.spi.Connection;
import io.lettuce.core.AbstractRedisClient;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/**
 * Follows a Lettuce factory that is stopped and started again, as Spring does between tests. The
 * factory shuts its client down then, and makes a new one.
 */
final class RestartableBackend implements Backend {
  private final LettuceConnectionFactory factory;
  private final Function<AbstractRedisClient, Backend> backends;
  private AbstractRedisClient client;
  private volatile Backend backend;

  RestartableBackend(
      LettuceConnectionFactory factory, Function<AbstractRedisClient, Backend> backends) {
    this.factory = factory;
    this.backends = backends;
    client = factory.getRequiredNativeClient();
    backend = backends.apply(client);
  }

  @Override
  public boolean isCluster() {
    return backend.isCluster();
  }

  @Override
  public Address primary(byte[] key) {
    return backend.primary(key);
  }

  @Override
  public Set<Address> primaries() {
    return backend.primaries();
  }

  @Override
  public CompletableFuture<Void> refresh() {
    return current().refresh();
  }

  @Override
  public CompletableFuture<Connection> connect(Address server) {
    return current().connect(server);
  }

  @Override
  public CompletableFuture<Connection> connectToCluster() {
    return current().connectToCluster();
  }

  @Override
  public void close() {
    backend.close();
  }

  private synchronized Backend current() {
    AbstractRedisClient now = factory.isRunning() ? factory.getNativeClient() : null;
    if (now != null && now != client) {
      CompletableFuture.runAsync(backend::close);
      client = now;
      backend = backends.apply(now);
    }
    return backend;
  }
}
