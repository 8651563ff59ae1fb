package io.cacheguard.spring;

import java.util.concurrent.Executors;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import org.springframework.context.i18n.LocaleContext;
import org.springframework.context.i18n.LocaleContextHolder;
import org.springframework.context.i18n.SimpleTimeZoneAwareLocaleContext;
import org.springframework.scheduling.concurrent.CustomizableThreadFactory;

/** The starter's own threads, which start when they are first needed. */
final class Threads implements AutoCloseable {
  /** Many, because a method that returns a future may still block before it does. */
  private static final int ASYNC_THREADS = 64;

  /** Calls the methods that return futures. */
  final ThreadPoolExecutor async =
      new ThreadPoolExecutor(
          ASYNC_THREADS,
          ASYNC_THREADS,
          1,
          TimeUnit.MINUTES,
          new LinkedBlockingQueue<>(),
          daemons("async"));

  /** Makes, in order, the writes that no caller waits for. */
  final ScheduledExecutorService writes =
      Executors.newSingleThreadScheduledExecutor(daemons("writes"));

  Threads() {
    async.allowCoreThreadTimeOut(true);
  }

  /** Returns a task that has this thread's locale and time zone. */
  static Runnable withLocale(Runnable task) {
    // A request's own context asks the request, which may be over by then.
    LocaleContext copy =
        new SimpleTimeZoneAwareLocaleContext(
            LocaleContextHolder.getLocale(), LocaleContextHolder.getTimeZone());
    return () -> {
      LocaleContext before = LocaleContextHolder.getLocaleContext();
      LocaleContextHolder.setLocaleContext(copy);
      try {
        task.run();
      } finally {
        LocaleContextHolder.setLocaleContext(before);
      }
    };
  }

  @Override
  public void close() {
    async.shutdown();
    writes.shutdown();
  }

  private static CustomizableThreadFactory daemons(String job) {
    var factory = new CustomizableThreadFactory("cacheguard-spring-" + job + "-");
    factory.setDaemon(true);
    return factory;
  }
}
