package io.cacheguard.spring;

import static io.cacheguard.spring.Support.until;

import io.cacheguard.CacheGuard;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.springframework.cache.Cache;
import org.springframework.cache.CacheManager;
import org.springframework.cache.annotation.CachingConfigurer;
import org.springframework.cache.interceptor.CacheErrorHandler;
import org.springframework.cache.interceptor.SimpleCacheErrorHandler;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.core.task.TaskDecorator;
import org.springframework.data.redis.cache.BatchStrategies;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;
import org.springframework.data.redis.serializer.RedisSerializer;
import org.springframework.transaction.PlatformTransactionManager;
import org.springframework.transaction.support.TransactionTemplate;
import reactor.core.publisher.Mono;

/**
 * One server and two applications for most of the tests, since they are slow to start. One has
 * Lettuce and Boot's cache manager. The other has Jedis and a manager of its own.
 */
abstract class Shared {
  static final Server REDIS =
      new Server(Support.PASSWORD, 3, Server.module(), "rename-command KEYS \"\"");

  /** What the error handler, which hides every error of a read, has been given. */
  static final List<RuntimeException> HANDLED = new CopyOnWriteArrayList<>();

  /** The same for a put. */
  static final List<RuntimeException> HANDLED_PUTS = new CopyOnWriteArrayList<>();

  static {
    Runtime.getRuntime().addShutdownHook(new Thread(REDIS::close));
  }

  static final ConfigurableApplicationContext APPLICATION =
      start(
          Lenient.class,
          "spring.cache.cache-names=products,pages,searches",
          "spring.cache.redis.time-to-live=1h",
          "spring.cache.redis.key-prefix=shop:");

  static final Catalogue CATALOGUE = APPLICATION.getBean(Catalogue.class);
  static final Cache PRODUCTS = APPLICATION.getBean(CacheManager.class).getCache("products");

  /** It starts when a test first asks for it. */
  static final class Other {
    static final ConfigurableApplicationContext APPLICATION =
        start(
            OwnManager.class,
            "spring.data.redis.client-type=jedis",
            "cacheguard.background-refresh=true",
            "cacheguard.wait-for-commit=1h",
            "cacheguard.tags.menus=menu,shop",
            "cacheguard.hold=1h");
    static final Catalogue CATALOGUE = APPLICATION.getBean(Catalogue.class);

    private Other() {}
  }

  @BeforeEach
  void reset() {
    REDIS.send("FLUSHALL");
    REDIS.send("CG.POLICY DEL shop:");
    REDIS.send("CG.POLICY SET shop: LEASE 60s AHEAD 0");
    untilEarlierChangesAreOld();
    HANDLED.clear();
    HANDLED_PUTS.clear();
  }

  @AfterEach
  void noTokenIsLeftOpen() {
    until(() -> REDIS.send("CG.LOADS").isEmpty());
  }

  static String read(String id, String inDatabase) {
    return CATALOGUE.findPublished(id, () -> inDatabase);
  }

  static void transaction(boolean commit, Runnable body) {
    transaction(template -> {}, commit, body);
  }

  static void readOnly(Runnable body) {
    transaction(template -> template.setReadOnly(true), true, body);
  }

  static void transaction(Consumer<TransactionTemplate> settings, boolean commit, Runnable body) {
    var template = new TransactionTemplate(APPLICATION.getBean(PlatformTransactionManager.class));
    settings.accept(template);
    template.executeWithoutResult(
        status -> {
          body.run();
          if (!commit) {
            status.setRollbackOnly();
          }
        });
  }

  static String othersRead(String id, String inDatabase) {
    return Support.inThread(() -> read(id, inDatabase)).join();
  }

  static void untilWaiting(int readers) {
    until(() -> REDIS.waiters() >= readers);
  }

  /** Waits until the server no longer takes earlier changes for ones within a new call's age. */
  static void untilEarlierChangesAreOld() {
    long began = System.nanoTime();
    until(() -> System.nanoTime() - began > Duration.ofMillis(100).toNanos());
  }

  static List<String> styles() {
    return List.of("plain", "sync", "future", "future sync", "mono", "beside a put");
  }

  /** Reads in one of the {@link #styles}, as a future. */
  static CompletableFuture<Object> find(
      Catalogue catalogue, String style, String id, Supplier<CompletableFuture<Object>> query) {
    if (style.equals("mono")) {
      return catalogue.findReactively(id, Mono.fromFuture(query)).toFuture();
    }
    if (style.startsWith("future")) {
      return style.endsWith("sync")
          ? catalogue.findLaterSync(id, query)
          : catalogue.findLater(id, query);
    }
    Callable<?> blocking =
        () -> {
          try {
            return query.get().join();
          } catch (CompletionException error) {
            throw (Exception) error.getCause();
          }
        };
    return Support.inThread(
        () -> {
          try {
            return switch (style) {
              case "sync" -> catalogue.findSync(id, blocking);
              case "beside a put" -> catalogue.findOrReload(id, false, blocking);
              default -> catalogue.find(id, blocking);
            };
          } catch (Exception error) {
            throw new CompletionException(error);
          }
        });
  }

  /** Waits for a fill, which a reader on a busy machine may not have. */
  static void drain() {
    APPLICATION.getBean(CacheGuard.class).drain();
  }

  static ConfigurableApplicationContext start(Class<?> extra, String... properties) {
    var common = Stream.of("spring.data.redis.port=" + REDIS.port, "spring.data.redis.database=3");
    return Support.start(
        List.of(extra), Stream.concat(common, Stream.of(properties)).toArray(String[]::new));
  }

  @Configuration(proxyBeanMethods = false)
  static class Lenient implements CachingConfigurer {
    @Override
    public CacheErrorHandler errorHandler() {
      return new SimpleCacheErrorHandler() {
        @Override
        public void handleCacheGetError(RuntimeException error, Cache cache, Object key) {
          HANDLED.add(error);
        }

        @Override
        public void handleCachePutError(
            RuntimeException error, Cache cache, Object key, Object value) {
          HANDLED_PUTS.add(error);
        }
      };
    }
  }

  @Configuration(proxyBeanMethods = false)
  static class OwnManager {
    static final ThreadLocal<String> TENANT = new ThreadLocal<>();

    @Bean
    RedisCacheManager cacheManager(RedisConnectionFactory connections) {
      var defaults = RedisCacheConfiguration.defaultCacheConfig().prefixCacheNameWith("shop:");
      var text =
          defaults
              .serializeValuesWith(SerializationPair.fromSerializer(RedisSerializer.string()))
              .entryTtl((key, value) -> Duration.ofHours(String.valueOf(value).length()))
              .disableCachingNullValues();
      return RedisCacheManager.builder(
              RedisCacheWriter.nonLockingRedisCacheWriter(connections, BatchStrategies.scan(100)))
          .cacheDefaults(defaults)
          .withCacheConfiguration("text", text)
          .withCacheConfiguration("idle", text.enableTimeToIdle())
          .transactionAware()
          .build();
    }

    @Bean
    TaskDecorator another() {
      return task -> task;
    }

    @Bean
    TaskDecorator tenant() {
      return task -> {
        String tenant = TENANT.get();
        return () -> {
          TENANT.set(tenant);
          try {
            task.run();
          } finally {
            TENANT.remove();
          }
        };
      };
    }
  }
}
