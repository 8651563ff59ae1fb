package io.cacheguard.timed;

import java.util.concurrent.CompletableFuture;
import java.util.function.Function;

/** The cache library that is timed: this one, or a peer. */
public interface Subject {
  /** A query that takes a while, in the two forms that libraries call. */
  interface Query {
    byte[] run();

    CompletableFuture<byte[]> start();
  }

  /** The Redis client's own GET, and what closes its connections. */
  record PlainGet(Function<String, byte[]> get, Runnable close) {}

  /** Makes the library's usual read, and waits for it. */
  byte[] read(String key, Query query);

  void invalidate(String key);

  default PlainGet openPlain(int workers) {
    throw new UnsupportedOperationException("a peer has no plain GET");
  }
}
