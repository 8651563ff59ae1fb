package io.cacheguard.internal.write;

import io.cacheguard.internal.protocol.View;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Collection;
import java.util.concurrent.atomic.AtomicLongArray;

/**
 * When this guard's last change of each key and tag ended, by hash and by {@link System#nanoTime}.
 *
 * <p>The server counts a set's age back from its arrival, so a delay on the way would hide the
 * changes at the start of its view. A margin covers that delay. It stops at the guard's own earlier
 * change, so a set that follows one at once is still stored.
 */
final class OwnChanges {
  static final Duration MARGIN = Duration.ofMillis(5);
  private static final int SLOTS = 4096;

  private final AtomicLongArray ended = new AtomicLongArray(SLOTS);

  void note(Collection<ByteBuffer> names, long now) {
    names.forEach(name -> ended.set(slot(name), now));
  }

  /** Returns the view to declare for a set with this key and these tags. */
  View withMargin(View view, Collection<ByteBuffer> names) {
    if (view.began() == null) {
      return view;
    }
    long margin = MARGIN.toNanos();
    for (ByteBuffer name : names) {
      long gap = view.began() - ended.get(slot(name));
      margin = gap < 0 ? margin : Math.min(margin, gap);
    }
    return new View(view.began() - margin);
  }

  private static int slot(ByteBuffer name) {
    return Math.floorMod(name.hashCode(), SLOTS);
  }
}
