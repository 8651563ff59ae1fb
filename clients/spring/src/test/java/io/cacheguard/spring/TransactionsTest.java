package io.cacheguard.spring;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.cacheguard.CacheGuard;
import java.util.List;
import java.util.Map;
import java.util.function.Supplier;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;

class TransactionsTest extends Shared {
  private static void transaction(int propagation, boolean commit, Runnable body) {
    transaction(template -> template.setPropagationBehavior(propagation), commit, body);
  }

  @ParameterizedTest
  @CsvSource({
    "evict,true", "evict,false", "put,true", "put,false",
    "all,true", "all,false", "tag,true", "tag,false"
  })
  void aWriteTakesEffectAtTheCommitAndARollbackLeavesNoTrace(String write, boolean commit) {
    CATALOGUE.saveTagged("7", "old");
    untilEarlierChangesAreOld();
    transaction(
        commit,
        () -> {
          switch (write) {
            case "evict" -> CATALOGUE.delete("7");
            case "put" -> CATALOGUE.save("7", "new");
            case "all" -> CATALOGUE.deleteAll();
            default -> CATALOGUE.invalidate("product:7", () -> {});
          }
          assertEquals("old", othersRead("7", "not asked"));
          assertEquals("new", read("7", "new"));
          assertEquals("new", CATALOGUE.page("7", () -> "new"));
          assertEquals("new", CATALOGUE.findLater("7", () -> completedFuture("new")).join());
          assertEquals("null", REDIS.send("CG.PEEK shop:pages::7"));
        });
    assertEquals(commit ? "new" : "old", read("7", write.equals("put") ? "not asked" : "new"));
  }

  @Test
  void aMethodThatWillEvictCachesNothingThatItReads() {
    Runnable update =
        () -> {
          read("7", "uncommitted");
          throw new IllegalStateException("roll back");
        };
    assertThrows(IllegalStateException.class, () -> CATALOGUE.update("7", update));
    assertEquals(0, REDIS.number("DBSIZE"));
  }

  @Test
  void aLoadDuringWhichTheTransactionWritesIsNotStored() {
    Supplier<String> page =
        () -> {
          CATALOGUE.delete("7");
          return "uncommitted";
        };
    transaction(false, () -> CATALOGUE.page("7", page));
    readOnly(() -> CATALOGUE.page("8", page));
    drain();
    assertEquals(0, REDIS.number("DBSIZE"));
  }

  @Test
  void aLoadAroundATransactionThatIsRolledBackIsNotStored() {
    CATALOGUE.page(
        "7",
        () -> {
          transaction(false, () -> CATALOGUE.delete("7"));
          return "undone";
        });
    assertEquals("committed", CATALOGUE.page("7", () -> "committed"));
  }

