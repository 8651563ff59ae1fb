package io.cacheguard;

/** The codec could not encode or decode a value. Or it gave back another value. */
public final class CodecException extends CacheGuardException {
  private static final long serialVersionUID = 1L;

  CodecException(String action, String key, Throwable cause) {
    super("cannot " + action + " the value of " + Text.quote(key) + ": " + cause, cause);
  }

  CodecException(String key, String change) {
    super(
        "the value of "
            + Text.quote(key)
            + " does not come back from its codec as it went in: "
            + change
            + ". Give that field a type that the codec keeps, or use another codec");
  }
}
