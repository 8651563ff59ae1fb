package io.cacheguard.internal.read;

import io.cacheguard.internal.protocol.Reply;
import java.util.function.BooleanSupplier;

/** Tells when a guard's reads are mostly misses, so that {@code CG.READ} would be wasted. */
public final class MissRun {
  private static final int LENGTH = 2;

  /** So that a run ends soon after the cache is warm. */
  private static final int MOST_MISSES = 8;

  private final BooleanSupplier othersAreMissing;

  /** It is only a guess, so races do no harm. A run of hits does not write it. */
  private volatile int misses;

  public MissRun(BooleanSupplier othersAreMissing) {
    this.othersAreMissing = othersAreMissing;
  }

  boolean isOn() {
    return misses >= LENGTH;
  }

  /** Takes the first reply that a read got from Redis. */
  void note(Reply reply) {
    int before = misses;
    Reply.Status status = reply.status();
    if (reply.value() == null && status != Reply.Status.NULL && status != Reply.Status.REJECT) {
      misses = Math.min(before + 1, MOST_MISSES);
    } else if (before > 0) {
      // In a cold start, hits on the hot keys come between the other readers' misses.
      misses = othersAreMissing.getAsBoolean() ? before - 1 : 0;
    }
  }
}
