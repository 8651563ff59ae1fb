package io.cacheguard.spi;

import java.util.Set;
import java.util.concurrent.CompletableFuture;

/**
 * Adapts a Redis client. The client knows the servers and follows redirections. A backend belongs
 * to one guard, which closes it. No method but {@link #close} may block.
 */
public interface Backend extends AutoCloseable {
  /** Returns whether the servers are a cluster. */
  boolean isCluster();

  /** Returns the key's primary as the client knows it now, or null if it knows none. */
  Address primary(byte[] key);

  /** Returns the primaries that the client knows now. */
  Set<Address> primaries();

  /** Makes the client ask the cluster or the Sentinels for the primaries. */
  CompletableFuture<Void> refresh();

  /** Opens an authenticated connection to one server. */
  CompletableFuture<Connection> connect(Address server);

  /** Opens a connection on which the client routes each command by its first argument. */
  default CompletableFuture<Connection> connectToCluster() {
    throw new UnsupportedOperationException("the servers are not a cluster");
  }

  /** Ends what the backend itself has opened. The guard closes its connections first. */
  @Override
  void close();
}
