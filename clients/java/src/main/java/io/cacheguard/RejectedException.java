package io.cacheguard;

import io.cacheguard.internal.support.Text;

/** The server refused the read. */
public final class RejectedException extends CacheGuardException {
  private static final long serialVersionUID = 1L;

  private final String key;
  private final String reason;

  /** Makes one with the server's reason. */
  public RejectedException(String key, String reason) {
    super("the read of " + Text.quote(key) + " was rejected: " + reason);
    this.key = key;
    this.reason = reason;
  }

  /** Returns the key, without the guard's prefix. */
  public String key() {
    return key;
  }

  /** Returns {@code banned}, {@code signature}, {@code id} or {@code filter}. */
  public String reason() {
    return reason;
  }
}
