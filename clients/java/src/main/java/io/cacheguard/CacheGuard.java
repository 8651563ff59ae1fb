package io.cacheguard;

import static io.cacheguard.internal.support.Failures.await;
import static java.util.Objects.requireNonNull;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheguard.internal.Engine;
import io.cacheguard.internal.read.AsyncRead;
import io.cacheguard.internal.read.OptionalReads;
import io.cacheguard.internal.read.Reads;
import io.cacheguard.internal.read.Request;
import io.cacheguard.internal.support.Arguments;
import io.cacheguard.internal.support.Settings;
import io.cacheguard.internal.testing.MemoryBackend;
import io.cacheguard.spi.Backend;
import java.time.Duration;
import java.util.Collection;
import java.util.Collections;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.Executor;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;

/**
 * Reads through Redis so that one reader in all processes loads a missing key, no old value is
 * stored after its invalidation, and the database stays under its ceiling.
 *
 * <pre>{@code
 * CacheGuard guard = CacheGuard.builder(LettuceBackend.of(client, uri)).fallbackLoads(4).build();
 * String name = guard.getOrLoad("product:7", Codec.utf8(), key -> database.productName(7));
 * guard.invalidate("product:7"); // after the database has committed a change
 * }</pre>
 *
 * <p>Make one guard and share it between threads. A value of null means that the row does not
 * exist, and is cached too.
 *
 * <p>A blocking read runs its loader in the calling thread. It throws {@link
 * CallInterruptedException} if that thread is interrupted. An asynchronous read calls its loader,
 * and completes its future, on the {@linkplain Builder#asyncExecutor async executor} or, for a hit,
 * in a thread that waits for that future. Cancelling that future cancels the loader's. Either way
 * another reader then loads the key. A hit in the {@linkplain Builder#localBytes local level} is
 * decoded in the calling thread, and its future is already complete.
 */
public final class CacheGuard implements AutoCloseable {
  private final Engine engine;

  private CacheGuard(Engine engine) {
    this.engine = engine;
  }

  /** Returns a builder for a guard that uses this backend, and will close it. */
  public static Builder builder(Backend backend) {
    return new Builder(requireNonNull(backend, "backend"));
  }

  /**
   * Returns a guard with no Redis, for an application's unit tests. It has no policies: values live
   * for 5 minutes and nulls for 30 seconds, nothing is stale, and no failure starts a backoff.
   */
  public static CacheGuard inMemory() {
    return inMemoryBuilder().build();
  }

  /** Returns a builder for a guard like that of {@link #inMemory}. */
  public static Builder inMemoryBuilder() {
    return new Builder(new MemoryBackend());
  }

  /** Adds tags to what the current loader returns. Outside a loader it does nothing. */
  public static void addTags(String... tags) {
    LoadContext.current().ifPresent(load -> load.addTags(tags));
  }

  /** Calls {@link LoadContext#dontCache} on the current load. Outside a loader it does nothing. */
  public static void dontCache() {
    LoadContext.current().ifPresent(LoadContext::dontCache);
  }

  /** Reads a key with the default options. */
  public <T> T getOrLoad(String key, Codec<T> codec, Loader<? super String, ? extends T> loader) {
    return getOrLoad(key, codec, ReadOptions.defaults(), loader);
  }

  /**
   * Returns the key's value, or null if its row is absent. The loader runs only if the load falls
   * to this reader. A reader that refreshes a value gets the new one, or the old one if it fails.
   *
   * @throws RejectedException if the server refuses the read
   * @throws LoadFailedException if another reader's load failed, or this reader is shed
   * @throws DeadlineException if the timeout passes while it waits
   * @throws UnavailableException if Redis is down and there are no fallback loads
   * @throws LoaderException for the loader's checked exception; others are thrown as they are
   */
  public <T> T getOrLoad(
      String key, Codec<T> codec, ReadOptions options, Loader<? super String, ? extends T> loader) {
    requireNonNull(loader, "loader");
    Found<T> local = findLocal(key, codec, options);
    return local != null
        ? local.value()
        : Reads.one(one(key, codec, options, same -> completedFuture(loader.load(same))));
  }

