package io.cacheguard.spring;

import io.cacheguard.spi.Address;
import io.cacheguard.spi.Backend;
import io.cacheguard.spi.Connection;
import io.cacheguard.spi.Deployment;
import io.cacheguard.spi.InvalidationListener;
import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.resource.ClientResources;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/**
 * Follows a Lettuce factory that is stopped and started again, as Spring does between tests. A
 * factory that was given no event loops ends its own then, and makes new ones.
 */
final class RestartableBackend implements Backend {
  private final LettuceConnectionFactory factory;
  private final Function<AbstractRedisClient, Backend> backends;
  private ClientResources eventLoops;
  private volatile Backend backend;

  RestartableBackend(
      LettuceConnectionFactory factory, Function<AbstractRedisClient, Backend> backends) {
    this.factory = factory;
    this.backends = backends;
    use(factory.getRequiredNativeClient());
  }

  @Override
  public Deployment deployment() {
    return backend.deployment();
  }

  @Override
  public CompletableFuture<Connection> connect(Address server) {
    return open(current -> current.connect(server));
  }

  @Override
  public CompletableFuture<Connection> connectTracked(
      Address server, InvalidationListener listener) {
    return open(current -> current.connectTracked(server, listener));
  }

  @Override
  public CompletableFuture<Connection> connectToSentinel(Address sentinel) {
    return open(current -> current.connectToSentinel(sentinel));
  }

  @Override
  public int slot(byte[] key) {
    return backend.slot(key);
  }

  @Override
  public void close() {
    backend.close();
  }

  private synchronized CompletableFuture<Connection> open(
      Function<Backend, CompletableFuture<Connection>> connect) {
    try {
      AbstractRedisClient client = factory.isRunning() ? factory.getNativeClient() : null;
      if (client != null && client.getResources() != eventLoops) {
        Backend old = backend;
        use(client);
        CompletableFuture.runAsync(old::close);
      }
      return connect.apply(backend);
    } catch (RuntimeException stopped) {
      return CompletableFuture.failedFuture(stopped);
    }
  }

  private void use(AbstractRedisClient client) {
    backend = backends.apply(client);
    eventLoops = client.getResources();
  }
}
