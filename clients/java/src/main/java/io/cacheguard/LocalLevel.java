package io.cacheguard;

import static java.util.concurrent.CompletableFuture.completedFuture;

import io.cacheguard.Stats.Counter;
import io.cacheguard.spi.Address;
import io.cacheguard.spi.Backend;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;

/**
 * Serves reads from the process, and keeps a {@link Tracker} open to each primary. Without {@code
 * localBytes} it has no entries and no trackers, and its methods do nothing.
 */
final class LocalLevel {
  /**
   * The server keeps the name of every tracked key, even of one that it rejects. So for this long
   * after a rejection, a key is tracked only once the shared connection has found it.
   */
  private static final long WARY_NANOS = Duration.ofMinutes(1).toNanos();

  private final Engine engine;
  private final Backend backend;

  /** Null if the level is off. */
  private final LocalEntries entries;

  private final Map<Address, Tracker> trackers = new ConcurrentHashMap<>();
  private final AtomicBoolean refusalReported = new AtomicBoolean();
  private CompletableFuture<Void> sweep = completedFuture(null);
  private volatile boolean closed;
  private volatile long waryUntil;

  LocalLevel(Engine engine, Backend backend) {
    this.engine = engine;
    this.backend = backend;
    Settings settings = engine.settings;
    entries =
        settings.localBytes() == 0
            ? null
            : new LocalEntries(settings.keyPrefix(), settings.localBytes(), settings.localTtl());
  }

  /** Decodes and counts a local hit in this thread. Returns null if the server must be asked. */
  <T> Found<T> find(String key, Codec<T> codec, ReadOptions options) {
    if (entries == null) {
      return null;
    }
    LocalEntries.Entry entry = mayUse(key, options) ? entries.get(key) : null;
    if (entry == null) {
      return null;
    }
    T value;
    try {
      value = entry.value() == null ? null : codec.decode(entry.value().clone());
    } catch (Exception | LinkageError undecodable) {
      // The read meets the same bytes in Redis, and deals with them there.
      entries.drop(engine.key(key));
      return null;
    }
    engine.count(entry.value() == null ? Counter.NULLS : Counter.HITS);
    engine.count(Counter.LOCAL_HITS);
    return new Found<>(value, true);
  }

  /** Returns the tracker to send a read on, or null if its reply may not be kept. */
  Tracker trackerFor(Request<?> request, String key, byte[] name) {
    if (entries == null || request.wantsTags || request.options.identifiesReader(key)) {
      return null;
    }
    Tracker tracker = trackers.get(engine.topology.primary(name));
    return tracker != null && tracker.isUp(LocalEntries.now()) ? tracker : null;
  }

  /** Whether a key must be found on the shared connection before it is read on a tracker. */
  boolean isWary() {
    return LocalEntries.now() < waryUntil;
  }

  /** Takes the shared connection's reply, and reads a key that was found again, to keep it. */
  Object noteUntracked(Tracker tracker, String key, byte[] name, Object raw) {
    if (Reply.parse(noteRejection(raw)).isFresh()) {
      read(tracker, key, name);
    }
    return raw;
  }

  private Object noteRejection(Object raw) {
    if (raw instanceof List<?> && Reply.parse(raw).status() == Reply.Status.REJECT) {
      waryUntil = LocalEntries.now() + WARY_NANOS;
    }
    return raw;
  }

  /** Sends {@code CG.READ}, and keeps its reply before anyone sees it. */
  CompletableFuture<Object> read(Tracker tracker, String key, byte[] name) {
    LocalEntries.Pending pending = entries.begin(key, name, tracker);
    CompletableFuture<Object> reply =
        tracker.send(new Command("CG.READ", name).add("META")).thenApply(this::noteRejection);
    if (pending == null) {
      return reply;
    }
    return reply.whenComplete(
        (raw, error) -> {
          Reply parsed = null;
          try {
            if (error == null && engine.topology.primary(name).equals(tracker.address)) {
              parsed = Reply.parse(raw);
            }
          } finally {
            entries.finish(pending, parsed);
          }
        });
  }

  /** Drops a key by its name in Redis, and what its reads in flight would keep. */
  void drop(byte[] name) {
    if (entries != null) {
      entries.drop(name);
    }
  }

  /** Drops what a write changes: its key, or with none the values that have its tags. */
  void dropWritten(Command write) {
    if (write.key != null) {
      drop(write.key);
    } else if (entries != null) {
      entries.dropTags(write.tags);
    }
  }

  /** Drops all that was read from a server, which sends no invalidation when it loses a slot. */
  void dropServer(Address server) {
    Tracker tracker = trackers.get(server);
    if (tracker != null) {
      tracker.flushed();
    }
  }

  void clear() {
    trackers.values().forEach(Tracker::flushed);
  }

  long bytes() {
    return entries == null ? 0 : entries.bytes();
  }

  /**
   * Sends the heartbeats and opens the trackers that are missing. It runs in the loop's thread, and
   * its result completes when those are up or have failed.
   */
  CompletableFuture<Void> tick() {
    if (entries == null) {
      return completedFuture(null);
    }
    long now = LocalEntries.now();
    Set<Address> primaries = engine.topology.primaries();
    for (Tracker tracker : trackers.values()) {
      tracker.tick(now);
      if (!primaries.contains(tracker.address) || tracker.canBeReplaced(now)) {
        tracker.lost();
        trackers.remove(tracker.address);
      }
    }
    List<CompletableFuture<Void>> opening = new ArrayList<>();
    for (Address primary : primaries) {
      if (!trackers.containsKey(primary)) {
        opening.add(open(primary));
      }
    }
    entries.tick(now);
    if (sweep.isDone()) {
      // A sweep of a large level would hold up the loop's timers. A pool that has just been
      // shut down fails this future, where runAsync would throw.
      sweep = completedFuture(null).thenRunAsync(entries::sweep, engine.ownWorkers);
    }
    return Loop.all(opening);
  }

  void close() {
    closed = true;
    trackers.values().forEach(Tracker::lost);
    if (entries != null) {
      entries.sweep();
    }
  }

  private CompletableFuture<Void> open(Address primary) {
    var tracker = new Tracker(primary, entries);
    trackers.put(primary, tracker);
    return closed
        ? completedFuture(null)
        : tracker.open(listener -> backend.connectTracked(primary, listener), this::refused);
  }

  private void refused(Throwable error) {
    if (!refusalReported.getAndSet(true)) {
      engine.reportLater(
          new CacheGuardException(
              "CLIENT TRACKING was refused, so reads go without the local level: "
                  + error.getMessage(),
              error));
    }
  }

  /** A value that another process has just invalidated must not be built into a new fill. */
  private static boolean mayUse(String key, ReadOptions options) {
    return !options.identifiesReader(key) && LoadContext.current().isEmpty();
  }
}
