package io.cacheguard.internal.read;

import static org.junit.jupiter.api.Assertions.assertEquals;

import io.cacheguard.internal.protocol.Reply;
import java.util.List;
import org.junit.jupiter.api.Test;

/** Each letter is a miss or a hit. A capital one is a read that began with {@code CG.GET}. */
class MissRunTest {
  private static final Reply MISS = Reply.of(Reply.Status.ASK, null, 0, List.of());
  private static final Reply HIT = Reply.parse(new byte[0]);

  @Test
  void aLoneReadersHitEndsTheRun() {
    assertEquals("mmMMHhmh", replay("mmmmhhmh", false));
  }

  @Test
  void aRunOutlastsSomeHitsWhileOtherReadersMiss() {
    assertEquals("mmMMHMHHMHHh", replay("mmmmhmhhmhhh", true));
  }

  @Test
  void sevenHitsEndTheLongestRun() {
    assertEquals("HHHHHHHh", replay("m".repeat(100) + "h".repeat(8), true).substring(100));
  }

  private static String replay(String reads, boolean othersAreMissing) {
    var run = new MissRun(() -> othersAreMissing);
    var seen = new StringBuilder();
    for (char read : reads.toCharArray()) {
      seen.append(run.isOn() ? Character.toUpperCase(read) : read);
      run.note(read == 'm' ? MISS : HIT);
    }
    return seen.toString();
  }
}
