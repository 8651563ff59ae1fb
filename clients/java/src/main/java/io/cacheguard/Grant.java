package io.cacheguard;

/**
 * A token, and the right to load its key.
 *
 * @param reply the {@code load} or {@code refresh} that gave it
 * @param onEnd frees the connection that won it, once the token has ended
 */
record Grant(String key, Reply reply, Runnable onEnd) {
  /** A token that is longer than this names the ceilings that it is under. */
  private static final int PLAIN_TOKEN_LENGTH = 32;

  Grant(String key, Reply reply) {
    this(key, reply, () -> {});
  }

  static boolean isUnderCeiling(byte[] token) {
    return token.length > PLAIN_TOKEN_LENGTH;
  }

  /** Whether a token is under more ceilings than another, which may be null. */
  static boolean hasMoreCeilings(byte[] token, byte[] other) {
    return token.length > (other == null ? PLAIN_TOKEN_LENGTH : other.length);
  }

  byte[] token() {
    return reply.detail();
  }

  boolean isRefresh() {
    return reply.status() == Reply.Status.REFRESH;
  }
}
