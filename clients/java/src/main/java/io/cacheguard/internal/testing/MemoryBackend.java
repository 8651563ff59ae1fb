package io.cacheguard.internal.testing;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import io.cacheguard.spi.Address;
import io.cacheguard.spi.Backend;
import io.cacheguard.spi.Connection;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;

/** Connects a guard to a {@link MemoryServer}, so that it runs the code that it runs with Redis. */
public final class MemoryBackend implements Backend, Connection {
  private static final Address ADDRESS = new Address("memory", 0);

  private final MemoryServer server = new MemoryServer();

  @Override
  public boolean isCluster() {
    return false;
  }

  @Override
  public Address primary(byte[] key) {
    return ADDRESS;
  }

  @Override
  public Set<Address> primaries() {
    return Set.of(ADDRESS);
  }

  @Override
  public CompletableFuture<Void> refresh() {
    return completedFuture(null);
  }

  @Override
  public CompletableFuture<Connection> connect(Address address) {
    return completedFuture(this);
  }

  /** Only a poll blocks, and no news ever ends it early. */
  @Override
  public CompletableFuture<Object> send(List<byte[]> command, Duration blocksFor) {
    // ISO 8859-1 keeps every byte.
    List<String> words = command.stream().map(word -> new String(word, ISO_8859_1)).toList();
    boolean waits = words.get(0).equals("CG.POLL") && server.isPolled();
    Object reply = server.run(words);
    return waits
        ? new CompletableFuture<>().completeOnTimeout(reply, blocksFor.toMillis(), MILLISECONDS)
        : completedFuture(reply);
  }

  @Override
  public boolean isOpen() {
    return true;
  }

  @Override
  public void close() {}
}
