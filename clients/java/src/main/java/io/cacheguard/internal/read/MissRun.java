package io.cacheguard.internal.read;

import io.cacheguard.internal.protocol.Reply;

/** Tells when a guard's reads are mostly misses, so that {@code CG.READ} would be wasted. */
public final class MissRun {
  private static final int LENGTH = 2;

  /** It is only a guess, so races do no harm. A run of hits does not write it. */
  private volatile int misses;

  boolean isOn() {
    return misses >= LENGTH;
  }

  /** Takes the first reply that a read got from Redis. */
  void note(Reply reply) {
    boolean isMiss = reply.value() == null && reply.status() != Reply.Status.NULL;
    int now = isMiss && reply.status() != Reply.Status.REJECT ? Math.min(misses + 1, LENGTH) : 0;
    if (now != misses) {
      misses = now;
    }
  }
}
