package io.cacheguard;

import static io.cacheguard.Support.TEXT;
import static io.cacheguard.Support.until;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.cacheguard.internal.protocol.Reply;
import io.cacheguard.internal.testing.MemoryBackend;
import io.cacheguard.spi.Address;
import io.cacheguard.spi.Backend;
import io.cacheguard.spi.Connection;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.Test;

class BreakerTest {
  @Test
  void itStaysOpenUntilTheInvalidationsOfTheOutageHaveLanded() {
    var server = new Failing();
    var builder = CacheGuard.builder(server).fallbackLoads(1).onError(error -> {});
    try (var guard = builder.breakerTimeout(Duration.ofMinutes(1)).build()) {
      assertEquals("old", guard.getOrLoad("k", TEXT, key -> "old"));
      server.down = true;
      assertEquals("new", guard.getOrLoad("k", TEXT, key -> "new"));
      assertThrows(CacheGuardException.class, () -> guard.invalidate("k"));

      server.down = false;
      until(() -> server.probes.get() >= 2);
      assertEquals("new", guard.getOrLoad("k", TEXT, key -> "new"));

      server.takesDeletes.complete(null);
      until(
          () -> {
            assertEquals("new", guard.getOrLoad("k", TEXT, key -> "new"));
            return guard.stats().get(Stats.Counter.HITS) > 0;
          });
    }
  }

  /** A server in memory that can be down, and is slow to delete. */
  private static final class Failing implements Backend, Connection {
    final MemoryBackend memory = new MemoryBackend();
    final CompletableFuture<Void> takesDeletes = new CompletableFuture<>();
    final AtomicInteger probes = new AtomicInteger();
    volatile boolean down;

    @Override
    public CompletableFuture<Object> send(List<byte[]> command, Duration blocksFor) {
      if (down) {
        return failedFuture(new UnavailableException(new IOException("down")));
      }
      String name = Reply.text(command.get(0));
      if (name.equals("CG.PEEK")) {
        probes.incrementAndGet();
      }
      return (name.equals("CG.DEL") ? takesDeletes : completedFuture(null))
          .thenCompose(ready -> memory.send(command, blocksFor));
    }

    @Override
    public boolean isCluster() {
      return false;
    }

    @Override
    public Address primary(byte[] key) {
      return memory.primary(key);
    }

    @Override
    public Set<Address> primaries() {
      return memory.primaries();
    }

    @Override
    public CompletableFuture<Void> refresh() {
      return memory.refresh();
    }

    @Override
    public CompletableFuture<Connection> connect(Address address) {
      return completedFuture(this);
    }

    @Override
    public boolean isOpen() {
      return true;
    }

    @Override
    public void close() {}
  }
}
