package io.cacheguard;

/** The call's timeout passed first. */
public final class DeadlineException extends CacheGuardException {
  private static final long serialVersionUID = 1L;

  /** Makes one. */
  public DeadlineException() {
    super("the cache gave no answer before the deadline");
  }
}
