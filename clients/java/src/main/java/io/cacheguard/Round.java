package io.cacheguard;

import static java.util.concurrent.CompletableFuture.completedFuture;

import io.cacheguard.Stats.Counter;
import java.time.Duration;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;

/**
 * One {@code CG.GET} for each key that a read still lacks, and what the replies leave to do.
 *
 * <p>A page must take one place. So keys are asked for one by one until one wins a token, the
 * anchor, and the rest at once within it. Keys of another kind may be under another ceiling, so
 * each kind gets an anchor, within the one before.
 */
final class Round<T> {
  private static final int MAX_ANCHORS = 4;

  /** After this many busy keys in a row the read waits, and does not try each of the others. */
  private static final int MAX_BUSY = 128;

  final Leases leases;
  final List<String> busy = new ArrayList<>();

  /** The keys to load with no token. */
  final List<String> unguarded = new ArrayList<>();

  /** Set if some key must be asked for again after this pause. */
  Duration pause;

  Duration busyPause = Duration.ZERO;

  private final Request<T> request;
  private final Answers<T> answers;
  private final BadValues badValues;
  private final Map<String, Reply> lastResorts;
  private final Set<String> toAsk;
  private final List<CompletableFuture<?>> deletions = new ArrayList<>();

  Round(
      Request<T> request, Answers<T> answers, BadValues badValues, Map<String, Reply> lastResorts) {
    this.request = request;
    this.answers = answers;
    this.badValues = badValues;
    this.lastResorts = lastResorts;
    leases = new Leases(request.engine);
    toAsk = new LinkedHashSet<>(answers.missing());
  }

  /** Sends the next commands. Returns none once every key has been asked for. */
  Map<String, CompletableFuture<Reply>> askNext() {
    if (toAsk.isEmpty()) {
      return Map.of();
    }
    Set<String> anchored =
        leases.anchors().stream().map(grant -> kind(grant.key())).collect(Collectors.toSet());
    Optional<String> next = toAsk.stream().filter(key -> !anchored.contains(kind(key))).findFirst();
    List<String> keys;
    if (next.isPresent() && anchored.size() < MAX_ANCHORS && busy.size() < MAX_BUSY) {
      keys = List.of(next.get());
    } else {
      keys = anchored.isEmpty() ? List.of() : List.copyOf(toAsk);
    }
    Map<String, CompletableFuture<Reply>> replies = new LinkedHashMap<>();
    for (String key : keys) {
      toAsk.remove(key);
      replies.put(
          key,
          request.ask(
              key, request.get(key, leases.anchor()).flag("REFRESH", badValues.isSuspect(key))));
    }
    return replies;
  }

  /** Takes the replies to {@link #askNext}, which have all completed. */
  void take(Map<String, CompletableFuture<Reply>> replies) {
    replies.forEach(
        (key, reply) -> {
          Throwable error = reply.handle((value, failure) -> failure).join();
          if (error == null) {
            take(new Grant(key, reply.join()), replies.size() == 1);
          } else {
            failed(key, error);
          }
        });
  }

  /** Takes one reply, whether or not it has a token. */
  void take(Grant offer, boolean canAnchor) {
    String key = offer.key();
    Reply reply = offer.reply();
    toAsk.remove(key);
    lastResorts.remove(key);
    try {
      switch (reply.status()) {
        case BUSY -> {
          busy.add(key);
          busyPause = reply.pause();
        }
        case LOAD -> leases.add(offer, canAnchor);
        case REFRESH -> refresh(offer, canAnchor);
        default -> answers.take(key, reply);
      }
    } catch (CodecException error) {
      undecodable(offer, error);
    }
  }

  /** Completes when the undecodable values that this round deletes are gone. */
  CompletableFuture<Void> deletions() {
    return Loop.all(deletions);
  }

  /**
   * Whether the reader needs the loader's result. A nested refresh must end before its outer load.
   */
  boolean mustLoad() {
    return !leases.isEmpty()
        && leases.grants().stream().anyMatch(grant -> !grant.isRefresh() || awaitsRefresh());
  }

  private boolean awaitsRefresh() {
    return !request.engine.settings.backgroundRefresh()
        || request.outer != null
        || request.keeper != null
        || request.options.refreshInForeground;
  }

  private void refresh(Grant grant, boolean canAnchor) {
    if (badValues.isSuspect(grant.key())) {
      // The token was only asked for to delete bad bytes. If these decode, another reader has.
      request.decode(grant.key(), grant.reply().copy().value());
      request.engine.release(grant);
      answers.take(grant.key(), grant.reply(), Counter.HITS);

      return;
    }
    if (!awaitsRefresh()) {
      answers.take(grant.key(), grant.reply());
    }
    leases.add(grant, canAnchor);
  }

  private void undecodable(Grant offer, CodecException error) {
    Engine engine = request.engine;
    boolean hasToken = offer.reply().hasToken();
    CompletableFuture<?> deleted = completedFuture(null);
    switch (badValues.judge(offer.key(), hasToken)) {
      case GIVE_UP -> answers.fail(offer.key(), error);
      case PAUSE -> pause = BadValues.PAUSE;
      case DELETE -> {
        engine.count(Counter.DECODE_ERRORS);
        engine.report(error);
        deleted = engine.router.send(new Command("CG.DEL", engine.key(offer.key())));
        pause = pause == null ? Duration.ZERO : pause;
      }
    }
    deletions.add(
        deleted
            .handle((done, failure) -> hasToken ? engine.release(offer) : completedFuture(null))
            .thenCompose(released -> released));
  }

  private void failed(String key, Throwable error) {
    boolean fallsBack = Failures.isDown(error) && request.engine.breakers.isEnabled();
    if (!fallsBack && !Failures.refusesWrites(error)) {
      answers.fail(key, error);
      return;
    }
    Reply lastResort = lastResorts.remove(key);
    try {
      if (lastResort != null) {
        answers.take(key, lastResort);
        return;
      }
    } catch (CodecException undecodable) {
      request.engine.count(Counter.DECODE_ERRORS);
      request.engine.report(undecodable);
    }
    unguarded.add(key);
  }

  private static String kind(String key) {
    return key.substring(0, key.indexOf(':') + 1);
  }
}
