package io.cacheguard.internal.write;

import static org.junit.jupiter.api.Assertions.assertEquals;

import io.cacheguard.internal.protocol.Command;
import io.cacheguard.internal.protocol.View;
import java.nio.ByteBuffer;
import java.util.List;
import org.junit.jupiter.api.Test;

class OwnChangesTest {
  private static final long BEGAN = 1_000_000_000;
  private static final long WITH_WHOLE_MARGIN = BEGAN - OwnChanges.MARGIN.toNanos();

  private final OwnChanges changes = new OwnChanges();

  private static List<ByteBuffer> names(String... names) {
    return Command.tags(List.of(names));
  }

  private long declared(String... names) {
    return changes.withMargin(new View(BEGAN), names(names)).began();
  }

  @Test
  void theMarginStopsAtTheLastOwnChangeBeforeTheView() {
    changes.note(names("key"), BEGAN - 200);
    changes.note(names("tag"), BEGAN - 100);
    assertEquals(BEGAN - 200, declared("key"));
    assertEquals(BEGAN - 100, declared("key", "tag"));
    assertEquals(WITH_WHOLE_MARGIN, declared("other"));
  }

  @Test
  void aChangeDuringTheViewOrLongBeforeItLeavesTheWholeMargin() {
    changes.note(names("racing"), BEGAN + 1);
    changes.note(names("old"), BEGAN / 2);
    assertEquals(WITH_WHOLE_MARGIN, declared("racing", "old"));
  }

  @Test
  void aSetWithNoAgeGetsNone() {
    assertEquals(View.CURRENT, changes.withMargin(View.CURRENT, names("key")));
  }
}
