package io.cacheguard.spring;

import static io.cacheguard.spring.Support.until;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.cacheguard.CacheGuard;
import io.cacheguard.CacheGuardException;
import io.micrometer.core.instrument.MeterRegistry;
import java.io.IOException;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Supplier;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.springframework.boot.SpringBootVersion;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.boot.context.properties.source.MapConfigurationPropertySource;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.transaction.TransactionAwareCacheDecorator;
import org.springframework.cglib.proxy.Enhancer;
import org.springframework.cglib.proxy.NoOp;
import org.springframework.context.i18n.LocaleContextHolder;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/** Spring's settings and data are kept, and the starter's own are applied. */
class SettingsTest extends Shared {
  private static Cache otherCache(String name) {
    return Other.APPLICATION.getBean(CacheManager.class).getCache(name);
  }

  @Test
  void theTestsRunOnTheBootThatWasAskedFor() {
    assertEquals(System.getProperty("expected.boot.version"), SpringBootVersion.getVersion());
  }

  @ParameterizedTest
  @MethodSource("styles")
  void readersInTwoApplicationsMakeOneQuery(String style) {
    var queries = new AtomicInteger();
    var row = new CompletableFuture<Object>();
    Supplier<CompletableFuture<Object>> query =
        () -> {
          queries.incrementAndGet();
          return row;
        };
    var reads =
        IntStream.range(0, 20)
            .mapToObj(n -> find(n % 2 == 0 ? CATALOGUE : Other.CATALOGUE, style, "crowd", query))
            .toList();
    untilWaiting(19);
    row.complete("teapot");
    reads.forEach(read -> assertEquals("teapot", read.join()));
    assertEquals(1, queries.get());
  }

  @Test
  void lifetimesAreSpringsWithJitter() {
    List<Long> ttls = new ArrayList<>();
    for (int id = 0; id < 20; id++) {
      read("p" + id, "teapot");
      drain();
      ttls.add(REDIS.number("PEXPIRETIME shop:products::p" + id) - System.currentTimeMillis());
    }
    var range = ttls.stream().mapToLong(ttl -> ttl / 1000).summaryStatistics();
    assertTrue(range.getMin() > 3400 && range.getMax() <= 3960, range.toString());
    assertTrue(range.getMax() - range.getMin() > 100, range.toString());
    Other.CATALOGUE.save("forever", "teapot");
    assertTrue(REDIS.number("TTL shop:products::forever") > Duration.ofDays(3000).toSeconds());
  }

  @Test
  void aCachesOwnSerializerLifetimeAndRuleForNullsAreKept() {
    Cache text = otherCache("text");
    assertEquals("cup", text.get("7", () -> "cup"));
    assertNull(text.get("8", () -> null));
    assertThrows(IllegalArgumentException.class, () -> text.put("9", null));
    Other.APPLICATION.getBean(CacheGuard.class).drain();
    assertEquals("cup", REDIS.send("GET shop:text::7"));
    assertEquals(3, Math.round(REDIS.number("TTL shop:text::7") / 3600.0));
    assertEquals(1, REDIS.number("DBSIZE"));
  }

  @Test
  void aCacheWithATimeToIdleIsLeftAsItIs() {
    assertInstanceOf(TransactionAwareCacheDecorator.class, otherCache("idle"));
    assertInstanceOf(GuardedCache.class, otherCache("text"));
  }

  private static final class FinalManager extends RedisCacheManager {
    FinalManager(RedisCacheWriter writer) {
      super(writer, RedisCacheConfiguration.defaultCacheConfig());
    }
  }

  /** Applications copy Spring's writer, with its fields, to change it. */
  abstract static class OwnWriter implements RedisCacheWriter {
    final RedisConnectionFactory connectionFactory =
        APPLICATION.getBean(RedisConnectionFactory.class);
  }

  @Test
  void aFinalManagerAndAWriterOfTheApplicationsOwnAreLeftAsTheyAre() {
    var manager = new FinalManager((OwnWriter) Enhancer.create(OwnWriter.class, NoOp.INSTANCE));
    assertSame(
        manager, new GuardInstaller(APPLICATION).postProcessAfterInitialization(manager, "own"));
    Cache cache = manager.getCache("products");
    assertSame(cache, APPLICATION.getBean(GuardedCaches.class).guard(cache));
  }

  @ParameterizedTest
  @CsvSource({"a,2", "a*,1", "*:de,2"})
  void aPatternClearsOnlyTheKeysThatMatch(String pattern, int left) {
    var text = (RedisCache) otherCache("patterns");
    List.of("a", "ab", "nav:de").forEach(key -> text.put(key, "cup"));
    text.clear(pattern);
    until(() -> REDIS.number("DBSIZE") < 3);
    assertEquals(left, REDIS.number("DBSIZE"));
  }

