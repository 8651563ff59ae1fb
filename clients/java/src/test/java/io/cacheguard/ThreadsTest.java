package io.cacheguard;

import static io.cacheguard.Support.PATIENT;
import static io.cacheguard.Support.TEXT;
import static io.cacheguard.Support.failure;
import static io.cacheguard.Support.until;
import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.cacheguard.Stats.Counter;
import io.cacheguard.Support.Call;
import io.cacheguard.Support.Query;
import io.cacheguard.spi.Backend;
import io.cacheguard.spi.Connection;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Executor;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import redis.clients.jedis.args.ClientPauseMode;
import redis.clients.jedis.args.ClientType;
import redis.clients.jedis.params.ClientKillParams;

/** Threads, futures and executors. */
class ThreadsTest extends WithEachClient {
  private static final ThreadLocal<String> TENANT = new InheritableThreadLocal<>();

  @Test
  void manyThreadsShareOneLoadThatRunsInItsReadersThread() {
    CacheGuard guard = guard(builder -> builder);
    var query = new Query();
    List<Thread> loaders = new CopyOnWriteArrayList<>();
    List<Call<byte[]>> calls =
        IntStream.range(0, 50)
            .mapToObj(
                i ->
                    new Call<>(
                        () ->
                            guard.getOrLoad(
                                "key",
                                Codec.bytes(),
                                PATIENT,
                                key -> {
                                  loaders.add(Thread.currentThread());
                                  return query.run(key).getBytes(UTF_8);
                                })))
            .toList();
    until(() -> server.waiters() == 49);
    query.row.complete("row");

    // Arrays are equal only to themselves.
    Set<byte[]> results =
        calls.stream().map(call -> call.result.join()).collect(Collectors.toSet());
    assertEquals(50, results.size());
    results.forEach(bytes -> assertArrayEquals("row".getBytes(UTF_8), bytes));
    assertEquals(1, loaders.size());
    assertTrue(calls.stream().anyMatch(call -> call.thread == loaders.get(0)));
    assertEquals("row", server.admin.get("key"));
  }

  @Test
  void aBlockingInvalidationOfTagsNeedsNoAsyncExecutor() {
    CacheGuard guard = guard(builder -> builder.asyncExecutor(neverRun -> {}));
    guard.set("key", "row", TEXT, WriteOptions.builder().tags("tag").build());

    guard.invalidateTags("tag");

    assertEquals("new", guard.getOrLoad("key", TEXT, key -> "new"));
  }

  /** With Jedis, a caller gives the paused reply up, and the guard's thread asks again. */
  @Test
  void slowAndLongRepliesReachTheirOwnReaders() {
    CacheGuard guard = guard(builder -> builder);
    List<String> rows = List.of("short", "long".repeat(100_000), "", "x".repeat(32_760));
    IntStream.range(0, rows.size()).forEach(i -> guard.set("key" + i, rows.get(i), TEXT));
    Supplier<Boolean> readAll =
        () ->
            IntStream.range(0, 10 * rows.size())
                .map(i -> i % rows.size())
                .allMatch(
                    i ->
                        rows.get(i)
                            .equals(guard.getOrLoad("key" + i, TEXT, PATIENT, Support::never)));
    assertTrue(readAll.get());
    server.admin.clientPause(400);
    assertTrue(readAll.get());
    Stream.generate(() -> new Call<>(readAll))
        .limit(4)
        .toList()
        .forEach(call -> assertTrue(call.result.join()));
  }

  @Test
  void anInterruptedWaiterLeavesTheServersQueueAndKeepsItsStatus() {
    CacheGuard guard = guard(builder -> builder);
    var query = new Query();
    var loader = guard.getOrLoadAsync("key", TEXT, PATIENT, query::start);
    query.started.join();
    var waiter = new Call<>(() -> guard.getOrLoad("key", TEXT, PATIENT, Support::never));
    until(() -> server.waiters() == 1);

    waiter.thread.interrupt();

    assertInstanceOf(CallInterruptedException.class, failure(waiter.result));
    assertTrue(waiter.endedInterrupted);
    until(() -> server.waiters() == 0);
    query.row.complete("row");
    assertEquals("row", loader.join());
  }

  @Test
  void anInterruptedLoaderPassesItsLeaseOnWithNoBackoff() {
    CacheGuard guard = guard(builder -> builder);
    var query = new Query();
    var loader = new Call<>(() -> guard.getOrLoad("slow:1", TEXT, PATIENT, query::run));
    query.started.join();
    var waiter = new Call<>(() -> guard.getOrLoad("slow:1", TEXT, PATIENT, key -> "second"));
    until(() -> server.waiters() == 1);

    loader.thread.interrupt();

    assertInstanceOf(CallInterruptedException.class, failure(loader.result));
    assertTrue(loader.endedInterrupted);
    assertEquals("second", waiter.result.join());
    assertEquals(0, guard.stats().get(Counter.LOAD_ERRORS));
  }

