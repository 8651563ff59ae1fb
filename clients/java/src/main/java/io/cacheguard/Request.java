package io.cacheguard;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.CompletableFuture.failedFuture;

import java.time.Duration;
import java.util.Collection;
import java.util.Collections;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.function.Predicate;

/** What one call of the guard asks for, and the commands and conversions that follow from it. */
final class Request<T> {
  /** Takes the row of a read of one key, in place of the cache and of other readers. */
  interface Keeper {
    /** The leases are null if the load had none. */
    void keep(Fill fill, Leases leases, long tokenArrived);

    /** Gives up the leases of earlier rows, which the reader that this one waits for may need. */
    void giveWay();

    /** Returns the token of an earlier row whose place this read can use, or null. */
    byte[] tokenWithPlace();
  }

  final Engine engine;
  final List<String> keys;
  final boolean isPage;
  final ReadOptions options;
  final Loader<List<String>, ? extends CompletionStage<? extends Map<String, ? extends T>>> loader;

  /** The load that this read is nested in, or null. */
  final LoadContext outer = LoadContext.current().orElse(null);

  final Codec<T> codec;
  private final long began = System.nanoTime();

  /** Whether replies must give tags, which the local level does not. */
  boolean wantsTags = outer != null;

  /** Null unless the read is in a transaction that may have written. */
  Keeper keeper;

  volatile boolean hasWaited;

  /** Every token that it has got so far had arrived by this time. */
  private long lastAnswered = began;

  Request(
      Engine engine,
      Collection<String> keys,
      boolean isPage,
      Codec<T> codec,
      ReadOptions options,
      Loader<List<String>, ? extends CompletionStage<? extends Map<String, ? extends T>>> loader) {
    this.engine = engine;
    this.keys = List.copyOf(isPage ? new LinkedHashSet<>(keys) : keys);
    this.isPage = isPage;
    this.codec = requireNonNull(codec, "codec");
    this.options = requireNonNull(options, "options");
    this.loader = loader;
  }

  Duration timeLeft() {
    Duration left = options.timeout.minusNanos(System.nanoTime() - began);
    return left.isNegative() ? Duration.ZERO : left;
  }

  /** Returns the older of the caller's view and that of the load around it. */
  View view() {
    View own = View.of(options.age, began);
    return outer == null ? own : own.older(outer.view);
  }

  boolean beganBefore(long nanoTime) {
    return nanoTime - began > 0;
  }

  /** Returns the nearest running load of this guard around the read, or null. */
  LoadContext enclosing() {
    return outer == null ? null : outer.nearest(engine);
  }

  byte[] enclosingToken() {
    LoadContext enclosing = enclosing();
    byte[] own = enclosing == null ? null : enclosing.token;
    byte[] kept = keeper == null ? null : keeper.tokenWithPlace();
    return kept != null && Grant.hasMoreCeilings(kept, own) ? kept : own;
  }

  boolean sharesSlot() {
    LoadContext enclosing = enclosing();
    return enclosing != null && enclosing.hasSlot;
  }

  Command read(String key) {
    return command("CG.READ", key);
  }

  /** Makes the look-up give the value's tags. Call it before that is sent. */
  Request<T> withTags() {
    wantsTags = true;
    return this;
  }

  /** Returns a {@code CG.GET} within the given token, or else within the enclosing load's. */
  Command get(String key, byte[] within) {
    return command("CG.GET", key)
        .add("BOUND")
        .option("WITHIN", within == null ? enclosingToken() : within);
  }

  /** Returns a {@code CG.GET} whose lease lapses at once, so that no other reader waits for it. */
  Command getLapsing(String key) {
    return command("CG.GET", key).option("LEASE", "1");
  }

  /** Sends a read to the primary, unless its breaker is open. A late token is handed back. */
  CompletableFuture<Reply> ask(String key, Command command) {
    if (engine.breakers.isOpen(command.key)) {
      return failedFuture(Engine.BREAKER_OPEN);
    }
    var raw = engine.router.send(command).whenComplete((reply, error) -> noteAnswer());
    return watch(key, command, raw, time -> false);
  }

  /** The sooner this is called, the less an {@code AGE} reaches back before its view began. */
  synchronized void noteAnswer() {
    lastAnswered = System.nanoTime();
  }

  synchronized long lastAnswered() {
    return lastAnswered;
  }

  /** Parses the primary's reply to a read that has been sent, while its breaker watches. */
  CompletableFuture<Reply> watch(
      String key, Command command, CompletableFuture<Object> raw, Predicate<Duration> hasReplied) {
    CompletableFuture<Reply> reply = raw.thenApply(Reply::parse);
    if (!engine.breakers.isEnabled()) {
      return reply;
    }
    Duration half = options.timeout.dividedBy(2).plusMillis(1);
    Duration patience = Collections.min(List.of(half, engine.settings.breakerTimeout()));
    return engine
        .breakers
        .watch(command.key, reply, patience, hasReplied)
        .whenComplete(
            (inTime, error) -> {
              if (error != null) {
                engine.releaseLate(key, reply);
              }
            });
  }

  T decode(String key, byte[] bytes) {
    return Encoded.decode(codec, key, bytes);
  }

  private Command command(String name, String key) {
    return new Command(name, engine.key(key))
        .option("CALLER", options.caller)
        .option("SIG", options.signatureOf(key))
        .flag("META", wantsTags);
  }
}
