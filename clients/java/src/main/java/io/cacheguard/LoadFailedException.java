package io.cacheguard;

import io.cacheguard.internal.support.Text;
import java.time.Duration;

/** Another reader's load failed, or this reader was shed. Its own loader did not run. */
public final class LoadFailedException extends CacheGuardException {
  private static final long serialVersionUID = 1L;

  private final String key;
  private final Duration retryAfter;

  /** Makes one for a key that may be loaded again after that time. */
  public LoadFailedException(String key, Duration retryAfter) {
    super(
        "the load of "
            + Text.quote(key)
            + " failed or was shed; retry in "
            + retryAfter.toMillis()
            + " ms");
    this.key = key;
    this.retryAfter = retryAfter;
  }

  /** Returns the key, without the guard's prefix. */
  public String key() {
    return key;
  }

  /** Returns the time until a load is allowed. */
  public Duration retryAfter() {
    return retryAfter;
  }
}
