package io.cacheguard.spring;

import java.util.concurrent.Executors;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.springframework.context.i18n.LocaleContext;
import org.springframework.context.i18n.LocaleContextHolder;
import org.springframework.context.i18n.SimpleTimeZoneAwareLocaleContext;

/** The starter's own threads, which start when they are first needed. */
final class Threads implements AutoCloseable {
  /** Many, because a method that returns a future may still block before it does. */
  private static final int ASYNC_THREADS = 64;

  /** Runs the steps of asynchronous reads. */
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

  /** They must not inherit the thread-locals of the request that happens to start them. */
  private static ThreadFactory daemons(String job) {
    var count = new AtomicInteger();
    return task -> {
      String name = "cacheguard-spring-" + job + "-" + count.incrementAndGet();
      var thread = new Thread(null, task, name, 0, false);
      thread.setDaemon(true);
      return thread;
    };
  }
}
