package io.cacheguard.spring;

import io.cacheguard.CacheGuard;
import io.cacheguard.spi.Backend;
import org.springframework.aop.Advisor;
import org.springframework.aop.support.DefaultPointcutAdvisor;
import org.springframework.aop.support.annotation.AnnotationMatchingPointcut;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.Role;
import org.springframework.core.task.TaskDecorator;
import org.springframework.core.task.support.CompositeTaskDecorator;
import org.springframework.data.redis.connection.RedisConnectionFactory;

/** Guards the application's Redis cache managers, with the settings of its Redis connection. */
@AutoConfiguration(
    afterName = {
      "org.springframework.boot.autoconfigure.data.redis.RedisAutoConfiguration",
      "org.springframework.boot.data.redis.autoconfigure.DataRedisAutoConfiguration"
    })
@ConditionalOnClass(RedisConnectionFactory.class)
@ConditionalOnBean(RedisConnectionFactory.class)
@ConditionalOnProperty(name = "cacheguard.enabled", matchIfMissing = true)
@EnableConfigurationProperties(CacheGuardProperties.class)
@Import({
  RequestListener.class,
  Metrics.class,
  HealthCheck.OnBoot3.class,
  HealthCheck.OnBoot4.class
})
public class CacheGuardAutoConfiguration {
  CacheGuardAutoConfiguration() {}

  @Bean
  @Role(BeanDefinition.ROLE_INFRASTRUCTURE)
  static GuardInstaller cacheGuardInstaller(BeanFactory beans) {
    return new GuardInstaller(beans);
  }

  @Bean
  @Role(BeanDefinition.ROLE_INFRASTRUCTURE)
  static Advisor cacheGuardInvalidateTagsAdvisor(BeanFactory beans) {
    return new DefaultPointcutAdvisor(
        new AnnotationMatchingPointcut(null, InvalidateTags.class, true),
        new InvalidateTagsAdvice(beans));
  }

  @Bean
  Threads cacheGuardThreads() {
    return new Threads();
  }

  /** It is null, and so are the beans that need it, if the guard cannot connect as Spring does. */
  @Bean
  @ConditionalOnMissingBean
  CacheGuard cacheGuard(
      RedisConnectionFactory redisConnectionFactory,
      CacheGuardProperties properties,
      Threads threads,
      ObjectProvider<TaskDecorator> decorators,
      ObjectProvider<CacheGuardCustomizer> customizers) {
    Backend backend;
    try {
      backend = Backends.of(redisConnectionFactory);
    } catch (Backends.UnknownFactoryException unknown) {
      GuardedCaches.LOG.warn(
          "cacheguard guards no cache, and @CacheTags and @InvalidateTags do nothing, because "
              + unknown.getMessage()
              + ". To guard the caches of each RedisCacheManager, define a CacheGuard bean");
      return null;
    }
    CacheGuard.Builder builder =
        CacheGuard.builder(backend)
            .fallbackLoads(properties.fallbackLoads())
            .breakerTimeout(properties.breakerTimeout())
            .maxLoad(properties.maxLoad())
            .waitConnections(properties.waitConnections())
            .backgroundRefresh(properties.backgroundRefresh())
            .maxRefreshes(properties.maxRefreshes())
            .readFromReplicas(properties.readFromReplicas())
            .localBytes(properties.local().bytes().toBytes())
            .localTtl(properties.local().ttl())
            .asyncExecutor(threads.async)
            .contextDecorator(contextCarrier(decorators)::decorate);
    customizers.orderedStream().forEach(customizer -> customizer.customize(builder));
    return builder.build();
  }

  @Bean
  CacheWrites cacheGuardWrites(
      ObjectProvider<CacheGuard> guards, CacheGuardProperties properties, Threads threads) {
    CacheGuard guard = guards.getIfAvailable();
    return guard == null ? null : new CacheWrites(guard, properties, threads.writes);
  }

  @Bean
  GuardedCaches cacheGuardCaches(
      RedisConnectionFactory redisConnectionFactory,
      ObjectProvider<CacheGuard> guards,
      ObjectProvider<CacheWrites> writes,
      CacheGuardProperties properties,
      ObjectProvider<TaskDecorator> decorators) {
    CacheGuard guard = guards.getIfAvailable();
    return guard == null
        ? null
        : new GuardedCaches(
            redisConnectionFactory,
            guard,
            writes.getObject(),
            properties,
            contextCarrier(decorators));
  }

  @Bean
  StartCheck cacheGuardStartCheck(ListableBeanFactory beans, CacheGuardProperties properties) {
    return new StartCheck(beans, properties);
  }

  private static TaskDecorator contextCarrier(ObjectProvider<TaskDecorator> decorators) {
    TaskDecorator decorator =
        decorators.getIfUnique(
            () -> new CompositeTaskDecorator(decorators.orderedStream().toList()));
    return task -> decorator.decorate(Threads.withLocale(task));
  }
}
