package io.cacheguard.internal.read;

import io.cacheguard.CodecException;
import io.cacheguard.Observer.Outcome;
import io.cacheguard.internal.protocol.Reply;
import io.cacheguard.internal.support.Failures;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/**
 * The rules of one read: look the keys up, ask for those that are missing, load those that fall to
 * this reader, and only then wait for the rest.
 *
 * <p>It has no I/O and no clock. Its driver calls {@link #next}, carries out the one action that
 * this chooses, reports what came of it, and calls {@link #next} again.
 */
final class Read<T> {
  /** What the rules can have done. */
  interface Actions {
    /** Sends {@code CG.READ} for each key. */
    void lookUp(List<String> keys);

    /** Waits until this nested read may use the place of the load around it. */
    void takeTurn();

    /** Sends {@code CG.GET} for each key, as one query and within a token unless that is null. */
    void ask(List<String> keys, byte[] within);

    /** Sends {@code CG.GET} and waits for its answer. */
    void await(String key);

    void release(List<Grant> grants);

    /** Deletes a value that does not decode, and then releases the reply's token if it has one. */
    void delete(Grant reply, CodecException why);

    void load(List<Grant> grants);

    void refreshInBackground(List<Grant> grants);

    /** Loads with no token, or takes what another reader has so loaded. */
    void fallBack(List<String> keys);

    void pause(Duration time, boolean forOtherReaders);

    void end();
  }

  /**
   * What is fixed for a read.
   *
   * @param fallsBack whether it loads with no token while Redis is down
   * @param awaitsRefresh whether it runs a refresh itself
   */
  record Mode(
      boolean skipsLookUp,
      boolean isNested,
      boolean isCluster,
      boolean fallsBack,
      boolean awaitsRefresh) {}

  private record Deletion(Grant reply, CodecException why) {}

  /** A poll loop starts within a few ms, so the first pauses are shorter than the server asks. */
  private static final Duration FIRST_PAUSE = Duration.ofMillis(2);

  private final Answers<T> answers;
  private final Mode mode;
  private final BadValues badValues = new BadValues();

  /** The values that came with {@code ask}, which serve if {@code CG.GET} cannot. */
  private final Map<String, Reply> lastResorts = new HashMap<>(0);

  private final List<String> toLookUp = new ArrayList<>();
  private final List<String> toAsk = new ArrayList<>();
  private final List<String> busy = new ArrayList<>();
  private final List<String> unguarded = new ArrayList<>();
  private final List<Deletion> toDelete = new ArrayList<>();
  private final List<Grant> toRelease = new ArrayList<>();
  private final List<Grant> held = new ArrayList<>();

  private boolean hasLookedUp;
  private boolean hasTurn;

  /** Whether a key has been asked for since the read last began with all that it lacks. */
  private boolean hasAsked;

  /** The token that the last keys were asked for within, or null. */
  private Grant askedWithin;

  /** Whether the last question was one that waits. */
  private boolean waited;

  private Duration pause;
  private Duration longestPause = FIRST_PAUSE;

  Read(Answers<T> answers, Mode mode) {
    this.answers = answers;
    this.mode = mode;
    hasLookedUp = !mode.skipsLookUp();
    (hasLookedUp ? toLookUp : toAsk).addAll(answers.missing());
  }

  void next(Actions actions) {
    if (!toLookUp.isEmpty()) {
      actions.lookUp(drain(toLookUp));
    } else if (!toRelease.isEmpty()) {
      actions.release(drain(toRelease));
    } else if (!toDelete.isEmpty()) {
      Deletion deletion = toDelete.remove(0);
      actions.delete(deletion.reply(), deletion.why());
    } else if (!toAsk.isEmpty()) {
      ask(actions);
    } else if (!held.isEmpty()) {
      load(actions);
    } else if (answers.isComplete() || answers.error() != null) {
      actions.end();
    } else if (!unguarded.isEmpty()) {
      actions.fallBack(drain(unguarded));
    } else if (pause != null) {
      Duration time = pause;
      pause = null;
      actions.pause(time, !busy.isEmpty());
    } else if (!busy.isEmpty()) {
      waited = true;
      actions.await(busy.remove(0));
    } else {
      askAgain();
      ask(actions);
    }
  }

  /** Takes the reply to {@code CG.READ}. */
  void lookedUp(String key, Reply reply) {
    try {
      if (reply.status() != Reply.Status.ASK) {
        answers.take(key, reply);
        return;
      }
      if (reply.value() != null) {
        lastResorts.put(key, reply);
      }
    } catch (CodecException undecodable) {
      badValues.suspect(key);
    }
    toAsk.add(key);
  }

  void lookUpFailed(String key, Throwable error) {
    if (Failures.isDown(error) && mode.fallsBack()) {
      toAsk.add(key);
    } else {
      answers.fail(key, error);
    }
  }

