package io.cacheguard;

import java.util.concurrent.CompletableFuture;
import java.util.function.Function;

/**
 * A function that reads through a guard. {@link CacheGuard#cached} builds it.
 *
 * @param <A> its argument
 * @param <R> its result, or the future of that
 */
public final class CachedFunction<A, R> implements Function<A, R> {
  private final CacheGuard guard;
  private final Function<A, String> key;
  private final Function<A, R> read;

  CachedFunction(CacheGuard guard, Function<A, String> key, Function<A, R> read) {
    this.guard = guard;
    this.key = key;
    this.read = read;
  }

  @Override
  public R apply(A argument) {
    return read.apply(argument);
  }

  /** Returns the key of the result for this argument, without the guard's prefix. */
  public String key(A argument) {
    return key.apply(argument);
  }

  /** Invalidates the result for this argument. Call it after the database has committed. */
  public void invalidate(A argument) {
    guard.invalidate(key(argument));
  }

  /** Invalidates the result for this argument without blocking. */
  public CompletableFuture<Void> invalidateAsync(A argument) {
    return guard.invalidateAsync(Invalidation.builder().keys(key(argument)).build());
  }
}
