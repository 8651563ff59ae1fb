package io.cacheguard.driver;

import static io.cacheguard.timed.Message.write;
import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheguard.CacheGuard;
import io.cacheguard.CallInterruptedException;
import io.cacheguard.Codec;
import io.cacheguard.DeadlineException;
import io.cacheguard.Invalidation;
import io.cacheguard.LoadContext;
import io.cacheguard.LoadFailedException;
import io.cacheguard.ReadOptions;
import io.cacheguard.RecursiveLoadException;
import io.cacheguard.RejectedException;
import io.cacheguard.UnsupportedServerException;
import io.cacheguard.WriteOptions;
import io.cacheguard.timed.Message;
import io.cacheguard.timed.TimedWork;
import java.io.IOException;
import java.time.Duration;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;

/**
 * Lets the shared suite drive this library. Its README has the protocol.
 *
 * <p>Arguments: {@code lettuce} or {@code jedis}, and then {@code blocking} or {@code async}.
 */
public final class Driver {
  private static final ThreadLocal<String> TENANT = new ThreadLocal<>();
  private static final Codec<byte[]> PICKY =
      Codec.of(
          bytes -> bytes,
          bytes -> {
            if (new String(bytes, ISO_8859_1).startsWith("bad")) {
              throw new IOException("these bytes are bad");
            }
            return bytes;
          });

  private record Guard(CacheGuard guard, Clients.Opened client) {}

  private record RunningLoad(
      LoadContext context, String tenant, CompletableFuture<Map<String, byte[]>> rows) {}

  private static final class DatabaseException extends RuntimeException {
    private static final long serialVersionUID = 1L;

    DatabaseException() {
      super("the database failed");
    }
  }

  private final boolean lettuce;
  private final boolean blocking;
  private final ExecutorService threads = Executors.newCachedThreadPool();
  private final Map<String, Guard> guards = new ConcurrentHashMap<>();
  private final Map<Integer, RunningLoad> loads = new ConcurrentHashMap<>();
  private final Map<Integer, Runnable> cancellers = new ConcurrentHashMap<>();
  private final AtomicInteger loadNumbers = new AtomicInteger();

  private Driver(boolean lettuce, boolean blocking) {
    this.lettuce = lettuce;
    this.blocking = blocking;
  }

  /** Serves requests until its input ends. */
  public static void main(String[] args) throws IOException {
    var driver = new Driver(args[0].equals("lettuce"), args[1].equals("blocking"));
    // Loads the library's classes, so that the first scenario's clock does not run meanwhile.
    try (CacheGuard guard = CacheGuard.inMemory()) {
      guard.getOrLoadAsync("key", PICKY, key -> completedFuture(new byte[0])).join();
    }
    if (driver.lettuce) {
      Clients.startLettuce();
    }
    write("event", "ready", "blocking", driver.blocking);
    if (Message.readAll(driver::dispatch)) {
      System.exit(0);
    }
    driver.threads.shutdown();
  }

  private void dispatch(Message request) {
    if (request.op().equals("cancel")) {
      cancellers.getOrDefault(request.number("call").orElseThrow(), () -> {}).run();
    } else if (request.number("load").isEmpty()) {
      start(request, null, null);
    } else {
      Optional.ofNullable(loads.get(request.number("load").get()))
          .ifPresent(load -> obey(request, load));
    }
  }

  private void obey(Message request, RunningLoad load) {
    switch (request.op()) {
      case "add_tags" ->
          load.context()
              .wrap(Runnable::run)
              .execute(() -> CacheGuard.addTags(request.list("tags").toArray(String[]::new)));
      case "dont_cache" -> load.context().wrap(Runnable::run).execute(CacheGuard::dontCache);
      case "throw" -> load.rows().completeExceptionally(new DatabaseException());
      case "return" -> {
        request.list("failed").forEach(key -> load.context().fail(key, new DatabaseException()));
        load.rows().complete(request.map("rows", Message::bytes));
      }
      default -> start(request, load.context(), load.tenant());
    }
  }

  private void start(Message request, LoadContext context, String outerTenant) {
    int id = request.number("id").orElseThrow();
    boolean blocks =
        blocking
            || Set.of("open", "close").contains(request.op())
            || TimedWork.OPS.contains(request.op());
    Executor executor = blocks ? threads : Runnable::run;
    (context == null ? executor : context.wrap(executor))
        .execute(
            inTenant(
                request.text("context").orElse(outerTenant),
                () -> {
                  if (blocking) {
                    cancellers.put(id, Thread.currentThread()::interrupt);
                  }
                  CompletableFuture<?> call = call(request);
                  if (!blocking) {
                    cancellers.put(id, () -> call.cancel(true));
                  }
                  call.whenComplete((value, error) -> reply(id, value, error));
                }));
  }

