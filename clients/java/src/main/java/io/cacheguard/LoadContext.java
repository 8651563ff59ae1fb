package io.cacheguard;

import static java.util.Objects.requireNonNull;

import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Collection;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;

/**
 * A running call of a loader. Reads made in its context are <em>nested</em>: they use its place
 * under the server's ceiling, and what it loads inherits their tags.
 *
 * <p>The context is current in the thread that calls the loader, and in the stages that depend on a
 * nested read's future. Carry it to any other thread with {@link #wrap(Executor)}.
 */
public final class LoadContext {
  private static final ThreadLocal<LoadContext> CURRENT = new ThreadLocal<>();

  private final Engine engine;
  private final LoadContext outer;
  private final Set<String> keys;
  private final Set<ByteBuffer> tags = new LinkedHashSet<>();
  private final Map<String, Throwable> failures = new ConcurrentHashMap<>();
  private volatile boolean shortLived;
  private volatile boolean storeSkipped;
  private volatile boolean ended;

  /** Set by {@link #skipOwnStore}. */
  volatile boolean vetoed;

  /** Set by {@link #dontCache}. */
  volatile boolean declined;

  /** The view of the database that the loader has. */
  volatile View view;

  /** Set by {@link #setTtl}, or null. */
  volatile Duration ttl;

  /** Set by {@link #setFence}, or null. */
  volatile String fence;

  /** The token that nested reads send as {@code WITHIN}, or null. */
  final byte[] token;

  /** Whether this load, or one around it, holds a fallback slot. */
  final boolean hasSlot;

  /** Held by the one nested read that may use this load's place or slot. */
  final Permits turn = new Permits(1);

  LoadContext(Request<?> request, List<String> keys, byte[] token, boolean hasSlot) {
    engine = request.engine;
    outer = request.outer;
    view = request.view();
    this.keys = Set.copyOf(keys);
    this.token = token;
    this.hasSlot = hasSlot;
  }

  /** Returns the load that this thread works for, if there is one. */
  public static Optional<LoadContext> current() {
    return Optional.ofNullable(CURRENT.get()).filter(load -> !load.ended);
  }

  /** Adds tags to every value that this call of the loader returns. */
  public void addTags(String... tags) {
    addTags(List.of(tags));
  }

  /** Adds tags to every value that this call of the loader returns. */
  public void addTags(Collection<String> tags) {
    inherit(Command.tags(Arguments.tags(tags).stream()), false);
  }

  /** Fails one key of a page. The other keys are cached, and then the read throws this error. */
  public void fail(String key, Exception error) {
    checkKey(key);
    failures.put(key, requireNonNull(error, "error"));
  }

  /**
   * Gives what this loader returns or throws to its own reader only, as for a refusal or a "not
   * found". No backoff starts, and other readers load side by side. What the loads around this one
   * store is fresh for at most a second.
   */
  public void dontCache() {
    declined = true;
  }

  /** Like {@link #dontCache}, but the loads around this one store nothing either. */
  public void skipStore() {
    for (LoadContext load = this; load != null; load = load.outer) {
      load.storeSkipped = true;
    }
  }

  /** Like {@link #dontCache}, but the loads around this one are stored as usual. */
  public void skipOwnStore() {
    vetoed = true;
  }

  /** Sets how long this call's results are fresh. Unlike a read's option, it covers nulls too. */
  public void setTtl(Duration ttl) {
    this.ttl = Arguments.positive(ttl, "ttl");
  }

  /** Like {@link ReadOptions.Builder#age}, from now. The older of the two counts. */
  public void setAge(Duration age) {
    view = view.older(View.of(Arguments.notNegative(age, "age"), System.nanoTime()));
  }

  /**
   * Names a tag whose invalidation keeps this call's results out, as one of their own tags would.
   * They are not stored with it, so a later invalidation leaves them.
   */
  public void setFence(String tag) {
    fence = Arguments.name(tag, "a tag");
  }

  /** Returns an executor whose tasks run on the given one, in this context. */
  public Executor wrap(Executor executor) {
    requireNonNull(executor, "executor");
    return task -> executor.execute(() -> run(this, task));
  }

  /** Runs a task in a context, or in none if that is null. */
  static void run(LoadContext context, Runnable task) {
    LoadContext before = CURRENT.get();
    CURRENT.set(context);
    try {
      task.run();
    } finally {
      CURRENT.set(before);
    }
  }

  /** Returns the nearest running load of that guard, from this one outward, or null. */
  LoadContext nearest(Engine guard) {
    LoadContext load = this;
    while (load != null && (load.ended || load.engine != guard)) {
      load = load.outer;
    }
    return load;
  }

  boolean isLoading(Engine guard, String key) {
    return (!ended && engine == guard && keys.contains(key))
        || (outer != null && outer.isLoading(guard, key));
  }

  /** Whether loads inside this one are limited by a place or a slot that they would share. */
  boolean takesTurns() {
    return hasSlot || (token != null && Grant.isUnderCeiling(token));
  }

  void checkKey(String key) {
    if (!keys.contains(key)) {
      throw new IllegalArgumentException(
          "the loader gave " + Text.quote(String.valueOf(key)) + ", which is not one of its keys");
    }
  }

  synchronized void inherit(Collection<ByteBuffer> innerTags, boolean innerIsShortLived) {
    tags.addAll(innerTags);
    shortLived |= innerIsShortLived;
  }

  synchronized List<ByteBuffer> tags() {
    return List.copyOf(tags);
  }

  Throwable failureOf(String key) {
    return failures.get(key);
  }

  boolean isShortLived() {
    return shortLived;
  }

  boolean isStoreSkipped() {
    return storeSkipped || vetoed || declined;
  }

  void end() {
    ended = true;
  }
}
