package io.cacheguard.spring;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheguard.Codec;
import io.cacheguard.LoadContext;
import io.cacheguard.RecursiveLoadException;
import io.cacheguard.spring.GuardedCache.Entry;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CompletionStage;
import java.util.function.BiConsumer;
import java.util.function.Predicate;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.springframework.cache.Cache.ValueRetrievalException;

/** One read of a key, with the method that loads it. */
final class GuardedRead {
  /** Ends the walk along a chain of causes that has a loop. */
  private static final int MAX_CAUSES = 16;

  private final GuardedCache cache;
  private final GuardedCaches shared;
  private final Object key;
  private final String redisKey;
  private final Predicate<Object> storable;
  private final BiConsumer<RuntimeException, Entry> errorHandler;
  private final Codec<Entry> codec = Codec.of(Entry::bytes, this::decode);

  /** What the method returned. Its caller gets this object and not a copy, as with any cache. */
  private volatile Entry loaded;

  GuardedRead(GuardedCache cache, Object key) {
    this(
        cache,
        key,
        value -> true,
        (error, loaded) -> {
          throw error;
        });
  }

  /**
   * The handler gets an error of the cache, and the method's result if it has run. If the handler
   * returns, the read goes on without the cache.
   */
  GuardedRead(
      GuardedCache cache,
      Object key,
      Predicate<Object> storable,
      BiConsumer<RuntimeException, Entry> errorHandler) {
    this.cache = cache;
    this.key = key;
    this.storable = storable;
    this.errorHandler = errorHandler;
    shared = cache.shared;
    redisKey = cache.redisKey(key);
  }

  /** Returns the value. The method's exception comes in a {@link ValueRetrievalException}. */
  Object get(Callable<?> method) {
    if (TransactionWrites.hidesCache()) {
      LoadContext.current().ifPresent(LoadContext::skipStore);
      return call(method);
    }
    try {
      Object value = getOrLoad(method);
      if (hasLoaded()) {
        shared.writes.noteFill(redisKey);
      }
      return value;
    } catch (ValueRetrievalException failure) {
      // The outer method may make a value of "no such product".
      passTags(LoadContext.current(), null);
      throw failure;
    } catch (RuntimeException error) {
      handle(error);
      return loaded != null ? loaded.value() : passTags(LoadContext.current(), call(method));
    }
  }

  /** Reads through the guard, whatever the transaction has done. */
  Object getOrLoad(Callable<?> method) {
    return valueOf(
        shared.guard.getOrLoad(
            redisKey,
            codec,
            shared.readOptions,
            unused -> {
              LoadContext load = LoadContext.current().orElseThrow();
              boolean wasHidden = TransactionWrites.hidesCache();
              Object value;
              try {
                value = call(method);
              } catch (ValueRetrievalException failure) {
                throw failed(load, failure);
              }
              if (!wasHidden && TransactionWrites.hidesCache()) {
                load.skipStore();
              }
              return store(load, value);
            }));
  }

  /** Gives the value, or fails with the method's own exception. */
  CompletableFuture<Object> retrieve(Supplier<? extends CompletionStage<?>> method) {
    Optional<LoadContext> outer = LoadContext.current();
    if (TransactionWrites.hidesCache()) {
      outer.ifPresent(LoadContext::skipStore);
      return start(method);
    }
    return shared
        .guard
        .getOrLoadAsync(redisKey, codec, shared.readOptions, unused -> load(method))
        .thenApply(this::valueOf)
        .exceptionallyCompose(
            wrapped -> {
              Throwable error = unwrap(wrapped);
              if (error instanceof ValueRetrievalException) {
                passTags(outer, null);
                return failedFuture(error.getCause());
              }
              if (!(error instanceof RuntimeException ofCache)) {
                return failedFuture(error);
              }
              handle(ofCache);
              return loaded != null
                  ? completedFuture(loaded.value())
                  : start(method).thenApply(value -> passTags(outer, value));
            });
  }

  boolean hasLoaded() {
    return loaded != null;
  }

  private CompletableFuture<Entry> load(Supplier<? extends CompletionStage<?>> method) {
    LoadContext load = LoadContext.current().orElseThrow();
    return start(method)
        .handle(
            (value, error) -> {
              if (error != null) {
                throw failed(load, new ValueRetrievalException(key, method::get, unwrap(error)));
              }
              return store(load, value);
            });
  }

  private Object call(Callable<?> method) {
    try {
      return method.call();
    } catch (Exception error) {
      throw new ValueRetrievalException(key, method, error);
    }
  }

  private static CompletableFuture<Object> start(Supplier<? extends CompletionStage<?>> method) {
    return completedFuture(null).thenCompose(now -> method.get().thenApply(value -> value));
  }

  /** Returns what the guard is to fill the key with. */
  private Entry store(LoadContext load, Object value) {
    Entry entry = null;
    try {
      load.addTags(cache.tags.apply(value));
      if (!storable.test(value) || (value == null && !cache.isAllowNullValues())) {
        // It need not be serializable, so the guard is not shown it.
        load.skipOwnStore();
        return null;
      }
      Duration ttl = cache.ttl(key, value);
      if (ttl != null) {
        load.setTtl(ttl);
      }
      entry = value == null ? null : cache.entry(value);
      cache.countFill();
      return entry;
    } catch (RuntimeException notOfTheDatabase) {
      load.skipStore();
      throw notOfTheDatabase;
    } finally {
      loaded = entry == null ? new Entry(value, null) : entry;
    }
  }

  /** The method's own result is not read back: if that failed, the key would back off. */
  private Entry decode(byte[] bytes) {
    Entry own = loaded;
    return own != null && Arrays.equals(own.bytes(), bytes) ? own : cache.decode(bytes);
  }

  /**
   * Only a failing database starts a backoff. After "no such product" or "access denied", the next
   * reader must get the method's own answer.
   */
  private RuntimeException failed(LoadContext load, ValueRetrievalException failure) {
    List<Class<?>> failures = shared.backoffTypes;
    if (Stream.iterate(failure.getCause(), Objects::nonNull, Throwable::getCause)
        .limit(MAX_CAUSES)
        .noneMatch(cause -> failures.stream().anyMatch(type -> type.isInstance(cause)))) {
      load.skipOwnStore();
    }
    return failure;
  }

  private Object valueOf(Entry entry) {
    Entry own = loaded;
    cache.countRead(own == null);
    return own != null ? own.value() : entry == null ? null : entry.value();
  }

  /** Returns if the method may run without the guard. */
  private void handle(RuntimeException error) {
    // Spring lets a cached method call another that has the same key.
    if (!(error instanceof RecursiveLoadException)) {
      errorHandler.accept(error, loaded);
    }
  }

  private Object passTags(Optional<LoadContext> outer, Object value) {
    outer.ifPresent(load -> load.addTags(cache.tags.apply(value)));
    return value;
  }

  private static Throwable unwrap(Throwable error) {
    return error instanceof CompletionException && error.getCause() != null
        ? error.getCause()
        : error;
  }
}
