package io.cacheguard;

/** The codec could not encode or decode a value. The cause is its own exception. */
public final class CodecException extends CacheGuardException {
  private static final long serialVersionUID = 1L;

  CodecException(String action, String key, Throwable cause) {
    super("cannot " + action + " the value of " + Text.quote(key) + ": " + cause, cause);
  }
}
