package io.cacheguard.spring;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.cacheguard.CacheGuard;
import io.cacheguard.ReadOptions;
import java.util.Arrays;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.springframework.cache.Cache;
import org.springframework.cache.transaction.TransactionAwareCacheDecorator;
import org.springframework.core.task.TaskDecorator;
import org.springframework.data.redis.cache.CacheStatisticsCollector;
import org.springframework.data.redis.cache.RedisCache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.util.ByteUtils;

/** Makes guarded caches of Spring's own, and holds what they share. */
final class GuardedCaches {
  static final Log LOG = LogFactory.getLog("io.cacheguard.spring");

  final CacheGuard guard;
  final CacheWrites writes;
  final CacheGuardProperties properties;
  final ReadOptions readOptions;

  /** For a reader that will put the value after a miss. With a connection, it never waits. */
  final ReadOptions plainOptions;

  /** For a reader that waits in its own thread, which may hold a database connection. */
  final ReadOptions blockingReadOptions;

  /** For a reader in a reactive transaction, which holds a connection. */
  final ReadOptions reactiveTransactionOptions;

  final ConnectionWaits connectionWaits;
  final Misses misses;
  final DatabaseFailures databaseFailures;
  final TaskDecorator decorator;
  private final Set<String> cachesWithChangedValues = ConcurrentHashMap.newKeySet();
  private final RedisConnectionFactory connections;

  GuardedCaches(
      RedisConnectionFactory connections,
      CacheGuard guard,
      CacheWrites writes,
      CacheGuardProperties properties,
      TaskDecorator decorator) {
    this.connections = connections;
    this.guard = guard;
    this.writes = writes;
    this.properties = properties;
    this.decorator = decorator;
    databaseFailures = new DatabaseFailures(properties.backoffTypes());
    connectionWaits = new ConnectionWaits(properties.waitWithConnection());
    misses = new Misses(properties.maxLoad());
    var options =
        ReadOptions.builder()
            .timeout(properties.timeout())
            .refreshInForeground(!properties.backgroundRefresh());
    readOptions = options.build();
    plainOptions =
        ReadOptions.builder()
            .timeout(properties.timeout())
            .obeyPlain(() -> !DatabaseUse.mayHoldConnection())
            .build();
    blockingReadOptions = options.waitLimit(connectionWaits::limitForThisThread).build();
    reactiveTransactionOptions =
        options.waitLimit(connectionWaits::limitWithConnection).refreshInForeground(true).build();
  }

  /** Logs it once for each cache. */
  void logNotCached(String cache, String change) {
    if (cachesWithChangedValues.add(cache)) {
      LOG.error(
          "The cache '"
              + cache
              + "' stores no value that would come back changed: "
              + change
              + ". Give that field a type that the serializer keeps, or use another serializer");
    }
  }

  /** Returns the given cache, with a warning, if the guard could not do all that it does. */
  Cache guard(Cache cache) {
    Cache stock =
        cache instanceof TransactionAwareCacheDecorator decorator
            ? decorator.getTargetCache()
            : cache;
    Optional<String> obstacle = obstacle(stock);
    if (obstacle.isPresent()) {
      LOG.warn("The cache '" + cache.getName() + "' is not guarded, because " + obstacle.get());
      return cache;
    }
    return new GuardedCache(
        (RedisCache) stock, this, CacheStatisticsCollector.create(), GuardedCache.Call.NONE);
  }

  private Optional<String> obstacle(Cache cache) {
    if (cache.getClass() != RedisCache.class) {
      return Optional.of("it is a " + cache.getClass().getName());
    }
    RedisCacheConfiguration settings = ((RedisCache) cache).getCacheConfiguration();
    if (settings.isTimeToIdleEnabled()) {
      return Optional.of("it has a time to idle");
    }
    String sample = "a::\u00e9";
    byte[] key = ByteUtils.getBytes(settings.getKeySerializationPair().write(sample));
    if (!Arrays.equals(key, sample.getBytes(UTF_8))) {
      return Optional.of("its keys are not text in UTF-8");
    }
    RedisCacheWriter writer = ((RedisCache) cache).getNativeCache();
    if (!SpringInternals.isSpringsOwn(writer)) {
      return Optional.of("its RedisCacheWriter is a " + writer.getClass().getName());
    }
    if (SpringInternals.connectionFactoryOf(writer) != connections) {
      return Optional.of("it does not use the application's main RedisConnectionFactory");
    }
    return Optional.empty();
  }
}
