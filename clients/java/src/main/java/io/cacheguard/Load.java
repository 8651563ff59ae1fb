package io.cacheguard;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheguard.Stats.Counter;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import java.util.function.Function;

/** One call of a loader, from its start to the end of its tokens. */
final class Load<T> {
  /** A key's value for its own reader, and as the reply that other readers get. */
  record Row<T>(T value, Reply reply) {}

  private final Request<T> request;
  private final Engine engine;
  private final List<String> keys;
  private final Leases leases;
  private final Fallbacks.Claim claim;
  private final LoadContext context;
  private final long began = System.nanoTime();
  private final Set<String> longLived = ConcurrentHashMap.newKeySet();
  private CompletableFuture<? extends Map<String, ? extends T>> query;
  private volatile boolean cancelled;

  /** The rows, and the keys that failed. Set once the loader has ended. */
  final Map<String, Row<T>> rows = new LinkedHashMap<>();

  final Map<String, Throwable> failures = new LinkedHashMap<>();

  /** Completes once the tokens have ended, or Redis has had its time to end them. */
  final CompletableFuture<Void> ended = new CompletableFuture<>();

  private Load(
      Request<T> request,
      List<String> keys,
      Leases leases,
      Fallbacks.Claim claim,
      LoadContext context) {
    this.request = request;
    this.engine = request.engine;
    this.keys = keys;
    this.leases = leases;
    this.claim = claim;
    this.context = context;
  }

  static <T> Load<T> withTokens(Request<T> request, Leases leases) {
    List<String> keys = request.keys.stream().filter(Set.copyOf(leases.keys())::contains).toList();
    var context =
        new LoadContext(
            request.engine, request.outer, Set.copyOf(keys), leases.anchor(), request.sharesSlot());
    leases.startRenewing();
    return new Load<>(request, keys, leases, null, context);
  }

  static <T> Load<T> fallback(Request<T> request, Fallbacks.Claim claim) {
    var context =
        new LoadContext(
            request.engine,
            request.outer,
            Set.copyOf(claim.keys),
            request.enclosingToken(),
            claim.holdsSlot || request.sharesSlot());
    return new Load<>(request, claim.keys, null, claim, context);
  }

  /** Calls the loader in this thread. When the result has completed, call {@link #finish}. */
  CompletableFuture<?> start() {
    LoadContext.run(
        context,
        () -> {
          try {
            query =
                requireNonNull(request.loader.load(keys), "the loader gave no future")
                    .toCompletableFuture();
          } catch (Throwable error) {
            query = failedFuture(error);
            cancelled |= Thread.currentThread().isInterrupted();
          }
        });
    return query;
  }

  /** Starts it in a reader's context, which the application's code sets up and may fail to. */
  CompletableFuture<?> start(Executor readerContext) {
    try {
      readerContext.execute(this::start);
      return requireNonNull(query, "the context decorator did not run its task");
    } catch (RuntimeException error) {
      if (query == null) {
        abandon();
        throw error;
      }
      engine.report(error);
      return query;
    }
  }

  void cancel() {
    cancelled = true;
    query.cancel(true);
  }

  /** Ends a load that was never started. */
  void abandon() {
    context.end();
    if (leases == null) {
      engine.fallbacks.finish(claim, Map.of());
    } else {
      leases.release().whenComplete((released, error) -> ended.complete(null));
    }
  }

  /** Takes the loader's result, and fills the keys or gives their tokens up. */
  void finish() {
    context.end();
    try {
      takeRows(requireNonNull(query.join(), "the loader gave null, not a map"));
    } catch (Throwable thrown) {
      Throwable error = Failures.ofLoader(thrown);
      cancelled |= Failures.isCancellation(error);
      rows.clear();
      keys.forEach(key -> failures.put(key, error));
    }
    if (!failures.isEmpty() && !cancelled) {
      engine.count(Counter.LOAD_ERRORS);
    }
    if (leases != null) {
      leases.end(this::endToken).whenComplete((done, error) -> ended.complete(null));
      return;
    }
    Map<String, Reply> answers = new HashMap<>();
    if (!context.isStoreSkipped()) {
      rows.forEach((key, row) -> answers.put(key, row.reply()));
    }
    if (!cancelled && !context.isStoreSkipped()) {
      failures.keySet().forEach(key -> answers.put(key, Reply.failed(Fallbacks.RETRY_AFTER)));
    }
    engine.fallbacks.finish(claim, answers);
    ended.complete(null);
  }

