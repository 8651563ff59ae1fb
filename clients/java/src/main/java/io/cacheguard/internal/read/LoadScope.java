package io.cacheguard.internal.read;

import static java.util.Objects.requireNonNull;

import io.cacheguard.LoadContext;
import io.cacheguard.internal.Engine;
import io.cacheguard.internal.protocol.View;
import io.cacheguard.internal.support.Permits;
import io.cacheguard.internal.support.Text;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Collection;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/** What a running loader has been given and has said. {@link LoadContext} shows it to users. */
public final class LoadScope {
  private static final ThreadLocal<LoadScope> CURRENT = new ThreadLocal<>();

  /** The view of the database that the loader has. */
  public volatile View view;

  /** Null unless the loader has set it. */
  public volatile Duration ttl;

  /** Null unless the loader has set it. */
  public volatile String fence;

  /** Set by {@link LoadContext#skipOwnStore}. */
  public volatile boolean vetoed;

  /** Set by {@link LoadContext#dontCache}. */
  public volatile boolean declined;

  /** The token that nested reads send as {@code WITHIN}, or null. */
  final byte[] token;

  /** Whether this load, or one around it, has a place under a ceiling. */
  final boolean hasPlace;

  /** Whether this load, or one around it, holds a fallback slot. */
  final boolean hasSlot;

  /** Held by the one nested read that may use the place or the slot. Null if there is neither. */
  final Permits turns;

  final Map<String, Throwable> failures = new ConcurrentHashMap<>(0);
  volatile boolean shortLived;
  volatile boolean ended;

  private final Engine engine;
  private final LoadScope outer;
  private final Set<String> keys;
  private final Set<ByteBuffer> tags = new LinkedHashSet<>(0);
  private volatile boolean storeSkipped;

  /** The anchor is null for a load with no token. */
  LoadScope(Request<?> request, List<String> keys, Grant anchor, boolean holdsSlot) {
    engine = request.engine;
    outer = request.outer;
    view = request.view();
    this.keys = Set.copyOf(keys);
    token = anchor == null ? request.enclosingToken() : anchor.token();
    hasPlace = (anchor != null && anchor.reply().placed()) || request.sharesPlace();
    hasSlot = holdsSlot || request.sharesSlot();
    turns = hasPlace || hasSlot ? new Permits(1) : null;
  }

  /** Returns the load that this thread works for, or null. */
  public static LoadScope current() {
    LoadScope load = CURRENT.get();
    return load == null || load.ended ? null : load;
  }

  /** Runs a task in a load, or in none if that is null. */
  public static void run(LoadScope load, Runnable task) {
    LoadScope before = CURRENT.get();
    CURRENT.set(load);
    try {
      task.run();
    } finally {
      CURRENT.set(before);
    }
  }

  public void fail(String key, Exception error) {
    checkKey(key);
    failures.put(key, requireNonNull(error, "error"));
  }

  public void skipStore() {
    for (LoadScope load = this; load != null; load = load.outer) {
      load.storeSkipped = true;
    }
  }

  public synchronized void inherit(Collection<ByteBuffer> innerTags, boolean innerIsShortLived) {
    tags.addAll(innerTags);
    shortLived |= innerIsShortLived;
  }

  synchronized List<ByteBuffer> tags() {
    return List.copyOf(tags);
  }

  /** Returns the nearest running load of that guard, from this one outward, or null. */
  LoadScope nearest(Engine guard) {
    LoadScope load = this;
    while (load != null && (load.ended || load.engine != guard)) {
      load = load.outer;
    }
    return load;
  }

  boolean isLoading(Engine guard, String key) {
    return (!ended && engine == guard && keys.contains(key))
        || (outer != null && outer.isLoading(guard, key));
  }

  void checkKey(String key) {
    if (!keys.contains(key)) {
      throw new IllegalArgumentException(
          "the loader gave " + Text.quote(String.valueOf(key)) + ", which is not one of its keys");
    }
  }

  boolean isStoreSkipped() {
    return storeSkipped || vetoed || declined;
  }
}
