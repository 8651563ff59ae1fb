package io.cacheguard.spring;

import static io.cacheguard.spring.Support.until;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.cacheguard.CacheGuard;
import io.cacheguard.UnavailableException;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.data.redis.connection.RedisStaticMasterReplicaConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.support.TransactionTemplate;

/** Applications and servers of their own. Beans are lazy, for a quick start. */
class DeploymentsTest {
  private static final String PASSWORD = Support.PASSWORD;

  private static ConfigurableApplicationContext start(String client, String... properties) {
    return Support.start(
        List.of(),
        Stream.concat(
                Stream.of(
                    "spring.data.redis.client-type=" + client,
                    "spring.main.lazy-initialization=true"),
                Stream.of(properties))
            .toArray(String[]::new));
  }

  private static void fillAndClear(
      ConfigurableApplicationContext application, Server... primaries) {
    Catalogue catalogue = application.getBean(Catalogue.class);
    IntStream.range(0, 20).forEach(id -> catalogue.findTagged("" + id, () -> "teapot"));
    application.getBean(CacheGuard.class).drain();
    assertEquals("teapot", catalogue.findTagged("7", () -> "not asked"));
    assertEquals(20, Stream.of(primaries).mapToLong(server -> server.number("DBSIZE")).sum());
    assertEquals("UP", Support.health(application));
    catalogue.deleteAll();
    Stream.of(primaries).forEach(server -> assertEquals(0, server.number("DBSIZE")));
  }

  @Test
  void sentinelsWithAPasswordOfTheirOwn() {
    try (var primary = new Server(PASSWORD, 2, Server.module());
        var sentinel =
            new Server(
                "other",
                0,
                "sentinel monitor shop " + Server.HOST + " " + primary.port + " 1",
                "sentinel auth-pass shop " + PASSWORD,
                "sentinel down-after-milliseconds shop 600000")) {
      for (String client : List.of("lettuce", "jedis")) {
        try (var application =
            start(
                client,
                "spring.data.redis.database=2",
                "spring.data.redis.sentinel.master=shop",
                "spring.data.redis.sentinel.password=other",
                "spring.data.redis.sentinel.nodes=" + sentinel.address())) {
          fillAndClear(application, primary);
        }
      }
    }
  }

  private static Server clusterNode(int busPort, String slots) {
    var node =
        new Server(
            PASSWORD,
            0,
            Server.module(),
            "cluster-enabled yes",
            "cluster-node-timeout 120000",
            "cluster-port " + busPort,
            "user shop on >secret ~* &* +@all");
    node.send("CLUSTER ADDSLOTSRANGE " + slots);
    return node;
  }

  @Test
  void aClusterWithAUserName() {
    int bus = Ports.free();
    try (var first = clusterNode(bus, "0 8191");
        var second = clusterNode(Ports.free(), "8192 16383")) {
      second.send("CLUSTER MEET " + Server.HOST + " " + first.port + " " + bus);
      until(
          () ->
              Stream.of(first, second)
                  .allMatch(node -> node.send("CLUSTER INFO").contains("state:ok")));
      for (String client : List.of("lettuce", "jedis")) {
        try (var application =
            start(
                client,
                "spring.data.redis.username=shop",
                "spring.data.redis.password=secret",
                "spring.data.redis.cluster.nodes=" + first.address())) {
          fillAndClear(application, first, second);
        }
      }
    }
  }

  @Test
  void inAnOutageLoadsAreBoundedAndNoEvictionIsLost() {
    try (var redis = new Server(PASSWORD, 0, Server.module());
        var application =
            start(
                "lettuce", "spring.data.redis.port=" + redis.port, "cacheguard.fallback-loads=2")) {
      Catalogue catalogue = application.getBean(Catalogue.class);
      CacheManager caches = application.getBean(CacheManager.class);
      List.of("evicted", "put", "kept").forEach(id -> catalogue.save(id, "old"));
      catalogue.saveTagged("tagged", "old");
      caches.getCache("pages").put("cleared", "old");
      redis.send("SAVE");
      redis.stop();

      var running = new AtomicInteger();
      var most = new AtomicInteger();
      var row = new CompletableFuture<String>();
      Supplier<String> query =
          () -> {
            most.accumulateAndGet(running.incrementAndGet(), Math::max);
            row.join();
            running.decrementAndGet();
            return row.join();
          };
      var reads =
          IntStream.range(0, 12)
              .mapToObj(id -> Support.inThread(() -> catalogue.findPublished("" + id, query)))
              .toList();
      until(() -> running.get() >= 2);
      catalogue.delete("evicted");
      catalogue.save("put", "new");
      catalogue.invalidate("product:tagged", () -> {});
      caches.getCache("pages").clear();
      assertNull(caches.getCache("products").get("kept"));
      assertThrows(
          UnavailableException.class, () -> caches.getCache("pages").putIfAbsent("lock", "mine"));
      assertEquals("DEGRADED", Support.health(application));
      row.complete("from the database");
      reads.forEach(read -> assertEquals("from the database", read.join()));
      assertEquals(2, most.get());

      var transactions =
          new TransactionTemplate(application.getBean(PlatformTransactionManager.class));
      var waiter = new AtomicReference<CompletableFuture<String>>();
      transactions.executeWithoutResult(
          status -> {
            status.setRollbackOnly();
            catalogue.page(
                "7",
                () -> {
                  waiter.set(Support.inThread(() -> catalogue.page("7", () -> "committed")));
                  return "uncommitted";
                });
          });
      assertEquals("committed", waiter.get().join());

      redis.start();
      until(() -> Support.health(application).equals("UP") && redis.number("DBSIZE") == 1);
      assertEquals("old", caches.getCache("products").get("kept", String.class));
    }
  }

