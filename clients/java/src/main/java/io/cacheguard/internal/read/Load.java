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
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.stream.Stream;

/** One call of a loader, from its start to the end of its tokens. */
final class Load<T> {
  /** One of its keys. After the query it has either a failure, or a value and its reply. */
  private final class Row {
    final String key;

    /** Null if the load has no tokens. */
    final Grant grant;

    /** For its own reader. */
    T value;

    /** What other readers get. */
    Reply reply;

    Throwable failure;

    /** Whether the codec could not take the value, which is no failure of the database. */
    boolean isUnencodable;

    /** Whether a nested load has stored it for more than a second. */
    volatile boolean isStoredLong;

    Row(String key, Grant grant) {
      this.key = key;
      this.grant = grant;
    }

    /** Whether its value or error is for this load's own reader only. */
    boolean isPassed() {
      return scope.isStoreSkipped() || isUnencodable;
    }

    /** Whether what is built from its value may be fresh for more than a second. */
    boolean isLongLived() {
      boolean neverStored =
          scope.vetoed || request.keeper != null || (grant == null && claim == null);
      return isStoredLong || (neverStored && !scope.declined && !scope.shortLived);
    }

    /** Returns what would store it. */
    Fill fill() {
      Duration ttl = scope.ttl != null || reply.value() == null ? scope.ttl : request.terms.ttl();
      // Only its age fences a row that may be stored with a later token.
      boolean hasOwnToken = grant != null && request.keeper == null;
      View view = hasOwnToken ? scope.view : scope.view.older(new View(began));
      return new Fill(key, reply.value(), ttl, scope.shortLived, view, scope.fence, reply.tags());
    }
  }

  /** Completes once the tokens have ended, or Redis has had its time to end them. */
  final CompletableFuture<Void> ended = new CompletableFuture<>();

  private final Request<T> request;
  private final Engine engine;
  private final List<String> keys;
  private final List<Row> rows = new ArrayList<>(1);

  /** Null unless it is a fallback load. */
  private final Fallbacks.Claim claim;

  private final LoadScope scope;
  private final long began = System.nanoTime();
  private CompletableFuture<? extends Map<String, ? extends T>> query;

  /** Completes after the query, when the observer has heard of its end. */
  private CompletableFuture<?> observed;

  private volatile boolean cancelled;
  private boolean offersRows;

  private Load(Request<T> request, List<String> keys, List<Grant> tokens, Fallbacks.Claim claim) {
    this.request = request;
    this.claim = claim;
    engine = request.engine;
    Map<String, Grant> grants = new HashMap<>();
    tokens.forEach(grant -> grants.put(grant.key(), grant));
    this.keys =
        keys.size() > tokens.size() && !tokens.isEmpty()
            ? keys.stream().filter(grants::containsKey).toList()
            : keys;
    this.keys.forEach(key -> rows.add(new Row(key, grants.get(key))));
    scope =
        new LoadScope(request, this.keys, Grant.anchor(tokens), claim != null && claim.holdsSlot);
  }

