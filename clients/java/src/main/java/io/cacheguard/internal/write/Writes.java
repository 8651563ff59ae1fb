package io.cacheguard.internal.write;

import static io.cacheguard.internal.support.Failures.await;
import static java.util.Objects.requireNonNull;

import io.cacheguard.CacheGuardException;
import io.cacheguard.Codec;
import io.cacheguard.Invalidation;
import io.cacheguard.WriteOptions;
import io.cacheguard.internal.Engine;
import io.cacheguard.internal.nodes.Lane;
import io.cacheguard.internal.outage.Retries;
import io.cacheguard.internal.protocol.Command;
import io.cacheguard.internal.protocol.Reply;
import io.cacheguard.internal.protocol.View;
import io.cacheguard.internal.support.Arguments;
import io.cacheguard.internal.support.Failures;
import io.cacheguard.internal.support.Loop;
import io.cacheguard.internal.values.Encoded;
import io.cacheguard.spi.Address;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;

/** Sets, invalidates and admits. What must not be lost is retried until it lands. */
public final class Writes {
  /** On a cluster the server holds {@code CG.INVALIDATE} for up to this long. */
  private static final Duration INVALIDATION_BLOCKS = Duration.ofSeconds(2);

  private static final Duration RETRY_TIMEOUT = Duration.ofSeconds(4);
  private static final int KEYS_PER_SCAN = 1000;

  /** What {@link WriteOptions} holds. */
  public record SetTerms(
      Duration timeout,
      Duration ttl,
      Duration age,
      boolean afterMiss,
      String fence,
      List<String> tags) {}

  /** What {@link Invalidation} holds. */
  public record InvalidationTerms(
      List<String> keys, List<String> tags, boolean soft, Duration hold, Duration timeout) {}

  public final Retries retries;
  private final Engine engine;
  private final OwnChanges ownChanges = new OwnChanges();

  public Writes(Engine engine) {
    this.engine = engine;
    retries = new Retries(command -> send(command, RETRY_TIMEOUT), engine.background);
  }

  public <T> CompletableFuture<Void> set(String key, T value, Codec<T> codec, SetTerms terms) {
    engine.checkOpen();
    View view = View.of(terms.age(), System.nanoTime());
    byte[] bytes = Encoded.of(requireNonNull(codec, "codec"), key, value).bytes();
    List<ByteBuffer> tags = Command.tags(terms.tags());
    // The server refuses a null with a long life, and the old value would stay.
    Command command =
        bytes == null
            ? new Command("CG.SETNULL", engine.key(key))
            : new Command("CG.SET", engine.key(key)).add(bytes).option("PX", terms.ttl());
    List<ByteBuffer> names = new ArrayList<>(tags);
    names.add(ByteBuffer.wrap(command.key));
    names.addAll(Command.tags(Stream.ofNullable(terms.fence()).toList()));
    command
        .withAgeOf(ownChanges.withMargin(view, names))
        .flag("LOADED", terms.afterMiss())
        .option("FENCE", terms.fence())
        .withTags(tags);
    return engine.background.track(send(command, terms.timeout())).thenRun(() -> {});
  }

  public CompletableFuture<Void> invalidate(InvalidationTerms what) {
    UnaryOperator<Command> how = each -> each.flag("SOFT", what.soft()).option("HOLD", what.hold());
    List<Command> commands = new ArrayList<>();
    what.keys().forEach(key -> commands.add(how.apply(new Command("CG.DEL", engine.key(key)))));
    List<ByteBuffer> tags = Command.tags(what.tags());
    for (int from = 0; from < tags.size(); from += Command.MAX_TAGS) {
      commands.add(
          how.apply(new Command("CG.INVALIDATE", null))
              .blockingFor(engine.router.isCluster() ? INVALIDATION_BLOCKS : Duration.ZERO)
              .withTags(tags.subList(from, Math.min(tags.size(), from + Command.MAX_TAGS))));
    }
    return deliver(commands, what.timeout());
  }

  /** Blocks while it scans each primary. Returns whether a key started with the prefix. */
  public boolean invalidatePrefix(String prefix, Duration timeout) {
    engine.checkOpen();
    String start = Reply.text(engine.key(prefix));
    String pattern = start.replaceAll("[\\\\*?\\[\\]]", "\\\\$0") + "*";
    boolean found = false;
    for (Address primary : await(engine.loop.limit(engine.router.findPrimaries(), timeout))) {
      String cursor = "0";
      do {
        Command scan = new Command("SCAN", null).add(cursor).option("MATCH", pattern);
        scan.add("COUNT").add(KEYS_PER_SCAN);
        var reply = (List<?>) await(engine.router.send(scan, Lane.READS, primary, timeout));
        cursor = Reply.text(reply.get(0));
        List<Command> deletes = new ArrayList<>();
        for (Object name : (List<?>) reply.get(1)) {
          if (Reply.text(name).startsWith(start)) {
            deletes.add(new Command("CG.DEL", (byte[]) name));
          }
        }
        found |= !deletes.isEmpty();
        await(deliver(deletes, timeout));
      } while (!cursor.equals("0"));
    }
    return found;
  }

  public CompletableFuture<Void> admit(String key, Duration timeout) {
    return deliver(
        List.of(new Command("CG.ADMIT", engine.key(key))), Arguments.positive(timeout, "timeout"));
  }

  private CompletableFuture<Void> deliver(List<Command> commands, Duration timeout) {
    engine.checkOpen();
    var lost = new AtomicInteger();
    var keyIsQueued = new AtomicBoolean();
    List<CompletableFuture<?>> keyed = new ArrayList<>();
    List<CompletableFuture<?>> replies = new ArrayList<>();
    long began = System.nanoTime();
    for (Command command : commands) {
      CompletableFuture<Object> sent;
      if (command.key != null) {
        sent = send(command, timeout);
      } else {
        dropLocal(command);
        // Keys first, or a value that a tag has dropped could be rebuilt from one of them.
        sent =
            Loop.all(keyed)
                .exceptionally(toldElsewhere -> null)
                .thenCompose(over -> send(command, timeout.minusNanos(System.nanoTime() - began)));
      }
      CompletableFuture<?> landedOrQueued =
          sent.whenComplete(
              (reply, error) -> {
                // If a key is to be sent again, the tags must follow it again.
                if (Failures.isTemporary(error) || (command.key == null && keyIsQueued.get())) {
                  if (!retries.add(command)) {
                    lost.incrementAndGet();
                  } else if (command.key != null) {
                    keyIsQueued.set(true);
                  }
                }
              });
      replies.add(landedOrQueued);
      if (command.key != null) {
        keyed.add(landedOrQueued);
      }
    }
    return engine
        .background
        .track(Loop.all(replies))
        .whenComplete(
            (all, error) -> {
              if (lost.get() > 0) {
                String what = lost + " invalidations or admissions are lost";
                engine.background.reportLater(
                    new CacheGuardException("the retry queue is full: " + what));
              }
            });
  }

  /** Drops local entries twice: a caller may leave early, and a read may come between. */
  private CompletableFuture<Object> send(Command command, Duration timeout) {
    dropLocal(command);
    List<ByteBuffer> changed =
        command.key == null ? command.tags() : List.of(ByteBuffer.wrap(command.key));
    return engine
        .router
        .send(command, timeout)
        .whenComplete(
            (value, error) -> {
              ownChanges.note(changed, System.nanoTime());
              dropLocal(command);
            });
  }

  private void dropLocal(Command write) {
    if (write.key == null) {
      engine.local.dropTags(write.tags());
    } else {
      engine.local.drop(write.key);
    }
  }
}
