package io.cacheguard.internal.read;

import static java.util.concurrent.CompletableFuture.completedFuture;

import io.cacheguard.CodecException;
import io.cacheguard.DeadlineException;
import io.cacheguard.Found;
import io.cacheguard.Observer.Outcome;
import io.cacheguard.RecursiveLoadException;
import io.cacheguard.Stats.Counter;
import io.cacheguard.internal.Engine;
import io.cacheguard.internal.inbox.Ticket;
import io.cacheguard.internal.outage.Fallbacks;
import io.cacheguard.internal.protocol.Command;
import io.cacheguard.internal.protocol.Reply;
import io.cacheguard.internal.read.Request.Question;
import io.cacheguard.internal.support.Failures;
import io.cacheguard.internal.support.Loop;
import io.cacheguard.internal.support.Mailbox;
import io.cacheguard.internal.support.Permits;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.Executor;
import java.util.function.Consumer;
import java.util.function.Supplier;

/** Drives the rules of one {@link Read}, and keeps its deadline. Its steps run in its mailbox. */
final class Reader<T> implements Read.Actions {
  /** The most that a loaded value waits for its fill. */
  private static final Duration FILL_WAIT = Duration.ofSeconds(1);

  final Mailbox mailbox;
  final CompletableFuture<Map<String, T>> result = new CompletableFuture<>();

  private final Request<T> request;
  private final Engine engine;
  private final Answers<T> answers;
  private final Runnable onClose = () -> abort(Failures.closed());

  /** Runs a task in the caller's context. It is null for a blocking read, which is in that. */
  private final Executor callerContext;

  private Read<T> read;

  /** The look-up of its one key, if that was sent before the reader began. */
  private LookUp sentLookUp;

  /** The commands that must not be sent once the read has ended. */
  private final List<CompletableFuture<?>> sent = new ArrayList<>();

  /** The requests that the server may have queued or granted, and that no load has taken. */
  private final Map<String, Ticket> open = new HashMap<>();

  /** What it waits for behind other readers. Cancelling it makes the reader load without them. */
  private CompletableFuture<?> waiting;

  /** Completes when the reader must wait for others no longer. Null until it first waits. */
  private CompletableFuture<?> waitLimit;

  private Runnable leaveTurn = () -> {};
  private Load<T> loading;

  /** Ends the wait for a fill early. It is null when there is no such wait. */
  private Runnable stopAwaitingFill;

  private boolean hasReply;
  private volatile boolean cancelled;

  Reader(Request<T> request, Executor callerContext) {
    this.request = request;
    this.callerContext = callerContext;
    engine = request.engine;
    mailbox = new Mailbox(engine.background::execute);
    answers = request.newAnswers();
  }

  /** Starts it in this thread, with the look-up of its one key unless that is null. */
  void begin(LookUp lookUp) {
    sentLookUp = lookUp == null || lookUp.isSpoiled ? null : lookUp;
    step(this::start);
  }

  /** Says, from any thread, that the caller has gone, so that no load starts for it. */
  void markCancelled() {
    cancelled = true;
  }

  /** How long a blocking caller waits for the next step. A wait for a fill has its own limit. */
  Duration patience() {
    return stopAwaitingFill == null ? request.timeLeft() : fillWait();
  }

  /** Ends the read from any thread. */
  void abort(RuntimeException reason) {
    mailbox.execute(() -> stop(reason));
  }