  /** Reads a key without blocking, with the default options. */
  public <T> CompletableFuture<T> getOrLoadAsync(
      String key,
      Codec<T> codec,
      Loader<? super String, ? extends CompletionStage<? extends T>> loader) {
    return getOrLoadAsync(key, codec, ReadOptions.defaults(), loader);
  }

  /** Reads a key without blocking. */
  public <T> CompletableFuture<T> getOrLoadAsync(
      String key,
      Codec<T> codec,
      ReadOptions options,
      Loader<? super String, ? extends CompletionStage<? extends T>> loader) {
    requireNonNull(loader, "loader");
    Found<T> local = findLocal(key, codec, options);
    return local != null
        ? completedFuture(local.value())
        : AsyncRead.start(one(key, codec, options, loader), page -> page.get(key));
  }

  /** Looks a key up with the default options. */
  public <T> Optional<Found<T>> getIfPresent(String key, Codec<T> codec) {
    return getIfPresent(key, codec, ReadOptions.defaults());
  }

  /**
   * Looks a key up, and never loads it or waits for its load.
   *
   * @return nothing for a miss, for bytes that do not decode, and while Redis is down if there are
   *     fallback loads
   */
  public <T> Optional<Found<T>> getIfPresent(String key, Codec<T> codec, ReadOptions options) {
    Found<T> local = findLocal(key, codec, options);
    return local != null
        ? Optional.of(local)
        : OptionalReads.blocking(noLoad(key, codec, options), reply -> false);
  }

  /** Looks a key up without blocking. */
  public <T> CompletableFuture<Optional<Found<T>>> getIfPresentAsync(
      String key, Codec<T> codec, ReadOptions options) {
    Found<T> local = findLocal(key, codec, options);
    return local != null
        ? completedFuture(Optional.of(local))
        : OptionalReads.async(noLoad(key, codec, options));
  }

  /** Reads a page with the default options. */
  public <T> Map<String, T> getOrLoadMany(
      Collection<String> keys,
      Codec<T> codec,
      Loader<? super List<String>, ? extends Map<String, ? extends T>> loader) {
    return getOrLoadMany(keys, codec, ReadOptions.defaults(), loader);
  }

  /**
   * Reads a page of keys with one query, which takes one place under the ceiling. The loader gets
   * the missing keys and leaves absent rows out. It can {@linkplain LoadContext#fail fail} single
   * keys. It is called again only for keys that another reader began to load and gave up.
   *
   * @return every key in order, with null for an absent row and for a key that an id rule or an
   *     allow-list rejects
   */
  public <T> Map<String, T> getOrLoadMany(
      Collection<String> keys,
      Codec<T> codec,
      ReadOptions options,
      Loader<? super List<String>, ? extends Map<String, ? extends T>> loader) {
    requireNonNull(loader, "loader");
    return Reads.page(page(keys, codec, options, missing -> completedFuture(loader.load(missing))));
  }

  /** Reads a page without blocking, with the default options. */
  public <T> CompletableFuture<Map<String, T>> getOrLoadManyAsync(
      Collection<String> keys,
      Codec<T> codec,
      Loader<? super List<String>, ? extends CompletionStage<? extends Map<String, ? extends T>>>
          loader) {
    return getOrLoadManyAsync(keys, codec, ReadOptions.defaults(), loader);
  }

  /** Reads a page without blocking. */
  public <T> CompletableFuture<Map<String, T>> getOrLoadManyAsync(
      Collection<String> keys,
      Codec<T> codec,
      ReadOptions options,
      Loader<? super List<String>, ? extends CompletionStage<? extends Map<String, ? extends T>>>
          loader) {
    requireNonNull(loader, "loader");
    return AsyncRead.start(page(keys, codec, options, loader::load), page -> page);
  }