  /** Takes the reply to {@code CG.GET}, whether or not it has a token. */
  void asked(Grant offer) {
    String key = offer.key();
    Reply reply = offer.reply();
    if (reply.status() == Reply.Status.BUSY) {
      busy.add(waited ? 0 : busy.size(), key);
      if (waited) {
        pause = Collections.min(List.of(reply.pause(), longestPause));
        longestPause = pause.multipliedBy(2).plusMillis(1);
      }
      return;
    }
    lastResorts.remove(key);
    if (waited) {
      // The others may have been filled meanwhile, or may fit in the place that this one has won.
      toAsk.addAll(drain(busy));
    }
    try {
      switch (reply.status()) {
        case LOAD -> held.add(offer);
        case REFRESH -> refresh(offer);
        default -> answers.take(key, reply);
      }
    } catch (CodecException error) {
      undecodable(offer, error);
    }
  }

  void askFailed(String key, Throwable error) {
    if (!hasLookedUp) {
      // The key may have a value that can still be read.
      hasLookedUp = true;
      toLookUp.add(key);
    } else if (!(Failures.isDown(error) && mode.fallsBack()) && !Failures.refusesWrites(error)) {
      answers.fail(key, error);
    } else if (!takeLastResort(key)) {
      unguarded.add(key);
    }
  }

  /** Whether the key is to be asked for with {@code REFRESH}, since its value did not decode. */
  boolean isSuspect(String key) {
    return badValues.isSuspect(key);
  }

  /** Gives up the tokens that no load has taken, when the read ends early. */
  List<Grant> giveUp() {
    drain(toDelete).stream()
        .map(Deletion::reply)
        .filter(each -> each.reply().hasToken())
        .forEach(toRelease::add);
    toRelease.addAll(drain(held));
    return drain(toRelease);
  }

  private void askAgain() {
    hasAsked = false;
    toAsk.addAll(answers.missing());
  }

  private void ask(Actions actions) {
    // The turn comes before any token, or two siblings could each hold what the other needs.
    if (mode.isNested() && !hasTurn) {
      hasTurn = true;
      actions.takeTurn();
      return;
    }
    waited =
        toAsk.size() == 1
            && held.isEmpty()
            && answers.lacksOnly(toAsk.get(0))
            && answers.error() == null;
    if (waited) {
      actions.await(toAsk.remove(0));
      return;
    }
    // On a cluster the rest can share the first key's place only by its token.
    boolean oneFirst = mode.isCluster() && !hasAsked && held.isEmpty();
    hasAsked = true;
    askedWithin = Grant.anchor(held);
    actions.ask(
        oneFirst ? List.of(toAsk.remove(0)) : drain(toAsk),
        askedWithin == null ? null : askedWithin.token());
  }

  private void load(Actions actions) {
    if (mode.isCluster() && keepOnePlace()) {
      next(actions);
    } else if (mode.awaitsRefresh() || Grant.refreshes(held) < held.size()) {
      actions.load(drain(held));
    } else {
      actions.refreshInBackground(drain(held));
    }
  }

  /**
   * Keys that were asked for outside any place have each taken one on their own node, or found
   * none. Then one place is kept, and the others are asked for again within it.
   */
  private boolean keepOnePlace() {
    Grant anchor = Grant.anchor(held);
    if (anchor == askedWithin || !anchor.reply().placed()) {
      return false;
    }
    held.stream().filter(each -> each != anchor && each.reply().placed()).forEach(toRelease::add);
    held.removeAll(toRelease);
    toRelease.stream().map(Grant::key).filter(answers::lacks).forEach(toAsk::add);
    toAsk.addAll(drain(busy));
    askedWithin = anchor;
    return !toAsk.isEmpty() || !toRelease.isEmpty();
  }

  private void refresh(Grant grant) {
    if (isSuspect(grant.key())) {
      // The token was only asked for to delete bad bytes. If these decode, another reader has.
      answers.take(grant.key(), grant.reply(), Outcome.HIT);
      toRelease.add(grant);
      return;
    }
    if (!mode.awaitsRefresh()) {
      answers.take(grant.key(), grant.reply());
    }
    held.add(grant);
  }

  private void undecodable(Grant offer, CodecException error) {
    switch (badValues.judge(offer.key(), offer.reply().hasToken())) {
      case PAUSE -> pause = BadValues.PAUSE;
      case DELETE -> toDelete.add(new Deletion(offer, error));
      case GIVE_UP -> {
        answers.fail(offer.key(), error);
        if (offer.reply().hasToken()) {
          toRelease.add(offer);
        }
      }
    }
  }

  private boolean takeLastResort(String key) {
    Reply lastResort = lastResorts.remove(key);
    try {
      if (lastResort != null) {
        answers.take(key, lastResort);
      }
    } catch (CodecException undecodable) {
      toDelete.add(new Deletion(new Grant(key, lastResort, null), undecodable));
    }
    return !answers.lacks(key);
  }

  private static <E> List<E> drain(List<E> list) {
    List<E> all = List.copyOf(list);
    list.clear();
    return all;
  }
}
