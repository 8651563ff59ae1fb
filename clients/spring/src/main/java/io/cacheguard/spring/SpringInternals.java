package io.cacheguard.spring;

import java.lang.reflect.Field;
import org.springframework.cache.interceptor.SimpleKey;
import org.springframework.data.redis.cache.RedisCacheWriter;
import org.springframework.data.redis.connection.RedisConnectionFactory;
import org.springframework.data.redis.connection.RedisStaticMasterReplicaConfiguration;
import org.springframework.util.Assert;
import org.springframework.util.ReflectionUtils;

/**
 * The facts that Spring has no public way to tell, and without which the guard could give a wrong
 * value. No other class looks into Spring's own. A version of Spring that lacks one of these
 * members gets an error, and never a guess.
 */
final class SpringInternals {
  private static final String SPRINGS_WRITER =
      "org.springframework.data.redis.cache.DefaultRedisCacheWriter";
  private static final Field ARGUMENTS = field(SimpleKey.class, "params");

  private SpringInternals() {}

  /** The key shows only their joined text, which two different calls can share. */
  static Object[] argumentsOf(SimpleKey key) {
    return (Object[]) ReflectionUtils.getField(ARGUMENTS, key);
  }

  /** The class of Spring's own writer is not public. Another one may add more, as encryption. */
  static boolean isSpringsOwn(RedisCacheWriter writer) {
    return writer.getClass().getName().equals(SPRINGS_WRITER);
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

  /** Returns the class that makes a Lettuce factory's client. A subclass may use any address. */
  static Class<?> clientMakerOf(RedisConnectionFactory lettuce) {
    Class<?> type = lettuce.getClass();
    return required(ReflectionUtils.findMethod(type, "createClient"), type, "createClient")
        .getDeclaringClass();
  }

  private static Field field(Class<?> type, String name) {
    Field field = required(ReflectionUtils.findField(type, name), type, name);
    ReflectionUtils.makeAccessible(field);
    return field;
  }

  private static <T> T required(T member, Class<?> type, String name) {
    Assert.state(
        member != null,
        () ->
            "cacheguard does not support this version of Spring, whose "
                + type.getSimpleName()
                + " has no member '"
                + name
                + "'. Set cacheguard.enabled=false to use Spring's own cache");
    return member;
  }
}
