package io.cacheguard.peers;

import com.alicp.jetcache.Cache;
import com.alicp.jetcache.CacheBuilder;
import com.alicp.jetcache.SimpleCacheManager;
import com.alicp.jetcache.anno.CacheConsts;
import com.alicp.jetcache.anno.CacheType;
import com.alicp.jetcache.embedded.CaffeineCacheBuilder;
import com.alicp.jetcache.redis.lettuce.JetCacheCodec;
import com.alicp.jetcache.redis.lettuce.RedisLettuceCacheBuilder;
import com.alicp.jetcache.support.Fastjson2KeyConvertor;
import com.alicp.jetcache.support.Kryo5ValueDecoder;
import com.alicp.jetcache.support.Kryo5ValueEncoder;
import com.alicp.jetcache.template.CacheBuilderTemplate;
import com.alicp.jetcache.template.NotifyMonitorInstaller;
import com.alicp.jetcache.template.QuickConfig;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import java.time.Duration;
import java.util.Map;

/**
 * JetCache on Lettuce, with Kryo and with one loader for a key in each process. Its local level is
 * Caffeine, and other processes hear of changes by its broadcast.
 */
final class JetCachePeer implements Peer {
  /** It bounds entries, not bytes. This is what cacheguard counts for one of the benchmark's. */
  private static final int ENTRY_BYTES = 310;

  /** The default of cacheguard's. */
  private static final Duration LOCAL_TTL = Duration.ofSeconds(10);

  private final RedisClient client;
  private final SimpleCacheManager manager = new SimpleCacheManager();
  private final Cache<String, byte[]> cache;

  @SuppressWarnings("unchecked") // Its codec and its template have raw types.
  JetCachePeer(int port, int localBytes) {
    client = RedisClient.create(RedisURI.create(HOST, port));
    RedisLettuceCacheBuilder<?> remote =
        RedisLettuceCacheBuilder.createRedisLettuceCacheBuilder()
            .redisClient(client)
            .pubSubConnection(client.connectPubSub(new JetCacheCodec()))
            .broadcastChannel(CACHE)
            .keyConvertor(Fastjson2KeyConvertor.INSTANCE)
            .valueEncoder(Kryo5ValueEncoder.INSTANCE)
            .valueDecoder(Kryo5ValueDecoder.INSTANCE);
    CacheBuilder local =
        CaffeineCacheBuilder.createCaffeineCacheBuilder()
            .keyConvertor(Fastjson2KeyConvertor.INSTANCE);
    var template =
        new CacheBuilderTemplate(
            true,
            Map.of(CacheConsts.DEFAULT_AREA, local),
            Map.<String, CacheBuilder>of(CacheConsts.DEFAULT_AREA, remote));
    template.getCacheMonitorInstallers().add(new NotifyMonitorInstaller(area -> remote));
    manager.setCacheBuilderTemplate(template);
    QuickConfig.Builder config = QuickConfig.newBuilder(CACHE).expire(TTL).penetrationProtect(true);
    if (localBytes > 0) {
      config
          .cacheType(CacheType.BOTH)
          .localLimit(localBytes / ENTRY_BYTES)
          .localExpire(LOCAL_TTL)
          .syncLocal(true);
    }
    cache = manager.getOrCreateCache(config.build());
  }

  @Override
  public byte[] read(String key, Query query) {
    return cache.computeIfAbsent(key, same -> query.run());
  }

  @Override
  public void invalidate(String key) {
    cache.remove(key);
  }

  @Override
  public void close() {
    manager.close();
    client.shutdown();
  }
}
