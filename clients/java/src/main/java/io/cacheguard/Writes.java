package io.cacheguard;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;

/** Sets, invalidates and admits. What must not be lost is retried until it lands. */
final class Writes {
  private static final int MAX_QUEUED = 10_000;
  private static final int INVALIDATION_CONNECTIONS = 2;

  /** On a cluster the server holds {@code CG.INVALIDATE} for up to this long. */
  private static final Duration INVALIDATION_BLOCKS = Duration.ofSeconds(2);

  private static final Duration RETRY_TIMEOUT = Duration.ofSeconds(4);

  private final Engine engine;
  private final Permits connections = new Permits(INVALIDATION_CONNECTIONS);

  /** A write that fails again while it is being retried gets a new entry, and so another try. */
  private final Map<List<ByteBuffer>, Command> queue = new LinkedHashMap<>();

  private final OwnChanges ownChanges = new OwnChanges();

  private CompletableFuture<Void> retrying = completedFuture(null);

  Writes(Engine engine) {
    this.engine = engine;
  }

  <T> CompletableFuture<Void> set(String key, T value, Codec<T> codec, WriteOptions options) {
    engine.checkOpen();
    View view = View.of(options.age, System.nanoTime());
    byte[] bytes = Encoded.of(requireNonNull(codec, "codec"), key, value).bytes();
    List<ByteBuffer> tags = Command.tags(options.tags.stream());
    Command command =
        bytes == null
            ? new Command("CG.SETNULL", engine.key(key))
            : new Command("CG.SET", engine.key(key)).add(bytes);
    List<ByteBuffer> names = new ArrayList<>(tags);
    names.add(ByteBuffer.wrap(command.key));
    names.addAll(Command.tags(Stream.ofNullable(options.fence)));
    // The server refuses a null with a long life, and the old value would stay.
    command
        .option("PX", bytes == null ? null : options.ttl)
        .withAgeOf(ownChanges.withMargin(view, names));
    command.flag("LOADED", options.afterMiss).option("FENCE", options.fence).withTags(tags);
    return engine.trackUnlimited(send(command, options.timeout)).thenRun(() -> {});
  }

  CompletableFuture<Void> invalidate(Invalidation what) {
    List<Command> commands = new ArrayList<>();
    for (String key : what.keys) {
      commands.add(
          new Command("CG.DEL", engine.key(key)).flag("SOFT", what.soft).option("HOLD", what.hold));
    }
    for (int from = 0; from < what.tags.size(); from += Command.MAX_TAGS) {
      commands.add(
          new Command("CG.INVALIDATE", null)
              .flag("SOFT", what.soft)
              .option("HOLD", what.hold)
              .withTags(Command.tags(what.tags.stream().skip(from).limit(Command.MAX_TAGS))));
    }
    return deliver(commands, what.timeout);
  }

  CompletableFuture<Void> admit(String key, Duration timeout) {
    return deliver(
        List.of(new Command("CG.ADMIT", engine.key(key))), Arguments.positive(timeout, "timeout"));
  }

  /** Tries the queued writes once, unless that is under way. */
  CompletableFuture<Void> retry() {
    var done = new CompletableFuture<Void>();
    List<Command> commands;
    synchronized (this) {
      if (queue.isEmpty() || !retrying.isDone()) {
        return retrying;
      }
      retrying = done;
      commands = List.copyOf(queue.values());
    }
    Loop.all(commands.stream().map(this::retry).toList())
        .whenComplete((all, error) -> done.complete(null));
    return done;
  }

  synchronized int queued() {
    return queue.size();
  }

  private CompletableFuture<?> retry(Command command) {
    return send(command, RETRY_TIMEOUT)
        .whenComplete(
            (reply, error) -> {
              if (!Failures.isTemporary(error)) {
                synchronized (this) {
                  queue.remove(command.identity(), command);
                }
                if (error != null) {
                  engine.reportLater(Failures.unwrap(error));
                }
              }
            });
  }

  private CompletableFuture<Void> deliver(List<Command> commands, Duration timeout) {
    engine.checkOpen();
    var dropped = new AtomicInteger();
    List<CompletableFuture<?>> keyed = new ArrayList<>();
    List<CompletableFuture<?>> replies = new ArrayList<>();
    long began = System.nanoTime();
    for (Command command : commands) {
      CompletableFuture<Object> sent;
      if (command.key != null) {
        sent = send(command, timeout);
        keyed.add(sent);
      } else {
        engine.local.dropWritten(command);
        // Keys first, or a value that a tag has dropped could be rebuilt from one of them.
        sent =
            Loop.all(keyed)
                .exceptionally(toldElsewhere -> null)
                .thenCompose(over -> send(command, timeout.minusNanos(System.nanoTime() - began)));
      }
      replies.add(
          sent.whenComplete(
              (reply, error) -> {
                if (Failures.isTemporary(error) && !enqueue(command)) {
                  dropped.incrementAndGet();
                }
              }));
    }
    return engine
        .trackUnlimited(Loop.all(replies))
        .whenComplete(
            (all, error) -> {
              if (dropped.get() > 0) {
                engine.reportLater(
                    new CacheGuardException(
                        "the retry queue is full: "
                            + dropped
                            + " invalidations or admissions are lost"));
              }
            });
  }

  private synchronized boolean enqueue(Command command) {
    List<ByteBuffer> identity = command.identity();
    boolean fits = queue.size() < MAX_QUEUED || queue.containsKey(identity);
    if (fits) {
      queue.put(identity, command);
    }
    return fits;
  }

  /** Drops local entries twice: a caller may leave early, and a read may come between. */
  private CompletableFuture<Object> send(Command command, Duration timeout) {
    engine.local.dropWritten(command);
    CompletableFuture<Object> reply =
        command.key == null
            ? sendKeyless(command, timeout)
            : engine.loop.limit(engine.router.send(command), timeout);
    List<ByteBuffer> changed =
        command.key == null ? command.tags : List.of(ByteBuffer.wrap(command.key));
    return reply.whenComplete(
        (value, error) -> {
          ownChanges.note(changed, System.nanoTime());
          engine.local.dropWritten(command);
        });
  }

  private CompletableFuture<Object> sendKeyless(Command command, Duration timeout) {
    CompletableFuture<Void> permit = connections.acquire();
    var over = new CompletableFuture<Void>();
    CompletableFuture<Object> reply =
        permit
            .thenComposeAsync(
                granted ->
                    sendAlone(command, over)
                        .exceptionallyCompose(
                            error ->
                                // The connection may have been lost while it was idle, or the
                                // primary may have changed.
                                over.isDone()
                                        || !(Failures.code(error).isEmpty()
                                            || Failures.code(error).equals("READONLY"))
                                    ? failedFuture(error)
                                    : engine
                                        .topology
                                        .refresh()
                                        .thenCompose(known -> sendAlone(command, over))),
                engine.loop)
            .exceptionallyCompose(error -> failedFuture(Failures.ofRedis(error)));
    return engine
        .loop
        .limit(reply, timeout)
        .whenComplete(
            (value, error) -> {
              over.complete(null);
              connections.abandon(permit);
            });
  }

  private CompletableFuture<Object> sendAlone(Command command, CompletableFuture<Void> over) {
    return engine
        .router
        .primary(null)
        .thenApply(engine.topology::node)
        .thenCompose(node -> node.sendAlone(command, INVALIDATION_BLOCKS, over));
  }
}
