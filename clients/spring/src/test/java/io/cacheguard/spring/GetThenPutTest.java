package io.cacheguard.spring;

import static io.cacheguard.spring.Support.inThread;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;

import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** Reads that look a key up, load it themselves, and then put it. */
class GetThenPutTest extends Shared {
  private static String getThenPut(String style, Supplier<String> query) {
    if (style.equals("beside a put")) {
      return CATALOGUE.findAndPut("7", query);
    }
    String value = PRODUCTS.get("7", String.class);
    if (value == null) {
      value = query.get();
      PRODUCTS.put("7", value);
    }
    return value;
  }

  private static String cached() {
    return PRODUCTS.get("7", String.class);
  }

  @ParameterizedTest
  @CsvSource({"by hand,key", "by hand,all", "by hand,put", "beside a put,key", "beside a put,all"})
  void aChangeDuringTheLoadKeepsTheOldRowOut(String style, String change) {
    Runnable write =
        switch (change) {
          case "key" -> () -> CATALOGUE.delete("7");
          case "all" -> CATALOGUE::deleteAll;
          default -> () -> PRODUCTS.put("7", "new");
        };
    getThenPut(
        style,
        () -> {
          // On a busy machine the put may be long on its way, which shortens its age.
          untilEarlierChangesAreOld();
          CompletableFuture.runAsync(write, task -> new Thread(task).start()).join();
          return "old";
        });
    assertNull(cached());
  }

  @ParameterizedTest
  @ValueSource(strings = {"by hand", "beside a put"})
  void readersThatMissTogetherLeaveTheLastValue(String style) {
    getThenPut(
        style,
        () -> {
          inThread(() -> getThenPut(style, () -> "first")).join();
          return "last";
        });
    assertEquals("last", cached());
  }

  @ParameterizedTest
  @ValueSource(strings = {"by hand", "beside a put"})
  void underPlainOneReaderLoadsAndTheOthersWait(String style) {
    REDIS.send("CG.POLICY SET shop: PLAIN yes PLAINWAIT 20s");
    var row = new CompletableFuture<String>();
    var first = inThread(() -> getThenPut(style, row::join));
    Support.until(() -> !REDIS.send("CG.LOADS").isEmpty());
    var others = Stream.generate(() -> inThread(GetThenPutTest::cached)).limit(40).toList();
    untilWaiting(16);
    row.complete("teapot");
    assertEquals("teapot", first.join());
    others.forEach(read -> assertEquals("teapot", read.join()));
  }

  @Test
  void anUnconfirmedValueIsLoadedAgainUnderPlainAndOtherwiseKept() {
    PRODUCTS.put("7", "old");
    REDIS.send("CG.RECONFIRM shop:");
    untilEarlierChangesAreOld();
    assertEquals("old", cached());

    REDIS.send("CG.POLICY SET shop: PLAIN yes");
    Supplier<String> query =
        () -> {
          assertEquals("old", inThread(GetThenPutTest::cached).join());
          return "new";
        };
    assertEquals("new", getThenPut("by hand", query));
    assertEquals("new", cached());
  }

  @Test
  void putsThatFollowOtherWritesAtOnceAreAllStored() {
    for (int put = 0; put < 200; put++) {
      String name = "name" + put;
      switch (put % 4) {
        case 0 -> CATALOGUE.delete("7");
        case 1 -> CATALOGUE.deleteAll();
        default -> CATALOGUE.save("7", "before");
      }
      if (put % 4 == 3) {
        transaction(true, () -> CATALOGUE.save("7", name));
      } else {
        CATALOGUE.save("7", name);
      }
      assertEquals(name, cached());
    }
  }

  @Test
  void aPutIsKeptAfterTheThreadsOwnEvictionOrAHit() {
    assertNull(cached());
    PRODUCTS.evict("7");
    PRODUCTS.put("7", "first");
    assertEquals("first", cached());

    PRODUCTS.evict("7");
    assertNull(cached());
    CompletableFuture.runAsync(() -> PRODUCTS.put("7", "second"), task -> new Thread(task).start())
        .join();
    assertEquals("second", cached());
    PRODUCTS.put("7", "third");
    assertEquals("third", cached());
  }

  @Test
  void aPutWhoseConditionHoldsRunsTheMethodAndReplacesTheValue() throws Exception {
    CATALOGUE.findOrReload("7", false, () -> "old");
    assertEquals("new", CATALOGUE.findOrReload("7", true, () -> "new"));
    assertEquals("new", CATALOGUE.findOrReload("7", false, () -> "not asked"));
  }
}
