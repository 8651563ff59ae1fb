package io.cacheguard.spring;

import java.lang.reflect.Modifier;
import java.util.ArrayList;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Function;
import org.aopalliance.intercept.MethodInterceptor;
import org.springframework.aop.framework.ProxyFactory;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.cache.Cache;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.core.Ordered;
import org.springframework.core.PriorityOrdered;
import org.springframework.data.redis.cache.RedisCacheManager;
import org.springframework.transaction.ConfigurableTransactionManager;
import org.springframework.transaction.PlatformTransactionManager;

/**
 * Puts the guard into the beans that Spring or the application has made. They keep their types and
 * all their settings.
 */
final class GuardInstaller implements BeanPostProcessor, PriorityOrdered {
  private final BeanFactory beans;

  GuardInstaller(BeanFactory beans) {
    this.beans = beans;
  }

  @Override
  public int getOrder() {
    // Being of the priority kind, it is in place before the first proxy asks for the interceptor.
    return Ordered.LOWEST_PRECEDENCE;
  }

  @Override
  public Object postProcessAfterInitialization(Object bean, String name) {
    if (bean instanceof RedisCacheManager manager) {
      if (Modifier.isFinal(manager.getClass().getModifiers())) {
        GuardedCaches.LOG.warn(
            "The cache manager '" + name + "' is not guarded, because its class is final");
        return bean;
      }
      return guard(manager);
    }
    if (bean instanceof PlatformTransactionManager
        && bean instanceof ConfigurableTransactionManager manager) {
      // Its own collection may be one that cannot be changed.
      var listeners = new ArrayList<>(manager.getTransactionExecutionListeners());
      listeners.add(new TransactionListener());
      manager.setTransactionExecutionListeners(listeners);
    }
    if (bean.getClass() == CacheInterceptor.class) {
      return new GuardedCacheInterceptor((CacheInterceptor) bean, beans);
    }
    if (bean instanceof CacheInterceptor) {
      GuardedCaches.LOG.warn(
          "Behind the custom cache interceptor '" + name + "', only sync=true methods are guarded");
    }
    return bean;
  }

  private Object guard(RedisCacheManager manager) {
    Map<Cache, Cache> guarded = new ConcurrentHashMap<>();
    Function<String, Cache> caches =
        name -> {
          Cache stock = manager.getCache(name);
          Cache known = stock == null ? null : guarded.get(stock);
          return stock == null || known != null ? known : guardOnce(stock, guarded);
        };
    MethodInterceptor advice =
        call ->
            switch (call.getMethod().getName()) {
              case "getCache" -> caches.apply((String) call.getArguments()[0]);
              case "resetCaches" -> {
                manager.getCacheNames().forEach(name -> caches.apply(name).clear());
                yield null;
              }
              default -> call.proceed();
            };
    var proxy = new ProxyFactory(manager);
    proxy.setProxyTargetClass(true);
    proxy.addAdvice(advice);
    return proxy.getProxy(manager.getClass().getClassLoader());
  }

  private Cache guardOnce(Cache stock, Map<Cache, Cache> guarded) {
    GuardedCaches caches = beans.getBeanProvider(GuardedCaches.class).getIfAvailable();
    return guarded.computeIfAbsent(stock, caches == null ? Function.identity() : caches::guard);
  }
}
