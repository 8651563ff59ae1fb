package io.cacheguard;

import static java.util.Objects.requireNonNull;

import io.cacheguard.internal.protocol.Command;
import io.cacheguard.internal.protocol.View;
import io.cacheguard.internal.read.LoadScope;
import io.cacheguard.internal.support.Arguments;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.Executor;

/**
 * A running call of a loader. Reads made in its context are <em>nested</em>: they use its place
 * under the server's ceiling, and what it loads inherits their tags.
 *
 * <p>The context is current in the thread that calls the loader, and in the stages that depend on a
 * nested read's future. Carry it to any other thread with {@link #wrap(Executor)}.
 */
public final class LoadContext {
  private final LoadScope load;

  private LoadContext(LoadScope load) {
    this.load = load;
  }

  /** Returns the load that this thread works for, if there is one. */
  public static Optional<LoadContext> current() {
    return Optional.ofNullable(LoadScope.current()).map(LoadContext::new);
  }

  /** Adds tags to every value that this call of the loader returns. */
  public void addTags(String... tags) {
    addTags(List.of(tags));
  }

  /** Adds tags to every value that this call of the loader returns. */
  public void addTags(Collection<String> tags) {
    load.inherit(Command.tags(Arguments.tags(tags)), false);
  }

  /** Fails one key of a page. The other keys are cached, and then the read throws this error. */
  public void fail(String key, Exception error) {
    load.fail(key, error);
  }

  /**
   * Gives what this loader returns or throws to its own reader only, as for a refusal or a "not
   * found". No backoff starts, and other readers load side by side. What the loads around this one
   * store is fresh for at most a second.
   */
  public void dontCache() {
    load.declined = true;
  }

  /** Like {@link #dontCache}, but the loads around this one store nothing either. */
  public void skipStore() {
    load.skipStore();
  }

  /** Like {@link #dontCache}, but the loads around this one are stored as usual. */
  public void skipOwnStore() {
    load.vetoed = true;
  }

  /** Sets how long this call's results are fresh. Unlike a read's option, it covers nulls too. */
  public void setTtl(Duration ttl) {
    load.ttl = Arguments.positive(ttl, "ttl");
  }

  /** Like {@link ReadOptions.Builder#age}, from now. The older of the two counts. */
  public void setAge(Duration age) {
    load.view = load.view.older(View.of(Arguments.notNegative(age, "age"), System.nanoTime()));
  }

  /**
   * Names a tag whose invalidation keeps this call's results out, as one of their own tags would.
   * They are not stored with it, so a later invalidation leaves them.
   */
  public void setFence(String tag) {
    load.fence = Arguments.name(tag, "a tag");
  }

  /** Returns an executor whose tasks run on the given one, in this context. */
  public Executor wrap(Executor executor) {
    requireNonNull(executor, "executor");
    return task -> executor.execute(() -> LoadScope.run(load, task));
  }
}