  /** Ends the wait that {@link #patience} has limited. */
  void runOutOfPatience() {
    step(stopAwaitingFill == null ? () -> stop(new DeadlineException()) : stopAwaitingFill);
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

  @Override
  public void lookUp(List<String> keys) {
    List<CompletableFuture<Reply>> replies = new ArrayList<>(keys.size());
    for (String key : keys) {
      LookUp lookUp = sentLookUp == null ? new LookUp(request, key, false) : sentLookUp;
      sent.add(lookUp.reply);
      replies.add(lookUp.watched());
    }
    sentLookUp = null;
    proceedAfter(
        Loop.all(replies),
        () -> {
          for (int i = 0; i < keys.size(); i++) {
            try {
              read.lookedUp(keys.get(i), noted(replies.get(i).join()));
            } catch (CompletionException error) {
              read.lookUpFailed(keys.get(i), error);
            }
          }
        });
  }

  @Override
  public void takeTurn() {
    Permits turns = request.enclosing() == null ? null : request.enclosing().turns;
    if (turns == null) {
      next();
      return;
    }
    CompletableFuture<Integer> turn = turns.acquire();
    leaveTurn = () -> turns.release(turn);
    proceedAfter(turn, () -> {});
  }

  @Override
  public void ask(List<String> keys, byte[] within) {
    long first = engine.inboxes.reserve(keys.size());
    List<Question> questions = new ArrayList<>();
    for (String key : keys) {
      questions.add(send(key, first + questions.size(), within, get -> get.add("LOAD").add(first)));
    }
    proceedAfter(
        Loop.all(questions.stream().map(Question::reply).toList()),
        () -> questions.forEach(question -> take(question, question.reply(), false)));
  }

  @Override
  public void await(String key) {
    Ticket earlier = open.get(key);
    long number = earlier == null ? engine.inboxes.reserve(1) : earlier.number;
    Question question =
        send(key, number, null, get -> get.option("WAIT", request.timeLeft().plusMillis(1)));
    Ticket ticket = question.ticket();
    after(
        question.reply(),
        () -> {
          if (result.isDone()) {
            return;
          }
          Reply reply = Loop.valueOf(question.reply());
          Reply.Status status = reply == null ? null : noted(reply).status();
          if (earlier == null && (status == Reply.Status.QUEUED || status == Reply.Status.BUSY)) {
            engine.counters.count(Counter.WAITS);
          }
          if (status != Reply.Status.QUEUED) {
            take(question, question.reply(), true);
            next();
            return;
          }
          engine.inboxes.queued(ticket, reply);
          awaitOthers(
              () -> ticket.answer,
              answer -> {
                if (!result.isDone()) {
                  take(question, ticket.answer, true);
                  next();
                }
              });
        });
  }

  @Override
  public void release(List<Grant> grants) {
    proceedAfter(Loop.all(grants.stream().map(engine.tokens::release).toList()), () -> {});
  }

  @Override
  public void delete(Grant offer, CodecException why) {
    engine.counters.count(Counter.DECODE_ERRORS);
    engine.background.report(why);
    byte[] name = engine.key(offer.key());
    CompletableFuture<?> deleted =
        engine
            .router
            .send(new Command("CG.DEL", name), Tokens.END_WAIT)
            .handle((reply, error) -> offer.reply().hasToken())
            .thenCompose(has -> has ? engine.tokens.release(offer) : completedFuture(null));
    proceedAfter(deleted, () -> engine.local.drop(name));
  }

  @Override
  public void load(List<Grant> grants) {
    run(Load.withTokens(request, grants));
  }

  @Override
  public void refreshInBackground(List<Grant> grants) {
    engine.refreshes.start(
        request,
        grants,
        callerContext == null ? engine.background.captureContext() : callerContext);
    next();
  }

  @Override
  public void fallBack(List<String> keys) {
    boolean needsSlot = engine.breakers.enabled && !request.sharesSlot();
    awaitOthers(
        () -> engine.fallbacks.join(keys, request.began, needsSlot),
        turn -> {
          if (turn.claim() == null) {
            turn.answers().forEach(this::takeFallback);
            next();
          } else if (isOver()) {
            engine.fallbacks.finish(turn.claim(), Fallbacks.Result.NONE);
          } else {
            run(Load.fallback(request, turn.claim()));
          }
        });
  }

  @Override
  public void pause(Duration time, boolean forOtherReaders) {
    if (forOtherReaders) {
      awaitOthers(() -> engine.loop.sleep(time), over -> next());
    } else {
      proceedAfter(engine.loop.sleep(time), () -> {});
    }
  }

  @Override
  public void end() {
    end(answers.error());
  }

  private void start() {
    engine.readers.add(onClose);
    engine.checkOpen();
    for (String key : request.keys) {
      if (request.outer != null && request.outer.isLoading(engine, key)) {
        throw new RecursiveLoadException(key);
      }
      // A read of one key has tried the local level before it came here.
      Found<T> local =
          request.isPage ? Reads.local(engine, key, request.codec, request.terms) : null;
      if (local != null) {
        answers.put(key, local.value());
      }
    }
    // A nested refresh must end before the load around it.
    boolean awaitsRefresh =
        !engine.settings.refreshesInBackground()
            || request.outer != null
            || request.keeper != null
            || request.terms.refreshInForeground();
    read =
        new Read<>(
            answers,
            new Read.Mode(
                sentLookUp == null && request.skipsLookUp(),
                request.outer != null,
                engine.router.isCluster(),
                engine.breakers.enabled,
                awaitsRefresh));
    next();
  }

  private void next() {
    if (!result.isDone() && (answers.isComplete() || !isOver())) {
      read.next(this);
    }
  }

  private Question send(String key, long number, byte[] within, Consumer<Command> options) {
    Question question =
        request.ask(
            key, number, within, options.andThen(get -> get.flag("REFRESH", read.isSuspect(key))));
    sent.add(question.sent());
    open.put(key, question.ticket());
    return question;
  }

  /** Gives the rules a reply that has come. A wait that is to be sent again keeps its number. */
  private void take(Question question, CompletableFuture<Reply> outcome, boolean waits) {
    String key = question.key();
    Reply reply = Loop.valueOf(outcome);
    if (!(waits && reply != null && reply.status() == Reply.Status.BUSY)) {
      open.remove(key);
      if (reply == null || !reply.hasToken()) {
        engine.inboxes.forget(question.ticket());
      }
    }
    if (reply == null) {
      read.askFailed(key, outcome.handle((none, error) -> error).join());
    } else {
      read.asked(new Grant(key, reply, question.ticket()));
    }
  }

  private void takeFallback(String key, Reply reply) {
    if (reply.status() == Reply.Status.FAILED) {
      answers.take(key, reply);
    } else {
      answers.take(key, reply, Outcome.FALLBACK);
    }
  }

  private Reply noted(Reply reply) {
    if (!hasReply && !request.isPage) {
      engine.misses.note(reply);
    }
    hasReply = true;
    return reply;
  }

  /** Waits behind other readers, and at the reader's own limit loads without them. */
  private <O> void awaitOthers(Supplier<CompletableFuture<O>> join, Consumer<O> then) {
    request.hasWaited = true;
    if (request.keeper != null) {
      request.keeper.giveWay();
    }
    if (waitLimit == null && request.terms.waitLimit() != null) {
      waitLimit = request.terms.waitLimit().get();
      after(waitLimit, () -> waiting.cancel(false));
    }
    boolean mayWait = waitLimit == null || !waitLimit.isDone();
    CompletableFuture<O> wait = mayWait ? join.get() : new CompletableFuture<>();
    waiting = wait;
    if (!mayWait) {
      wait.cancel(false);
    }
    after(
        wait,
        () -> {
          if (!wait.isCancelled()) {
            then.accept(wait.join());
          } else if (!isOver()) {
            cancelOpenRequests();
            run(Load.alone(request, answers.missing(), true));
          }
        });
  }

  private void run(Load<T> load) {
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
      leaveTurn.run();
      return;
    }
    Runnable proceed =
        () -> {
          stopAwaitingFill = null;
          load.giveRowsTo(answers);
          if (answers.error() != null) {
            end();
          } else {
            next();
          }
        };
    stopAwaitingFill = proceed;
    after(
        callerContext == null ? load.ended : engine.loop.settled(load.ended, fillWait()),
        () -> {
          if (stopAwaitingFill == proceed) {
            proceed.run();
          }
        });
  }

