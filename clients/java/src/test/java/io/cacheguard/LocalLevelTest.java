package io.cacheguard;

import static io.cacheguard.Support.PATIENT;
import static io.cacheguard.Support.TEXT;
import static io.cacheguard.Support.failure;
import static io.cacheguard.Support.until;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.cacheguard.Stats.Counter;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;

/** What the shared suite does not see of the local level, and the look-up that never loads. */
class LocalLevelTest extends WithEachClient {
  @Test
  void aLocalHitIsCompleteWhenItsCallReturns() {
    CacheGuard guard = guard(builder -> local(builder).asyncExecutor(neverRun -> {}));
    Function<String, CompletableFuture<String>> function =
        guard.cached((String key) -> key, TEXT).buildAsync(Support::never);
    server.admin.set("key", "row");
    List<Supplier<CompletableFuture<String>>> calls =
        List.of(
            () -> guard.getOrLoadAsync("key", TEXT, Support::never),
            () -> function.apply("key"),
            () ->
                guard
                    .getOrLoadManyAsync(List.of("key"), TEXT, Support::never)
                    .thenApply(page -> page.get("key")),
            () ->
                guard
                    .getIfPresentAsync("key", TEXT, PATIENT)
                    .thenApply(found -> found.orElseThrow().value()));

    for (var call : calls) {
      until(() -> isLocal(guard, "key") && "row".equals(call.get().getNow(null)));
    }
  }

  @Test
  void noReaderCanChangeWhatIsKept() {
    CacheGuard guard = guard(LocalLevelTest::local);
    server.admin.set("key", "row");

    until(
        () -> {
          byte[] bytes = guard.getOrLoad("key", Codec.bytes(), PATIENT, Support::never);
          assertArrayEquals("row".getBytes(UTF_8), bytes);
          Arrays.fill(bytes, (byte) 0);
          return guard.stats().get(Counter.LOCAL_HITS) == 2;
        });
  }

  @Test
  void theApplicationCanDropEntriesItself() {
    CacheGuard guard = guard(builder -> local(builder).keyPrefix("é:"));
    server.admin.set("é:key", "row");

    for (Runnable drop : List.<Runnable>of(() -> guard.dropLocal("key"), guard::clearLocal)) {
      until(() -> isLocal(guard, "key"));
      drop.run();

      assertEquals(0, guard.stats().localBytes());
      assertFalse(isLocal(guard, "key"));
    }
  }

  @Test
  void aKeyThatIsNotValidTextIsNotKeptUnderAnotherName() {
    CacheGuard guard = guard(LocalLevelTest::local);
    server.admin.set("key?", "row");
    until(() -> isLocal(guard, "key?"));

    assertFalse(isLocal(guard, "key\uD800"));
    assertFalse(isLocal(guard, "key\uD800"));
  }

  @Test
  void aLookUpTellsAMissFromAnAbsentRowAndTakesNoLease() {
    CacheGuard guard = guard(LocalLevelTest::local);
    guard.set("value", "row", TEXT);
    guard.set("absent", null, TEXT);
    guard.set("stale:1", "old", TEXT);
    guard.invalidate(Invalidation.builder().keys("stale:1").soft(true).build());
    server.admin.set("bad".getBytes(UTF_8), new byte[] {(byte) 0xFF});
    server.admin.configResetStat();

    Map.of(
            "value", Optional.of(new Found<>("row", true)),
            "absent", Optional.of(new Found<>(null, true)),
            "stale:1", Optional.of(new Found<>("old", false)),
            "missing", Optional.empty(),
            "bad", Optional.empty())
        .forEach(
            (key, expected) -> {
              assertEquals(expected, guard.getIfPresent(key, TEXT, PATIENT), key);
              guard.dropLocal(key);
              assertEquals(expected, guard.getIfPresentAsync(key, TEXT, PATIENT).join(), key);
            });

    assertEquals(0, server.calls("cg.get"));
    assertEquals(2, reported.size());
    reported.forEach(error -> assertInstanceOf(CodecException.class, error));
  }

  @Test
  void aLookUpInALoaderPassesItsTagsOutward() {
    CacheGuard guard = guard(LocalLevelTest::local);
    guard.set("part", "row", TEXT, WriteOptions.builder().tags("tag").build());
    until(() -> isLocal(guard, "part"));
    guard.getOrLoad("page", TEXT, key -> guard.getIfPresent("part", TEXT).orElseThrow().value());

    guard.invalidateTags("tag");

    assertEquals(Optional.empty(), guard.getIfPresent("page", TEXT));
  }

  @Test
  void aLookUpFailsAsAReadDoes() {
    CacheGuard guard = guard(LocalLevelTest::local);
    server.policy("id:", "IDRULE", "int");
    assertThrows(RejectedException.class, () -> guard.getIfPresent("id:text", TEXT));
    server.admin.set("key", "row");
    until(() -> isLocal(guard, "key"));

    guard.close();

    assertThrows(IllegalStateException.class, () -> guard.getIfPresent("key", TEXT));
    assertInstanceOf(
        IllegalStateException.class, failure(guard.getIfPresentAsync("key", TEXT, PATIENT)));
  }

  private static CacheGuard.Builder local(CacheGuard.Builder builder) {
    return builder.localBytes(1 << 20).localTtl(Duration.ofHours(1));
  }

  private static boolean isLocal(CacheGuard guard, String key) {
    long before = guard.stats().get(Counter.LOCAL_HITS);
    guard.getOrLoad(key, TEXT, PATIENT, Support::never);
    return guard.stats().get(Counter.LOCAL_HITS) > before;
  }
}
