package io.cacheguard;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.cacheguard.spi.Address;
import io.cacheguard.spi.Connection;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** How long a tracked connection is trusted, with a server that answers when the test says. */
class TrackerTest implements Connection {
  private static final long TRUST = Duration.ofMillis(1_500).toNanos();
  private static final long MINUTE = Duration.ofMinutes(1).toNanos();

  private final Queue<CompletableFuture<Object>> unanswered = new ArrayDeque<>();
  private final Tracker tracker =
      new Tracker(new Address("test", 0), new LocalEntries("", 1024, Duration.ofSeconds(10)));
  private boolean open = true;

  @BeforeEach
  void start() {
    tracker.open(listener -> completedFuture(this), Support::never);
    answer("master");
  }

  @Test
  void trustCountsFromTheHeartbeatAndNotFromItsAnswer() {
    long before = LocalEntries.now();
    tracker.tick(before);
    long after = LocalEntries.now();
    Support.until(() -> LocalEntries.now() > after);

    answer("master");

    assertTrue(tracker.covers(1, before + TRUST - 1));
    assertFalse(tracker.covers(1, after + TRUST));
  }

  @Test
  void aPauseOfTheProcessCostsNoConnection() {
    tracker.tick(LocalEntries.now() + MINUTE);
    long now = LocalEntries.now();
    tracker.tick(now + MINUTE);

    answer("master");

    assertTrue(open);
    assertTrue(tracker.covers(1, now));
  }

  @Test
  void aSilentConnectionIsClosedAndItsLateAnswersCountForNothing() {
    long now = LocalEntries.now();
    for (int i = 0; i < 5; i++) {
      assertTrue(open);
      tracker.tick(now);
    }

    answer("master");

    assertFalse(open);
    assertFalse(tracker.covers(1, now));
    assertTrue(tracker.canBeReplaced(now));
  }

  @Test
  void aDemotedServerIsLeftAloneForAWhile() {
    long now = LocalEntries.now();
    tracker.tick(now);

    answer("replica");

    assertFalse(tracker.covers(1, now));
    assertFalse(tracker.canBeReplaced(now));
    assertTrue(tracker.canBeReplaced(LocalEntries.now() + MINUTE));
  }

  private void answer(String role) {
    while (!unanswered.isEmpty()) {
      unanswered.remove().complete(List.of("role".getBytes(UTF_8), role.getBytes(UTF_8)));
    }
  }

  @Override
  public CompletableFuture<Object> send(List<byte[]> command, Duration blocksFor) {
    var reply = new CompletableFuture<Object>();
    unanswered.add(reply);
    return reply;
  }

  @Override
  public boolean isOpen() {
    return open;
  }

  @Override
  public void close() {
    open = false;
  }
}