  @Test
  void callsOfTheCacheItselfSeeTheTransactionsWritesAndAllOtherKeys() {
    PRODUCTS.put("code", "1234");
    PRODUCTS.put("7", "old");
    transaction(
        false,
        () -> {
          PRODUCTS.evict("7");
          assertNull(PRODUCTS.get("7"));
          PRODUCTS.put("7", "new");
          PRODUCTS.put("404", null);
          assertEquals("new", PRODUCTS.get("7", String.class));
          assertNull(PRODUCTS.get("404").get());
          assertEquals("1234", PRODUCTS.get("code", String.class));
          PRODUCTS.clear();
          assertNull(PRODUCTS.get("7"));
          assertNull(PRODUCTS.get("code"));
        });
    assertEquals("old", PRODUCTS.get("7", String.class));
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void putIfAbsentHasOneWinnerBeforeTheCommit(boolean commit) {
    transaction(
        commit,
        () -> {
          assertNull(PRODUCTS.putIfAbsent("lock", "first"));
          assertEquals(
              "first", Support.inThread(() -> PRODUCTS.putIfAbsent("lock", "second")).join().get());
        });
    assertEquals(commit ? "first" : null, PRODUCTS.get("lock", String.class));
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void whatATransactionLoadsIsItsOwnUntilItCommits(boolean commit) {
    transaction(
        commit,
        () -> {
          assertEquals("own", read("7", "own"));
          assertEquals("own", read("7", "not asked"));
          assertEquals("draft", othersRead("7", "draft"));
          assertEquals("own", read("8", "own"));
        });
    drain();
    assertEquals(commit ? "own" : "other", read("8", "other"));
  }

  @Test
  void aPlainDeleteBeforeTheCommitKeepsWhatWasLoadedOut() {
    transaction(
        true,
        () -> {
          read("7", "old");
          REDIS.send("DEL shop:products::7");
        });
    assertEquals("new", read("7", "new"));
  }

  @Test
  void underACeilingALongTransactionKeepsNoPlace() {
    REDIS.send("CG.POLICY SET shop: MAXLOADS 1 DRAIN 1h");
    transaction(
        true,
        () -> {
          read("7", "teapot");
          assertEquals("cup", othersRead("8", "cup"));
          drain();
        });
    drain();
    assertEquals("teapot", read("7", "not asked"));
  }

  @Test
  void whatIsStoredAfterTheCommitHasTheTagsOfItsParts() {
    transaction(
        true,
        () -> {
          CATALOGUE.findTagged("7", () -> "teapot");
          CATALOGUE.page("7", () -> CATALOGUE.findTagged("7", () -> "not asked"));
        });
    drain();
    assertEquals("teapot", CATALOGUE.page("7", () -> "not asked"));
    assertTrue(REDIS.number("TTL shop:pages::7") > 3000);
    CATALOGUE.invalidate("product:7", () -> {});
    assertEquals("kettle", CATALOGUE.page("7", () -> "kettle"));
  }

  @Test
  void transactionsThatMissTogetherLeaveTheValueStored() {
    transaction(
        true,
        () -> {
          read("7", "teapot");
          transaction(
              TransactionDefinition.PROPAGATION_REQUIRES_NEW, true, () -> read("7", "teapot"));
        });
    drain();
    assertEquals("teapot", read("7", "not asked"));
  }

  @Test
  void aLoadAroundATransactionThatCommitsIsStoredAndOneAroundADryRunIsNot() {
    for (boolean commit : List.of(false, true)) {
      CATALOGUE.page(
          "7",
          () -> {
            transaction(commit, () -> read("7", "teapot"));
            return "committed: " + commit;
          });
    }
    drain();
    assertEquals("committed: true", CATALOGUE.page("7", () -> "not asked"));
    assertTrue(REDIS.number("TTL shop:pages::7") > 3000);
  }

  @ParameterizedTest
  @ValueSource(strings = {"evict", "put", "tag"})
  void aTransactionGetsHitsForWhatItHasNotInvalidated(String write) {
    List.of("1", "5").forEach(id -> CATALOGUE.saveTagged(id, "old"));
    Runnable reads =
        () -> {
          assertEquals("old", read("5", "not asked"));
          assertEquals("old", CATALOGUE.findLater("5", () -> completedFuture("not asked")).join());
          assertEquals("new", read("1", "new"));
        };
    transaction(
        true,
        () -> {
          switch (write) {
            case "evict" -> CATALOGUE.update("1", reads);
            case "tag" -> CATALOGUE.invalidate("product:1", reads);
            default -> CATALOGUE.save("1", "new");
          }
          reads.run();
        });
  }

  @Test
  void anEvictionDropsWhatTheTransactionLoadedBefore() {
    transaction(
        true,
        () -> {
          read("7", "old");
          CATALOGUE.delete("7");
          assertEquals("new", read("7", "new"));
          assertEquals("new", read("7", "not asked"));
        });
    assertEquals("new", read("7", "new"));
  }

  @Test
  void aTransactionsPutsSurviveItsOwnEvictions() {
    transaction(
        true,
        () -> {
          PRODUCTS.evict("7");
          PRODUCTS.put("7", "first");
          PRODUCTS.put("7", "second");
        });
    assertEquals("second", PRODUCTS.get("7", String.class));
    transaction(
        true,
        () -> {
          PRODUCTS.clear();
          PRODUCTS.put("7", "third");
        });
    assertEquals("third", PRODUCTS.get("7", String.class));
  }

  @Test
  void aReadOnlyTransactionStoresAtOnce() {
    readOnly(
        () -> {
          read("7", "teapot");
          drain();
          assertEquals("teapot", othersRead("7", "not asked"));
        });
  }

  @Test
  void aLoadAfterASavepointThatIsUndoneIsNotStored() {
    transaction(
        true,
        () ->
            transaction(
                TransactionDefinition.PROPAGATION_NESTED, false, () -> read("7", "undone")));
    assertEquals("committed", read("7", "committed"));
  }

  @Test
  void anInnerTransactionHasItsOwnWrites() {
    transaction(
        false,
        () -> {
          CATALOGUE.save("7", "outer");
          transaction(
              TransactionDefinition.PROPAGATION_REQUIRES_NEW,
              true,
              () -> CATALOGUE.save("8", "inner"));
          assertEquals("inner", othersRead("8", "not asked"));
          assertEquals("uncommitted", read("9", "uncommitted"));
        });
    drain();
    assertEquals(1, REDIS.number("DBSIZE"));
  }

  @Test
  void aPutThatASavepointUndoesIsNotStored() {
    transaction(
        true,
        () ->
            transaction(
                TransactionDefinition.PROPAGATION_NESTED,
                false,
                () -> CATALOGUE.save("7", "undone")));
    assertEquals(0, REDIS.number("DBSIZE"));
  }

  @Test
  void anEvictionBeforeTheCallIsRepeatedAfterTheCommit() {
    CATALOGUE.save("7", "older");
    transaction(
        true, () -> CATALOGUE.deleteFirst("7", () -> assertEquals("old", othersRead("7", "old"))));
    assertEquals("new", read("7", "new"));
  }

  @Test
  void anEvictionFromAnAfterCommitCallbackIsNotLost() {
    CATALOGUE.save("7", "old");
    var callback =
        new TransactionSynchronization() {
          @Override
          public void afterCommit() {
            CATALOGUE.delete("7");
          }
        };
    transaction(true, () -> TransactionSynchronizationManager.registerSynchronization(callback));
    assertEquals("new", read("7", "new"));
    assertEquals(Map.of(), TransactionSynchronizationManager.getResourceMap());
  }

  @ParameterizedTest
  @ValueSource(booleans = {true, false})
  void aHoldLimitsTheLifeOfWhatALaggingReplicaGives(boolean all) {
    // A hold outlasts the test, so each has a cache of its own.
    Cache cache = Other.APPLICATION.getBean(CacheManager.class).getCache("held-" + all);
    if (all) {
      cache.clear();
    } else {
      cache.evict("7");
    }
    cache.get("7", () -> "from a replica");
    Other.APPLICATION.getBean(CacheGuard.class).drain();
    long ttl = REDIS.number("TTL shop:held-" + all + "::7");
    assertTrue(ttl > 0 && ttl <= 3600, "" + ttl);
  }
}
