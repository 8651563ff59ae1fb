package io.cacheguard.spring;

import io.cacheguard.jedis.JedisBackend;
import io.cacheguard.lettuce.LettuceBackend;
import io.cacheguard.spi.Backend;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.cluster.RedisClusterClient;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.stream.Collectors;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.RedisNode;
import org.springframework.data.redis.connection.RedisSentinelConfiguration;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.util.ReflectionUtils;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.JedisClientConfig;

/**
 * Makes a backend with the very settings that a connection factory has given its client, from
 * whichever properties, customizers or service connection they came. No getter offers them.
 */
final class Backends {
  /** The guard cannot connect as this factory does. */
  static final class UnknownFactoryException extends RuntimeException {
    private static final long serialVersionUID = 1L;

    UnknownFactoryException(String reason) {
      super(reason);
    }
  }

  private Backends() {}

  static Backend of(RedisConnectionFactory factory) {
    if (factory instanceof LettuceConnectionFactory lettuce) {
      return WithLettuce.of(lettuce);
    }
    if (factory instanceof JedisConnectionFactory jedis) {
      return WithJedis.of(jedis);
    }
    throw new UnknownFactoryException(
        "it connects with Lettuce or Jedis, and not with a " + factory.getClass().getName());
  }

  /** Returns the value of a field, if the object's class has one of that name. */
  static Optional<Object> field(Object owner, String name) {
    return Optional.ofNullable(ReflectionUtils.findField(owner.getClass(), name))
        .map(
            field -> {
              ReflectionUtils.makeAccessible(field);
              return ReflectionUtils.getField(field, owner);
            });
  }

  private static UnknownFactoryException unreadable(Object owner) {
    return new UnknownFactoryException(
        "it cannot read the address and settings of this " + owner.getClass().getName());
  }

  /** A class of its own, so that the other client need not be on the classpath. */
  private static final class WithLettuce {
    static Backend of(LettuceConnectionFactory factory) {
      return new RestartableBackend(factory, client -> of(factory, client));
    }

    private static Backend of(LettuceConnectionFactory factory, Object client) {
      if (client instanceof RedisClusterClient cluster) {
        List<RedisURI> seeds = new ArrayList<>();
        ((Iterable<?>) field(client, "initialUris").orElseThrow(() -> unreadable(client)))
            .forEach(seed -> seeds.add((RedisURI) seed));
        return LettuceBackend.of(cluster, seeds);
      }
      // A fixed list of a primary and its replicas leaves the client with no address.
      RedisURI uri =
          field(client, "redisURI")
              .map(RedisURI.class::cast)
              .filter(
                  it ->
                      it.getHost() != null
                          || it.getSocket() != null
                          || factory.isRedisSentinelAware())
              .orElseThrow(() -> unreadable(factory));
      return LettuceBackend.of((RedisClient) client, uri);
    }
  }

  private static final class WithJedis {
    static Backend of(JedisConnectionFactory factory) {
      var config =
          (JedisClientConfig) field(factory, "clientConfig").orElseThrow(() -> unreadable(factory));
      if (factory.isRedisClusterAware()) {
        return JedisBackend.cluster(
            addresses(factory.getClusterConfiguration().getClusterNodes()), config);
      }
      if (!factory.isRedisSentinelAware()) {
        return JedisBackend.of(new HostAndPort(factory.getHostName(), factory.getPort()), config);
      }
      RedisSentinelConfiguration sentinel = factory.getSentinelConfiguration();
      Method sentinelConfig =
          ReflectionUtils.findMethod(
              JedisConnectionFactory.class, "createSentinelClientConfig", (Class<?>[]) null);
      if (sentinelConfig == null) {
        throw unreadable(factory);
      }
      ReflectionUtils.makeAccessible(sentinelConfig);
      return JedisBackend.sentinel(
          sentinel.getMaster().getName(),
          config,
          addresses(sentinel.getSentinels()),
          (JedisClientConfig) ReflectionUtils.invokeMethod(sentinelConfig, factory, sentinel));
    }

    private static Set<HostAndPort> addresses(Collection<RedisNode> nodes) {
      return nodes.stream()
          .map(node -> new HostAndPort(node.getHost(), node.getPort()))
          .collect(Collectors.toSet());
    }
  }
}
