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
  private final long tokensArrived;
  private final Set<String> longLived = ConcurrentHashMap.newKeySet();

  /** The keys whose values the codec could not take, which is no failure of the database. */
  private final Set<String> unencodable = ConcurrentHashMap.newKeySet();

  private CompletableFuture<? extends Map<String, ? extends T>> query;
  private volatile boolean cancelled;
  private boolean offersRows;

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
    tokensArrived = request.lastAnswered();
  }

  static <T> Load<T> withTokens(Request<T> request, Leases leases) {
    List<String> keys = request.keys.stream().filter(Set.copyOf(leases.keys())::contains).toList();
    var context = new LoadContext(request, keys, leases.anchor(), request.sharesSlot());
    if (leases.grants().stream().anyMatch(Grant::isRefresh)) {
      request.engine.count(Counter.REFRESHES);
    }
    leases.startRenewing();
    return new Load<>(request, keys, leases, null, context);
  }

  static <T> Load<T> fallback(Request<T> request, Fallbacks.Claim claim) {
    boolean hasSlot = claim.holdsSlot || request.sharesSlot();
    var context = new LoadContext(request, claim.keys, request.enclosingToken(), hasSlot);
    return new Load<>(request, claim.keys, null, claim, context);
  }

  /** A load that no other reader knows of. It may offer its rows to the cache when it has ended. */
  static <T> Load<T> alone(Request<T> request, List<String> keys, boolean offersRows) {
    var context = new LoadContext(request, keys, request.enclosingToken(), request.sharesSlot());
    var load = new Load<>(request, keys, null, null, context);
    load.offersRows = offersRows;
    return load;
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
    if (claim != null) {
      engine.fallbacks.finish(claim, Fallbacks.Result.NONE);
    } else if (leases != null) {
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
    if (context.declined && request.outer != null) {
      // The outer loader may make a value of this one's exception.
      request.outer.inherit(context.tags(), true);
    }
    if (request.keeper != null && !rows.isEmpty() && !isPassed(keys.get(0))) {
      handToKeeper();
      return;
    }
    if (leases != null) {
      leases.end(this::endToken).whenComplete((done, error) -> ended.complete(null));
      return;
    }
    if (claim != null) {
      engine.fallbacks.finish(claim, fallbackResult());
    }
    Loop.all(offersRows ? offerRows() : List.of())
        .whenComplete((done, error) -> ended.complete(null));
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

  boolean isFallback() {
    return claim != null;
  }

  /** Whether the key's value or error is for this load's own reader only. */
  boolean isPassed(String key) {
    return context.isStoreSkipped() || unencodable.contains(key);
  }

  boolean isCancelled() {
    return cancelled;
  }

  /** Whether what is built from the key's value may be fresh for more than a second. */
  boolean isLongLived(String key) {
    boolean neverStored =
        context.vetoed || request.keeper != null || (leases == null && claim == null);
    return longLived.contains(key) || (neverStored && !context.declined && !context.isShortLived());
  }

  /** Returns what would store a key's row. */
  private Fill fill(String key) {
    Reply row = rows.get(key).reply();
    Duration ttl = context.ttl != null || row.value() == null ? context.ttl : request.options.ttl;
    // Only its age fences a row that may be stored with a later token.
    boolean hasOwnToken = hasTokens() && request.keeper == null;
    View view = hasOwnToken ? context.view : context.view.older(new View(began));
    return new Fill(key, row.value(), ttl, context.isShortLived(), view, context.fence, row.tags());
  }

  private void handToKeeper() {
    if (claim != null) {
      engine.fallbacks.finish(claim, new Fallbacks.Result(Map.of(), keys, context.view));
    }
    request.keeper.keep(fill(keys.get(0)), leases, tokensArrived);
    ended.complete(null);
  }

  private void takeRows(Map<String, ? extends T> values) {
    // Rows filed under the wrong names would all be cached as absent.
    values.keySet().forEach(context::checkKey);
    for (String key : keys) {
      Throwable failure = context.failureOf(key);
      if (failure != null) {
        failures.put(key, Failures.ofLoader(failure));
        continue;
      }
      try {
        if (context.isStoreSkipped()) {
          rows.put(key, new Row<>(values.get(key), Reply.loaded(null, tagsOf(key))));
        } else {
          Encoded<T> row = Encoded.of(request.codec, key, values.get(key));
          rows.put(key, new Row<>(row.copy(), Reply.loaded(row.bytes(), tagsOf(key))));
        }
      } catch (CodecException error) {
        unencodable.add(key);
        failures.put(key, error);
      }
    }
  }

  private List<ByteBuffer> tagsOf(String key) {
    Set<ByteBuffer> tags = new LinkedHashSet<>(Command.tags(request.options.tagsOf(key)));
    tags.addAll(context.tags());
    return List.copyOf(tags);
  }

  private List<? extends CompletableFuture<?>> offerRows() {
    return rows.keySet().stream()
        .filter(key -> !isPassed(key))
        .map(key -> engine.track(LateFills.offer(engine, fill(key), request.get(key, null))))
        .toList();
  }

  private Fallbacks.Result fallbackResult() {
    Map<String, Reply> answers = new HashMap<>();
    rows.forEach((key, row) -> answers.put(key, row.reply()));
    if (!cancelled) {
      failures.keySet().forEach(key -> answers.put(key, Reply.failed(Fallbacks.RETRY_AFTER)));
    }
    List<String> passed = keys.stream().filter(this::isPassed).toList();
    passed.forEach(answers::remove);
    return new Fallbacks.Result(answers, passed, context.view);
  }

  private CompletableFuture<?> endToken(Grant grant) {
    Row<T> row = rows.get(grant.key());
    if (row == null && cancelled) {
      return engine.release(grant);
    }
    if (isPassed(grant.key())) {
      return engine
          .endToken(grant, leases.command("CG.PASS", grant))
          .exceptionallyCompose(error -> releaseAfter(error, grant));
    }
    if (row == null) {
      return engine.endToken(grant, leases.command("CG.FAIL", grant));
    }
    return engine
        .endToken(grant, fill(grant.key()).command(engine, grant, tokensArrived))
        .handle((reply, error) -> filled(grant, row.reply(), reply, error))
        .thenCompose(Function.identity());
  }

  private CompletableFuture<Object> releaseAfter(Throwable error, Grant grant) {
    engine.reportLater(Failures.unwrap(error));
    return engine.release(new Grant(grant.key(), grant.reply()));
  }

  private CompletableFuture<?> filled(Grant grant, Reply row, Object reply, Throwable error) {
    engine.waits.offer(grant.key(), row, context.view.beganBy(began));
    if (!Objects.equals(reply, 1L)) {
      engine.count(Counter.FILLS_REFUSED);
      if (error != null) {
        return releaseAfter(error, grant);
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
