package io.cacheguard.spring;

import java.lang.reflect.Field;
import org.springframework.cache.interceptor.SimpleKey;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.RedisStaticMasterReplicaConfiguration;
import org.springframework.util.Assert;
import org.springframework.util.ReflectionUtils;

/**
 * The three facts that Spring has no getter for, and without which the guard could give a wrong
 * value. A version of Spring that lacks one of these fields gets an error, and never a guess.
 */
final class PrivateFields {
  private static final Field ARGUMENTS = field(SimpleKey.class, "params");

  private PrivateFields() {}

  /** The key shows only their joined text, which two different calls can share. */
  static Object[] argumentsOf(SimpleKey key) {
    return (Object[]) ReflectionUtils.getField(ARGUMENTS, key);
  }

  /** Spring's own writer may use another Redis than the guard does. */
  static Object connectionFactoryOf(RedisCacheWriter writer) {
    return ReflectionUtils.getField(field(writer.getClass(), "connectionFactory"), writer);
  }

  /** With such a list, the getters of a Lettuce factory name localhost. */
  static boolean hasFixedReplicas(RedisConnectionFactory lettuce) {
    return ReflectionUtils.getField(field(lettuce.getClass(), "configuration"), lettuce)
        instanceof RedisStaticMasterReplicaConfiguration;
  }

  private static Field field(Class<?> type, String name) {
    Field field = ReflectionUtils.findField(type, name);
    Assert.state(
        field != null,
        () ->
            "cacheguard does not support this version of Spring, whose "
                + type.getSimpleName()
                + " has no field '"
                + name
                + "'. Set cacheguard.enabled=false to use Spring's own cache");
    ReflectionUtils.makeAccessible(field);
    return field;
  }
}
