package io.cacheguard;

import static java.util.Objects.requireNonNull;

import io.cacheguard.internal.support.Arguments;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.function.Function;

/**
 * Builds a function that reads through a guard.
 *
 * <pre>{@code
 * KeyTemplate keys = KeyTemplate.of("product:{id}");
 * CachedFunction<Long, Product> product =
 *     guard.cached((Long id) -> keys.key(id), json)
 *         .tags(id -> List.of("product:" + id))
 *         .build(database::findProduct);
 * }</pre>
 *
 * @param <A> the function's argument; use a record for several
 * @param <T> its result, which is null if the row is absent
 */
public final class CachedFunctionBuilder<A, T> {
  private final CacheGuard guard;
  private final Function<A, String> key;
  private final Codec<T> codec;
  private Function<? super A, ? extends Collection<String>> tags = argument -> List.of();
  private Duration ttl;
  private Duration timeout = ReadOptions.DEFAULT_TIMEOUT;

  CachedFunctionBuilder(CacheGuard guard, Function<A, String> key, Codec<T> codec) {
    this.guard = guard;
    this.key = requireNonNull(key, "key");
    this.codec = requireNonNull(codec, "codec");
  }

  /** Sets what gives a result's tags. */
  public CachedFunctionBuilder<A, T> tags(Function<? super A, ? extends Collection<String>> tags) {
    this.tags = requireNonNull(tags, "tags");
    return this;
  }

  /** Sets how long a result is fresh. Default: the policy's {@code TTL}. */
  public CachedFunctionBuilder<A, T> ttl(Duration ttl) {
    this.ttl = Arguments.positive(ttl, "ttl");
    return this;
  }

  /** Sets how long a call may wait. Default: 10 s. */
  public CachedFunctionBuilder<A, T> timeout(Duration timeout) {
    this.timeout = Arguments.positive(timeout, "timeout");
    return this;
  }

  /** Returns the blocking function. */
  public CachedFunction<A, T> build(Loader<? super A, ? extends T> loader) {
    requireNonNull(loader, "loader");
    Function<A, ReadOptions> options = options(tags, ttl, timeout);
    return new CachedFunction<>(
        guard,
        key,
        argument -> {
          String name = key.apply(argument);
          Found<T> local = findLocal(name);
          return local != null
              ? local.value()
              : guard.getOrLoad(
                  name, codec, options.apply(argument), unused -> loader.load(argument));
        });
  }

  /** Returns the asynchronous function. */
  public CachedFunction<A, CompletableFuture<T>> buildAsync(
      Loader<? super A, ? extends CompletionStage<? extends T>> loader) {
    requireNonNull(loader, "loader");
    Function<A, ReadOptions> options = options(tags, ttl, timeout);
    return new CachedFunction<>(
        guard,
        key,
        argument -> {
          String name = key.apply(argument);
          Found<T> local = findLocal(name);
          return local != null
              ? CompletableFuture.completedFuture(local.value())
              : guard.getOrLoadAsync(
                  name, codec, options.apply(argument), unused -> loader.load(argument));
        });
  }

  /** Making the tags and the options would take longer than the local hit. */
  private Found<T> findLocal(String name) {
    return guard.findLocal(name, codec, ReadOptions.defaults());
  }

  private static <A> Function<A, ReadOptions> options(
      Function<? super A, ? extends Collection<String>> tags, Duration ttl, Duration timeout) {
    return argument -> {
      ReadOptions.Builder options =
          ReadOptions.builder().timeout(timeout).tags(tags.apply(argument));
      return (ttl == null ? options : options.ttl(ttl)).build();
    };
  }
}
