package io.cacheguard.internal.support;

import io.cacheguard.CacheGuard;
import io.cacheguard.Observer;
import java.time.Duration;
import java.util.concurrent.Executor;
import java.util.function.Consumer;
import java.util.function.UnaryOperator;

/**
 * What {@link CacheGuard.Builder} was given.
 *
 * @param localBytes 0 for no local level
 * @param observer null for none
 * @param contextDecorator null for none
 * @param refreshExecutor null for the guard's own
 * @param asyncExecutor null for the guard's own
 */
public record Settings(
    String keyPrefix,
    int fallbackLoads,
    Duration breakerTimeout,
    Duration maxLoad,
    int waitConnections,
    boolean backgroundRefresh,
    int maxRefreshes,
    boolean readFromReplicas,
    long localBytes,
    Duration localTtl,
    Consumer<? super Throwable> onError,
    Observer observer,
    UnaryOperator<Runnable> contextDecorator,
    Executor refreshExecutor,
    Executor asyncExecutor) {}
