package io.cacheguard.internal.protocol;

import java.time.Duration;

/**
 * When a caller's view of the database began, such as its transaction.
 *
 * @param began by {@link System#nanoTime}, or null if each query sees the newest rows
 */
public record View(Long began) {
  public static final View CURRENT = new View(null);

  /** Returns the view that has this age at that time. With no age it is the current one. */
  public static View of(Duration age, long nanoTime) {
    return age == null ? CURRENT : new View(nanoTime - age.toNanos());
  }

  public View older(View other) {
    return began == null || (other.began != null && other.began - began < 0) ? other : this;
  }

  /** Returns the earlier of its start and that time. */
  public long beganBy(long nanoTime) {
    return began == null || nanoTime - began < 0 ? nanoTime : began;
  }

  /** Returns what to send as {@code AGE}, or null. */
  public Duration ageAt(long nanoTime) {
    return began == null ? null : Duration.ofNanos(Math.max(1, nanoTime - began));
  }
}
