package io.cacheguard.spring;

import io.cacheguard.CacheGuard;
import org.springframework.aop.Advisor;
import org.springframework.aop.support.DefaultPointcutAdvisor;
import org.springframework.aop.support.annotation.AnnotationMatchingPointcut;
import org.springframework.beans.factory.BeanFactory;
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
@Import({Metrics.class, HealthCheck.OnBoot3.class, HealthCheck.OnBoot4.class})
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

  @Bean
  @ConditionalOnMissingBean
  CacheGuard cacheGuard(
      RedisConnectionFactory redisConnectionFactory,
      CacheGuardProperties properties,
      Threads threads,
      ObjectProvider<TaskDecorator> decorators,
      ObjectProvider<CacheGuardCustomizer> customizers) {
    TaskDecorator decorator =
        decorators.getIfUnique(
            () -> new CompositeTaskDecorator(decorators.orderedStream().toList()));
    CacheGuard.Builder builder =
        CacheGuard.builder(Backends.of(redisConnectionFactory))
            .fallbackLoads(properties.fallbackLoads())
            .breakerTimeout(properties.breakerTimeout())
            .maxLoad(properties.maxLoad())
            .waitConnections(properties.waitConnections())
            .maxRefreshes(properties.maxRefreshes())
            .readFromReplicas(properties.readFromReplicas())
            .localBytes(properties.local().bytes().toBytes())
            .localTtl(properties.local().ttl())
            .asyncExecutor(threads.async)
            .contextDecorator(task -> decorator.decorate(Threads.withLocale(task)));
    customizers.orderedStream().forEach(customizer -> customizer.customize(builder));
    return builder.build();
  }

  @Bean
  CacheWrites cacheGuardWrites(CacheGuard guard, CacheGuardProperties properties, Threads threads) {
    return new CacheWrites(guard, properties, threads.writes);
  }

  @Bean
  GuardedCaches cacheGuardCaches(
      RedisConnectionFactory redisConnectionFactory,
      CacheGuard guard,
      CacheWrites writes,
      CacheGuardProperties properties) {
    return new GuardedCaches(redisConnectionFactory, guard, writes, properties);
  }
}
