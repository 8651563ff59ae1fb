package io.cacheguard;

import static io.cacheguard.Support.PATIENT;
import static io.cacheguard.Support.TEXT;
import static io.cacheguard.Support.failure;
import static io.cacheguard.Support.until;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.cacheguard.Stats.Counter;
import io.cacheguard.Support.Query;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.ObjectInputStream;
import java.io.ObjectOutputStream;
import java.nio.charset.CharacterCodingException;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Function;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/** The API as an application's unit tests use it. */
@Timeout(value = 60, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
class InMemoryTest {
  private final List<Throwable> reported = new CopyOnWriteArrayList<>();
  private final CacheGuard guard = CacheGuard.inMemoryBuilder().onError(reported::add).build();

  @AfterEach
  void close() {
    guard.close();
  }

  @Test
  void aPrefixIsInvalidatedAndNoOtherKey() {
    guard.set("a:1", "one", TEXT);
    guard.set("b:1", "two", TEXT);
    assertTrue(guard.invalidatePrefix("a:", Duration.ofSeconds(30)));
    assertFalse(guard.invalidatePrefix("a:", Duration.ofSeconds(30)));
    assertTrue(guard.getIfPresent("a:1", TEXT, PATIENT).isEmpty());
    assertTrue(guard.getIfPresent("b:1", TEXT, PATIENT).isPresent());
  }

  @Test
  void cachedFunctionsNestAndInheritTags() {
    Map<Integer, String> names = new HashMap<>(Map.of(7, "teapot"));
    Function<Integer, String> product =
        guard
            .cached((Integer id) -> "product:" + id, TEXT)
            .tags(id -> List.of("product:" + id))
            .build(names::get);
    Function<String, CompletableFuture<String>> search =
        guard
            .cached((String text) -> "search:" + text, TEXT)
            .buildAsync(text -> completedFuture(product.apply(7) + " " + product.apply(8)));
    assertEquals("teapot null", search.apply("pot").join());

    names.put(7, "kettle");
    names.put(8, "cup");
    assertEquals("teapot null", search.apply("pot").join());
    guard.invalidateTags("product:8");

    assertEquals("teapot cup", search.apply("pot").join());
  }

  @Test
  void aValueExpires() {
    guard.set("key", "old", TEXT, WriteOptions.builder().ttl(Duration.ofNanos(1)).build());

    until(() -> guard.getOrLoad("key", TEXT, key -> "new").equals("new"));
  }

  @Test
  void readersShareALoad() {
    var query = new Query();
    var first = guard.getOrLoadAsync("key", TEXT, PATIENT, query::start);
    query.started.join();
    var second = guard.getOrLoadAsync("key", TEXT, PATIENT, Support::never);
    until(() -> guard.stats().get(Counter.WAITS) == 1);

    query.row.complete("row");

    assertEquals(List.of("row", "row"), List.of(first.join(), second.join()));
    assertEquals(1, guard.stats().get(Counter.LOADS));
    assertEquals(1, guard.stats().asMap().get("hits"));
  }

  @Test
  void anInvalidationFencesTheLoadUnderWay() {
    for (Runnable invalidation :
        List.<Runnable>of(
            () -> guard.invalidate("key"),
            () -> guard.invalidateTags("tag"),
            () -> guard.admit("key"))) {
      assertEquals(
          "old",
          guard.getOrLoad(
              "key",
              TEXT,
              key -> {
                CacheGuard.addTags("tag");
                invalidation.run();
                return "old";
              }));
    }

    assertEquals("new", guard.getOrLoad("key", TEXT, key -> "new"));
    assertEquals(3, guard.stats().get(Counter.FILLS_REFUSED));
  }

  @Test
  void aPageKeepsItsOrderAndCachesTheKeysThatDidNotFail() {
    var broken = new IllegalStateException("a broken row");
    assertSame(
        broken,
        assertThrows(
            IllegalStateException.class,
            () ->
                guard.getOrLoadMany(
                    List.of("c", "b", "a"),
                    TEXT,
                    keys -> {
                      LoadContext.current().orElseThrow().fail("b", broken);
                      return Map.of("c", "C");
                    })));

    Map<String, String> page =
        guard.getOrLoadMany(
            List.of("c", "b", "a", "c"), TEXT, keys -> Map.of("b", keys.toString()));

    assertEquals("{c=C, b=[b], a=null}", page.toString());
  }

  @Test
  void aSkippedStoreLeavesNoTraceHereOrInTheOuterLoad() {
    assertEquals(
        "uncommitted",
        guard.getOrLoad(
            "outer",
            TEXT,
            outer ->
                guard.getOrLoad(
                    "inner",
                    TEXT,
                    inner -> {
                      LoadContext.current().orElseThrow().skipStore();
                      return "uncommitted";
                    })));

    assertEquals("new", guard.getOrLoad("outer", TEXT, key -> "new"));
    assertEquals("new", guard.getOrLoad("inner", TEXT, key -> "new"));
  }

  @Test
  void onlyACheckedExceptionOfALoaderIsWrapped() {
    var checked = new IOException("no database");
    var fatal = new AssertionError("a bug");

    assertSame(
        checked,
        assertThrows(
                LoaderException.class,
                () ->
                    guard.getOrLoad(
                        "a",
                        TEXT,
                        key -> {
                          throw checked;
                        }))
            .getCause());
    assertSame(
        fatal,
        assertThrows(
            AssertionError.class,
            () ->
                guard.getOrLoad(
                    "b",
                    TEXT,
                    key -> {
                      throw fatal;
                    })));
    assertSame(
        checked, failure(guard.getOrLoadAsync("c", TEXT, key -> failedFuture(checked))).getCause());
    assertEquals(3, guard.stats().get(Counter.LOAD_ERRORS));
  }

  @Test
  void aLoaderThatReadsItsOwnKeyFails() {
    var error =
        assertThrows(
            RecursiveLoadException.class,
            () ->
                guard.getOrLoad(
                    "a",
                    TEXT,
                    a ->
                        guard.getOrLoad(
                            "b", TEXT, b -> guard.getOrLoad("a", TEXT, Support::never))));

    assertEquals("a", error.key());
    assertTrue(LoadContext.current().isEmpty());
  }

  @Test
  void bytesThatAreNotTextAreLoadedAgainAndReported() {
    guard.set("key", new byte[] {(byte) 0xff}, Codec.bytes());

    assertEquals("text", guard.getOrLoad("key", TEXT, key -> "text"));

    assertEquals(List.of(CodecException.class), reported.stream().map(Object::getClass).toList());
  }

  @Test
  void aCachedFunctionGivesItsKeyAndInvalidatesItself() {
    Map<Integer, String> names = new HashMap<>(Map.of(7, "teapot"));
    KeyTemplate keys = KeyTemplate.of("product:{id}");
    CachedFunction<Integer, String> product =
        guard.cached((Integer id) -> keys.key(id), TEXT).build(names::get);
    assertEquals("teapot", product.apply(7));
    names.put(7, "kettle");

    product.invalidate(7);

    assertEquals("product:7", product.key(7));
    assertEquals("kettle", product.apply(7));
  }

  @Test
  void aValueThatWouldComeBackChangedFailsItsLoadAndItsSet() {
    String halfAPair = "\ud83d";
    assertThrows(CodecException.class, () -> guard.set("key", halfAPair, TEXT));
    var error =
        assertThrows(CodecException.class, () -> guard.getOrLoad("key", TEXT, key -> halfAPair));

    assertTrue(error.getMessage().contains("value comes back with other content"));
    assertEquals("row", guard.getOrLoad("key", TEXT, key -> "row"));
  }

  @Test
  void theTextCodecRefusesOnlyBadBytes() throws Exception {
    assertEquals("é\uFFFD", TEXT.decode(TEXT.encode("é\uFFFD")));
    assertThrows(CharacterCodingException.class, () -> TEXT.decode(new byte[] {'a', (byte) 0xC3}));
  }

  @Test
  void aValueThatNamesAMissingClassIsLoadedAgain() {
    Codec<String> picky =
        Codec.of(
            TEXT::encode,
            bytes -> {
              if (bytes.length == 0) {
                throw new NoClassDefFoundError("OldProduct");
              }
              return TEXT.decode(bytes);
            });
    List<Throwable> reported = new CopyOnWriteArrayList<>();
    try (var local =
        CacheGuard.inMemoryBuilder().localBytes(1 << 20).onError(reported::add).build()) {
      local.set("key", "", TEXT);
      assertEquals("", local.getOrLoad("key", TEXT, Support::never));

      assertEquals("row", local.getOrLoad("key", picky, key -> "row"));
      assertEquals(1, reported.size());
    }
  }

  @Test
  void badArgumentsAreNamed() {
    Map<String, Runnable> calls =
        Map.of(
            "ttl must be positive", () -> ReadOptions.builder().ttl(Duration.ZERO),
            "timeout must be positive",
                () -> guard.admit("key", Duration.ofSeconds(Long.MAX_VALUE)),
            "age must be from 0", () -> ReadOptions.builder().age(Duration.ofMillis(-1)),
            "a tag may have 512 bytes, not 514", () -> guard.invalidateTags("é".repeat(257)),
            "waitConnections must be at least 1",
                () -> CacheGuard.inMemoryBuilder().waitConnections(0),
            "localBytes must be at least 0", () -> CacheGuard.inMemoryBuilder().localBytes(-1),
            "localTtl must be positive", () -> CacheGuard.inMemoryBuilder().localTtl(Duration.ZERO),
            "the loader gave \"7\\u001b\\u000a\"",
                () ->
                    guard.getOrLoadMany(
                        List.of("product:7"), TEXT, keys -> Map.of("7\u001b\n", "")));

    calls.forEach(
        (start, call) -> {
          String message = assertThrows(IllegalArgumentException.class, call::run).getMessage();
          assertTrue(message.startsWith(start), message);
        });
  }

  @Test
  void errorsSurviveSerialization() throws Exception {
    var cause = new IOException("cause");
    for (CacheGuardException error :
        List.of(
            new DeadlineException(),
            new RecursiveLoadException("key"),
            new UnavailableException(cause),
            new UnsupportedServerException(cause),
            new ServerErrorException("ERR"),
            new LoaderException(cause),
            new CodecException("decode", "key", cause),
            new CallInterruptedException(cause))) {
      assertEquals(error.toString(), copy(error).toString());
    }
    assertEquals(
        "banned", ((RejectedException) copy(new RejectedException("key", "banned"))).reason());
    assertEquals(
        Duration.ofMillis(5),
        ((LoadFailedException) copy(new LoadFailedException("key", Duration.ofMillis(5))))
            .retryAfter());
  }

  private static Object copy(Object original) throws IOException, ClassNotFoundException {
    var bytes = new ByteArrayOutputStream();
    try (var output = new ObjectOutputStream(bytes)) {
      output.writeObject(original);
    }
    return new ObjectInputStream(new ByteArrayInputStream(bytes.toByteArray())).readObject();
  }
}
