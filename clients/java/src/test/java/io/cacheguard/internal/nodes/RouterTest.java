package io.cacheguard.internal.nodes;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.cacheguard.DeadlineException;
import io.cacheguard.UnavailableException;
import io.cacheguard.internal.protocol.Command;
import io.cacheguard.internal.protocol.Reply;
import io.cacheguard.internal.support.Failures;
import io.cacheguard.internal.support.Loop;
import io.cacheguard.spi.Address;
import io.cacheguard.spi.Backend;
import io.cacheguard.spi.Connection;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/** Commands that come while a connection opens. The test says when that ends, and how. */
@Timeout(value = 60, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
class RouterTest {
  private static final Address SERVER = new Address("server", 1);

  private final List<CompletableFuture<Connection>> openings = new ArrayList<>();
  private final Loop loop = new Loop();
  private final Router router = new Router(new ByHand(), loop, 16);

  @AfterEach
  void close() {
    router.close();
    loop.close();
  }

  @Test
  void theyShareOneConnectionAndKeepTheirOrder() {
    List<String> keys = IntStream.range(0, 50_000).mapToObj(Integer::toString).toList();
    var replies = keys.stream().map(this::delete).toList();

    assertEquals(keys, open(0).keys);
    assertEquals(keys, replies.stream().map(CompletableFuture::join).toList());
    assertEquals(1, openings.size());
  }

  @Test
  void aSetThatTimesOutIsNotSentAndLetsTheConnectionOpen() {
    var other = delete("other");
    var set = router.send(command("CG.SET", "late"), Duration.ofMillis(1));
    assertThrows(DeadlineException.class, () -> Failures.await(set));

    assertEquals(List.of("other"), open(0).keys);
    assertEquals("other", other.join());
  }

  @Test
  void aRefusalFailsThemAllAndTheNextCommandConnectsAgain() {
    var replies = List.of(delete("a"), delete("b"));

    openings.get(0).completeExceptionally(new IOException("refused"));

    replies.forEach(reply -> assertThrows(UnavailableException.class, () -> Failures.await(reply)));
    delete("c");
    assertEquals(List.of("c"), open(1).keys);
  }

  @Test
  void closingFailsThemAndClosesAConnectionThatComesLater() {
    var reply = delete("a");

    router.close();

    var error = assertThrows(UnavailableException.class, () -> Failures.await(reply));
    assertInstanceOf(IllegalStateException.class, error.getCause());
    assertFalse(open(0).isOpen());
    assertThrows(UnavailableException.class, () -> Failures.await(delete("b")));
    assertEquals(1, openings.size());
  }

  private CompletableFuture<String> delete(String key) {
    return router.send(command("CG.DEL", key), Reply::text);
  }

  private static Command command(String name, String key) {
    return new Command(name, key.getBytes(UTF_8));
  }

  private Echo open(int attempt) {
    var connection = new Echo();
    openings.get(attempt).complete(connection);
    return connection;
  }

  /** Answers each command with its key. */
  private static final class Echo implements Connection {
    final List<String> keys = new ArrayList<>();
    private boolean closed;

    @Override
    public CompletableFuture<Object> send(List<byte[]> command, Duration blocksFor) {
      keys.add(Reply.text(command.get(1)));
      return completedFuture(command.get(1));
    }

    @Override
    public boolean isOpen() {
      return !closed;
    }

    @Override
    public void close() {
      closed = true;
    }
  }

  private final class ByHand implements Backend {
    @Override
    public CompletableFuture<Connection> connect(Address server) {
      var opening = new CompletableFuture<Connection>();
      openings.add(opening);
      return opening;
    }

    @Override
    public boolean isCluster() {
      return false;
    }

    @Override
    public Address primary(byte[] key) {
      return SERVER;
    }

    @Override
    public Set<Address> primaries() {
      return Set.of(SERVER);
    }

    @Override
    public CompletableFuture<Void> refresh() {
      return completedFuture(null);
    }

    @Override
    public void close() {}
  }
}