  private CompletableFuture<?> call(Message request) {
    try {
      String name = request.text("guard").orElseThrow();
      if (request.op().equals("open")) {
        return run(() -> guards.put(name, open(name, request)));
      }
      CacheGuard guard = guards.get(name).guard();
      if (TimedWork.OPS.contains(request.op())) {
        return completedFuture(
            TimedWork.run(new TimedGuard(guard, guards.get(name).client(), blocking), request));
      }
      return switch (request.op()) {
        case "get" -> get(guard, request);
        case "get_many" -> getMany(guard, request);
        case "set" -> set(guard, request);
        case "invalidate" -> invalidate(guard, request);
        case "admit" -> admit(guard, request);
        // The guard has connections of its own, which no call of the client reaches.
        case "select" -> completedFuture(false);
        case "stats" -> completedFuture(guard.stats().asMap());
        case "drain" -> blocking ? run(guard::drain) : guard.drainAsync();
        case "close" -> run(guard::close).thenRun(guards.get(name).client().close());
        default -> throw new IllegalArgumentException("unknown op: " + request.op());
      };
    } catch (RuntimeException error) {
      return failedFuture(error);
    }
  }

  private Guard open(String name, Message request) {
    String mode = request.text("mode").orElseThrow();
    CacheGuard.Builder builder = CacheGuard.inMemoryBuilder();
    var client = new Clients.Opened(null, null, () -> {});
    if (!mode.equals("memory")) {
      client = lettuce ? Clients.lettuce(request) : Clients.jedis(request);
      builder = CacheGuard.builder(client.backend());
    }
    request.text("prefix").ifPresent(builder::keyPrefix);
    request.number("fallback_loads").ifPresent(builder::fallbackLoads);
    request.millis("breaker_timeout_ms").ifPresent(builder::breakerTimeout);
    request.millis("max_load_ms").ifPresent(builder::maxLoad);
    request.number("wait_connections").ifPresent(builder::waitConnections);
    request.number("max_refreshes").ifPresent(builder::maxRefreshes);
    request.number("local_bytes").ifPresent(builder::localBytes);
    request.millis("local_ttl_ms").ifPresent(builder::localTtl);
    builder
        .backgroundRefresh(request.flag("background_refresh"))
        .readFromReplicas(
            request.flag("replica_reads")
                || (mode.equals("single") && !request.list("other_ports").isEmpty()))
        .contextDecorator(task -> inTenant(TENANT.get(), task))
        .onError(error -> write("event", "error", "guard", name, "message", error.toString()));
    return new Guard(builder.build(), client);
  }

  private CompletableFuture<?> get(CacheGuard guard, Message request) {
    String key = request.text("key").orElseThrow();
    ReadOptions.Builder options = options(request).tags(request.list("tags"));
    request.text("signature").ifPresent(options::signature);
    if (blocking) {
      return completedFuture(
          guard.getOrLoad(
              key,
              codec(request),
              options.build(),
              same -> await(load(request, List.of(key))).get(key)));
    }
    return guard.getOrLoadAsync(
        key,
        codec(request),
        options.build(),
        same -> {
          var rows = load(request, List.of(key));
          CompletableFuture<byte[]> row = rows.thenApply(found -> found.get(key));
          row.whenComplete((value, error) -> rows.cancel(true));
          return row;
        });
  }

  private CompletableFuture<?> getMany(CacheGuard guard, Message request) {
    List<String> keys = request.list("keys");
    ReadOptions options =
        options(request)
            .tagsByKey(request.map("tags", Message::list))
            .signatures(request.map("signatures", (map, key) -> map.text(key).orElse("")))
            .build();
    return blocking
        ? completedFuture(
            guard.getOrLoadMany(
                keys, codec(request), options, missing -> await(load(request, missing))))
        : guard.getOrLoadManyAsync(
            keys, codec(request), options, missing -> load(request, missing));
  }