  /** Starts to build a cached function. Make its keys with a {@link KeyTemplate}. */
  public <A, T> CachedFunctionBuilder<A, T> cached(Function<A, String> key, Codec<T> codec) {
    return new CachedFunctionBuilder<>(this, key, codec);
  }

  /**
   * Starts the reads of one transaction that may have written to the database.
   *
   * @param keepLeases how long after each load other readers of its key wait for the commit
   */
  public UncommittedReads uncommittedReads(Duration keepLeases) {
    return new UncommittedReads(this, engine, Arguments.notNegative(keepLeases, "keepLeases"));
  }

  /** Stores a value with the default options. */
  public <T> void set(String key, T value, Codec<T> codec) {
    set(key, value, codec, WriteOptions.defaults());
  }

  /** Stores a value, or for null that the row is absent. A load under way is not stored. */
  public <T> void set(String key, T value, Codec<T> codec, WriteOptions options) {
    await(engine.writes.set(key, value, codec, options.terms));
  }

  /** Stores a value without blocking, with the default options. */
  public <T> CompletableFuture<Void> setAsync(String key, T value, Codec<T> codec) {
    return setAsync(key, value, codec, WriteOptions.defaults());
  }

  /** Stores a value without blocking. */
  public <T> CompletableFuture<Void> setAsync(
      String key, T value, Codec<T> codec, WriteOptions options) {
    return async(() -> engine.writes.set(key, value, codec, options.terms));
  }

  /** Invalidates keys. */
  public void invalidate(String... keys) {
    invalidate(Invalidation.builder().keys(keys).build());
  }

  /** Invalidates every value that has one of these tags. */
  public void invalidateTags(String... tags) {
    invalidate(Invalidation.builder().tags(tags).build());
  }

  /**
   * Invalidates keys and tags. Call it after the database has committed. If Redis cannot take it
   * now, this throws, and the guard also retries in the background until it lands.
   */
  public void invalidate(Invalidation invalidation) {
    await(engine.writes.invalidate(invalidation.terms));
  }

  /** Invalidates keys and tags without blocking. */
  public CompletableFuture<Void> invalidateAsync(Invalidation invalidation) {
    return async(() -> engine.writes.invalidate(invalidation.terms));
  }

  /**
   * Invalidates every key that starts with the prefix. It scans each primary's whole keyspace, so
   * prefer a tag. The timeout is for each step. A scan that fails throws, and is not retried.
   *
   * @return whether there was such a key
   */
  public boolean invalidatePrefix(String prefix, Duration timeout) {
    return engine.writes.invalidatePrefix(prefix, Arguments.positive(timeout, "timeout"));
  }

  /** Admits a new row's key, with a timeout of 10 s. */
  public void admit(String key) {
    admit(key, ReadOptions.DEFAULT_TIMEOUT);
  }

  /**
   * Adds a new row's id to its key's allow-list, and invalidates the key. Call it before the commit
   * and after it. It is retried as an invalidation is.
   */
  public void admit(String key, Duration timeout) {
    await(engine.writes.admit(key, timeout));
  }

  /** Admits a new row's key without blocking, with a timeout of 10 s. */
  public CompletableFuture<Void> admitAsync(String key) {
    return admitAsync(key, ReadOptions.DEFAULT_TIMEOUT);
  }

  /** Admits a new row's key without blocking. */
  public CompletableFuture<Void> admitAsync(String key, Duration timeout) {
    return async(() -> engine.writes.admit(key, timeout));
  }

  /**
   * Drops keys from this guard's local level only. Call it after writing them with other commands,
   * if the next read here must not come before the server's invalidation.
   */
  public void dropLocal(String... keys) {
    for (String key : keys) {
      engine.local.drop(engine.key(key));
    }
  }

  /** Drops everything from this guard's local level. */
  public void clearLocal() {
    engine.local.clear();
  }

