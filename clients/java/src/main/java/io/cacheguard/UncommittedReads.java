package io.cacheguard;

import static java.util.concurrent.CompletableFuture.completedFuture;

import io.cacheguard.internal.Engine;
import io.cacheguard.internal.protocol.Command;
import io.cacheguard.internal.protocol.Reply;
import io.cacheguard.internal.read.Fill;
import io.cacheguard.internal.read.Grant;
import io.cacheguard.internal.read.OptionalReads;
import io.cacheguard.internal.read.Reads;
import io.cacheguard.internal.read.Request;
import io.cacheguard.internal.support.Arguments;
import io.cacheguard.internal.support.Loop;
import io.cacheguard.internal.transaction.KeptRow;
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

/**
 * The reads of one transaction that may have written to the database. It belongs to one thread.
 *
 * <p>They are guarded as usual, but no other reader gets what they load before {@link #storeAsync}.
 * It is kept here, so each key is loaded once, and for a short time its lease is kept too. What the
 * transaction has hidden, because it will invalidate it, is a miss whose loader runs at once,
 * outside the ceiling. Give each read the transaction's {@linkplain ReadOptions.Builder#age age}.
 * After a rollback, call {@link #forgetLoads}.
 */
public final class UncommittedReads {
  /** Past this, further rows are neither kept nor stored. */
  private static final long MAX_KEPT_BYTES = 32 << 20;

  /** About what keeping a row costs beside its key and its value. */
  private static final int ROW_BYTES = 300;

  private final CacheGuard guard;
  private final Engine engine;
  private final Duration keepLeases;
  private final Map<String, KeptRow> kept = new LinkedHashMap<>();
  private long keptBytes;

  /** The rows that may still have their leases. */
  private final List<KeptRow> leased = new ArrayList<>();

  /** The last row that took a place. Later loads use that place while the row has it. */
  private volatile KeptRow anchor;

  /** The step at which each was last hidden. A row that was loaded before that is out of date. */
  private final Map<String, Long> hiddenKeys = new HashMap<>();

  private final Map<String, Long> hiddenPrefixes = new HashMap<>();
  private final Map<ByteBuffer, Long> hiddenTags = new HashMap<>();
  private long step;

  UncommittedReads(CacheGuard guard, Engine engine, Duration keepLeases) {
    this.keepLeases = keepLeases;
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
    Command.tags(List.copyOf(tags)).forEach(tag -> hiddenTags.put(tag, ++step));
  }

  /** Forgets all that was loaded. Call it after a rollback, to a savepoint too. */
  public void forgetLoads() {
    takeRows().forEach(KeptRow::discard);
  }

  /** Stops other readers from waiting for the commit. Call it when the transaction is suspended. */
  public void giveUpLeases() {
    leased.forEach(KeptRow::giveWay);
    leased.clear();
  }

  /** Whether the key is hidden, or may be by one of its value's tags. */
  public boolean mayHide(String key) {
    return !hiddenTags.isEmpty() || isHiddenSince(0, key, List.of());
  }

  /** Looks a key up, among the rows that were loaded here and then in the cache. */
  public <T> Optional<Found<T>> getIfPresent(String key, Codec<T> codec, ReadOptions options) {
    if (isKept(key)) {
      Fill fill = kept.get(key).fill;
      Reply row = Reply.loaded(fill.value(), fill.shortLived() ? 0 : -1, fill.tags());
      return OptionalReads.found(guard.noLoad(key, codec, options), row.copy());
    }
    if (!mayHide(key)) {
      return guard.getIfPresent(key, codec, options);
    }
    if (isHiddenSince(0, key, List.of())) {
      return Optional.empty();
    }
    Request<T> request = guard.noLoad(key, codec, options);
    request.wantsTags = true;
    return OptionalReads.blocking(request, reply -> isHiddenSince(0, key, reply.tags()));
  }

  /** Returns the key's value. */
  public <T> T getOrLoad(
      String key, Codec<T> codec, ReadOptions options, Loader<? super String, ? extends T> loader) {
    boolean isOwn = isKept(key) || mayHide(key);
    Found<T> found =
        isOwn
            ? getIfPresent(key, codec, options).orElse(null)
            : guard.findLocal(key, codec, options);
    if (found != null && found.fresh()) {
      return found.value();
    }
    Request<T> request = guard.one(key, codec, options, same -> completedFuture(loader.load(same)));
    request.keeper = new Keeper(request);
    // Another reader's load may give what this transaction has hidden.
    return isOwn ? Reads.loadAlone(request) : Reads.one(request);
  }

  /**
   * Stores what was loaded, where the key has not changed and has no value yet. Call it after the
   * commit and its invalidations. It never fails: errors go to the guard's {@code onError}.
   */
  public CompletableFuture<Void> storeAsync(Duration timeout) {
    Arguments.positive(timeout, "timeout");
    List<CompletableFuture<?>> fills = new ArrayList<>();
    for (KeptRow row : takeRows()) {
      fills.add(isHiddenSince(0, row.fill.key(), row.fill.tags()) ? row.discard() : row.store());
    }
    return engine.background.track(
        engine
            .loop
            .limit(Loop.all(fills), timeout)
            .exceptionally(
                error -> {
                  engine.background.reportLater(error);
                  return null;
                }));
  }

  private List<KeptRow> takeRows() {
    List<KeptRow> rows = List.copyOf(kept.values());
    kept.clear();
    leased.clear();
    keptBytes = 0;
    return rows;
  }

  /** Returns whether there is room for it. */
  private boolean add(KeptRow row) {
    KeptRow replaced = kept.remove(row.fill.key());
    if (replaced != null) {
      replaced.discard();
      keptBytes -= bytesOf(replaced.fill);
    }
    boolean fits = keptBytes + bytesOf(row.fill) <= MAX_KEPT_BYTES;
    if (fits) {
      kept.put(row.fill.key(), row);
      keptBytes += bytesOf(row.fill);
    }
    return fits;
  }

  private static long bytesOf(Fill fill) {
    return ROW_BYTES + 2L * fill.key().length() + (fill.value() == null ? 0 : fill.value().length);
  }

  private boolean isKept(String key) {
    KeptRow row = kept.get(key);
    return row != null && !isHiddenSince(row.step, key, row.fill.tags());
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

  private final class Keeper implements Request.Keeper {
    private final Request<?> request;
    private final long began = step;

    Keeper(Request<?> request) {
      this.request = request;
    }

    @Override
    public void keep(Fill fill, Grant grant) {
      var row = new KeptRow(request, fill, began);
      boolean isStorable = add(row) && !isHiddenSince(0, fill.key(), fill.tags());
      if (grant == null) {
        if (isStorable) {
          row.takeTokenWithoutLease();
        }
      } else if (isStorable) {
        if (grant.reply().placed()) {
          anchor = row;
        }
        row.keepLease(grant, keepLeases);
        leased.add(row);
      } else {
        engine.tokens.release(grant);
      }
    }

    @Override
    public void giveWay() {
      giveUpLeases();
    }

    @Override
    public byte[] tokenWithPlace() {
      KeptRow row = anchor;
      return row == null ? null : row.leaseToken();
    }
  }
}
