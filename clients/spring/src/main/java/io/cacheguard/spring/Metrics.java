package io.cacheguard.spring;

import io.cacheguard.CacheGuard;
import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.binder.MeterBinder;
import java.util.Set;
import java.util.function.ToDoubleFunction;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;

/** Reports the guard's counts to Micrometer. */
@Configuration(proxyBeanMethods = false)
@ConditionalOnClass(MeterBinder.class)
class Metrics {
  /** A read has exactly one of these, so they are one meter. */
  private static final Set<String> OUTCOMES =
      Set.of("hits", "stale", "nulls", "loads", "fallbacks", "rejected", "failed");

  @Bean
  MeterBinder cacheGuardMetrics(ObjectProvider<CacheGuard> guards) {
    return registry ->
        guards.ifAvailable(
            guard -> guard.stats().asMap().keySet().forEach(name -> bind(guard, name, registry)));
  }

  private static void bind(CacheGuard guard, String name, MeterRegistry registry) {
    String meter = "cacheguard." + name.replace('_', '.');
    ToDoubleFunction<CacheGuard> value = it -> it.stats().asMap().get(name);
    if (name.equals("local_bytes")) {
      Gauge.builder(meter, guard, value).register(registry);
    } else if (OUTCOMES.contains(name)) {
      FunctionCounter.builder("cacheguard.reads", guard, value)
          .tag("outcome", name)
          .register(registry);
    } else {
      FunctionCounter.builder(meter, guard, value).register(registry);
    }
  }
}
