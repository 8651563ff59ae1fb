package io.cacheguard.internal.read;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheguard.CodecException;
import io.cacheguard.Observer.Outcome;
import io.cacheguard.Stats.Counter;
import io.cacheguard.internal.Engine;
import io.cacheguard.internal.outage.Fallbacks;
import io.cacheguard.internal.protocol.Reply;
import io.cacheguard.internal.protocol.View;
import io.cacheguard.internal.support.Failures;
import io.cacheguard.internal.support.Loop;
import io.cacheguard.internal.values.Encoded;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import java.util.stream.Stream;

/** One call of a loader, from its start to the end of its tokens. */
final class Load<T> {
  /** A key's value for its own reader, and as the reply that other readers get. */
  private record Row<T>(T value, Reply reply) {}

  /** Completes once the tokens have ended, or Redis has had its time to end them. */
  final CompletableFuture<Void> ended = new CompletableFuture<>();

  private final Request<T> request;
  private final Engine engine;
  private final List<String> keys;
  private final Map<String, Grant> grants = new HashMap<>();

  /** Null unless it is a fallback load. */
  private final Fallbacks.Claim claim;

  private final LoadScope scope;
  private final long began = System.nanoTime();
  private final Map<String, Row<T>> rows = new LinkedHashMap<>();
  private final Map<String, Throwable> failures = new LinkedHashMap<>();

  /** The keys whose values the codec could not take, which is no failure of the database. */
  private final Set<String> unencodable = new HashSet<>();

  /** The keys of a nested load that were stored for more than a second. */
  private final Set<String> longLived = ConcurrentHashMap.newKeySet();

  private CompletableFuture<? extends Map<String, ? extends T>> query;

  /** Completes after the query, when the observer has heard of its end. */
  private CompletableFuture<?> observed;

  private volatile boolean cancelled;
  private boolean offersRows;

  private Load(Request<T> request, List<String> keys, List<Grant> tokens, Fallbacks.Claim claim) {
    this.request = request;
    this.claim = claim;
    engine = request.engine;
    tokens.forEach(grant -> grants.put(grant.key(), grant));
    this.keys =
        keys.size() > tokens.size() && !tokens.isEmpty()
            ? keys.stream().filter(grants::containsKey).toList()
            : keys;
    scope =
        new LoadScope(request, this.keys, Grant.anchor(tokens), claim != null && claim.holdsSlot);
  }

  static <T> Load<T> withTokens(Request<T> request, List<Grant> grants) {
    if (grants.stream().anyMatch(Grant::isRefresh)) {
      request.engine.counters.count(Counter.REFRESHES);
    }
    return new Load<>(request, request.keys, grants, null);
  }

  static <T> Load<T> fallback(Request<T> request, Fallbacks.Claim claim) {
    return new Load<>(request, claim.keys, List.of(), claim);
  }

  /** A load that no other reader knows of. It may offer its rows to the cache when it has ended. */
  static <T> Load<T> alone(Request<T> request, List<String> keys, boolean offersRows) {
    var load = new Load<>(request, keys, List.of(), null);
    load.offersRows = offersRows;
    return load;
  }

  /** Calls the loader in this thread. When the result has completed, call {@link #finish}. */
  CompletableFuture<?> start() {
    LoadScope.run(
        scope, () -> observed = engine.counters.observeLoad(keys, () -> query = callLoader()));
    return observed;
  }

  /** Starts it in a reader's context, which the application's code sets up and may fail to. */
  CompletableFuture<?> start(Executor readerContext) {
    try {
      readerContext.execute(this::start);
      return requireNonNull(observed, "the context decorator did not run its task");
    } catch (RuntimeException error) {
      if (query == null) {
        abandon();
        throw error;
      }
      engine.background.report(error);
      return observed;
    }
  }

  void cancel() {
    cancelled = true;
    query.cancel(true);
  }

  /** Ends a load that was never started. */
  void abandon() {
    scope.ended = true;
    if (claim != null) {
      engine.fallbacks.finish(claim, Fallbacks.Result.NONE);
    }
    endAfter(grants.values().stream().map(engine.tokens::release).toList());
  }

  /** Takes the loader's result, and fills the keys or gives their tokens up. */
  void finish() {
    scope.ended = true;
    try {
      takeRows(requireNonNull(query.join(), "the loader gave null, not a map"));
    } catch (Throwable thrown) {
      Throwable error = Failures.ofLoader(thrown);
      cancelled |= Failures.isCancellation(error);
      rows.clear();
      keys.forEach(key -> failures.put(key, error));
    }
    if (!failures.isEmpty() && !cancelled) {
      engine.counters.count(Counter.LOAD_ERRORS);
    }
    if (scope.declined && request.outer != null) {
      // The outer loader may make a value of this one's exception.
      request.outer.inherit(scope.tags(), true);
    }
    boolean isKept = request.keeper != null && !rows.isEmpty() && !isPassed(keys.get(0));
    if (claim != null) {
      engine.fallbacks.finish(
          claim, isKept ? new Fallbacks.Result(Map.of(), keys, scope.view) : fallbackResult());
    }
    List<CompletableFuture<?>> ends = new ArrayList<>();
    for (String key : keys) {
      if (isKept) {
        request.keeper.keep(fill(key), grants.get(key));
      } else if (!grants.isEmpty()) {
        ends.add(endToken(grants.get(key)));
      } else if (offersRows && rows.containsKey(key) && !isPassed(key)) {
        ends.add(engine.background.track(engine.lateFills.offer(request, fill(key))));
      }
    }
    endAfter(ends);
  }

