package io.cacheguard.internal.outage;

import io.cacheguard.internal.protocol.Reply;
import io.cacheguard.internal.protocol.View;
import io.cacheguard.internal.support.Loop;
import io.cacheguard.internal.support.Settings;
import java.time.Duration;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;

/**
 * Orders the loads that have no token: so many at a time, and one for each key. All state belongs
 * to the loop's thread.
 */
public final class Fallbacks {
  /** What readers are told after a load here has failed: the server's first backoff. */
  public static final Reply FAILED = Reply.after(Reply.Status.FAILED, Duration.ofMillis(100));

  /** Either keys that the reader must load and then {@link #finish}, or other loads' answers. */
  public record Turn(Claim claim, Map<String, Reply> answers) {}

  /**
   * How a claim ended.
   *
   * @param passed the keys whose readers must each load, side by side
   * @param view the loader's view of the database
   */
  public record Result(Map<String, Reply> answers, List<String> passed, View view) {
    public static final Result NONE = new Result(Map.of(), List.of(), View.CURRENT);
  }

  /** The right to load some keys. */
  public static final class Claim {
    public final List<String> keys;
    public final boolean holdsSlot;
    private final long began = System.nanoTime();
    private Future<?> expiry;
    private boolean freed;

    private Claim(List<String> keys, boolean holdsSlot) {
      this.keys = keys;
      this.holdsSlot = holdsSlot;
    }
  }

  private record Waiter(
      long began,
      List<String> keys,
      Set<String> passed,
      boolean needsSlot,
      CompletableFuture<Turn> turn) {}

  private final Loop loop;
  private final Duration maxLoad;

  /** The number of claims on each key. */
  private final Map<String, Integer> running = new HashMap<>();

  private final Map<CompletableFuture<Turn>, Waiter> queue = new LinkedHashMap<>();
  private int freeSlots;

  public Fallbacks(Loop loop, Settings settings) {
    this.loop = loop;
    maxLoad = settings.maxLoad;
    freeSlots = settings.fallbackLoads;
  }

  /** Queues a reader that began at that time. Cancel the future to leave. */
  public CompletableFuture<Turn> join(List<String> keys, long began, boolean needsSlot) {
    var turn = new CompletableFuture<Turn>();
    var waiter = new Waiter(began, keys, new HashSet<>(), needsSlot, turn);
    loop.execute(
        () -> {
          if (!tryStart(waiter)) {
            queue.put(turn, waiter);
            turn.whenCompleteAsync((ended, cancelled) -> queue.remove(turn), loop);
          }
        });
    return turn;
  }

  /** Ends a claim, and gives its answers to the readers that began before it. */
  public void finish(Claim claim, Result result) {
    Map<String, Reply> answers = result.answers();
    long viewBegan = result.view().beganBy(claim.began);
    loop.execute(
        () -> {
          for (Waiter waiter : queue.values()) {
            waiter.passed().addAll(result.passed());
            if (result.view().began() != null) {
              // The next load may be too old for its waiters too, so none must wait in turn.
              waiter.passed().addAll(claim.keys);
            }
            Map<String, Reply> shared = new HashMap<>();
            for (String key : waiter.keys()) {
              if (answers.containsKey(key) && viewBegan - waiter.began() > 0) {
                shared.put(key, answers.get(key).copy());
              }
            }
            if (!shared.isEmpty()) {
              waiter.turn().complete(new Turn(null, shared));
            }
          }
          free(claim);
        });
  }

  private void free(Claim claim) {
    if (!claim.freed) {
      claim.freed = true;
      claim.expiry.cancel(false);
      claim.keys.forEach(
          key -> running.compute(key, (same, count) -> count > 1 ? count - 1 : null));
      freeSlots += claim.holdsSlot ? 1 : 0;
      queue.values().removeIf(this::tryStart);
    }
  }

  /** Returns whether the waiter needs no place in the queue. */
  private boolean tryStart(Waiter waiter) {
    if (waiter.needsSlot() && freeSlots == 0) {
      return false;
    }
    List<String> keys =
        waiter.keys().stream()
            .filter(key -> !running.containsKey(key) || waiter.passed().contains(key))
            .toList();
    if (keys.isEmpty()) {
      return false;
    }
    var claim = new Claim(keys, waiter.needsSlot());
    if (waiter.turn().complete(new Turn(claim, Map.of()))) {
      keys.forEach(key -> running.merge(key, 1, Integer::sum));
      freeSlots -= claim.holdsSlot ? 1 : 0;
      claim.expiry = loop.after(maxLoad, () -> free(claim));
    }
    return true;
  }
}