  private Duration fillWait() {
    return Duration.ofNanos(Math.min(FILL_WAIT.toNanos(), request.timeLeft().toNanos() / 2));
  }

  /** Ends a read whose caller has gone or whose time is up. No load may start for it. */
  private boolean isOver() {
    if (cancelled) {
      end(new CancellationException());
    } else if (!result.isDone() && request.timeLeft().isZero()) {
      end(new DeadlineException());
    }
    return result.isDone();
  }

  private void end(Throwable error) {
    if (result.isDone()) {
      return;
    }
    engine.readers.remove(onClose);
    for (CompletableFuture<?> each : sent) {
      stopWaitingFor(each);
    }
    stopWaitingFor(waiting);
    stopWaitingFor(waitLimit);
    cancelOpenRequests();
    if (error != null && read != null) {
      read.giveUp().forEach(engine.tokens::release);
    }
    if (loading == null) {
      leaveTurn.run();
    } else {
      engine.background.track(loading.ended);
    }
    if (error instanceof DeadlineException && error != answers.error()) {
      engine.counters.countDeadline(answers.missing());
    }
    if (error == null) {
      result.complete(answers.values());
    } else {
      result.completeExceptionally(error);
    }
  }

  private void cancelOpenRequests() {
    open.values().forEach(engine.inboxes::cancel);
    open.clear();
  }

  private static void stopWaitingFor(CompletableFuture<?> future) {
    if (future != null && !future.isDone()) {
      future.cancel(false);
    }
  }

  /** Tells the rules of an event and goes on, unless the read has ended by then. */
  private void proceedAfter(CompletableFuture<?> event, Runnable tell) {
    after(
        event,
        () -> {
          if (!result.isDone()) {
            tell.run();
            next();
          }
        });
  }

  private void after(CompletableFuture<?> event, Runnable step) {
    event.handle(
        (value, error) -> {
          mailbox.execute(() -> step(step));
          return null;
        });
  }

  private void step(Runnable step) {
    try {
      step.run();
    } catch (Throwable error) {
      end(error);
    }
  }
}
