package io.cacheguard.spring;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import org.awaitility.Awaitility;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.cache.annotation.EnableCaching;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Import;
import org.springframework.expression.spel.standard.SpelExpressionParser;

/** What the tests share. */
final class Support {
  static final String PASSWORD = "test-password";

  private Support() {}

  static void until(Callable<Boolean> condition) {
    Awaitility.await()
        .pollInSameThread()
        .pollDelay(Duration.ZERO)
        .pollInterval(Duration.ofMillis(20))
        .atMost(Duration.ofSeconds(90))
        .until(condition);
  }

  /** Runs a call in a new thread. */
  static <T> CompletableFuture<T> inThread(Supplier<T> call) {
    return CompletableFuture.supplyAsync(call, task -> new Thread(task).start());
  }

  /** Starts the application, with limits that a busy machine does not reach. */
  static ConfigurableApplicationContext start(List<Class<?>> extras, String... properties) {
    return new SpringApplicationBuilder(Application.class)
        .sources(extras.toArray(Class<?>[]::new))
        .registerShutdownHook(false)
        .properties(
            "spring.main.banner-mode=off",
            "logging.level.root=error",
            "spring.data.redis.repositories.enabled=false",
            "spring.data.redis.host=" + Server.HOST,
            "spring.data.redis.password=" + PASSWORD,
            "spring.data.redis.timeout=60s",
            "spring.data.redis.connect-timeout=60s",
            "spring.autoconfigure.exclude="
                + "org.springframework.boot.autoconfigure.orm.jpa.HibernateJpaAutoConfiguration,"
                + "org.springframework.boot.autoconfigure.r2dbc.R2dbcAutoConfiguration",
            "cacheguard.wait-with-connection=5m",
            "cacheguard.breaker-timeout=30s",
            "cacheguard.write-timeout=30s")
        .properties(properties)
        .run();
  }

  /** Returns the guard's status. Its types differ between Boot 3 and Boot 4. */
  static String health(ConfigurableApplicationContext application) {
    return new SpelExpressionParser()
        .parseExpression("health().status.code")
        .getValue(application.getBean("cacheguardHealthIndicator"), String.class);
  }

  /** An application as it was before it had the starter, but for its tags. */
  @Configuration(proxyBeanMethods = false)
  @EnableAutoConfiguration
  @EnableCaching
  @Import(Catalogue.class)
  static class Application {}
}
