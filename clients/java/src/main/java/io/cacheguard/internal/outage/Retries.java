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
import java.util.stream.Stream;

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

  /**
   * Tries each write once, unless that is under way. Tags follow keys, and stay while a key does:
   * until it is gone, a value with the tag can be built from it again.
   */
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
    retryAll(commands.stream().filter(each -> each.key != null), false)
        .thenCompose(keyStays -> retryAll(commands.stream().filter(c -> c.key == null), keyStays))
        .whenComplete((all, error) -> done.complete(null));
    return done;
  }

  /** Waits for a try that is under way, and makes one that begins after this call. */
  public CompletableFuture<Void> runAfresh() {
    return run().thenCompose(earlier -> run());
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

  /** Gives whether any of them stays in the queue. */
  private CompletableFuture<Boolean> retryAll(Stream<Command> commands, boolean stayIfSent) {
    var stays = commands.map(each -> retry(each, stayIfSent)).toList();
    return Loop.all(stays).thenApply(all -> stays.stream().anyMatch(CompletableFuture::join));
  }

  private CompletableFuture<Boolean> retry(Command command, boolean staysIfSent) {
    return sender
        .apply(command)
        .handle(
            (reply, error) -> {
              if (error == null ? staysIfSent : Failures.isTemporary(error)) {
                return true;
              }
              synchronized (this) {
                queue.remove(command.identity(), command);
              }
              if (error != null) {
                background.reportLater(error);
              }
              return false;
            });
  }
}
