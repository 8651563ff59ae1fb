package io.cacheguard.internal.read;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.cacheguard.CallInterruptedException;
import io.cacheguard.CodecException;
import io.cacheguard.DeadlineException;
import io.cacheguard.Found;
import io.cacheguard.internal.protocol.Reply;
import io.cacheguard.internal.support.Failures;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeoutException;
import java.util.function.Predicate;

/** Reads of one key that have no loader: one {@code CG.READ}, and no token. */
public final class OptionalReads {
  private OptionalReads() {}

  /** A reply that is to be ignored counts as a miss. */
  public static <T> Optional<Found<T>> blocking(Request<T> request, Predicate<Reply> ignored) {
    request.engine.checkOpen();
    var lookUp = new LookUp(request, request.keys.get(0), true);
    lookUp.awaitBriefly();
    try {
      Reply reply = lookUp.watched().get(request.timeLeft().toNanos(), NANOSECONDS);
      // A plain GET gives no tags, which a load around this read must inherit.
      if (reply.status() == Reply.Status.ASK
          && !request.wantsTags
          && request.terms.obeysPlain().getAsBoolean()) {
        reply = request.engine.plainGets.follow(request, reply).get();
      }
      return ignored.test(reply) ? Optional.empty() : found(request, reply);
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
      throw new CallInterruptedException(interrupted);
    } catch (TimeoutException late) {
      return failed(request, new DeadlineException());
    } catch (ExecutionException error) {
      return failed(request, error.getCause());
    } finally {
      lookUp.reply.complete(null);
    }
  }

  public static <T> CompletableFuture<Optional<Found<T>>> async(Request<T> request) {
    var future = new CompletableFuture<Optional<Found<T>>>();
    var lookUp = new LookUp(request, request.keys.get(0), false);
    request.engine.loop.expire(lookUp.reply, request.timeLeft());
    lookUp
        .watched()
        .whenCompleteAsync(
            (reply, failure) ->
                LoadScope.run(
                    request.outer,
                    () -> {
                      try {
                        future.complete(
                            failure == null ? found(request, reply) : failed(request, failure));
                      } catch (RuntimeException | Error error) {
                        future.completeExceptionally(error);
                      }
                    }),
            request.engine.background::execute);
    return future;
  }

  /** Decodes and counts a reply. */
  public static <T> Optional<Found<T>> found(Request<T> request, Reply reply) {
    String key = request.keys.get(0);
    Answers<T> answers = request.newAnswers();
    if (reply.status() == Reply.Status.ASK && reply.value() == null) {
      return Optional.empty();
    }
    try {
      answers.take(key, reply);
    } catch (CodecException undecodable) {
      request.engine.background.report(undecodable);
      return Optional.empty();
    }
    return Optional.of(new Found<>(answers.values().get(key), reply.isFresh()));
  }

  private static <T> Optional<Found<T>> failed(Request<T> request, Throwable failure) {
    request.engine.checkOpen();
    if (Failures.isDown(failure) && request.engine.breakers.enabled) {
      return found(request, Reply.of(Reply.Status.ASK, null, 0, List.of()));
    }
    if (Failures.unwrap(failure) instanceof DeadlineException) {
      request.engine.counters.countDeadline(request.keys);
    }
    throw Failures.unchecked(failure);
  }
}
