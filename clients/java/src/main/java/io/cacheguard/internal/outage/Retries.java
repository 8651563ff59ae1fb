package io.cacheguard.internal.outage;

import static java.util.concurrent.CompletableFuture.completedFuture;

import io.cacheguard.CacheGuardException;
import io.cacheguard.internal.protocol.Command;
import io.cacheguard.internal.support.Background;
import io.cacheguard.internal.support.Failures;
import io.cacheguard.internal.support.Loop;
import java.nio.ByteBuffer;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;

/** Holds the invalidations and admissions that Redis could not take, until they land. */
public final class Retries {
  private static final int MAX_QUEUED = 10_000;

  private final Function<Command, CompletableFuture<Object>> sender;
  private final Background background;

  /** A write that fails again while it is being retried gets a new entry, and so another try. */
  private final Map<List<ByteBuffer>, Command> queue = new LinkedHashMap<>();

  private CompletableFuture<Void> running = completedFuture(null);

  public Retries(Function<Command, CompletableFuture<Object>> sender, Background background) {
    this.sender = sender;
    this.background = background;
  }

  /** Returns false if there is no room. */
  public synchronized boolean add(Command command) {
    List<ByteBuffer> identity = command.identity();
    boolean fits = queue.size() < MAX_QUEUED || queue.containsKey(identity);
    if (fits) {
      queue.put(identity, command);
    }
    return fits;
  }

  /** Tries each write once, unless that is under way. */
  public CompletableFuture<Void> run() {
    var done = new CompletableFuture<Void>();
    List<Command> commands;
    synchronized (this) {
      if (queue.isEmpty() || !running.isDone()) {
        return running;
      }
      running = done;
      commands = List.copyOf(queue.values());
    }
    Loop.all(commands.stream().map(this::retry).toList())
        .whenComplete((all, error) -> done.complete(null));
    return done;
  }

  /** Tells of the writes that the guard's close leaves undone. */
  public void reportLeft() {
    int left;
    synchronized (this) {
      left = queue.size();
    }
    if (left > 0) {
      background.report(
          new CacheGuardException(
              "the guard closed before " + left + " invalidations or admissions reached Redis"));
    }
  }

  private CompletableFuture<?> retry(Command command) {
    return sender
        .apply(command)
        .whenComplete(
            (reply, error) -> {
              if (!Failures.isTemporary(error)) {
                synchronized (this) {
                  queue.remove(command.identity(), command);
                }
                if (error != null) {
                  background.reportLater(error);
                }
              }
            });
  }
}