  private CompletableFuture<?> set(CacheGuard guard, Message request) {
    String key = request.text("key").orElseThrow();
    byte[] value = request.bytes("value");
    WriteOptions.Builder options = WriteOptions.builder().tags(request.list("tags"));
    request.millis("ttl_ms").ifPresent(options::ttl);
    request.millis("age_ms").ifPresent(options::age);
    request.millis("timeout_ms").ifPresent(options::timeout);
    return blocking
        ? run(() -> guard.set(key, value, Codec.bytes(), options.build()))
        : guard.setAsync(key, value, Codec.bytes(), options.build());
  }

  private CompletableFuture<?> invalidate(CacheGuard guard, Message request) {
    Invalidation.Builder what =
        Invalidation.builder()
            .keys(request.list("keys"))
            .tags(request.list("tags"))
            .soft(request.flag("soft"));
    request.millis("hold_ms").ifPresent(what::hold);
    request.millis("timeout_ms").ifPresent(what::timeout);
    return blocking
        ? run(() -> guard.invalidate(what.build()))
        : guard.invalidateAsync(what.build());
  }

  private CompletableFuture<?> admit(CacheGuard guard, Message request) {
    String key = request.text("key").orElseThrow();
    Duration timeout = request.millis("timeout_ms").orElse(Duration.ofSeconds(10));
    return blocking ? run(() -> guard.admit(key, timeout)) : guard.admitAsync(key, timeout);
  }

  private CompletableFuture<Map<String, byte[]>> load(Message request, List<String> keys) {
    int number = loadNumbers.incrementAndGet();
    var load =
        new RunningLoad(
            LoadContext.current().orElseThrow(), TENANT.get(), new CompletableFuture<>());
    loads.put(number, load);
    load.rows().whenComplete((rows, error) -> loads.remove(number));
    write(
        "event",
        "load",
        "load",
        number,
        "call",
        request.number("id").orElseThrow(),
        "keys",
        keys,
        "context",
        load.tenant());
    return load.rows();
  }

  private void reply(int id, Object value, Throwable failure) {
    cancellers.remove(id);
    long at = Message.now();
    Throwable error = failure instanceof CompletionException ? failure.getCause() : failure;
    if (error == null) {
      write("id", id, "ok", hex(value), "at", at);
    } else if (error instanceof RejectedException rejected) {
      write(
          "id",
          id,
          "error",
          "rejected",
          "message",
          error.toString(),
          "at",
          at,
          "reason",
          rejected.reason());
    } else if (error instanceof LoadFailedException failed) {
      write(
          "id",
          id,
          "error",
          "load_failed",
          "message",
          error.toString(),
          "at",
          at,
          "retry_after_ms",
          failed.retryAfter().toMillis());
    } else {
      write("id", id, "error", kind(error), "message", error.toString(), "at", at);
    }
  }

  private static String kind(Throwable error) {
    return Map.of(
            DeadlineException.class, "deadline",
            CancellationException.class, "cancelled",
            CallInterruptedException.class, "cancelled",
            DatabaseException.class, "loader",
            RecursiveLoadException.class, "recursive",
            UnsupportedServerException.class, "unsupported")
        .getOrDefault(error.getClass(), "other");
  }

  private static ReadOptions.Builder options(Message request) {
    ReadOptions.Builder options = ReadOptions.builder();
    request.millis("timeout_ms").ifPresent(options::timeout);
    request.millis("ttl_ms").ifPresent(options::ttl);
    request.millis("age_ms").ifPresent(options::age);
    request.text("caller").ifPresent(options::caller);
    return options;
  }

  private static Codec<byte[]> codec(Message request) {
    return request.text("codec").isPresent() ? PICKY : Codec.bytes();
  }

  private static Runnable inTenant(String tenant, Runnable task) {
    return () -> {
      String before = TENANT.get();
      TENANT.set(tenant);
      try {
        task.run();
      } finally {
        TENANT.set(before);
      }
    };
  }

  private static <T> T await(CompletableFuture<T> rows) throws InterruptedException {
    try {
      return rows.get();
    } catch (ExecutionException failed) {
      throw (DatabaseException) failed.getCause();
    } finally {
      rows.cancel(true);
    }
  }

  private static CompletableFuture<Void> run(Runnable call) {
    call.run();
    return completedFuture(null);
  }

  private static Object hex(Object value) {
    if (value instanceof Map<?, ?> map) {
      Map<Object, Object> converted = new LinkedHashMap<>();
      map.forEach((key, item) -> converted.put(key, hex(item)));
      return converted;
    }
    return value instanceof byte[] bytes ? HexFormat.of().formatHex(bytes) : value;
  }
}