  /** A key whose refresh failed keeps its old value, unless it was passed. */
  void giveRowsTo(Answers<T> answers) {
    Outcome outcome = claim == null ? Outcome.LOAD : Outcome.FALLBACK;
    rows.forEach(
        (key, row) -> {
          if (answers.lacks(key)) {
            answers.take(key, row.value(), outcome, row.reply().tags(), !isLongLived(key));
          }
        });
    Set<Throwable> unraised = new LinkedHashSet<>();
    failures.forEach(
        (key, failure) -> {
          if (takeOldValue(key, answers)) {
            unraised.add(failure);
          } else {
            answers.fail(key, failure);
          }
        });
    unraised.remove(answers.error());
    unraised.forEach(engine.background::report);
  }

  /** Tells of failures that no reader is left to see. */
  void reportFailures() {
    if (!cancelled) {
      failures.values().stream().distinct().forEach(engine.background::report);
    }
  }

  private CompletableFuture<? extends Map<String, ? extends T>> callLoader() {
    try {
      return requireNonNull(request.loader.load(keys), "the loader gave no future")
          .toCompletableFuture();
    } catch (Throwable error) {
      cancelled |= Thread.currentThread().isInterrupted();
      return failedFuture(error);
    }
  }

  private boolean takeOldValue(String key, Answers<T> answers) {
    Grant grant = grants.get(key);
    if (grant == null || !grant.isRefresh() || cancelled || isPassed(key)) {
      return false;
    }
    try {
      if (answers.lacks(key)) {
        answers.take(key, grant.reply());
      }
      return true;
    } catch (CodecException undecodable) {
      return false;
    }
  }

  /** Whether the key's value or error is for this load's own reader only. */
  private boolean isPassed(String key) {
    return scope.isStoreSkipped() || unencodable.contains(key);
  }

  /** Whether what is built from the key's value may be fresh for more than a second. */
  private boolean isLongLived(String key) {
    boolean neverStored =
        scope.vetoed || request.keeper != null || (grants.isEmpty() && claim == null);
    return longLived.contains(key) || (neverStored && !scope.declined && !scope.shortLived);
  }

  /** Returns what would store a key's row. */
  private Fill fill(String key) {
    Reply row = rows.get(key).reply();
    Duration ttl = scope.ttl != null || row.value() == null ? scope.ttl : request.terms.ttl();
    // Only its age fences a row that may be stored with a later token.
    boolean hasOwnToken = !grants.isEmpty() && request.keeper == null;
    View view = hasOwnToken ? scope.view : scope.view.older(new View(began));
    return new Fill(key, row.value(), ttl, scope.shortLived, view, scope.fence, row.tags());
  }

  private void takeRows(Map<String, ? extends T> values) {
    // Rows filed under the wrong names would all be cached as absent.
    values.keySet().forEach(scope::checkKey);
    for (String key : keys) {
      Throwable failure = scope.failures.get(key);
      if (failure != null) {
        failures.put(key, Failures.ofLoader(failure));
        continue;
      }
      try {
        T value = values.get(key);
        Encoded<T> row =
            scope.isStoreSkipped()
                ? new Encoded<>(null, value)
                : Encoded.of(request.codec, key, value);
        rows.put(key, new Row<>(row.copy(), Reply.loaded(row.bytes(), 0, tagsOf(key))));
      } catch (CodecException error) {
        unencodable.add(key);
        failures.put(key, error);
      }
    }
  }

  private List<ByteBuffer> tagsOf(String key) {
    List<ByteBuffer> given = request.terms.tagsOf(key);
    return given.isEmpty()
        ? scope.tags()
        : Stream.concat(given.stream(), scope.tags().stream()).distinct().toList();
  }

  private Fallbacks.Result fallbackResult() {
    Map<String, Reply> answers = new HashMap<>();
    rows.forEach((key, row) -> answers.put(key, row.reply()));
    if (!cancelled) {
      failures.keySet().forEach(key -> answers.put(key, Fallbacks.FAILED));
    }
    List<String> passed = keys.stream().filter(this::isPassed).toList();
    passed.forEach(answers::remove);
    return new Fallbacks.Result(answers, passed, scope.view);
  }

  private CompletableFuture<?> endToken(Grant grant) {
    String key = grant.key();
    Tokens tokens = engine.tokens;
    if (cancelled && !rows.containsKey(key)) {
      return tokens.release(grant);
    }
    if (isPassed(key)) {
      return tokens
          .end(grant, "CG.PASS")
          .exceptionallyCompose(why -> tokens.releaseAfter(why, grant));
    }
    if (!rows.containsKey(key)) {
      return tokens.end(grant, "CG.FAIL");
    }
    CompletableFuture<Boolean> stored = tokens.fill(grant, fill(key), request.mayKeep(key));
    return request.outer == null || scope.shortLived
        ? stored
        : stored.thenCompose(isStored -> isStored ? checkLife(key) : completedFuture(null));
  }

  /** Only the server knows whether the policy or a hold has left a value less than a second. */
  private CompletableFuture<Void> checkLife(String key) {
    return engine
        .router
        .send(request.read(key), Tokens.END_WAIT)
        .thenAccept(
            now -> {
              if (!Reply.parse(now).isShortLived()) {
                longLived.add(key);
              }
            });
  }

  private void endAfter(List<? extends CompletableFuture<?>> replies) {
    Loop.all(replies).whenComplete((done, error) -> ended.complete(null));
  }
}
