package io.cacheguard.spring;

import static io.cacheguard.spring.Support.until;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;
import static java.util.concurrent.TimeUnit.MINUTES;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.cacheguard.LoadFailedException;
import java.io.FileNotFoundException;
import java.io.Serializable;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CyclicBarrier;
import java.util.function.Function;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.context.annotation.Import;
import org.springframework.dao.DataAccessResourceFailureException;
import org.springframework.dao.OptimisticLockingFailureException;
import org.springframework.util.function.ThrowingSupplier;
import reactor.core.publisher.Mono;

@Tag("short")
class CacheableTest extends Shared {
  private static CompletableFuture<Object> findSeven(String style, CompletableFuture<Object> row) {
    return find(CATALOGUE, style, "7", () -> row);
  }

  private static Throwable failure(CompletableFuture<?> read) {
    return assertThrows(CompletionException.class, read::join).getCause();
  }

  @ParameterizedTest
  @MethodSource("styles")
  void anEvictionDuringALoadKeepsTheOldRowOut(String style) {
    var row = new CompletableFuture<Object>();
    var read = findSeven(style, row);
    until(() -> REDIS.number("EXISTS shop:products::7") == 1);
    CATALOGUE.delete("7");
    row.complete("old");
    assertEquals("old", read.join());
    assertEquals("new", findSeven(style, completedFuture("new")).join());
    assertEquals("new", findSeven(style, completedFuture("not asked")).join());
  }

  @ParameterizedTest
  @MethodSource("styles")
  void anExceptionThatIsAnAnswerReachesEveryReader(String style) {
    REDIS.send("CG.POLICY SET shop: BACKOFF 1h");
    var notFound = new Exception("no such product");
    assertSame(notFound, failure(findSeven(style, failedFuture(notFound))));
    assertSame(notFound, failure(findSeven(style, failedFuture(notFound))));
    assertEquals(List.of(), HANDLED);
  }

  @ParameterizedTest
  @MethodSource("styles")
  void aFailingDatabaseIsSparedThoughTheErrorHandlerHidesErrors(String style) {
    REDIS.send("CG.POLICY SET shop: BACKOFF 1h");
    var down = new DataAccessResourceFailureException("no connection");
    assertSame(down, failure(findSeven(style, failedFuture(down))));
    assertInstanceOf(
        LoadFailedException.class, failure(findSeven(style, completedFuture("teapot"))));
    CATALOGUE.save("7", "a write ends the backoff");
  }

  @Test
  void anErrorThatIsAboutOneCallStartsNoBackoff() {
    REDIS.send("CG.POLICY SET shop: BACKOFF 1h");
    for (Exception error :
        List.of(
            new FileNotFoundException("no such picture"),
            new OptimisticLockingFailureException("changed meanwhile"),
            new IllegalStateException(new SQLException("not a number", "22P02")),
            new SQLException("permission denied", "42501"),
            new SQLException("the connection is lost", "08006"))) {
      assertSame(error, failure(findSeven("plain", failedFuture(error))));
    }
    assertInstanceOf(
        LoadFailedException.class, failure(findSeven("plain", completedFuture("row"))));
    CATALOGUE.save("7", "a write ends the backoff");
  }

  @ParameterizedTest
  @ValueSource(strings = {"veto", "exception"})
  void readersOfAResultThatIsNotCachedRunSideBySide(String ending) {
    var first = new CompletableFuture<Void>();
    var together = new CyclicBarrier(20);
    Function<Callable<?>, CompletableFuture<String>> reader =
        query ->
            Support.inThread(
                    () ->
                        CATALOGUE.findPublished(
                            "7",
                            () -> {
                              ThrowingSupplier.of(query::call).get();
                              return Optional.of("draft")
                                  .filter(row -> ending.equals("veto"))
                                  .orElseThrow();
                            }))
                .exceptionally(error -> error.getCause().getClass().getSimpleName());
    List<CompletableFuture<String>> reads = new ArrayList<>(List.of(reader.apply(first::get)));
    until(() -> REDIS.number("EXISTS shop:products::7") == 1);
    IntStream.range(0, 20).forEach(n -> reads.add(reader.apply(() -> together.await(1, MINUTES))));
    untilWaiting(1);
    first.complete(null);
    reads.forEach(
        read ->
            assertEquals(ending.equals("veto") ? "draft" : "NoSuchElementException", read.join()));
  }

