package io.cacheguard;

/**
 * A token, and the right to load its key.
 *
 * @param reply the {@code load} or {@code refresh} that gave it
 * @param onEnd frees the connection that won it, once the token has ended
 */
record Grant(String key, Reply reply, Runnable onEnd) {
  Grant(String key, Reply reply) {
    this(key, reply, () -> {});
  }

  byte[] token() {
    return reply.detail();
  }

  boolean isRefresh() {
    return reply.status() == Reply.Status.REFRESH;
  }
}
