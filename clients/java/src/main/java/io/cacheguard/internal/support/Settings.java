package io.cacheguard.internal.support;

import io.cacheguard.CacheGuard;
import io.cacheguard.Observer;
import java.time.Duration;
import java.util.concurrent.Executor;
import java.util.function.Consumer;
import java.util.function.UnaryOperator;

/**
 * The defaults, and what {@link CacheGuard.Builder} sets in their place. Null means that nothing
 * was given. They do not change once the guard is built.
 */
public final class Settings {
  public String keyPrefix = "";
  public int fallbackLoads;
  public Duration breakerTimeout = Duration.ofSeconds(1);
  public Duration maxLoad = Duration.ofSeconds(60);
  public int waitConnections = 16;
  public Boolean backgroundRefresh;
  public int maxRefreshes = 32;
  public boolean readFromReplicas;
  public long localBytes;
  public Duration localTtl = Duration.ofSeconds(10);
  public Consumer<? super Throwable> onError =
      error -> Loop.LOG.log(System.Logger.Level.WARNING, "the cache met an error", error);
  public Observer observer;
  public UnaryOperator<Runnable> contextDecorator;
  public Executor refreshExecutor;
  public Executor asyncExecutor;

  public boolean refreshesInBackground() {
    return backgroundRefresh != null
        ? backgroundRefresh
        : contextDecorator != null || refreshExecutor != null;
  }
}
