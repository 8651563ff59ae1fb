package io.cacheguard.spi;

/** Hears what a server says on a tracked connection. Its methods do not block. */
public interface InvalidationListener {
  /** The key has changed or is gone. */
  void invalidated(byte[] key);

  /** Any key may have changed. */
  void flushed();

  /** The connection is lost, so invalidations may be too. */
  void lost();
}
