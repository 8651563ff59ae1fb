package io.cacheguard.spi;

import java.util.concurrent.CompletableFuture;

/**
 * Opens connections with an application's client and its settings. The guard does the routing. A
 * backend belongs to one guard, which closes it. No method but {@link #close} may block.
 */
public interface Backend extends AutoCloseable {
  /** Returns how the servers are arranged. */
  Deployment deployment();

  /** Opens an authenticated connection to a data server. */
  CompletableFuture<Connection> connect(Address server);

  /**
   * Opens an authenticated connection for the local level. The guard switches it to RESP3 and turns
   * tracking on. The listener must hear each invalidation before any later reply completes, and a
   * map in a reply must come as a flat list.
   */
  default CompletableFuture<Connection> connectTracked(
      Address server, InvalidationListener listener) {
    return CompletableFuture.failedFuture(
        new UnsupportedOperationException("this backend has no tracked connections"));
  }

  /** Opens an authenticated connection to one of the deployment's Sentinels. */
  CompletableFuture<Connection> connectToSentinel(Address sentinel);

  /** Returns a key's cluster slot. */
  int slot(byte[] key);

  /** Closes every connection that this opened, and ends its threads. */
  @Override
  void close();
}
