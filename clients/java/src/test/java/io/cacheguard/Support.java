package io.cacheguard;

import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.time.Duration;
import java.time.Instant;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;

/** What the tests share. */
final class Support {
  static final Codec<String> TEXT = Codec.utf8();
  static final ReadOptions PATIENT = ReadOptions.builder().timeout(Duration.ofMinutes(1)).build();

  private Support() {}

  static void until(BooleanSupplier condition) {
    Instant limit = Instant.now().plusSeconds(30);
    while (!condition.getAsBoolean()) {
      assertTrue(Instant.now().isBefore(limit), "the condition never held");
      LockSupport.parkNanos(5_000_000);
    }
  }

  /** A loader for a read that must not load. */
  static <T> T never(Object key) {
    throw new AssertionError("loaded " + key);
  }

  static Throwable failure(CompletableFuture<?> future) {
    return assertThrows(CompletionException.class, future::join).getCause();
  }

  /** A blocking call in a thread of its own. */
  static final class Call<T> {
    final CompletableFuture<T> result = new CompletableFuture<>();
    final Thread thread;
    volatile boolean endedInterrupted;

    Call(Supplier<T> call) {
      thread =
          new Thread(
              () -> {
                try {
                  T value = call.get();
                  endedInterrupted = Thread.currentThread().isInterrupted();
                  result.complete(value);
                } catch (Throwable error) {
                  endedInterrupted = Thread.currentThread().isInterrupted();
                  result.completeExceptionally(error);
                }
              });
      thread.start();
    }
  }

  /** A query that runs until the test gives its row. */
  static final class Query {
    final CompletableFuture<Void> started = new CompletableFuture<>();
    final CompletableFuture<String> row = new CompletableFuture<>();

    CompletableFuture<String> start(String key) {
      started.complete(null);
      return row;
    }

    String run(String key) throws InterruptedException, ExecutionException {
      return start(key).get();
    }
  }
}
