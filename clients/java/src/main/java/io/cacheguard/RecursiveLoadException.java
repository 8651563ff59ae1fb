package io.cacheguard;

import io.cacheguard.internal.support.Text;

/** A loader read a key that it is loading itself, directly or through other loaders. */
public final class RecursiveLoadException extends CacheGuardException {
  private static final long serialVersionUID = 1L;

  private final String key;

  /** Makes one for the key that was read. */
  public RecursiveLoadException(String key) {
    super("the loader of " + Text.quote(key) + " reads that same key");
    this.key = key;
  }

  /** Returns the key, without the guard's prefix. */
  public String key() {
    return key;
  }
}