  static <T> Load<T> withTokens(Request<T> request, List<Grant> grants) {
    if (Grant.refreshes(grants) > 0) {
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
        abandonUnlessStarted();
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

  /** Ends a load whose loader has not been called. */
  void abandonUnlessStarted() {
    if (query == null) {
      cancelled = true;
      query = failedFuture(new CancellationException());
      finish();
    }
  }

  /** Takes the loader's result, and fills the keys or gives their tokens up. */
  void finish() {
    scope.ended = true;
    try {
      takeRows(requireNonNull(query.join(), "the loader gave null, not a map"));
    } catch (Throwable thrown) {
      Throwable error = Failures.ofLoader(thrown);
      cancelled |= Failures.isCancellation(error);
      rows.forEach(row -> row.failure = error);
    }
    if (!cancelled && rows.stream().anyMatch(row -> row.failure != null)) {
      engine.counters.count(Counter.LOAD_ERRORS);
    }
    if (scope.declined && request.outer != null) {
      // The outer loader may make a value of this one's exception.
      request.outer.inherit(scope.tags(), true);
    }
    Row first = rows.get(0);
    boolean isKept = request.keeper != null && first.failure == null && !first.isPassed();
    if (claim != null) {
      engine.fallbacks.finish(
          claim, isKept ? new Fallbacks.Result(Map.of(), keys, scope.view) : fallbackResult());
    }
    List<CompletableFuture<?>> ends = new ArrayList<>(rows.size());
    for (Row row : rows) {
      if (isKept) {
        request.keeper.keep(row.fill(), row.grant);
      } else if (row.grant != null) {
        ends.add(endToken(row));
      } else if (offersRows && row.failure == null && !row.isPassed()) {
        ends.add(engine.background.track(engine.lateFills.offer(request, row.fill())));
      }
    }
    Loop.all(ends).whenComplete((done, error) -> ended.complete(null));
  }

  /** A key whose refresh failed keeps its old value, unless it was passed. */
  void giveRowsTo(Answers<T> answers) {
    Outcome outcome = claim == null ? Outcome.LOAD : Outcome.FALLBACK;
    List<Throwable> unraised = new ArrayList<>();
    for (Row row : rows) {
      if (row.failure == null) {
        if (answers.lacks(row.key)) {
          answers.take(row.key, row.value, outcome, row.reply.tags(), !row.isLongLived());
        }
      } else if (!takeOldValue(row, answers)) {
        answers.fail(row.key, row.failure);
      } else if (!unraised.contains(row.failure)) {
        unraised.add(row.failure);
      }
    }
    unraised.remove(answers.error());
    unraised.forEach(engine.background::report);
  }

  /** Tells of failures that no reader is left to see. */
  void reportFailures() {
    if (!cancelled) {
      rows.stream()
          .map(row -> row.failure)
          .filter(Objects::nonNull)
          .distinct()
          .forEach(engine.background::report);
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

  private boolean takeOldValue(Row row, Answers<T> answers) {
    if (row.grant == null || !row.grant.isRefresh() || cancelled || row.isPassed()) {
      return false;
    }
    try {
      if (answers.lacks(row.key)) {
        answers.take(row.key, row.grant.reply());
      }
      return true;
    } catch (CodecException undecodable) {
      return false;
    }
  }

  private void takeRows(Map<String, ? extends T> values) {
    // Rows filed under the wrong names would all be cached as absent.
    values.keySet().forEach(scope::checkKey);
    for (Row row : rows) {
      Throwable failure = scope.failures.get(row.key);
      if (failure != null) {
        row.failure = Failures.ofLoader(failure);
        continue;
      }
      try {
        T value = values.get(row.key);
        Encoded<T> encoded =
            scope.isStoreSkipped()
                ? new Encoded<>(null, value)
                : Encoded.of(request.codec, row.key, value);
        row.value = encoded.copy();
        row.reply = Reply.loaded(encoded.bytes(), 0, tagsOf(row.key));
      } catch (CodecException error) {
        row.isUnencodable = true;
        row.failure = error;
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
    List<String> passed = new ArrayList<>();
    for (Row row : rows) {
      if (row.isPassed()) {
        passed.add(row.key);
      } else if (row.failure == null || !cancelled) {
        answers.put(row.key, row.failure == null ? row.reply : Fallbacks.FAILED);
      }
    }
    return new Fallbacks.Result(answers, passed, scope.view);
  }

  private CompletableFuture<?> endToken(Row row) {
    Tokens tokens = engine.tokens;
    if (cancelled && row.failure != null) {
      return tokens.release(row.grant);
    }
    if (row.isPassed()) {
      return tokens
          .end(row.grant, "CG.PASS")
          .exceptionallyCompose(why -> tokens.releaseAfter(why, row.grant));
    }
    if (row.failure != null) {
      return tokens.end(row.grant, "CG.FAIL");
    }
    CompletableFuture<Boolean> stored =
        tokens.fill(row.grant, row.fill(), request.mayKeep(row.key));
    return request.outer == null || scope.shortLived
        ? stored
        : stored.thenCompose(isStored -> isStored ? checkLife(row) : completedFuture(null));
  }

  /** Only the server knows whether the policy or a hold has left a value less than a second. */
  private CompletableFuture<Void> checkLife(Row row) {
    return engine
        .router
        .send(request.read(row.key), Tokens.END_WAIT)
        .thenAccept(now -> row.isStoredLong = !Reply.parse(now).isShortLived());
  }
}
