package io.cacheguard.spring;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheguard.Codec;
import io.cacheguard.Found;
import io.cacheguard.LoadContext;
import io.cacheguard.RecursiveLoadException;
import io.cacheguard.spring.GuardedCache.Call;
import io.cacheguard.spring.GuardedCache.Entry;
import java.time.Duration;
import java.util.Arrays;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.CompletionStage;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import java.util.function.Predicate;
import java.util.function.Supplier;
import org.springframework.cache.Cache.ValueRetrievalException;
import org.springframework.cache.Cache.ValueWrapper;

/** One read of a key, with the method that loads it. */
final class GuardedRead {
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
    this(cache, key, cache.redisKey(key), storable, errorHandler);
  }

  private GuardedRead(
      GuardedCache cache,
      Object key,
      String redisKey,
      Predicate<Object> storable,
      BiConsumer<RuntimeException, Entry> errorHandler) {
    this.cache = cache;
    this.key = key;
    this.redisKey = redisKey;
    this.storable = storable;
    this.errorHandler = errorHandler;
    shared = cache.shared;
  }

  /** Returns a new read of the same key. */
  GuardedRead again() {
    return new GuardedRead(cache, key, redisKey, storable, errorHandler);
  }

  boolean mayRefreshInBackground() {
    return shared.properties.backgroundRefresh();
  }

  /** Returns the value. The method's exception comes in a {@link ValueRetrievalException}. */
  Object get(Callable<?> method) {
    try {
      return valueOf(
          TransactionWrites.mayHaveWritten()
              ? TransactionWrites.forReading(shared.writes)
                  .reads
                  .getOrLoad(redisKey, codec, shared.blockingReadOptions, unused -> loadNow(method))
              : shared.guard.getOrLoad(
                  redisKey, codec, shared.blockingReadOptions, unused -> loadForAll(method)));
    } catch (ValueRetrievalException failure) {
      // The outer method may make a value of "no such product".
      passTags(LoadContext.current(), null);
      throw failure;
    } catch (RuntimeException error) {
      handle(error);
      return loaded != null ? loaded.value() : passTags(LoadContext.current(), call(method));
    }
  }

  /** Returns the cached value, or stores this one at once, whatever the transaction has done. */
  Object getOrStore(Object value) {
    return valueOf(
        shared.guard.getOrLoad(
            redisKey,
            codec,
            shared.readOptions,
            unused -> store(LoadContext.current().orElseThrow(), value, entry -> true)));
  }

  /** Gives the value, or fails with the method's own exception. */
  CompletableFuture<Object> retrieve(Supplier<? extends CompletionStage<?>> method) {
    return retrieve(CallerThread.ofCaller(shared.decorator), false, method);
  }

  /** The same, for a subscriber to a Mono or a Flux. Its transaction may be null. */
  CompletableFuture<Object> retrieveReactively(
      Supplier<? extends CompletionStage<?>> method, ReactiveWrites transaction) {
    return transaction != null && transaction.mayHaveWritten()
        ? retrieveAlone(method, transaction)
        : retrieve(CallerThread.ofSubscriber(shared.decorator), transaction != null, method);
  }

  private CompletableFuture<Object> retrieve(
      CallerThread caller, boolean hasConnection, Supplier<? extends CompletionStage<?>> method) {
    Optional<LoadContext> outer = LoadContext.current();
    if (cache.mayBeHidden(redisKey)) {
      return retrieveInTransaction(outer, method);
    }
    CompletableFuture<Entry> read =
        shared.guard.getOrLoadAsync(
            redisKey,
            codec,
            hasConnection ? shared.reactiveTransactionOptions : shared.readOptions,
            unused -> loadLater(caller, hasConnection, method));
    if (!read.isDone() || mayRefreshInBackground()) {
      caller.leave();
    }
    return read.thenApply(this::valueOf)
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
                  : caller.call(() -> start(method)).thenApply(value -> passTags(outer, value));
            });
  }

  /** For a reactive transaction that may have written: it shares nothing before its commit. */
  private CompletableFuture<Object> retrieveAlone(
      Supplier<? extends CompletionStage<?>> method, ReactiveWrites transaction) {
    GuardedCache aged = cache.forCall(new Call(cache.call.tags(), System.nanoTime(), true, null));
    Supplier<CompletableFuture<Object>> load =
        CallerThread.ofSubscriber(shared.decorator).prepare(() -> start(method));
    Consumer<Object> putLater =
        value -> {
          try {
            if (isStorable(value)) {
              transaction.addLoad(cache, redisKey, new GuardedPut(aged, key, value)::send);
            }
          } catch (RuntimeException error) {
            errorHandler.accept(error, new Entry(value, null));
          }
        };
    CompletableFuture<ValueWrapper> lookUp =
        transaction.hides(cache, redisKey) ? completedFuture(null) : aged.retrieve(key);
    return lookUp
        .exceptionally(
            error -> {
              handle(
                  unwrap(error) instanceof RuntimeException ofCache
                      ? ofCache
                      : new CompletionException(error));
              return null;
            })
        .thenCompose(
            hit ->
                hit != null
                    ? completedFuture(hit.get())
                    : load.get()
                        .thenApply(
                            value -> {
                              putLater.accept(value);
                              return value;
                            }));
  }

  boolean hasLoaded() {
    return loaded != null;
  }

  /** Only this thread can run the method so that it sees what its transaction has written. */
  private CompletableFuture<Object> retrieveInTransaction(
      Optional<LoadContext> outer, Supplier<? extends CompletionStage<?>> method) {
    try {
      Optional<Found<Entry>> found =
          TransactionWrites.forReading(shared.writes)
              .reads
              .getIfPresent(redisKey, codec, shared.readOptions);
      if (found.isPresent()) {
        return completedFuture(valueOf(found.get().value()));
      }
    } catch (RuntimeException error) {
      handle(error);
    }
    return start(method).thenApply(value -> passTags(outer, value));
  }

  /** Runs the method for a result that other readers get at once. */
  private Entry loadForAll(Callable<?> method) {
    try {
      return loadNow(method);
    } finally {
      if (TransactionWrites.mayHaveWritten()) {
        // A read-only transaction has put or evicted during the load.
        LoadContext.current().ifPresent(LoadContext::skipStore);
      }
    }
  }

  private Entry loadNow(Callable<?> method) {
    LoadContext load = LoadContext.current().orElseThrow();
    Long viewBegan = DatabaseUse.viewBegan();
    if (viewBegan != null) {
      load.setAge(DatabaseUse.ageOf(viewBegan));
    }
    // A reader with a connection may have stopped waiting, and then has no lease to fence it.
    boolean hasAge = viewBegan != null || DatabaseUse.mayHoldConnection();
    fence(load, hasAge);
    Object value;
    Runnable ended = shared.connectionWaits.loadBegins(!DatabaseUse.hasConnection());
    try {
      value = call(method);
    } catch (ValueRetrievalException failure) {
      throw failed(load, failure);
    } finally {
      ended.run();
    }
    return store(load, value, cache::comesBack);
  }

  private CompletableFuture<Entry> loadLater(
      CallerThread caller, boolean hasConnection, Supplier<? extends CompletionStage<?>> method) {
    LoadContext load = LoadContext.current().orElseThrow();
    fence(load, hasConnection);
    Runnable ended = shared.connectionWaits.loadBegins(!hasConnection);
    return caller
        .call(() -> start(method))
        .handle(
            (value, error) -> {
              ended.run();
              if (error != null) {
                throw failed(load, new ValueRetrievalException(key, method::get, unwrap(error)));
              }
              return store(load, value, cache::comesBack);
            });
  }

  /** A clearing's scan cannot find a load that has no lease, nor hold the later ones. */
  private void fence(LoadContext load, boolean hasAge) {
    if (hasAge || !shared.properties.hold().isZero()) {
      load.setFence(cache.cacheTag());
    }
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
  private Entry store(LoadContext load, Object value, Predicate<Entry> isWanted) {
    Entry entry = null;
    try {
      load.addTags(cache.tags(value));
      if (!isStorable(value)) {
        // It need not be serializable, so the guard is not shown it.
        load.skipOwnStore();
        return null;
      }
      Duration ttl = cache.ttl(key, value);
      if (ttl != null) {
        load.setTtl(ttl);
      }
      entry = value == null ? null : cache.entry(value);
      if (isWanted.test(entry)) {
        cache.countFill();
      } else {
        load.skipOwnStore();
      }
      return entry;
    } catch (RuntimeException notOfTheDatabase) {
      load.skipStore();
      throw notOfTheDatabase;
    } finally {
      loaded = entry == null ? new Entry(value, null) : entry;
    }
  }

  private boolean isStorable(Object value) {
    return storable.test(value) && (value != null || cache.isAllowNullValues());
  }

  /** The method's caller gets its own result, and not a copy. */
  private Entry decode(byte[] bytes) {
    Entry own = loaded;
    return own != null && Arrays.equals(own.bytes(), bytes) ? own : cache.decode(bytes);
  }

  /**
   * Only a failing database starts a backoff. After "no such product" or "access denied", the next
   * reader must get the method's own answer.
   */
  private RuntimeException failed(LoadContext load, ValueRetrievalException failure) {
    if (!shared.databaseFailures.include(failure.getCause())) {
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
    outer.ifPresent(load -> load.addTags(cache.tags(value)));
    return value;
  }

  static Throwable unwrap(Throwable error) {
    return error instanceof CompletionException && error.getCause() != null
        ? error.getCause()
        : error;
  }
}