  /** Tells of failures that no reader is left to see. */
  void reportFailures() {
    if (!cancelled) {
      failures.values().stream().distinct().forEach(engine::report);
    }
  }

  boolean hasTokens() {
    return leases != null;
  }

  /** Returns the reply with the value that this load refreshes, or null. */
  Reply oldValue(String key) {
    return hasTokens() && leases.grantOf(key).isRefresh() ? leases.grantOf(key).reply() : null;
  }

  boolean isCancelled() {
    return cancelled;
  }

  /** Whether the key is known to be stored, and to be fresh for more than a second. */
  boolean isLongLived(String key) {
    return longLived.contains(key);
  }

  private void takeRows(Map<String, ? extends T> values) {
    // Rows filed under the wrong names would all be cached as absent.
    values.keySet().forEach(context::checkKey);
    List<ByteBuffer> learned = context.tags();
    for (String key : keys) {
      Throwable failure = context.failureOf(key);
      if (failure != null) {
        failures.put(key, Failures.ofLoader(failure));
        continue;
      }
      try {
        byte[] bytes = request.encode(key, values.get(key));
        T copy = request.decode(key, bytes == null ? null : bytes.clone());
        Set<ByteBuffer> tags = new LinkedHashSet<>(Command.tags(request.options.tagsOf(key)));
        tags.addAll(learned);
        rows.put(key, new Row<>(copy, Reply.loaded(bytes, List.copyOf(tags))));
      } catch (CodecException error) {
        failures.put(key, error);
      }
    }
  }

  private CompletableFuture<?> endToken(Grant grant) {
    Row<T> row = rows.get(grant.key());
    if (context.vetoed && !context.isShortLived()) {
      longLived.add(grant.key());
    }
    if (context.isStoreSkipped() || (row == null && cancelled)) {
      return engine.release(grant);
    }
    if (row == null) {
      return engine.endToken(grant, leases.command("CG.FAIL", grant));
    }
    return engine
        .endToken(grant, fill(grant, row.reply()))
        .handle((reply, error) -> filled(grant, row.reply(), reply, error))
        .thenCompose(Function.identity());
  }

  private Command fill(Grant grant, Reply row) {
    boolean isNull = row.value() == null;
    Command fill =
        isNull
            ? leases.command("CG.FILLNULL", grant)
            : leases.command("CG.FILL", grant).add(row.value());
    Duration ttl = context.ttl == null ? request.options.ttl : context.ttl;
    if (context.isShortLived()) {
      fill.option("PX", ttl != null && ttl.compareTo(Reply.SHORT_LIFE) < 0 ? ttl : Reply.SHORT_LIFE)
          .option("JITTER", "0");
    } else if (!isNull || context.ttl != null) {
      fill.option("PX", ttl);
    }
    return fill.withTags(row.tags());
  }

  private CompletableFuture<?> filled(Grant grant, Reply row, Object reply, Throwable error) {
    engine.waits.offer(grant.key(), row, began);
    if (!Objects.equals(reply, 1L)) {
      engine.count(Counter.FILLS_REFUSED);
      if (error != null) {
        engine.reportLater(Failures.unwrap(error));
        return engine.release(new Grant(grant.key(), grant.reply()));
      }
    } else if (request.outer != null && !context.isShortLived()) {
      // Only the server knows whether the policy or a hold has left it less than a second.
      return engine
          .router
          .send(request.read(grant.key()))
          .thenApply(Reply::parse)
          .thenAccept(
              now -> {
                if (!now.isShortLived()) {
                  longLived.add(grant.key());
                }
              });
    }
    return completedFuture(null);
  }
}