  /**
   * Throws unless every primary answers in time and has a current module. It is for a health check.
   */
  public void ping(Duration timeout) {
    engine.checkOpen();
    await(engine.ping(Arguments.positive(timeout, "timeout")));
  }

  /** Returns the counts so far. */
  public Stats stats() {
    return new Stats(engine.counters.sums(), engine.local.bytes());
  }

  /** Waits for the loads and writes that run in the background. */
  public void drain() {
    await(engine.background.drained());
  }

  /** Completes when the loads and writes that run in the background have ended. */
  public CompletableFuture<Void> drainAsync() {
    return async(engine.background::drained);
  }

  /**
   * Drains for at most {@link Builder#maxLoad}, and then ends the guard's connections and threads.
   * Reads that still wait, and later calls, fail with {@link IllegalStateException}.
   */
  @Override
  public void close() {
    engine.close();
  }

  /** Returns a local hit, or null. */
  <T> Found<T> findLocal(String key, Codec<T> codec, ReadOptions options) {
    return Reads.local(
        engine,
        requireNonNull(key, "key"),
        requireNonNull(codec, "codec"),
        requireNonNull(options, "options").terms);
  }

  <T> Request<T> noLoad(String key, Codec<T> codec, ReadOptions options) {
    return new Request<T>(engine, List.of(key), false, codec, options.terms, null);
  }

  private <T> Request<T> page(
      Collection<String> keys,
      Codec<T> codec,
      ReadOptions options,
      Loader<List<String>, ? extends CompletionStage<? extends Map<String, ? extends T>>> loader) {
    List<String> distinct = List.copyOf(new LinkedHashSet<>(keys));
    return new Request<T>(engine, distinct, true, codec, options.terms, loader);
  }

  <T> Request<T> one(
      String key,
      Codec<T> codec,
      ReadOptions options,
      Loader<? super String, ? extends CompletionStage<? extends T>> loader) {
    return new Request<T>(
        engine,
        List.of(key),
        false,
        codec,
        options.terms,
        keys -> {
          var value =
              requireNonNull(loader.load(key), "the loader gave no future").toCompletableFuture();
          CompletableFuture<Map<String, T>> page =
              value.thenApply(row -> Collections.singletonMap(key, row));
          // A dependent future does not pass its cancellation on by itself.
          page.whenComplete(
              (rows, error) -> {
                if (page.isCancelled()) {
                  value.cancel(true);
                }
              });
          return page;
        });
  }

  /** Keeps the application's stages off the client's I/O threads. */
  private CompletableFuture<Void> async(Supplier<CompletableFuture<Void>> call) {
    try {
      return call.get().whenCompleteAsync((done, error) -> {}, engine.background::execute);
    } catch (IllegalStateException | CodecException error) {
      return failedFuture(error);
    }
  }

  /** Builds a {@link CacheGuard}. */
  public static final class Builder {
    private final Backend backend;
    private Settings settings = new Settings();
    private boolean built;

    private Builder(Backend backend) {
      this.backend = backend;
    }

    /**
     * Puts this before every key in Redis. Loaders and results do not see it, nor do tags get it.
     */
    public Builder keyPrefix(String keyPrefix) {
      settings.keyPrefix = requireNonNull(keyPrefix, "keyPrefix");
      return this;
    }

    /** Lets this many loads run at a time while Redis is down. With 0, the default, reads throw. */
    public Builder fallbackLoads(int fallbackLoads) {
      settings.fallbackLoads = Arguments.atLeast(0, fallbackLoads, "fallbackLoads");
      return this;
    }

    /** Sets how long a primary may be silent before its readers fall back. Default: 1 s. */
    public Builder breakerTimeout(Duration breakerTimeout) {
      settings.breakerTimeout = Arguments.positive(breakerTimeout, "breakerTimeout");
      return this;
    }

    /** Sets how long a lease is renewed, after which a hung loader is replaced. Default: 60 s. */
    public Builder maxLoad(Duration maxLoad) {
      settings.maxLoad = Arguments.positive(maxLoad, "maxLoad");
      return this;
    }

