package io.cacheguard;

/** The server has no cacheguard module, or one that is too old for this library. */
public final class UnsupportedServerException extends CacheGuardException {
  private static final long serialVersionUID = 1L;

  /** Makes one for the server's error. */
  public UnsupportedServerException(Throwable cause) {
    super(
        "the server has no cacheguard module, or one that is too old for CG.READ and CG.POLL: load version 0.2.0 or later",
        cause);
  }
}
