package io.cacheguard;

/** Redis cannot be reached, or cannot serve just now. The cause is the client's own exception. */
public final class UnavailableException extends CacheGuardException {
  private static final long serialVersionUID = 1L;

  /** Makes one for the client's exception. */
  public UnavailableException(Throwable cause) {
    super("Redis is unavailable: " + cause, cause);
  }
}
