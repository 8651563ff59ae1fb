package io.cacheguard;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;
import static java.util.concurrent.TimeUnit.NANOSECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import io.cacheguard.Stats.Counter;
import io.cacheguard.spi.Backend;
import java.io.IOException;
import java.time.Duration;
import java.util.EnumMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.Function;
import java.util.function.Supplier;

/** The parts that one guard's calls share, from its start to its end. */
final class Engine {
  /** Never reaches a caller, so all readers can share it. */
  static final UnavailableException BREAKER_OPEN =
      new UnavailableException(new IOException("the breaker is open"));

  static final System.Logger LOG = System.getLogger("io.cacheguard");

  private static final Duration TICK = Duration.ofMillis(500);
  private static final Duration CONNECT_WAIT = Duration.ofSeconds(5);

  /** How long {@link #drained} waits for Redis to end a token. */
  private static final Duration END_WAIT = Duration.ofSeconds(5);

  /** The task that a decorated {@link Runnable} is to run in this thread. */
  private static final ThreadLocal<Runnable> DECORATED_TASK = new ThreadLocal<>();

  final Settings settings;
  final Loop loop = new Loop();
  final Executor workers;
  final Topology topology;
  final Router router;
  final Breakers breakers;
  final Waits waits;
  final Fallbacks fallbacks;
  final Refreshes refreshes;
  final Writes writes;
  final PlainGets plainGets;
  final LocalLevel local;
  final ThreadPoolExecutor ownWorkers;

  private final Backend backend;
  private final Map<Counter, LongAdder> counters = new EnumMap<>(Counter.class);
  private final Set<Read<?>> reads = ConcurrentHashMap.newKeySet();
  private final Set<CompletableFuture<?>> background = ConcurrentHashMap.newKeySet();
  private final AtomicBoolean closing = new AtomicBoolean();
  private volatile boolean closed;

  Engine(Settings settings, Function<Loop, Backend> backends) {
    this.settings = settings;
    for (Counter counter : Counter.values()) {
      counters.put(counter, new LongAdder());
    }
    int threads = Math.max(4, Runtime.getRuntime().availableProcessors());
    ownWorkers =
        new ThreadPoolExecutor(
            threads, threads, 60, SECONDS, new LinkedBlockingQueue<>(), Loop.threads("worker"));
    ownWorkers.allowCoreThreadTimeOut(true);
    Executor pool = settings.asyncExecutor() == null ? ownWorkers : settings.asyncExecutor();
    workers =
        task -> {
          try {
            pool.execute(task);
          } catch (RejectedExecutionException refused) {
            // A dropped step would leave a future that never completes, or a token that never ends.
            task.run();
          }
        };
    backend = backends.apply(loop);
    local = new LocalLevel(this, backend);
    topology = new Topology(backend, loop, settings, local::dropServer);
    router = new Router(topology, loop);
    breakers = new Breakers(this);
    waits = new Waits(this);
    fallbacks = new Fallbacks(this);
    refreshes = new Refreshes(this);
    writes = new Writes(this);
    plainGets = new PlainGets(this);
  }

  /** Connects now, so that the first read does not pay for it. Redis may be down. */
  void start() {
    await(topology.connectAll().thenComposeAsync(connected -> local.tick(), loop), CONNECT_WAIT);
    for (Runnable tick :
        List.<Runnable>of(
            topology::tick, breakers::tick, waits::tick, writes::retry, local::tick)) {
      loop.every(TICK, TICK, tick);
    }
  }

  byte[] key(String key) {
    return settings.keyPrefix().concat(requireNonNull(key, "key")).getBytes(UTF_8);
  }

  void count(Counter counter) {
    counters.get(counter).increment();
  }

  Stats stats() {
    return new Stats(counters, local.bytes());
  }

  void report(Throwable error) {
    try {
      settings.onError().accept(error);
    } catch (RuntimeException thrown) {
      LOG.log(System.Logger.Level.WARNING, "the onError handler failed", thrown);
    }
  }

  /** Reports from a thread that must not run the application's code. */
  void reportLater(Throwable error) {
    track(CompletableFuture.runAsync(() -> report(error), workers));
  }

  /** Returns an executor that runs tasks at once, in the context that this thread has now. */
  Executor captureContext() {
    if (settings.contextDecorator() == null) {
      return Runnable::run;
    }
    Runnable decorated = settings.contextDecorator().apply(() -> DECORATED_TASK.get().run());
    return task -> {
      DECORATED_TASK.set(task);
      try {
        decorated.run();
      } finally {
        DECORATED_TASK.remove();
      }
    };
  }

  CompletableFuture<Object> release(Grant grant) {
    return endToken(grant, new Command("CG.RELEASE", key(grant.key())).add(grant.token()));
  }

  /** Hands back the token, if there is one, of a reply that no reader awaits. */
  void releaseLate(String key, CompletableFuture<Reply> reply) {
    reply.thenAccept(
        late -> {
          if (late.hasToken()) {
            release(new Grant(key, late));
          }
        });
  }

  CompletableFuture<Object> endToken(Grant grant, Command command) {
    return track(router.send(command))
        .whenComplete(
            (reply, error) -> {
              // A read that went past the local level may have filled a newer value.
              local.drop(command.key);
              grant.onEnd().run();
            });
  }

  /** Makes {@link #drained} wait for Redis's reply, and limits that wait. */
  <T> CompletableFuture<T> track(CompletableFuture<T> reply) {
    return trackUnlimited(loop.limit(reply, END_WAIT));
  }

  <T> CompletableFuture<T> trackUnlimited(CompletableFuture<T> work) {
    background.add(work);
    work.whenComplete((value, error) -> background.remove(work));
    return work;
  }

  void register(Read<?> read) {
    reads.add(read);
    checkOpen();
  }

  void unregister(Read<?> read) {
    reads.remove(read);
  }

  /** While the guard drains, the loaders that it waits for may still use it. */
  void checkOpen() {
    if (closed) {
      throw Failures.closed();
    }
  }

  /** Completes when the work that is in the background now has ended, with the reports it makes. */
  CompletableFuture<Void> drained() {
    Supplier<CompletableFuture<Void>> present =
        () -> Loop.all(List.copyOf(background)).exceptionally(error -> null);
    return present.get().thenCompose(ended -> present.get());
  }

  void close() {
    if (closing.getAndSet(true)) {
      return;
    }
    await(drained(), settings.maxLoad());
    closed = true;
    reads.forEach(read -> read.abort(Failures.closed()));
    await(writes.retry().thenCompose(earlier -> writes.retry()), END_WAIT);
    if (writes.queued() > 0) {
      report(
          new CacheGuardException(
              "the guard closed before "
                  + writes.queued()
                  + " invalidations or admissions reached Redis"));
    }
    local.close();
    topology.close();
    backend.close();
    refreshes.close();
    ownWorkers.shutdown();
    loop.close();
  }

  private static void await(CompletableFuture<?> work, Duration limit) {
    try {
      work.get(limit.toNanos(), NANOSECONDS);
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
    } catch (ExecutionException | TimeoutException unfinished) {
      LOG.log(System.Logger.Level.DEBUG, "going on without an answer from Redis", unfinished);
    }
  }
}