  @Test
  void aFuturesMethodHasItsOwnCallersInheritableThreadLocals() {
    var tenant = new InheritableThreadLocal<String>();
    for (int call = 0; call < 100; call++) {
      String name = "tenant" + call;
      tenant.set(name);
      assertEquals(name, CATALOGUE.findLater(name, () -> completedFuture(tenant.get())).join());
    }
    tenant.remove();
    var row = new CompletableFuture<Object>();
    var stage = findSeven("future", row).thenApply(value -> "tenant " + tenant.get());
    row.complete("teapot");
    assertEquals("tenant null", stage.join());
  }

  @Test
  void aFuturesMethodNeverSeesAnotherRequestsThreadLocal() {
    var tenant = new ThreadLocal<String>();
    for (int call = 0; call < 100; call++) {
      CATALOGUE
          .findLater("request" + call, () -> completedFuture("tenant " + tenant.get()))
          .thenAccept(
              row -> {
                assertEquals("tenant null", row);
                tenant.set("left behind");
              })
          .join();
    }
  }

  @Test
  void aFuturesMethodHasWhatTheDecoratorCarriesAfterAnErrorOfTheCache() {
    var tenant = OwnManager.TENANT;
    tenant.set("acme");
    try (var application = start(LenientWithTenants.class, "spring.cache.redis.key-prefix=shop:")) {
      REDIS.send("LPUSH shop:products::7 wrong-type");
      Catalogue catalogue = application.getBean(Catalogue.class);
      assertEquals("acme", catalogue.findLater("7", () -> completedFuture(tenant.get())).join());
      assertEquals(1, HANDLED.size());
    } finally {
      tenant.remove();
    }
  }

  @Import({Lenient.class, OwnManager.class})
  static class LenientWithTenants {}

  private record Order(Map<String, Object> totals) implements Serializable {}

  private record Cents(long amount) implements Serializable {
    private Object readResolve() {
      return (int) amount;
    }
  }

  @Test
  void aValueThatWouldComeBackWithAnotherTypeIsNotCached() throws Exception {
    var order = new Order(Map.of("net", new Cents(7)));
    assertSame(order, CATALOGUE.find("7", () -> order));
    assertEquals("teapot", read("7", "teapot"));
  }

  @Test
  void invalidateSaysWhetherTheCacheHadEntries() {
    assertFalse(PRODUCTS.invalidate());
    PRODUCTS.put("7", "teapot");
    assertTrue(PRODUCTS.invalidate());
    assertFalse(PRODUCTS.invalidate());
  }

  @Test
  void aMonoSparesAFailingDatabaseToo() {
    REDIS.send("CG.POLICY SET shop: BACKOFF 1h");
    var down = new DataAccessResourceFailureException("no connection");
    assertSame(down, failure(findSeven("plain", failedFuture(down))));
    assertInstanceOf(
        LoadFailedException.class, failure(CATALOGUE.findMono("7", Mono.just("asked")).toFuture()));
    CATALOGUE.save("7", "a write ends the backoff");
  }

  private record Unreadable() implements Serializable {
    private Object readResolve() {
      throw new IllegalStateException("it can only be written");
    }
  }

  @Test
  void aResultThatCannotBeReadBackStartsNoBackoff() throws Exception {
    REDIS.send("CG.POLICY SET shop: BACKOFF 1h");
    assertInstanceOf(Unreadable.class, CATALOGUE.find("7", Unreadable::new));
    assertEquals("teapot", read("7", "teapot"));
  }

  @Test
  void aVetoedResultIsReturnedAndTheValueAroundItIsStillCached() {
    assertEquals("a draft", CATALOGUE.page("7", () -> "a " + read("7", "draft")));
    drain();
    assertEquals(0, REDIS.number("EXISTS shop:products::7"));
    assertTrue(REDIS.number("TTL shop:pages::7") > 3000);
    assertEquals("teapot", read("7", "teapot"));
  }

