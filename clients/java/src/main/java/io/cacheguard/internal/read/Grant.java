package io.cacheguard.internal.read;

import io.cacheguard.internal.inbox.Ticket;
import io.cacheguard.internal.protocol.Reply;
import java.util.List;

/**
 * A token, and the right to load its key.
 *
 * @param reply the {@code load} or {@code refresh} that gave it
 * @param ticket the request that won it
 */
public record Grant(String key, Reply reply, Ticket ticket) {
  /** Returns the one that further keys are asked for within, or null if there is none. */
  static Grant anchor(List<Grant> grants) {
    for (Grant grant : grants) {
      if (grant.reply.placed()) {
        return grant;
      }
    }
    return grants.isEmpty() ? null : grants.get(0);
  }

  static int refreshes(List<Grant> grants) {
    int count = 0;
    for (Grant grant : grants) {
      count += grant.isRefresh() ? 1 : 0;
    }
    return count;
  }

  public byte[] token() {
    return reply.detail();
  }

  boolean isRefresh() {
    return reply.status() == Reply.Status.REFRESH;
  }
}
