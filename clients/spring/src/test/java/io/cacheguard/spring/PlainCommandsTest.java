package io.cacheguard.spring;

import static io.cacheguard.spring.Support.inThread;
import static io.cacheguard.spring.Support.until;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.beans.factory.InitializingBean;
import org.springframework.context.SmartLifecycle;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import org.springframework.data.redis.connection.jedis.JedisClientConfiguration;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.util.function.ThrowingConsumer;

/**
 * A program with a RedisTemplate and nothing of cacheguard, under {@code PLAIN yes}. Lettuce shares
 * one connection. Jedis has a pool of 8, which reuses its newest connection.
 */
@Tag("plain")
class PlainCommandsTest {
  private static final int THREADS = 32;
  private static final int KEYS = 8;

  /** Far longer than a busy machine's delays, so that only a real stall reaches it. */
  private static final Duration STALL = Duration.ofSeconds(2);

  private final Server redis = new Server(Support.PASSWORD, 0, Server.module());
  private final List<SmartLifecycle> factories = new ArrayList<>();
  private final AtomicInteger queries = new AtomicInteger();

  @AfterEach
  void stop() {
    factories.forEach(SmartLifecycle::stop);
    redis.close();
  }

  /** The whole program. */
  private String product(StringRedisTemplate cache, Object id, Supplier<String> query) {
    String product = cache.opsForValue().get("product:" + id);
    if (product == null) {
      queries.incrementAndGet();
      product = query.get();
      if (product != null) {
        cache.opsForValue().set("product:" + id, product, Duration.ofMinutes(10));
      }
    }
    return product;
  }

  private static String slowQuery() {
    LockSupport.parkNanos(Duration.ofMillis(100).toNanos());
    return "teapot";
  }

  private StringRedisTemplate process(String client) {
    var server = new RedisStandaloneConfiguration(Server.HOST, redis.port);
    server.setPassword(Support.PASSWORD);
    var patient = JedisClientConfiguration.builder().readTimeout(Duration.ofMinutes(1));
    RedisConnectionFactory factory =
        client.equals("lettuce")
            ? new LettuceConnectionFactory(server)
            : new JedisConnectionFactory(server, patient.usePooling().build());
    factories.add((SmartLifecycle) factory);
    ThrowingConsumer.of(InitializingBean::afterPropertiesSet).accept((InitializingBean) factory);
    var template = new StringRedisTemplate(factory);
    template.hasKey("connect");
    return template;
  }

  private void policy(Duration wait, String more) {
    redis.send(
        "CG.POLICY SET product: PLAIN yes LEASE 1m PLAINWAIT " + wait.toMillis() + "ms" + more);
  }

  private static <T> List<CompletableFuture<T>> crowd(int threads, Supplier<T> reader) {
    return Stream.generate(() -> inThread(reader)).limit(threads).toList();
  }

  /** Reads cold keys one after another, and returns how many took a whole wait. */
  private static long stalls(Consumer<Integer> read) {
    return IntStream.range(0, KEYS)
        .filter(
            id -> {
              long began = System.nanoTime();
              read.accept(id);
              return System.nanoTime() - began >= STALL.toNanos();
            })
        .count();
  }

  private long stallsOfCrowds(StringRedisTemplate cache) {
    return stalls(
        id ->
            crowd(THREADS, () -> product(cache, id, PlainCommandsTest::slowQuery))
                .forEach(read -> assertEquals("teapot", read.join())));
  }

  /** Loads each key after that step. */
  private void assertOneStallAtMost(StringRedisTemplate cache, Consumer<Integer> step) {
    Consumer<Integer> load =
        id -> {
          product(cache, id, () -> "teapot");
          assertEquals("teapot", product(cache, id, () -> "not asked"));
        };
    long stalls = stalls(step.andThen(load));
    assertTrue(stalls <= 1, stalls + " stalls");
  }

  private void assertOneQueryFor(List<StringRedisTemplate> readers) {
    var row = new CompletableFuture<String>();
    List<CompletableFuture<String>> reads = new ArrayList<>();
    for (StringRedisTemplate cache : readers) {
      reads.add(inThread(() -> product(cache, 7, row::join)));
      until(() -> queries.get() + redis.blockedClients() == reads.size());
    }
    row.complete("teapot");
    reads.forEach(read -> assertEquals("teapot", read.join()));
    assertEquals(1, queries.get());
  }

  @Test
  void readersThatArriveOnTheLoadersOwnPooledConnectionWaitForIt() {
    policy(Duration.ofSeconds(30), "");
    StringRedisTemplate cache = process("jedis");
    assertOneQueryFor(Stream.generate(() -> cache).limit(8).toList());
  }

  @Test
  void processesWithOneReaderOnTheirSharedConnectionsMakeOneQuery() {
    policy(Duration.ofSeconds(30), "");
    assertOneQueryFor(Stream.generate(() -> process("lettuce")).limit(3).toList());
  }

  @Test
  void aSharedConnectionNeverStalls() {
    policy(STALL, "");
    assertEquals(0, stallsOfCrowds(process("lettuce")));
  }

  @Test
  void aSmallPoolWithManyThreadsStallsOnceAtMost() {
    policy(STALL, "");
    long stalls = stallsOfCrowds(process("jedis"));
    assertTrue(stalls <= 1, stalls + " stalls");
  }

  @ParameterizedTest
  @ValueSource(strings = {"lettuce", "jedis"})
  void oneBusyReaderRefreshesAndTheOthersGetTheOldValue(String client) {
    policy(STALL, " STALE 1h");
    StringRedisTemplate cache = process(client);
    crowd(THREADS, () -> product(cache, 7, PlainCommandsTest::slowQuery))
        .forEach(CompletableFuture::join);
    redis.send("CG.DEL product:7 SOFT");
    queries.set(0);

    var row = new CompletableFuture<String>();
    var reads = crowd(THREADS, () -> product(cache, 7, row::join));
    until(
        () -> reads.stream().filter(CompletableFuture::isDone).count() + queries.get() == THREADS);
    row.complete("kettle");
    reads.forEach(CompletableFuture::join);

    assertEquals(1, queries.get());
    assertEquals("kettle", product(cache, 7, () -> "not asked"));
  }

  @ParameterizedTest
  @ValueSource(strings = {"lettuce", "jedis"})
  void aThreadThatAsksTwiceStallsOnceAtMost(String client) {
    policy(STALL, "");
    StringRedisTemplate cache = process(client);
    assertOneStallAtMost(cache, id -> assertNull(cache.opsForValue().get("product:" + id)));
  }

  @ParameterizedTest
  @ValueSource(strings = {"lettuce", "jedis"})
  void realKeysLoadAfterAFloodOfIdsThatAreNeverSet(String client) {
    policy(STALL, " MAXLOADS 4");
    StringRedisTemplate cache = process(client);
    assertOneStallAtMost(
        cache,
        id ->
            IntStream.range(0, 50).forEach(n -> product(cache, "junk" + id + "-" + n, () -> null)));
  }

  @ParameterizedTest
  @ValueSource(strings = {"lettuce", "jedis"})
  void aDeleteDuringALoadKeepsTheOldRowOut(String client) {
    policy(STALL, "");
    StringRedisTemplate cache = process(client);
    product(
        cache,
        7,
        () -> {
          inThread(() -> cache.delete("product:7")).join();
          return "old";
        });
    assertEquals("new", product(cache, 7, () -> "new"));
    assertEquals("new", product(cache, 7, () -> "not asked"));
  }
}
