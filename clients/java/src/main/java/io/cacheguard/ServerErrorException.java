package io.cacheguard;

import static java.util.Objects.requireNonNull;

/** The server replied with an error. The message is that reply. */
public final class ServerErrorException extends CacheGuardException {
  private static final long serialVersionUID = 1L;

  /** Makes the exception for an error reply, such as {@code WRONGTYPE ...}. */
  public ServerErrorException(String reply) {
    super(requireNonNull(reply, "reply"));
  }

  /** Returns the reply's first word. */
  public String code() {
    return getMessage().split(" ", 2)[0];
  }
}
