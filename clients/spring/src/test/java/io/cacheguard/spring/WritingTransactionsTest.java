package io.cacheguard.spring;

import static io.cacheguard.spring.Support.inThread;
import static io.cacheguard.spring.Support.until;
import static java.util.concurrent.TimeUnit.MINUTES;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.cacheguard.RejectedException;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.IntFunction;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.NullSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.util.function.ThrowingSupplier;

/** Many readers in transactions that are not read-only, on a pool of 10 connections. */
class WritingTransactionsTest extends Shared {
  /** Its readers wait an hour for a commit, so only the rule under test can end their wait. */
  private static final Catalogue PATIENT = Other.CATALOGUE;

  private final AtomicInteger queries = new AtomicInteger();

  private static <T> T committed(Supplier<T> body) {
    var result = new AtomicReference<T>();
    transaction(true, () -> result.set(body.get()));
    return result.get();
  }

  private static List<CompletableFuture<String>> transactions(int count, IntFunction<String> body) {
    return IntStream.range(0, count)
        .mapToObj(n -> inThread(() -> committed(() -> body.apply(n))))
        .toList();
  }

  private static void meet(CyclicBarrier others) {
    ThrowingSupplier.of(() -> others.await(1, MINUTES)).get();
  }

  @ParameterizedTest
  @NullSource
  @ValueSource(strings = "teapot")
  void twoHundredReadersOfAColdKeyMakeOneQuery(String row) {
    Supplier<String> query =
        () -> {
          queries.incrementAndGet();
          untilWaiting(1);
          return row;
        };
    transactions(200, n -> PATIENT.page("cold", query))
        .forEach(read -> assertEquals(row, read.join()));
    assertEquals(1, queries.get());
  }

  @Test
  void theyObeyTheCeilingAndEachNeedsOnlyOnePlace() {
    REDIS.send("CG.POLICY SET shop: MAXLOADS 2 MAXWAIT 1m");
    var running = new AtomicInteger();
    var most = new AtomicInteger();
    Supplier<String> query =
        () -> {
          queries.incrementAndGet();
          most.accumulateAndGet(running.incrementAndGet(), Math::max);
          untilEarlierChangesAreOld();
          running.decrementAndGet();
          return "row";
        };
    transactions(8, n -> PATIENT.page("a" + n, query) + PATIENT.page("b" + n, query))
        .forEach(CompletableFuture::join);
    assertEquals(2, most.get());
    assertEquals(16, queries.get());
  }

  @Test
  void theGateRejectsTheirReads() {
    REDIS.send("CG.POLICY SET shop:products:: IDRULE int");
    try {
      transaction(true, () -> assertThrows(RejectedException.class, () -> read("junk", "asked")));
    } finally {
      REDIS.send("CG.POLICY DEL shop:products::");
    }
  }

  @Test
  void aReaderThatWaitsForARollbackLoadsForItself() {
    var waiter = new AtomicReference<CompletableFuture<String>>();
    transaction(
        false,
        () -> {
          PATIENT.page("undone", () -> "uncommitted");
          waiter.set(inThread(() -> PATIENT.page("undone", () -> "committed")));
          untilWaiting(1);
        });
    assertEquals("committed", waiter.get().join());
  }

  @Test
  void transactionsThatReadEachOthersKeysDoNotWaitForEachOther() {
    var bothHaveOne = new CyclicBarrier(2);
    transactions(
            2,
            n -> {
              PATIENT.page("crossed" + n, () -> "row");
              meet(bothHaveOne);
              return PATIENT.page("crossed" + (1 - n), () -> "row");
            })
        .forEach(read -> assertEquals("row", read.orTimeout(1, MINUTES).join()));
  }

  @Test
  void anInnerTransactionDoesNotWaitForTheOneThatItSuspends() {
    Runnable inner = () -> assertEquals("inner", PATIENT.page("both", () -> "inner"));
    transaction(
        false,
        () -> {
          PATIENT.page("both", () -> "uncommitted");
          transaction(
              template ->
                  template.setPropagationBehavior(TransactionDefinition.PROPAGATION_REQUIRES_NEW),
              true,
              inner);
        });
  }

  @Test
  void longTransactionsDoNotWaitForEachOtherInTurn() {
    var allHaveRead = new CyclicBarrier(8);
    REDIS.send("CONFIG RESETSTAT");
    transactions(
            8,
            n -> {
              meet(allHaveRead);
              String row = read("7", "teapot");
              meet(allHaveRead);
              return row;
            })
        .forEach(CompletableFuture::join);
    drain();
    until(() -> REDIS.calls("cg.pass") > 0);
    assertEquals("teapot", read("7", "not asked"));
  }

  @Test
  void aPlainDeleteKeepsARowOutAfterItsLeaseHasGone() {
    REDIS.send("CONFIG RESETSTAT");
    transaction(
        true,
        () -> {
          read("7", "old");
          until(() -> REDIS.calls("cg.cancel") == 1);
          REDIS.send("DEL shop:products::7");
        });
    assertEquals("new", read("7", "new"));
  }
}