  @Test
  void aFalseConditionLeavesTheCacheAlone() {
    assertEquals("one", read("private", "one"));
    assertEquals(0, REDIS.number("DBSIZE"));
  }

  @Test
  void anEmptyOptionalIsRememberedForTheNullLifetime() {
    assertEquals(Optional.empty(), CATALOGUE.findOptional("7", Optional::empty));
    assertEquals(Optional.empty(), CATALOGUE.findOptional("7", () -> Optional.of("not asked")));
    assertEquals("cg-marker", REDIS.send("TYPE shop:products::7"));
    assertNull(PRODUCTS.get("7").get());
    CATALOGUE.save("7", "teapot");
    assertEquals(Optional.of("teapot"), CATALOGUE.findOptional("7", Optional::empty));
  }

  @Test
  void theLoaderGetsItsOwnObjectEvenIfThatCannotBeStored() throws Exception {
    var row = new ArrayList<String>();
    assertSame(row, CATALOGUE.find("7", () -> row));
    var unserializable = new Object();
    assertSame(unserializable, CATALOGUE.find("8", () -> unserializable));
    assertTrue(HANDLED_PUTS.get(0).getMessage().startsWith("Cannot serialize"));
    assertEquals("teapot", read("8", "teapot"));
  }

  @Test
  void aCachedMethodMayCallAnotherWithTheSameKey() {
    assertEquals("teapot", CATALOGUE.findPublished("7", () -> read("7", "teapot")));
    assertEquals("teapot", read("7", "not asked"));
    assertEquals(List.of(), HANDLED);
  }

  @Test
  void severalCachesAreFilledAndAnEvictionBesideThemRunsOnAHitToo() {
    assertEquals("teapot", CATALOGUE.findTwice("7", () -> "teapot"));
    assertEquals("teapot", CATALOGUE.page("7", () -> "not asked"));
    REDIS.send("SET shop:searches::7 old");
    assertEquals("teapot", CATALOGUE.findTwice("7", () -> "not asked"));
    assertEquals(0, REDIS.number("EXISTS shop:searches::7"));
  }

  @Test
  void allEntriesGoWithTheLoadsUnderWayAndNoOtherKeys() {
    IntStream.range(0, 30).forEach(id -> CATALOGUE.save("p" + id, "teapot"));
    CATALOGUE.page("7", () -> "page");
    CATALOGUE.findPublished(
        "7",
        () -> {
          Support.inThread(() -> PRODUCTS.invalidate()).join();
          return "old";
        });
    drain();
    assertEquals(1, REDIS.number("DBSIZE"));
    PRODUCTS.put("7", "teapot");
    CATALOGUE.deleteAll();
    assertEquals("0 shop:pages::7", REDIS.send("SCAN 0 COUNT 10000"));
  }

  @Test
  void aRefreshRunsInItsReadersThread() {
    REDIS.send("CG.POLICY SET shop: STALE 1h");
    CATALOGUE.save("7", "old");
    REDIS.send("CG.DEL shop:products::7 SOFT");
    assertEquals(
        Thread.currentThread().getName(),
        CATALOGUE.findPublished("7", () -> Thread.currentThread().getName()));
  }

  @Test
  void callsOfTheCacheItselfNeverSeeAMarker() {
    REDIS.send("CG.GET shop:products::7");
    assertNull(PRODUCTS.get("7"));
    assertNull(PRODUCTS.retrieve("7").join());
    assertFalse(PRODUCTS.evictIfPresent("7"));
    REDIS.send("CG.DROPLOADS shop:");
    assertNull(PRODUCTS.putIfAbsent("7", "first"));
    drain();
    assertEquals("first", PRODUCTS.putIfAbsent("7", "second").get());
    assertEquals("first", PRODUCTS.get("7", () -> "not asked"));
    assertTrue(PRODUCTS.evictIfPresent("7"));
  }
}
