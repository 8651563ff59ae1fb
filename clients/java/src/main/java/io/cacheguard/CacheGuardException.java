package io.cacheguard;

/** The guard gave no answer. The base of this library's exceptions. */
public class CacheGuardException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  /** Makes one with no cause. */
  public CacheGuardException(String message) {
    super(message);
  }

  /** Makes one with a cause. */
  public CacheGuardException(String message, Throwable cause) {
    super(message, cause);
  }
}
