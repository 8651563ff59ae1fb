package io.cacheguard;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.cacheguard.Stats.Counter;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeoutException;
import java.util.function.Predicate;

/** Reads of one key that have no loader: one {@code CG.READ}, and no token. */
final class OptionalReads {
  private OptionalReads() {}

  static <T> Optional<Found<T>> blocking(Request<T> request) {
    return blocking(request, reply -> false);
  }

  /** A reply that is to be ignored counts as a miss. */
  static <T> Optional<Found<T>> blocking(Request<T> request, Predicate<Reply> ignored) {
    request.engine.checkOpen();
    var lookUp = new LookUp(request, request.keys.get(0), true);
    Reply reply = lookUp.awaitFresh();
    Throwable failure = null;
    try {
      if (reply == null) {
        reply = lookUp.reply().get(request.timeLeft().toNanos(), NANOSECONDS);
        // A plain GET gives no tags, which a load around this read must inherit.
        if (reply.status() == Reply.Status.ASK
            && !request.wantsTags
            && request.options.obeysPlain.getAsBoolean()) {
          reply = request.engine.plainGets.follow(request, request.keys.get(0), reply).get();
        }
      }
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
      throw new CallInterruptedException(interrupted);
    } catch (TimeoutException late) {
      failure = new DeadlineException();
    } catch (ExecutionException error) {
      failure = error.getCause();
    }
    return failure == null && ignored.test(reply)
        ? Optional.empty()
        : found(request, reply, failure);
  }

  static <T> CompletableFuture<Optional<Found<T>>> async(Request<T> request) {
    Engine engine = request.engine;
    var future = new CompletableFuture<Optional<Found<T>>>();
    CompletableFuture<Reply> reply = new LookUp(request, request.keys.get(0), false).reply();
    engine
        .loop
        .limit(reply, request.timeLeft())
        .whenCompleteAsync(
            (answer, failure) ->
                LoadContext.run(
                    request.outer,
                    () -> {
                      try {
                        future.complete(found(request, answer, failure));
                      } catch (RuntimeException | Error error) {
                        future.completeExceptionally(error);
                      }
                    }),
            engine.workers);
    return future;
  }

  private static <T> Optional<Found<T>> found(Request<T> request, Reply reply, Throwable failure) {
    Engine engine = request.engine;
    String key = request.keys.get(0);
    var answers = new Answers<>(request);
    if (failure != null) {
      engine.checkOpen();
      if (Failures.isDown(failure) && engine.breakers.isEnabled()) {
        return Optional.empty();
      }
      if (Failures.unwrap(failure) instanceof DeadlineException) {
        engine.count(Counter.DEADLINES);
      }
      throw Failures.unchecked(failure);
    }
    if (reply.status() == Reply.Status.ASK && reply.value() == null) {
      return Optional.empty();
    }
    try {
      answers.take(key, reply);
    } catch (CodecException undecodable) {
      engine.report(undecodable);
      return Optional.empty();
    }
    if (answers.error() != null) {
      throw Failures.unchecked(answers.error());
    }
    return Optional.of(new Found<>(answers.inOrder().get(key), reply.isFresh()));
  }
}
