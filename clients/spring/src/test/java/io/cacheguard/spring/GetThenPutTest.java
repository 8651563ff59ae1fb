package io.cacheguard.spring;

import static io.cacheguard.spring.Support.inThread;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;

import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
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
          CompletableFuture.runAsync(write, task -> new Thread(task).start()).join();
          untilEarlierChangesAreOld();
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
