package io.cacheguard.spring;

import static io.cacheguard.spring.Support.until;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import io.cacheguard.CacheGuard;
import io.cacheguard.UnavailableException;
import io.cacheguard.UnsupportedServerException;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.springframework.cache.CacheManager;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;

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

      redis.start();
      until(() -> Support.health(application).equals("UP") && redis.number("DBSIZE") == 1);
      assertEquals("old", catalogue.findPublished("kept", () -> "not asked"));
    }
  }

  @Test
  void aServerWithoutTheModuleIsNamedAsTheCause() {
    try (var redis = new Server(PASSWORD, 0, "save \"\"");
        var application = start("lettuce", "spring.data.redis.port=" + redis.port)) {
      Catalogue catalogue = application.getBean(Catalogue.class);
      assertThrows(UnsupportedServerException.class, () -> catalogue.page("7", () -> "page"));
      assertEquals("DOWN", Support.health(application));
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
