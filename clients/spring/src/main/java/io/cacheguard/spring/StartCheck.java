package io.cacheguard.spring;

import io.cacheguard.CacheGuard;
import io.cacheguard.CacheGuardException;
import io.cacheguard.UnsupportedServerException;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.cache.CacheManager;
import org.springframework.data.redis.cache.RedisCacheManager;

/** Stops an application whose every cached call would fail. A Redis that is down may come back. */
record StartCheck(ListableBeanFactory beans, CacheGuardProperties properties)
    implements SmartInitializingSingleton {

  @Override
  public void afterSingletonsInstantiated() {
    if (beans.getBeanProvider(CacheManager.class).stream()
        .anyMatch(RedisCacheManager.class::isInstance)) {
      beans.getBeanProvider(CacheGuard.class).ifAvailable(this::check);
    }
  }

  private void check(CacheGuard guard) {
    try {
      guard.ping(properties.writeTimeout());
    } catch (UnsupportedServerException error) {
      throw new IllegalStateException(
          "Redis has no cacheguard module, or one older than 0.2.0. Load the module, or set"
              + " cacheguard.enabled=false to use Spring's own cache",
          error);
    } catch (CacheGuardException error) {
      GuardedCaches.LOG.warn("Redis could not be checked for the cacheguard module: " + error);
    }
  }
}
