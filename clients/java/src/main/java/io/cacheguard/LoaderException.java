package io.cacheguard;

/** Wraps a checked exception of this reader's own loader. Unchecked ones are thrown as they are. */
public final class LoaderException extends CacheGuardException {
  private static final long serialVersionUID = 1L;

  /** Makes one for what the loader threw. */
  public LoaderException(Throwable cause) {
    super("the loader failed: " + cause, cause);
  }
}
