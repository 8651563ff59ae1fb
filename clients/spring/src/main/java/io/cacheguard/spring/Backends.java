package io.cacheguard.spring;

import io.cacheguard.spi.Backend;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;

/**
 * Makes a backend that connects as a connection factory does. Each client has a class of its own,
 * so that the other need not be on the classpath.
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
      return LettuceSettings.backend(lettuce);
    }
    if (factory instanceof JedisConnectionFactory jedis) {
      return JedisSettings.backend(jedis);
    }
    throw new UnknownFactoryException(
        "it connects with Lettuce or Jedis, and not with a " + factory.getClass().getName());
  }
}