    /**
     * Bounds the connections to each primary on which {@linkplain ReadOptions.Builder#obeyPlain
     * plain look-ups} wait. All other readers share one. Default: 16.
     */
    public Builder waitConnections(int waitConnections) {
      settings.waitConnections = Arguments.atLeast(1, waitConnections, "waitConnections");
      return this;
    }

    /**
     * Runs refreshes in another thread, while their readers get the old value. That thread has only
     * what the {@link #contextDecorator} carries. Default: false, unless a decorator or a {@link
     * #refreshExecutor} is given.
     */
    public Builder backgroundRefresh(boolean backgroundRefresh) {
      settings.backgroundRefresh = backgroundRefresh;
      return this;
    }

    /**
     * Sets how many background refreshes run at once. Past it, old values are served. Default: 32.
     */
    public Builder maxRefreshes(int maxRefreshes) {
      settings.maxRefreshes = Arguments.atLeast(1, maxRefreshes, "maxRefreshes");
      return this;
    }

    /** Looks keys up on replicas, except from inside a loader. Default: false. */
    public Builder readFromReplicas(boolean readFromReplicas) {
      settings.readFromReplicas = readFromReplicas;
      return this;
    }

    /**
     * Also keeps values and nulls in this process, in at most this many bytes. The server
     * invalidates them. With 0, the default, none are kept.
     */
    public Builder localBytes(long localBytes) {
      settings.localBytes = Arguments.notNegative(localBytes, "localBytes");
      return this;
    }

    /** Sets the longest that a value is kept in this process. Default: 10 s. */
    public Builder localTtl(Duration localTtl) {
      settings.localTtl = Arguments.positive(localTtl, "localTtl");
      return this;
    }

    /**
     * Sets what hears of failures that no caller sees: of a refresh, a fill, a decoding or a retry,
     * and a breaker that opens. By default they go to the {@link System.Logger} "io.cacheguard".
     */
    public Builder onError(Consumer<? super Throwable> onError) {
      settings.onError = requireNonNull(onError, "onError");
      return this;
    }

    /** Sets what hears of each key's outcome and of each call of a loader. Default: none. */
    public Builder observer(Observer observer) {
      settings.observer = requireNonNull(observer, "observer");
      return this;
    }

    /**
     * Carries a reader's thread-locals, such as its tenant, to the thread that runs its background
     * refresh or calls its asynchronous loader. It turns {@link #backgroundRefresh} on by default.
     *
     * <p>The function is called in the reader's thread, and must return a task that sets the
     * context up, runs the given task and cleans up. That task may be run more than once. Spring's
     * {@code TaskDecorator::decorate} and Micrometer's {@code task ->
     * snapshots.captureAll().wrap(task)} both fit.
     */
    public Builder contextDecorator(UnaryOperator<Runnable> contextDecorator) {
      settings.contextDecorator = requireNonNull(contextDecorator, "contextDecorator");
      return this;
    }

    /** Runs refreshes in the background, on this executor. It must run or reject each task. */
    public Builder refreshExecutor(Executor refreshExecutor) {
      settings.refreshExecutor = requireNonNull(refreshExecutor, "refreshExecutor");
      return this;
    }

    /**
     * Sets where asynchronous reads decode, call loaders and complete their futures. The default
     * has a thread for each processor and at least four, so code that blocks needs another.
     */
    public Builder asyncExecutor(Executor asyncExecutor) {
      settings.asyncExecutor = requireNonNull(asyncExecutor, "asyncExecutor");
      return this;
    }

    /** Returns the guard, once it has connected or has tried to for 5 s. Redis may be down. */
    public CacheGuard build() {
      if (built) {
        throw new IllegalStateException("a backend serves one guard, and this one has been built");
      }
      built = true;
      Settings given = settings;
      // Later calls of this builder must not reach the guard.
      settings = new Settings();
      return new CacheGuard(new Engine(given, backend));
    }
  }
}
