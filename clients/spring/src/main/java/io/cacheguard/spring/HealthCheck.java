package io.cacheguard.spring;

import io.cacheguard.CacheGuard;
import io.cacheguard.CacheGuardException;
import java.util.Map;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;

/**
 * Whether the guard can read. Boot 4 has moved the health types, so each version has an indicator.
 *
 * @param status {@code UP}, {@code DOWN}, {@code UNKNOWN} with no guard, or {@code DEGRADED} while
 *     reads fall back on the database. Boot leaves a status of that name out of the application's
 *     own
 */
record HealthCheck(String status, Map<String, String> details) {
  private static final String SWITCH = "management.health.cacheguard.enabled";

  static HealthCheck run(CacheGuard guard, CacheGuardProperties properties) {
    if (guard == null) {
      return new HealthCheck("UNKNOWN", Map.of("error", "no cache is guarded: see the log"));
    }
    try {
      guard.ping(properties.writeTimeout());
    } catch (CacheGuardException error) {
      boolean fallsBack = CacheWrites.isOutage(error) && properties.fallbackLoads() > 0;
      return new HealthCheck(fallsBack ? "DEGRADED" : "DOWN", Map.of("error", error.toString()));
    }
    return new HealthCheck("UP", Map.of());
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(name = "org.springframework.boot.actuate.health.HealthIndicator")
  @ConditionalOnProperty(name = SWITCH, matchIfMissing = true)
  static class OnBoot3 {
    @Bean
    org.springframework.boot.actuate.health.HealthIndicator cacheguardHealthIndicator(
        ObjectProvider<CacheGuard> guards, CacheGuardProperties properties) {
      return () -> {
        HealthCheck check = run(guards.getIfAvailable(), properties);
        return org.springframework.boot.actuate.health.Health.status(check.status)
            .withDetails(check.details)
            .build();
      };
    }
  }

  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(name = "org.springframework.boot.health.contributor.HealthIndicator")
  @ConditionalOnProperty(name = SWITCH, matchIfMissing = true)
  static class OnBoot4 {
    @Bean
    org.springframework.boot.health.contributor.HealthIndicator cacheguardHealthIndicator(
        ObjectProvider<CacheGuard> guards, CacheGuardProperties properties) {
      return () -> {
        HealthCheck check = run(guards.getIfAvailable(), properties);
        return org.springframework.boot.health.contributor.Health.status(check.status)
            .withDetails(check.details)
            .build();
      };
    }
  }
}
