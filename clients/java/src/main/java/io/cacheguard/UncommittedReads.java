package io.cacheguard;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeoutException;

/**
 * The reads of one transaction that may have written to the database. It belongs to one thread.
 *
 * <p>They get hits as usual, except for what the transaction has hidden because it will invalidate
 * it. On a miss the loader runs at once, outside the ceiling, and no other reader gets its result.
 * That is kept here until {@link #storeAsync}, so each key is loaded once. Give each read the
 * transaction's {@linkplain ReadOptions.Builder#age age}. After a rollback, call {@link
 * #forgetLoads}.
 */
public final class UncommittedReads {
  /** Past this, further rows are neither kept nor stored. */
  private static final long MAX_KEPT_BYTES = 32 << 20;

  /** About what keeping a row costs beside its key and its value. */
  private static final int ROW_BYTES = 300;

  /**
   * A loaded row.
   *
   * @param lapsed a token from before the load, or null
   * @param get asks for a token after the commit, if there is none
   * @param step when its load began
   */
  private record Kept(Fill fill, Lapsed lapsed, Command get, long step) {}

  /** It keeps no reader waiting, but any change voids it: also a plain DEL, which no age shows. */
  private record Lapsed(Grant grant, long arrived) {}

  private final CacheGuard guard;
  private final Engine engine;
  private final Map<String, Kept> kept = new LinkedHashMap<>();
  private long keptBytes;

  /** The step at which each was last hidden. A row that was loaded before that is out of date. */
  private final Map<String, Long> hiddenKeys = new HashMap<>();

  private final Map<String, Long> hiddenPrefixes = new HashMap<>();
  private final Map<ByteBuffer, Long> hiddenTags = new HashMap<>();
  private long step;

  UncommittedReads(CacheGuard guard, Engine engine) {
    this.guard = guard;
    this.engine = engine;
  }

  /** Makes the value that this key has now a miss for these reads. */
  public void hideKey(String key) {
    hiddenKeys.put(key, ++step);
  }

  /** The same for every key that starts with the prefix. */
  public void hidePrefix(String prefix) {
    hiddenPrefixes.put(prefix, ++step);
  }

  /** The same for every value that has one of these tags. */
  public void hideTags(Collection<String> tags) {
    Command.tags(tags.stream()).forEach(tag -> hiddenTags.put(tag, ++step));
  }

  /** Forgets all that was loaded. Call it after a rollback, to a savepoint too. */
  public void forgetLoads() {
    kept.values().forEach(row -> release(row.lapsed()));
    kept.clear();
    keptBytes = 0;
  }

  /** Whether the key is hidden, or may be by one of its value's tags. */
  public boolean mayHide(String key) {
    return !hiddenTags.isEmpty() || isHiddenSince(0, key, List.of());
  }

  /** Looks a key up, among the rows that were loaded here and then in the cache. */
  public <T> Optional<Found<T>> getIfPresent(String key, Codec<T> codec, ReadOptions options) {
    Kept row = kept.get(key);
    if (row != null && isCurrent(row)) {
      Fill fill = row.fill();
      var answers = new Answers<>(guard.noLoad(key, codec, options));
      answers.take(key, Reply.kept(fill.value(), fill.shortLived(), fill.tags()).copy());
      return Optional.of(new Found<>(answers.inOrder().get(key), true));
    }
    if (!mayHide(key)) {
      return guard.getIfPresent(key, codec, options);
    }
    if (isHiddenSince(0, key, List.of())) {
      return Optional.empty();
    }
    return OptionalReads.blocking(
        guard.noLoad(key, codec, options).withTags(), reply -> isHiddenSince(0, key, reply.tags()));
  }

