package io.cacheguard;

import io.cacheguard.internal.support.Text;

/** The codec could not encode or decode a value. Or it gave back another value. */
public final class CodecException extends CacheGuardException {
  private static final long serialVersionUID = 1L;

  /** Makes one for a codec that threw when it was to "encode" or "decode". */
  public CodecException(String action, String key, Throwable cause) {
    super("cannot " + action + " the value of " + Text.quote(key) + ": " + cause, cause);
  }

  /** Makes one for a value that came back with this change. */
  public CodecException(String key, String change) {
    super(
        "the value of "
            + Text.quote(key)
            + " does not come back from its codec as it went in: "
            + change
            + ". Give that field a type that the codec keeps, or use another codec");
  }
}
