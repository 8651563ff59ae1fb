package io.cacheguard;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.util.concurrent.CompletableFuture.completedFuture;

import io.cacheguard.spi.Address;
import io.cacheguard.spi.Backend;
import io.cacheguard.spi.Connection;
import io.cacheguard.spi.Deployment;
import io.cacheguard.spi.InvalidationListener;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;

/** Connects a guard to a {@link MemoryServer}, so that it runs the code that it runs with Redis. */
final class MemoryBackend implements Backend {
  private final MemoryServer server;
  private final Loop loop;

  MemoryBackend(Loop loop) {
    this.loop = loop;
    server = new MemoryServer(loop);
  }

  @Override
  public Deployment deployment() {
    return new Deployment.Standalone(new Address("memory", 0));
  }

  @Override
  public CompletableFuture<Connection> connect(Address address) {
    return completedFuture(new MemoryConnection());
  }

  /** Every write is the guard's own, so there is nothing to tell the listener. */
  @Override
  public CompletableFuture<Connection> connectTracked(
      Address address, InvalidationListener listener) {
    return connect(address);
  }

  @Override
  public CompletableFuture<Connection> connectToSentinel(Address sentinel) {
    throw new UnsupportedOperationException("a standalone deployment has no Sentinels");
  }

  @Override
  public int slot(byte[] key) {
    return 0;
  }

  @Override
  public void close() {}

  private final class MemoryConnection implements Connection {
    private final Set<CompletableFuture<Object>> owed = ConcurrentHashMap.newKeySet();
    private volatile boolean open = true;

    @Override
    public CompletableFuture<Object> send(List<byte[]> command, Duration blocksFor) {
      var reply = new CompletableFuture<Object>();
      owed.add(reply);
      reply.whenComplete((value, error) -> owed.remove(reply));
      if (open) {
        // ISO 8859-1 keeps every byte.
        List<String> words = command.stream().map(word -> new String(word, ISO_8859_1)).toList();
        loop.execute(() -> server.run(words, this, reply));
      } else {
        close();
      }
      return reply;
    }

    @Override
    public boolean isOpen() {
      return open;
    }

    @Override
    public void close() {
      open = false;
      owed.forEach(
          reply -> reply.completeExceptionally(new IOException("the connection is closed")));
      loop.execute(() -> server.disconnected(this));
    }
  }
}
