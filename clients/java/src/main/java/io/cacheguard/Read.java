package io.cacheguard;

import io.cacheguard.Stats.Counter;
import java.time.Duration;
import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.Executor;
import java.util.function.Consumer;
import java.util.function.Supplier;

/**
 * The loop of one read: look the keys up, ask for those that are missing, load those that fall to
 * this reader, and wait for the rest. Its steps run in its mailbox.
 */
final class Read<T> {
  /** The most that a loaded value waits for its fill. */
  private static final Duration FILL_WAIT = Duration.ofSeconds(1);

  /** The pause after a wait that gave no answer. */
  private static final Duration RETRY_PAUSE = Duration.ofMillis(50);

  private final Request<T> request;
  private final Engine engine;
  final Mailbox mailbox;
  private final Answers<T> answers;
  private final BadValues badValues = new BadValues();
  final CompletableFuture<Map<String, T>> result = new CompletableFuture<>();

  /** The values that came with {@code ask}, which serve if {@code CG.GET} cannot. */
  private final Map<String, Reply> lastResorts = new HashMap<>(0);

  /**
   * Runs a task in the caller's context. It is null for a blocking read, which is in that context.
   */
  private final Executor callerContext;

  private CompletableFuture<?> waiting;

  /** Completes when the reader must wait for others no longer. Null until it first waits. */
  private CompletableFuture<?> waitLimit;

  private Permits turns;
  private CompletableFuture<Void> turn;
  private Load<T> loading;

  /** Ends the wait for a fill early. It is null when there is no such wait. */
  private Runnable stopAwaitingFill;

  private volatile boolean cancelled;

  Read(Request<T> request, boolean blocking) {
    this.request = request;
    engine = request.engine;
    mailbox = new Mailbox(engine.workers);
    answers = new Answers<>(request);
    callerContext = blocking ? null : engine.captureContext();
  }

  /** Starts it in the caller's thread, with the look-up of its one key if that is already sent. */
  void begin(LookUp sent) {
    step(() -> start(sent));
  }

  /** Says, from any thread, that the caller has gone, so that no load starts for it. */
  void markCancelled() {
    cancelled = true;
  }

  /** How long a blocking caller waits for the next step. A wait for a fill has its own limit. */
  Duration patience() {
    return stopAwaitingFill == null ? request.timeLeft() : FILL_WAIT;
  }

  /**
   * Completes a future so that its stages can go on with the loader that made this read, or after a
   * failure can run the query themselves.
   */
  void inCallerContext(Runnable completion) {
    try {
      if (request.outer != null || result.isCompletedExceptionally()) {
        callerContext.execute(() -> LoadContext.run(request.outer, completion));
      }
    } finally {
      // It does nothing if the future is complete by now.
      LoadContext.run(request.outer, completion);
    }
  }

  /** Ends the read from any thread. */
  void abort(RuntimeException reason) {
    mailbox.execute(() -> stop(reason));
  }

  private void start(LookUp sent) {
    engine.register(this);
    for (String key : request.keys) {
      if (request.outer != null && request.outer.isLoading(engine, key)) {
        throw new RecursiveLoadException(key);
      }
    }
    Map<String, CompletableFuture<Reply>> replies = new LinkedHashMap<>();
    for (String key : request.keys) {
      // A read of one key has tried the local level before it came here.
      if (!request.isPage || !answers.takeLocal(key)) {
        replies.put(key, (sent == null ? new LookUp(request, key, false) : sent).reply());
      }
    }
    if (replies.isEmpty()) {
      next();
      return;
    }
    after(
        Loop.all(replies.values()),
        () -> {
          replies.forEach(this::lookedUp);
          next();
        });
  }

  private void lookedUp(String key, CompletableFuture<Reply> future) {
    try {
      Reply reply = future.join();
      if (reply.status() != Reply.Status.ASK) {
        answers.take(key, reply);
      } else if (reply.value() != null) {
        lastResorts.put(key, reply);
      }
    } catch (CodecException undecodable) {
      badValues.suspect(key);
    } catch (CompletionException error) {
      if (!Failures.isDown(error) || !engine.breakers.isEnabled()) {
        answers.fail(key, error);
      }
    }
  }

  /** Ends the read if it can, and otherwise starts a round. */
  private void next() {
    if (answers.isComplete()) {
      end(answers.error());
    } else if (!isOver() && hasTurn()) {
      ask(newRound());
    }
  }

  private Round<T> newRound() {
    return new Round<>(request, answers, badValues, lastResorts);
  }

  /** The turn comes before any token, or two siblings could each hold what the other needs. */
  private boolean hasTurn() {
    LoadContext enclosing = request.enclosing();
    if (turn != null || enclosing == null || !enclosing.takesTurns()) {
      return true;
    }
    turns = enclosing.turn;
    turn = turns.acquire();
    after(turn, this::next);
    return false;
  }

  private void ask(Round<T> round) {
    if (isOver(round)) {
      return;
    }
    Map<String, CompletableFuture<Reply>> replies = round.askNext();
    if (replies.isEmpty()) {
      act(round);
      return;
    }
    // If a node is frozen, the tokens that the others gave must still go back when the read ends.
    CompletableFuture<?> answered = Loop.all(replies.values());
    after(
        CompletableFuture.anyOf(answered, result),
        () -> {
          if (result.isDone()) {
            replies.forEach(engine::releaseLate);
            round.leases.release();
            return;
          }
          round.take(replies);
          ask(round);
        });
  }