  @Test
  void aServerWithoutTheModuleStopsTheStartButOneThatIsDownDoesNot() {
    try (var redis = new Server(PASSWORD, 0, "save \"\"")) {
      String port = "spring.data.redis.port=" + redis.port;
      var error =
          assertThrows(
              IllegalStateException.class, () -> start("lettuce", port, "logging.level.root=off"));
      assertTrue(error.getMessage().startsWith("Redis has no cacheguard module"));

      redis.stop();
      try (var application = start("lettuce", port)) {
        assertEquals("page", application.getBean(Catalogue.class).page("7", () -> "page"));
        redis.start();
        until(() -> Support.health(application).equals("DOWN"));
      }
    }
  }

  @Test
  void theManualsRuleForAnApplicationAllowsAllThatTheCacheDoes() throws IOException {
    String rule =
        Files.readAllLines(Path.of("../../docs/install.md")).stream()
            .filter(line -> line.startsWith("user app "))
            .findFirst()
            .orElseThrow();
    try (var redis = new Server(PASSWORD, 0, Server.module())) {
      redis.send(rule.replaceFirst("user", "ACL SETUSER"));
      for (String client : List.of("lettuce", "jedis")) {
        try (var application =
            start(
                client,
                "spring.data.redis.port=" + redis.port,
                "spring.data.redis.username=app",
                "spring.data.redis.password=PASSWORD",
                "cacheguard.local.bytes=1MB")) {
          Catalogue catalogue = application.getBean(Catalogue.class);
          Cache products = application.getBean(CacheManager.class).getCache("products");
          catalogue.findPublished("vetoed", () -> "draft");
          catalogue.findPublished("absent", () -> null);
          catalogue.save("7", "teapot");
          catalogue.update("7", () -> catalogue.page("7", () -> "page"));
          catalogue.invalidate("product:7", () -> {});
          application.getBean(CacheManager.class).getCache("pages").invalidate();
          assertNull(products.get("8"));
          products.put("8", "cup");
          assertNull(products.putIfAbsent("9", "kettle"));
          assertTrue(products.evictIfPresent("8"));
          catalogue.deleteAll();
          fillAndClear(application, redis);
        }
        assertEquals("", redis.send("ACL LOG"));
      }
    }
  }

  @Test
  void withAnUnknownConnectionFactoryTheCacheStaysSpringsOwn() {
    try (var redis = new Server(PASSWORD, 0, "save \"\"");
        var application =
            Support.start(
                List.of(FixedReplicas.class),
                "spring.main.lazy-initialization=true",
                "spring.data.redis.port=" + redis.port)) {
      Catalogue catalogue = application.getBean(Catalogue.class);
      catalogue.invalidate("product:7", () -> {});
      assertEquals("teapot", catalogue.findTagged("7", () -> "teapot"));
      until(() -> redis.number("DBSIZE") == 1);
      assertEquals("UNKNOWN", Support.health(application));
    }
  }

  @Configuration(proxyBeanMethods = false)
  static class FixedReplicas {
    @Bean
    LettuceConnectionFactory redisConnectionFactory(@Value("${spring.data.redis.port}") int port) {
      var servers = new RedisStaticMasterReplicaConfiguration(Server.HOST, port);
      servers.setPassword(PASSWORD);
      return new LettuceConnectionFactory(servers);
    }
  }

  @Test
  void anApplicationsTestsCanUseAGuardInMemory() {
    try (var application =
        Support.start(
            List.of(InMemory.class),
            "spring.main.lazy-initialization=true",
            "spring.data.redis.port=" + Ports.free())) {
      Catalogue catalogue = application.getBean(Catalogue.class);
      catalogue.save("7", "teapot");
      assertEquals("teapot", catalogue.findPublished("7", () -> "not asked"));
      catalogue.deleteAll();
      assertEquals("kettle", catalogue.findPublished("7", () -> "kettle"));
    }
  }

  @Configuration(proxyBeanMethods = false)
  static class InMemory {
    @Bean
    CacheGuard guard() {
      return CacheGuard.inMemory();
    }
  }
}
