package io.cacheguard.spring;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.sql.Connection;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.LongAdder;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import javax.sql.DataSource;
import org.junit.jupiter.api.Test;
import org.springframework.context.ApplicationContext;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.support.TransactionTemplate;

/**
 * Compares the starter with Spring's own cache on a pool of 10. Of 40 threads that read one key, 30
 * do so in a transaction that has queried. A query takes 10 ms, and the key is evicted every 200
 * ms. The two take turns, so that noise falls on both alike. Only {@code scripts/bench} runs it.
 */
class PoolBenchmark extends Shared {
  private static final int ROUNDS = 6;

  /** These are for the compiler, and are not counted. */
  private static final int WARM_UP_ROUNDS = 4;

  private static final int EVICTIONS_IN_A_ROUND = 10;

  @Test
  void compare() throws InterruptedException {
    try (var stock = start(Lenient.class, "cacheguard.enabled=false");
        var guarded = start(Lenient.class, "cacheguard.wait-with-connection=1s")) {
      for (int round = -WARM_UP_ROUNDS; round < ROUNDS; round++) {
        Counts theirs = run(stock);
        Counts ours = run(guarded);
        if (round >= 0) {
          System.out.printf(
              "Spring's cache: %,d calls, %d queries. cacheguard: %,d calls (%.0f%%), %d queries%n",
              theirs.calls.sum(),
              theirs.queries.sum(),
              ours.calls.sum(),
              100.0 * ours.calls.sum() / theirs.calls.sum(),
              ours.queries.sum());
        }
      }
    }
  }

  private record Counts(LongAdder calls, LongAdder queries) {}

  private static Counts run(ApplicationContext application) throws InterruptedException {
    var counts = new Counts(new LongAdder(), new LongAdder());
    Catalogue catalogue = application.getBean(Catalogue.class);
    var database = new JdbcTemplate(application.getBean(DataSource.class));
    var transactions =
        new TransactionTemplate(application.getBean(PlatformTransactionManager.class));
    Supplier<String> query =
        () ->
            database.execute(
                (Connection connection) -> {
                  counts.queries.increment();
                  LockSupport.parkNanos(MILLISECONDS.toNanos(10));
                  return "row";
                });
    Runnable plain = () -> catalogue.findPublished("7", query);
    Runnable inTransaction =
        () ->
            transactions.executeWithoutResult(
                status -> {
                  database.queryForObject("SELECT 1", Integer.class);
                  plain.run();
                });
    var over = new AtomicBoolean();
    List<CompletableFuture<Object>> threads =
        IntStream.range(0, 40)
            .mapToObj(n -> n < 30 ? inTransaction : plain)
            .map(
                call ->
                    Support.inThread(
                        () -> {
                          while (!over.get()) {
                            call.run();
                            counts.calls.increment();
                          }
                          return null;
                        }))
            .toList();
    for (int eviction = 0; eviction < EVICTIONS_IN_A_ROUND; eviction++) {
      MILLISECONDS.sleep(200);
      catalogue.delete("7");
    }
    over.set(true);
    threads.forEach(CompletableFuture::join);
    return counts;
  }
}