  @Test
  void aRowThatIsLoadedDespiteAnInterruptIsReturnedAndStored() {
    CacheGuard guard = guard(builder -> builder);
    var call =
        new Call<>(
            () ->
                guard.getOrLoad(
                    "key",
                    TEXT,
                    PATIENT,
                    key -> {
                      Thread.currentThread().interrupt();
                      return "row";
                    }));

    assertEquals("row", call.result.join());
    assertTrue(call.endedInterrupted);
    until(() -> server.admin.type("key").equals("string"));
  }

  @Test
  void aThreadThatWaitsForRedisCanBeInterruptedAndItsLateTokenGoesBack() {
    CacheGuard guard = guard(builder -> builder);
    server.admin.clientPause(60_000, ClientPauseMode.WRITE);
    var call = new Call<>(() -> guard.getOrLoad("one:1", TEXT, PATIENT, Support::never));
    until(() -> server.blocked("cg.get") == 1);

    call.thread.interrupt();
    assertInstanceOf(CallInterruptedException.class, failure(call.result));
    server.admin.clientUnpause();

    assertEquals("row", guard.getOrLoad("one:2", TEXT, key -> "row"));
  }

  @Test
  void cancellingAFutureCancelsTheLoadersAndFreesTheKey() {
    CacheGuard guard = guard(builder -> builder);
    var query = new Query();
    var read = guard.getOrLoadAsync("slow:1", TEXT, PATIENT, query::start);
    query.started.join();

    read.cancel(true);

    until(query.row::isCancelled);
    assertEquals("row", guard.getOrLoad("slow:1", TEXT, key -> "row"));
  }

  @Test
  void loadersAndStagesStayOffTheClientsThreadsAndSoMayBlock() {
    CacheGuard guard = guard(builder -> builder);
    var query = new Query();
    var read =
        guard.getOrLoadAsync(
            "outer",
            TEXT,
            PATIENT,
            key -> {
              guard.getOrLoad("inner", TEXT, inner -> Thread.currentThread().getName());
              return query.start(key);
            });
    query.started.join();
    var stage = read.thenApply(row -> Thread.currentThread().getName());
    query.row.complete("row");

    assertTrue(stage.join().startsWith("cacheguard-worker-"), stage.join());
    assertTrue(server.admin.get("inner").startsWith("cacheguard-worker-"));
  }

  @Test
  void aStageOfAHitNeverRunsInTheClientsThread() {
    CacheGuard guard = guard(builder -> builder);
    guard.set("key", "row", TEXT);
    String caller = Thread.currentThread().getName();

    for (int i = 0; i < 200; i++) {
      var read = guard.getOrLoadAsync("key", TEXT, PATIENT, Support::never);
      var stage = read.thenApply(row -> Thread.currentThread().getName());
      assertEquals("row", i % 2 == 0 ? read.join() : stage.thenCompose(name -> read).join());
      assertTrue(
          stage.join().equals(caller) || stage.join().startsWith("cacheguard-worker-"),
          stage.join());
    }
  }

  @Test
  void hitsGoOnAndATimedOutSetNeverLandsUnderAWritePause() {
    CacheGuard guard = guard(builder -> builder);
    guard.set("key", "row", TEXT);
    server.admin.clientPause(60_000, ClientPauseMode.WRITE);
    try {
      var hasty = WriteOptions.builder().timeout(Duration.ofMillis(100)).build();
      assertThrows(DeadlineException.class, () -> guard.set("key", "late", TEXT, hasty));
      until(() -> server.blocked("cg.set") == 0);
      guard.admitAsync("other", Duration.ofMinutes(1));
      until(() -> server.blocked("cg.admit") == 1);

      assertEquals("row", guard.getOrLoad("key", TEXT, PATIENT, Support::never));
    } finally {
      server.admin.clientUnpause();
    }
    guard.drain();
    assertEquals("row", server.admin.get("key"));
  }

