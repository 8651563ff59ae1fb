package io.cacheguard.peers;

import java.util.Map;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.client.codec.ByteArrayCodec;
import org.redisson.client.codec.StringCodec;
import org.redisson.codec.CompositeCodec;
import org.redisson.config.Config;
import org.redisson.spring.cache.CacheConfig;
import org.redisson.spring.cache.RedissonSpringCacheManager;
import org.springframework.cache.Cache;
import org.springframework.data.redis.cache.RedisCacheConfiguration;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.serializer.RedisSerializationContext.SerializationPair;

/**
 * A Spring cache, called as {@code @Cacheable(sync = true)} calls it, but without the cost of the
 * proxy. Values are stored as they are. None of these has a local level in its free edition.
 */
record SpringCachePeer(Cache cache, Runnable shutdown) implements Peer {
  /** It takes a lock in Redis for each missing key. */
  static Peer redisson(int port) {
    var config = new Config();
    config.useSingleServer().setAddress("redis://" + HOST + ":" + port);
    RedissonClient client = Redisson.create(config);
    var manager =
        new RedissonSpringCacheManager(
            client,
            Map.of(CACHE, new CacheConfig(TTL.toMillis(), 0)),
            new CompositeCodec(StringCodec.INSTANCE, ByteArrayCodec.INSTANCE));
    return new SpringCachePeer(manager.getCache(CACHE), client::shutdown);
  }

  /** Spring Data Redis on Lettuce. Its locking writer has one lock for the whole cache. */
  static Peer stock(int port, boolean locking) {
    var connections = new LettuceConnectionFactory(HOST, port);
    connections.setEagerInitialization(true);
    connections.start();
    RedisCacheWriter writer =
        locking
            ? RedisCacheWriter.lockingRedisCacheWriter(connections)
            : RedisCacheWriter.nonLockingRedisCacheWriter(connections);
    RedisCacheManager manager =
        RedisCacheManager.builder(writer)
            .cacheDefaults(
                RedisCacheConfiguration.defaultCacheConfig()
                    .entryTtl(TTL)
                    .serializeValuesWith(SerializationPair.byteArray()))
            .build();
    return new SpringCachePeer(manager.getCache(CACHE), connections::destroy);
  }

  @Override
  public byte[] read(String key, Query query) {
    return cache.get(key, query::run);
  }

  @Override
  public void invalidate(String key) {
    cache.evict(key);
  }

  @Override
  public void close() {
    shutdown.run();
  }
}
