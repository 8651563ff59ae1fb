package io.cacheguard;

/** The thread was interrupted in a blocking call. Its interrupt status is set again. */
public final class CallInterruptedException extends CacheGuardException {
  private static final long serialVersionUID = 1L;

  /** Makes one for this interruption. */
  public CallInterruptedException(Throwable cause) {
    super("the call was interrupted", cause);
  }
}