  private void act(Round<T> round) {
    if (round.mustLoad()) {
      load(Load.withTokens(request, round.leases));
      return;
    }
    if (!round.leases.isEmpty()) {
      engine.refreshes.start(
          request, round.leases, callerContext == null ? engine.captureContext() : callerContext);
    }
    if (answers.isComplete() || answers.error() != null) {
      end(answers.error());
    } else if (!round.unguarded.isEmpty()) {
      fallBack(round.unguarded);
    } else if (round.pause != null) {
      after(round.deletions(), () -> pause(round.pause));
    } else {
      await(round.busy.get(0), round.busyPause);
    }
  }

  private void await(String key, Duration busyPause) {
    if (request.keeper != null) {
      request.keeper.giveWay();
    }
    awaitOthers(
        () -> engine.waits.join(request, key),
        outcome -> {
          if (outcome == Waits.Outcome.ASK_NOW) {
            next();
          } else if (outcome.reply() == null) {
            pause(request.outer == null ? RETRY_PAUSE : busyPause);
          } else if (!result.isDone() || outcome.reply().hasToken()) {
            request.noteAnswer();
            Round<T> round = newRound();
            round.take(new Grant(key, outcome.reply(), outcome.onTokenEnd()), true);
            ask(round);
          }
        });
  }

  private void fallBack(List<String> keys) {
    awaitOthers(
        () -> engine.fallbacks.join(request, keys),
        outcome -> {
          Fallbacks.Claim claim = outcome.claim();
          if (claim == null) {
            outcome.answers().forEach(answers::takeFallback);
            next();
          } else if (isOver()) {
            engine.fallbacks.finish(claim, Fallbacks.Result.NONE);
          } else {
            load(Load.fallback(request, claim));
          }
        });
  }

  /** Waits behind other readers, and at the reader's own limit loads without them. */
  private <O> void awaitOthers(Supplier<CompletableFuture<O>> join, Consumer<O> then) {
    request.hasWaited = true;
    if (waitLimit == null && request.options.waitLimit != null) {
      waitLimit = request.options.waitLimit.get();
      after(waitLimit, this::stopWaiting);
    }
    CompletableFuture<O> wait =
        waitLimit != null && waitLimit.isDone() ? new CompletableFuture<>() : join.get();
    waiting = wait;
    after(
        wait,
        () -> {
          if (!wait.isCancelled()) {
            then.accept(wait.join());
          } else if (!isOver()) {
            load(Load.alone(request, answers.missing(), true));
          }
        });
    if (waitLimit != null && waitLimit.isDone()) {
      stopWaiting();
    }
  }

  private void stopWaiting() {
    if (waiting != null) {
      waiting.cancel(false);
    }
  }

  private void load(Load<T> load) {
    CompletableFuture<?> query = load.start(callerContext == null ? Runnable::run : callerContext);
    loading = load;
    if (query.isDone()) {
      loaded(load);
    } else {
      after(query, () -> loaded(load));
    }
  }

  private void loaded(Load<T> load) {
    if (cancelled) {
      load.cancel();
    }
    load.finish();
    loading = null;
    if (result.isDone()) {
      load.reportFailures();
      leaveTurn();
      return;
    }
    Runnable proceed =
        () -> {
          stopAwaitingFill = null;
          answers.take(load);
          if (answers.error() != null) {
            end(answers.error());
          } else {
            next();
          }
        };
    stopAwaitingFill = proceed;
    Duration wait = Collections.min(List.of(FILL_WAIT, request.timeLeft().dividedBy(2)));
    after(
        engine.loop.settled(load.ended, wait),
        () -> {
          if (stopAwaitingFill == proceed) {
            proceed.run();
          }
        });
  }

  private void pause(Duration time) {
    engine.loop.after(time, () -> mailbox.execute(() -> step(this::next)));
  }

  /** Ends a read whose time is up. No load may start for it, so its tokens go back. */
  private boolean isOver(Round<T> round) {
    boolean over = (!answers.isComplete() || result.isDone()) && isOver();
    if (over) {
      round.leases.release();
    }
    return over;
  }

  private boolean isOver() {
    if (cancelled) {
      end(new CancellationException());
    } else if (request.timeLeft().isZero()) {
      end(new DeadlineException());
    }
    return result.isDone();
  }

  /** Ends the read early, but with its value if only the fill is outstanding. */
  void stop(RuntimeException reason) {
    if (reason instanceof DeadlineException && loading != null) {
      // The timeout does not bound the reader's own loader.
      return;
    }
    if (stopAwaitingFill != null) {
      step(stopAwaitingFill);
    }
    if (cancelled && loading != null) {
      loading.cancel();
    }
    end(reason);
  }

  private void end(Throwable error) {
    if (result.isDone()) {
      return;
    }
    engine.unregister(this);
    stopWaiting();
    if (waitLimit != null) {
      waitLimit.cancel(false);
    }
    if (loading == null) {
      leaveTurn();
    } else {
      engine.trackUnlimited(loading.ended);
    }
    if (error instanceof DeadlineException && error != answers.error()) {
      engine.count(Counter.DEADLINES);
    }
    if (error == null) {
      result.complete(answers.inOrder());
    } else {
      result.completeExceptionally(error);
    }
  }

  private void leaveTurn() {
    if (turn != null) {
      turns.abandon(turn);
    }
  }

  private void after(CompletableFuture<?> event, Runnable step) {
    event.whenComplete((value, error) -> mailbox.execute(() -> step(step)));
  }

  private void step(Runnable step) {
    try {
      step.run();
    } catch (Throwable error) {
      end(error);
    }
  }
}