  /** Returns the key's value. A value that is due for a refresh is loaded like a missing one. */
  public <T> T getOrLoad(
      String key, Codec<T> codec, ReadOptions options, Loader<? super String, ? extends T> loader) {
    Optional<Found<T>> found = getIfPresent(key, codec, options);
    if (found.isPresent() && found.get().fresh()) {
      return found.get().value();
    }
    Request<T> request = guard.one(key, codec, options, same -> completedFuture(loader.load(same)));
    long began = step;
    Lapsed lapsed = isHiddenSince(0, key, List.of()) ? null : takeLapsedToken(request, key);
    Load<T> load = Load.alone(request, request.keys, false);
    load.start();
    load.finish();
    var answers = new Answers<>(request);
    answers.take(load);
    if (answers.error() != null || load.isPassed(key)) {
      release(lapsed);
    } else {
      keep(new Kept(load.fill(key), lapsed, request.get(key, null), began));
    }
    if (answers.error() != null) {
      throw Failures.unchecked(answers.error());
    }
    return answers.inOrder().get(key);
  }

  /**
   * Stores what was loaded, where the key has not changed and has no value yet. Call it after the
   * commit and its invalidations. It never fails: errors go to the guard's {@code onError}.
   */
  public CompletableFuture<Void> storeAsync(Duration timeout) {
    Arguments.positive(timeout, "timeout");
    List<CompletableFuture<?>> fills = new ArrayList<>();
    for (Kept row : kept.values()) {
      Fill fill = row.fill();
      if (isHiddenSince(0, fill.key(), fill.tags())) {
        fills.add(release(row.lapsed()));
      } else if (row.lapsed() == null) {
        fills.add(LateFills.offer(engine, fill, row.get()));
      } else {
        fills.add(LateFills.send(engine, fill, row.lapsed().grant(), row.lapsed().arrived()));
      }
    }
    kept.clear();
    keptBytes = 0;
    return engine.trackUnlimited(
        engine
            .loop
            .limit(Loop.all(fills), timeout)
            .exceptionally(
                error -> {
                  engine.reportLater(Failures.unwrap(error));
                  return null;
                }));
  }

  /** Returns null if there is none, or if it would keep a place until the commit. */
  private Lapsed takeLapsedToken(Request<?> request, String key) {
    CompletableFuture<Reply> asked = request.ask(key, request.getLapsing(key));
    try {
      var grant = new Grant(key, asked.get(request.timeLeft().toNanos(), NANOSECONDS));
      if (grant.reply().hasToken() && !Grant.isUnderCeiling(grant.token())) {
        return new Lapsed(grant, System.nanoTime());
      }
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
    } catch (ExecutionException | TimeoutException unanswered) {
      Engine.LOG.log(System.Logger.Level.DEBUG, "loading without a token", unanswered);
    }
    engine.releaseLate(key, asked);
    return null;
  }

  private CompletableFuture<?> release(Lapsed lapsed) {
    return lapsed == null ? completedFuture(null) : engine.release(lapsed.grant());
  }

  private void keep(Kept row) {
    Kept replaced = kept.remove(row.fill().key());
    if (replaced != null) {
      release(replaced.lapsed());
      keptBytes -= bytesOf(replaced.fill());
    }
    if (keptBytes + bytesOf(row.fill()) <= MAX_KEPT_BYTES) {
      kept.put(row.fill().key(), row);
      keptBytes += bytesOf(row.fill());
    } else {
      release(row.lapsed());
    }
  }

  private static long bytesOf(Fill fill) {
    return ROW_BYTES + 2L * fill.key().length() + (fill.value() == null ? 0 : fill.value().length);
  }

  private boolean isCurrent(Kept row) {
    return !isHiddenSince(row.step(), row.fill().key(), row.fill().tags());
  }

  private boolean isHiddenSince(long since, String key, List<ByteBuffer> tags) {
    if (step == since) {
      return false;
    }
    return hiddenKeys.getOrDefault(key, 0L) > since
        || hiddenPrefixes.entrySet().stream()
            .anyMatch(prefix -> prefix.getValue() > since && key.startsWith(prefix.getKey()))
        || tags.stream().anyMatch(tag -> hiddenTags.getOrDefault(tag, 0L) > since);
  }
}
