package io.cacheguard;

/** The guard gave no answer. The base of this library's exceptions. */
public class CacheGuardException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  CacheGuardException(String message) {
    super(message);
  }

  CacheGuardException(String message, Throwable cause) {
    super(message, cause);
  }
}
