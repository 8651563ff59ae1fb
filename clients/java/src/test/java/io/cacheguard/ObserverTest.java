package io.cacheguard;

import static io.cacheguard.Support.TEXT;
import static io.cacheguard.Support.until;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import org.junit.jupiter.api.Test;

/** What the observer hears. */
class ObserverTest extends WithEachClient {
  private final List<String> heard = new CopyOnWriteArrayList<>();

  private final Observer observer =
      new Observer() {
        @Override
        public void read(String key, Observer.Outcome outcome) {
          heard.add(key + " " + outcome);
        }
      };

  @Test
  void eachKeyHasOneOutcome() {
    CacheGuard guard = guard(builder -> builder.observer(observer));
    server.policy("id:", "IDRULE", "int");
    guard.set("hit", "row", TEXT);
    guard.set("null", null, TEXT);
    server.admin.sendCommand(() -> "SET".getBytes(UTF_8), "stale:1", "old", "EX", "600");
    server.admin.sendCommand(() -> "CG.GET".getBytes(UTF_8), "stale:1", "LEASE", "60000");
    server.admin.sendCommand(() -> "CG.GET".getBytes(UTF_8), "busy", "LEASE", "60000");

    guard.getOrLoadMany(List.of("hit", "null", "stale:1", "id:x", "cold"), TEXT, keys -> Map.of());
    Loader<String, String> broken =
        key -> {
          throw new IOException("no database");
        };
    assertThrows(LoaderException.class, () -> guard.getOrLoad("slow:1", TEXT, broken));
    assertThrows(LoadFailedException.class, () -> guard.getOrLoad("slow:1", TEXT, broken));
    var hasty = ReadOptions.builder().timeout(Duration.ofMillis(50)).build();
    assertThrows(DeadlineException.class, () -> guard.getOrLoad("busy", TEXT, hasty, broken));

    assertEquals(
        "[busy DEADLINE, cold LOAD, hit HIT, id:x REJECTED, null NULL, slow:1 FAILED, stale:1 STALE]",
        heard.stream().sorted().toList().toString());
  }

  @Test
  void aLocalHitIsNotAlsoAHit() {
    CacheGuard guard = guard(builder -> builder.observer(observer).localBytes(1 << 20));
    server.admin.set("key", "row");

    until(
        () -> {
          heard.clear();
          guard.getOrLoad("key", TEXT, Support::never);
          return heard.equals(List.of("key LOCAL"));
        });
  }

  @Test
  void anObserverThatThrowsChangesNoRead() {
    var bug = new IllegalStateException("a bug");
    Observer broken =
        new Observer() {
          @Override
          public void read(String key, Observer.Outcome outcome) {
            throw bug;
          }

          @Override
          public Span load(List<String> keys) {
            throw bug;
          }
        };
    CacheGuard guard = guard(builder -> builder.observer(broken));

    assertEquals("row", guard.getOrLoad("key", TEXT, key -> "row"));
    assertEquals("row", guard.getOrLoad("key", TEXT, Support::never));
    assertEquals(List.of(bug, bug, bug), reported);
  }
}