  @Test
  void chainedAndWrappedReadsAreNestedUnderACeilingOfOne() {
    CacheGuard guard = guard(builder -> builder);
    Function<String, CompletableFuture<String>> part =
        key ->
            guard.getOrLoadAsync(
                key,
                TEXT,
                ReadOptions.builder().tags(key).build(),
                CompletableFuture::completedFuture);
    var read =
        guard.getOrLoadAsync(
            "one:page",
            TEXT,
            key -> {
              Executor other =
                  LoadContext.current().orElseThrow().wrap(task -> new Thread(task).start());
              return part.apply("one:a")
                  .thenCompose(a -> part.apply("one:b"))
                  .thenComposeAsync(b -> part.apply("one:c"), other);
            });
    assertEquals("one:c", read.join());

    for (String tag : List.of("one:a", "one:b", "one:c")) {
      guard.invalidateTags(tag);
      assertEquals(
          "after " + tag,
          guard.getOrLoad(
              "one:page",
              TEXT,
              key -> {
                Stream.of("one:a", "one:b", "one:c").map(part).forEach(CompletableFuture::join);
                return "after " + tag;
              }));
    }
  }

  @Test
  void aPageThatStartsWithAnUncappedKeyIsStillOneQuery() {
    CacheGuard guard = guard(builder -> builder);
    List<String> keys = List.of("free:1", "one:1", "one:2", "free:2", "one:3");
    List<List<String>> queries = new ArrayList<>();

    guard.getOrLoadMany(
        keys,
        TEXT,
        missing -> {
          queries.add(missing);
          return Map.of();
        });

    assertEquals(List.of(keys), queries);
  }

  @Test
  void aRefreshGetsItsOwnReadersContextFromTheDecorator() {
    var cleanUps = new AtomicInteger();
    CacheGuard guard =
        guard(
            builder ->
                builder.contextDecorator(
                    task -> {
                      String tenant = TENANT.get();
                      return () -> {
                        TENANT.set(tenant);
                        task.run();
                        TENANT.remove();
                        cleanUps.incrementAndGet();
                      };
                    }));
    makeStale("stale:1", "stale:2");

    TENANT.set("a");
    assertEquals("old", guard.getOrLoad("stale:1", TEXT, key -> TENANT.get()));
    TENANT.set("b");
    var read = guard.getOrLoadAsync("stale:2", TEXT, key -> completedFuture(TENANT.get()));
    TENANT.remove();
    assertEquals("old", read.join());
    guard.drain();

    assertEquals(List.of("a", "b"), server.admin.mget("stale:1", "stale:2"));
    assertEquals(2, cleanUps.get());
  }

  @Test
  void aStageChainedToANestedReadKeepsTheReadersContext() {
    CacheGuard guard =
        guard(
            builder ->
                builder.contextDecorator(
                    task -> {
                      String tenant = TENANT.get();
                      return () -> {
                        TENANT.set(tenant);
                        task.run();
                        TENANT.remove();
                      };
                    }));
    var first = new Query();
    var chained = new CompletableFuture<Void>();

    TENANT.set("a");
    var read =
        guard.getOrLoadAsync(
            "outer",
            TEXT,
            PATIENT,
            key -> {
              var both =
                  guard
                      .getOrLoadAsync("first", TEXT, PATIENT, first::start)
                      .thenCompose(
                          row ->
                              guard.getOrLoadAsync(
                                  "second", TEXT, second -> completedFuture(TENANT.get())));
              chained.complete(null);
              return both;
            });
    TENANT.remove();
    chained.join();
    first.row.complete("row");

    assertEquals("a", read.join());
  }

  @Test
  void closingWaitsForAnInvalidationThatIsUnderWay() {
    CacheGuard guard = guard(builder -> builder);
    guard.set("key", "old", TEXT, WriteOptions.builder().tags("tag").build());

    var invalidation = guard.invalidateAsync(Invalidation.builder().tags("tag").build());
    guard.close();

    invalidation.join();
    assertEquals("new", guard(builder -> builder).getOrLoad("key", TEXT, key -> "new"));
  }

  @Test
  void aRefreshRunsInItsReadersThreadByDefault() {
    CacheGuard guard = guard(builder -> builder);
    makeStale("stale:1");
    Thread reader = Thread.currentThread();

    assertEquals(
        "true", guard.getOrLoad("stale:1", TEXT, key -> "" + (Thread.currentThread() == reader)));
  }

  @Test
  void aReaderAtItsWaitLimitOvertakesTheLoader() {
    CacheGuard guard = guard(builder -> builder);
    var query = new Query();
    var loader = guard.getOrLoadAsync("key", TEXT, PATIENT, query::start);
    query.started.join();
    var limit = new CompletableFuture<Void>();
    var options = ReadOptions.builder().waitLimit(() -> limit).build();
    var waiter = new Call<>(() -> guard.getOrLoad("key", TEXT, options, key -> "own"));
    until(() -> server.waiters() == 1);

    limit.complete(null);

    assertEquals("own", waiter.result.join());
    guard.drain();
    query.row.complete("row");
    assertEquals("row", loader.join());
    guard.drain();
    assertEquals("own", server.admin.get("key"));
  }