  @ParameterizedTest
  @ValueSource(strings = {"menu", "shop"})
  void aTagOfACacheDropsAllItsValuesAndWhatWasBuiltFromThem(String tag) {
    Cache menus = otherCache("menus");
    // Each case has its own keys, or its put would follow a miss of the case before.
    List<String> keys = List.of(tag + ":put", tag + ":added", tag + ":future", tag + ":loaded");
    menus.put(keys.get(0), "old");
    menus.putIfAbsent(keys.get(1), "old");
    menus.retrieve(keys.get(2), () -> CompletableFuture.completedFuture("old")).join();
    Other.CATALOGUE.page("7", () -> menus.get(keys.get(3), () -> "old"));
    PRODUCTS.put(tag, "teapot");
    Other.APPLICATION.getBean(CacheGuard.class).drain();
    keys.forEach(key -> assertEquals("old", menus.get(key, String.class)));

    REDIS.send("CG.INVALIDATE TAGS " + tag);
    keys.forEach(key -> assertNull(menus.get(key)));
    assertEquals("new", Other.CATALOGUE.page("7", () -> "new"));
    assertEquals("teapot", PRODUCTS.get(tag, String.class));
  }

  @Test
  void theGuardFollowsAConnectionFactoryThatIsRestarted() {
    var server = new RedisStandaloneConfiguration(Server.HOST, REDIS.port);
    server.setPassword(Support.PASSWORD);
    var factory = new LettuceConnectionFactory(server);
    factory.start();
    try (var guard = CacheGuard.builder(Backends.of(factory)).build()) {
      Callable<Boolean> answers =
          () -> {
            try {
              guard.ping(Duration.ofSeconds(10));
              return true;
            } catch (CacheGuardException notYet) {
              return false;
            }
          };
      until(answers);
      var eventLoops = factory.getRequiredNativeClient().getResources().eventExecutorGroup();
      factory.stop();
      until(eventLoops::isTerminated);
      factory.start();
      until(answers);
    } finally {
      factory.destroy();
    }
  }

  @Test
  void aValueOfAnOlderFormatIsLoadedAgain() {
    REDIS.send("SET shop:products::7 not-serialized");
    assertEquals("teapot", read("7", "teapot"));
  }

  @Test
  void aBackgroundRefreshHasItsReadersLocaleAndTenant() {
    REDIS.send("CG.POLICY SET shop: STALE 1h");
    CATALOGUE.save("nav", "old");
    REDIS.send("CG.DEL shop:products::nav SOFT");
    var answered = new CompletableFuture<Void>();
    Supplier<String> query =
        () -> {
          answered.join();
          return LocaleContextHolder.getLocale() + " " + OwnManager.TENANT.get();
        };
    Supplier<String> reader =
        () -> {
          LocaleContextHolder.setLocale(Locale.GERMAN);
          OwnManager.TENANT.set("acme");
          return Other.CATALOGUE.findPublished("nav", query);
        };
    assertEquals("old", Support.inThread(reader).join());
    answered.complete(null);
    until(() -> "de acme".equals(PRODUCTS.get("nav").get()));
  }

  @Test
  void readsAreReportedToMicrometerAndTheHealthEndpoint() {
    MeterRegistry meters = APPLICATION.getBean(MeterRegistry.class);
    var loads = meters.get("cacheguard.reads").tag("outcome", "loads").functionCounter();
    var hits =
        meters.get("cache.gets").tags("cache", "products", "result", "hit").functionCounter();
    List<Double> before = List.of(loads.count(), hits.count());
    read("7", "teapot");
    read("7", "not asked");
    assertEquals(before, List.of(loads.count() - 1, hits.count() - 1));
    assertEquals("UP", Support.health(APPLICATION));
  }

  static List<String> badProperties() {
    return List.of(
        "write-timeout=0s",
        "hold=-1s",
        "wait-with-connection=-1s",
        "backoff-on=java.lang.String",
        "tags.menus=" + "m".repeat(513));
  }

  @ParameterizedTest
  @MethodSource("badProperties")
  void aBadPropertyIsNamed(String property) {
    String[] words = ("cacheguard." + property).split("=");
    var binder = new Binder(new MapConfigurationPropertySource(Map.of(words[0], words[1])));
    Exception error =
        assertThrows(
            RuntimeException.class,
            () -> binder.bindOrCreate("cacheguard", CacheGuardProperties.class).backoffTypes());
    assertTrue(NestedExceptionUtils.getMostSpecificCause(error).getMessage().startsWith(words[0]));
  }

  @Test
  void everyPropertyIsDescribedForIdes() throws IOException {
    Path classes =
        Path.of(
            URI.create(
                CacheWrites.class.getProtectionDomain().getCodeSource().getLocation().toString()));
    String metadata =
        Files.readString(classes.resolve("META-INF/spring-configuration-metadata.json"));
    assertTrue(metadata.contains("\"cacheguard.fallback-loads\""));
    assertEquals(
        metadata.split("\"sourceType\"").length
            - metadata.split("\"properties\"")[0].split("\"sourceType\"").length,
        metadata.split("\"description\"").length - 1);
  }
}
