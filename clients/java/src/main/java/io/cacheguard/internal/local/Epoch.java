package io.cacheguard.internal.local;

import java.time.Duration;

/** A time in which one primary tells the guard of every change to the keys that it keeps. */
public final class Epoch {
  /** Counts from when a poll was sent, so an answer that is read late extends nothing. */
  public static final Duration TRUST = Duration.ofMillis(1_500);

  public final long number;

  /** By {@link LocalLevel#now}. It is 0 after the end. */
  volatile long trustedUntil;

  public Epoch(long number) {
    this.number = number;
  }

  /** Says that a poll which was sent at this {@link System#nanoTime} has been answered. */
  public void trustFrom(long sent) {
    trustedUntil = sent - LocalLevel.ORIGIN + TRUST.toNanos();
  }
}