  @Test
  void aPooledThreadDoesNotKeepTheContextOfTheReaderThatStartedIt() {
    CacheGuard guard = guard(builder -> builder.backgroundRefresh(true));
    makeStale("stale:1");

    TENANT.set("a");
    guard.getOrLoad("stale:1", TEXT, key -> "tenant " + TENANT.get());
    TENANT.remove();
    guard.drain();

    assertEquals("tenant null", server.admin.get("stale:1"));
  }

  @Test
  void aRefreshThatTheExecutorRejectsIsReportedAndLeftToAnotherReader() {
    var refusal = new RejectedExecutionException("full");
    CacheGuard refusing =
        guard(
            builder ->
                builder.refreshExecutor(
                    task -> {
                      throw refusal;
                    }));
    makeStale("stale:1");

    assertEquals("old", refusing.getOrLoad("stale:1", TEXT, Support::never));
    refusing.drain();
    guard(builder -> builder.refreshExecutor(Runnable::run))
        .getOrLoad("stale:1", TEXT, key -> "new");

    assertEquals(List.of(refusal), reported);
    until(() -> server.admin.get("stale:1").equals("new"));
  }

  @Test
  void aThousandColdReadersUseFewConnections() {
    CacheGuard guard = guard(builder -> builder);
    var database = new CompletableFuture<String>();
    var reads =
        IntStream.range(0, 1000)
            .mapToObj(
                i ->
                    guard.getOrLoadAsync(
                        "four:" + i, TEXT, PATIENT, key -> database.thenApply(row -> key)))
            .toList();
    until(() -> server.waiters() == 1000 - 4);
    until(() -> server.connections() <= 3);

    database.complete("");

    IntStream.range(0, 1000).forEach(i -> assertEquals("four:" + i, reads.get(i).join()));
  }

  @Test
  void connectionsThatWereLostWhileIdleAreReplacedWithTheSameSettings() {
    CacheGuard guard = guard(builder -> builder.keyPrefix("app:"));
    guard.invalidateTags("tag");

    // In some rounds the socket is closed before the client knows it.
    for (int round = 0; round < 200; round++) {
      server.admin.clientKill(
          ClientKillParams.clientKillParams()
              .type(ClientType.NORMAL)
              .skipMe(ClientKillParams.SkipMe.YES));
      guard.invalidateTags("tag");
    }

    assertEquals("key", guard.getOrLoad("key", TEXT, key -> key));
    until(() -> server.admin.type("app:key").equals("string"));
  }

  @Test
  void closingEndsWaitersAndLetsALoaderReturnItsRow() {
    CacheGuard guard = guard(builder -> builder);
    var query = new Query();
    var loader = new Call<>(() -> guard.getOrLoad("key", TEXT, PATIENT, query::run));
    query.started.join();
    var waiter = guard.getOrLoadAsync("key", TEXT, PATIENT, Support::never);
    until(() -> server.waiters() == 1);

    guard.close();

    assertInstanceOf(IllegalStateException.class, failure(waiter));
    query.row.complete("row");
    assertEquals("row", loader.result.join());
    assertThrows(IllegalStateException.class, () -> guard.getOrLoad("key", TEXT, Support::never));
    assertInstanceOf(IllegalStateException.class, failure(guard.admitAsync("key")));
  }

  @Test
  void closingEndsTheConnectionsThatAreStillOpening() {
    for (int round = 0; round < 100; round++) {
      Backend backend = backend();
      var openings =
          Stream.generate(() -> backend.connect(backend.primary(new byte[0]))).limit(4).toList();
      openings.forEach(opening -> opening.thenAccept(Connection::close));

      backend.close();

      until(() -> openings.stream().allMatch(CompletableFuture::isDone));
    }
  }

  @Test
  void closingWaitsForARefresh() {
    CacheGuard guard = guard(builder -> builder.backgroundRefresh(true));
    makeStale("stale:1");
    var query = new Query();
    guard.getOrLoad("stale:1", TEXT, query::run);
    var closing = new Thread(guard::close);
    closing.start();
    until(() -> closing.getState() == Thread.State.TIMED_WAITING);

    query.row.complete("new");

    until(() -> !closing.isAlive());
    assertEquals("new", server.admin.get("stale:1"));
  }

  private static void makeStale(String... keys) {
    Stream.of(keys)
        .forEach(
            key -> server.admin.sendCommand(() -> "SET".getBytes(UTF_8), key, "old", "EX", "600"));
  }
}
