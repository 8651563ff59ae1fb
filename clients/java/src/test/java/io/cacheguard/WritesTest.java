package io.cacheguard;

import static io.cacheguard.Support.TEXT;
import static io.cacheguard.Support.until;
import static java.util.concurrent.CompletableFuture.failedFuture;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.cacheguard.internal.protocol.Reply;
import io.cacheguard.spi.Address;
import io.cacheguard.spi.Backend;
import io.cacheguard.spi.Connection;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicReference;
import org.junit.jupiter.api.Test;

/** Writes that the server could refuse. */
class WritesTest extends WithEachClient {
  private final AtomicReference<String> nextError = new AtomicReference<>();

  @Test
  void aNullReplacesAValueWhateverTheTtl() {
    CacheGuard guard = guard(builder -> builder);
    var day = WriteOptions.builder().ttl(Duration.ofDays(1)).build();
    guard.set("key", "row", TEXT, day);

    guard.set("key", null, TEXT, day);

    assertNull(guard.getOrLoad("key", TEXT, Support::never));
  }

  /** A cluster node says UNBLOCKED to a waiting call when it is demoted. */
  @Test
  void anInvalidationThatTheServerUnblocksIsRetried() {
    try (var guard = CacheGuard.builder(new FailingOnce(backend())).build()) {
      guard.set("key", "row", TEXT, WriteOptions.builder().tags("tag").build());
      nextError.set("UNBLOCKED force unblock from blocking operation");

      var error = assertThrows(ServerErrorException.class, () -> guard.invalidateTags("tag"));

      assertEquals("UNBLOCKED", error.code());
      until(() -> guard.getIfPresent("key", TEXT).isEmpty());
    }
  }

  /** Answers one {@code CG.INVALIDATE} with {@link #nextError}. */
  private final class FailingOnce implements Backend {
    private final Backend real;

    FailingOnce(Backend real) {
      this.real = real;
    }

    @Override
    public CompletableFuture<Connection> connect(Address server) {
      return real.connect(server).thenApply(FailingConnection::new);
    }

    @Override
    public boolean isCluster() {
      return false;
    }

    @Override
    public Address primary(byte[] key) {
      return real.primary(key);
    }

    @Override
    public Set<Address> primaries() {
      return real.primaries();
    }

    @Override
    public CompletableFuture<Void> refresh() {
      return real.refresh();
    }

    @Override
    public void close() {
      real.close();
    }
  }

  private final class FailingConnection implements Connection {
    private final Connection real;

    FailingConnection(Connection real) {
      this.real = real;
    }

    @Override
    public CompletableFuture<Object> send(List<byte[]> command, Duration blocksFor) {
      boolean invalidates = Reply.text(command.get(0)).equals("CG.INVALIDATE");
      String error = invalidates ? nextError.getAndSet(null) : null;
      return error == null
          ? real.send(command, blocksFor)
          : failedFuture(new ServerErrorException(error));
    }

    @Override
    public boolean isOpen() {
      return real.isOpen();
    }

    @Override
    public void close() {
      real.close();
    }
  }
}
