package io.cacheguard;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.function.Function;

/** The tokens of one call of a loader. It renews them, and ends each once. */
final class Leases {
  /** The policy's lease is unknown here and may be short, so the first renewal comes early. */
  private static final Duration FIRST_RENEWAL = Duration.ofMillis(200);

  private static final Duration RENEWAL_PERIOD = Duration.ofSeconds(1);
  private static final Duration RENEWED_FOR = Duration.ofSeconds(3);

  /** How long an outer token waits for the tokens within it to end. */
  private static final Duration ORDER_WAIT = Duration.ofSeconds(1);

  private final Engine engine;
  private final Map<String, Grant> grants = new LinkedHashMap<>();

  /** The tokens that others were asked for within, the outermost first. */
  private final List<Grant> anchors = new ArrayList<>();

  private volatile Future<?> renewal;

  Leases(Engine engine) {
    this.engine = engine;
  }

  void add(Grant grant, boolean isAnchor) {
    grants.put(grant.key(), grant);
    if (isAnchor) {
      anchors.add(grant);
    }
  }

  boolean isEmpty() {
    return grants.isEmpty();
  }

  Collection<Grant> grants() {
    return grants.values();
  }

  Grant grantOf(String key) {
    return grants.get(key);
  }

  List<String> keys() {
    return List.copyOf(grants.keySet());
  }

  List<Grant> anchors() {
    return anchors;
  }

  /** Returns the token that is under all the ceilings of the others, or null if there is none. */
  byte[] anchor() {
    return anchors.isEmpty() ? null : anchors.get(anchors.size() - 1).token();
  }

  void startRenewing() {
    long began = System.nanoTime();
    renewal =
        engine.loop.every(
            FIRST_RENEWAL,
            RENEWAL_PERIOD,
            () -> {
              long left =
                  engine.settings.maxLoad().minusNanos(System.nanoTime() - began).toMillis();
              if (left <= 0) {
                renewal.cancel(false);
                return;
              }
              for (Grant grant : grants.values()) {
                // Also after a reply of 0: a void token keeps its place for as long as it is
                // renewed.
                engine.router.send(
                    command("CG.RENEW", grant).add(Math.min(left, RENEWED_FOR.toMillis())));
              }
            });
  }

  void stopRenewing() {
    if (renewal != null) {
      renewal.cancel(false);
    }
  }

  Command command(String name, Grant grant) {
    return new Command(name, engine.key(grant.key())).add(grant.token());
  }

  /** Ends every token, the anchors last because they hold the places. */
  CompletableFuture<Void> end(Function<Grant, CompletableFuture<?>> ending) {
    stopRenewing();
    CompletableFuture<Void> ended =
        Loop.all(
            grants.values().stream()
                .filter(grant -> !anchors.contains(grant))
                .map(ending)
                .toList());
    CompletableFuture<Void> all = ended;
    for (int i = anchors.size() - 1; i >= 0; i--) {
      Grant anchor = anchors.get(i);
      ended =
          engine
              .loop
              .settled(ended, ORDER_WAIT)
              .thenCompose(now -> ending.apply(anchor))
              .thenRun(() -> {});
      all = CompletableFuture.allOf(all, ended);
    }
    return engine.track(all);
  }

  CompletableFuture<Void> release() {
    return end(engine::release);
  }
}
