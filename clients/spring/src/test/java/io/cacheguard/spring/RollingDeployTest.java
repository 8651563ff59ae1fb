package io.cacheguard.spring;

import static io.cacheguard.spring.Support.inThread;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;

import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.context.ConfigurableApplicationContext;

/** An old process with Spring's own cache beside a guarded one, on the same keys with no policy. */
class RollingDeployTest extends Shared {
  private static ConfigurableApplicationContext oldApplication;
  private static Catalogue old;

  @BeforeAll
  static void startTheOldProcess() {
    oldApplication =
        Support.start(
            List.of(),
            "cacheguard.enabled=false",
            "spring.data.redis.port=" + REDIS.port,
            "spring.data.redis.database=3",
            "spring.cache.redis.key-prefix=shop:");
    old = oldApplication.getBean(Catalogue.class);
  }

  @AfterAll
  static void stopTheOldProcess() {
    oldApplication.close();
  }

  @BeforeEach
  void removeThePolicy() {
    REDIS.send("CG.POLICY DEL shop:");
  }

  /** Spring's own cache may send its write after the call has returned. */
  private static void untilStored(String id) {
    Support.until(() -> REDIS.send("TYPE shop:products::" + id).equals("string"));
  }

  @Test
  void eachReadsTheOthersValues() {
    old.save("7", "teapot");
    old.save("404", null);
    List.of("7", "404").forEach(RollingDeployTest::untilStored);
    assertEquals("teapot", read("7", "not asked"));
    assertNull(read("404", "not asked"));

    read("plain", "cup");
    CATALOGUE.findTagged("tagged", () -> "cup");
    CATALOGUE.save("put", "cup");
    drain();
    for (String id : List.of("plain", "tagged", "put")) {
      assertEquals("cup", old.findPublished(id, () -> "not asked"));
    }
  }

  @Test
  void theOldProcessMissesOnALoadANullAndAnInvalidatedValue() {
    assertEquals(
        "draft", CATALOGUE.findPublished("7", () -> old.findPublished("7", () -> "draft")));
    read("404", null);
    CATALOGUE.saveTagged("8", "old");
    CATALOGUE.invalidate("product:8", () -> {});
    assertEquals("asked", old.findPublished("404", () -> "asked"));
    assertEquals("asked", old.findPublished("8", () -> "asked"));
  }

  @Test
  void anEvictionByTheOldProcessKeepsAnOldRowOut() {
    CATALOGUE.findPublished(
        "7",
        () -> {
          old.delete("7");
          Support.until(() -> REDIS.number("EXISTS shop:products::7") == 0);
          return "old";
        });
    assertEquals("new", read("7", "new"));
  }

  @ParameterizedTest
  @ValueSource(strings = {"yes", "no"})
  void putsAndTransactionsStorePlainStringsWithOrWithoutMarkers(String markers) {
    REDIS.send("CG.POLICY SET shop: MARKERS " + markers);
    CATALOGUE.save("put", "cup");
    transaction(true, () -> read("written", "cup"));
    readOnly(() -> read("read", "cup"));
    drain();
    for (String id : List.of("put", "written", "read")) {
      assertEquals("string", REDIS.send("TYPE shop:products::" + id));
    }
  }

  @Test
  void noRequestFails() {
    IntStream.range(0, 8)
        .mapToObj(thread -> inThread(() -> serve(thread % 2 == 0 ? old : CATALOGUE, thread)))
        .toList()
        .forEach(CompletableFuture::join);
    assertEquals(List.of(), HANDLED);
    assertEquals(List.of(), HANDLED_PUTS);
  }

  private static Void serve(Catalogue process, int thread) {
    for (int request = thread; request < 200; request++) {
      String id = "" + request % 3;
      String row = id.equals("0") ? null : "row " + id;
      switch (request % 5) {
        case 0 -> process.delete(id);
        case 1 -> process.saveTagged(id, row);
        case 2 -> assertEquals(row, process.findTagged(id, () -> row));
        default -> assertEquals(row, process.findPublished(id, () -> row));
      }
    }
    return null;
  }
}
