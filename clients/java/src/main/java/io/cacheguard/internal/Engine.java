package io.cacheguard.internal;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.cacheguard.internal.inbox.Inboxes;
import io.cacheguard.internal.local.LocalLevel;
import io.cacheguard.internal.nodes.Replicas;
import io.cacheguard.internal.nodes.Router;
import io.cacheguard.internal.outage.Breakers;
import io.cacheguard.internal.outage.Fallbacks;
import io.cacheguard.internal.protocol.Command;
import io.cacheguard.internal.read.LateFills;
import io.cacheguard.internal.read.MissRun;
import io.cacheguard.internal.read.PlainGets;
import io.cacheguard.internal.read.Refreshes;
import io.cacheguard.internal.read.Tokens;
import io.cacheguard.internal.support.Background;
import io.cacheguard.internal.support.Counters;
import io.cacheguard.internal.support.Failures;
import io.cacheguard.internal.support.Loop;
import io.cacheguard.internal.support.Settings;
import io.cacheguard.internal.write.Writes;
import io.cacheguard.spi.Backend;
import java.time.Duration;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.atomic.AtomicBoolean;

/** The parts that one guard's calls share, from its start to its end. */
public final class Engine {
  private static final Duration TICK = Duration.ofMillis(500);
  private static final Duration CONNECT_WAIT = Duration.ofSeconds(5);

  public final Settings settings;
  public final Loop loop = new Loop();
  public final Background background;
  public final Counters counters;
  public final Router router;
  public final Replicas replicas;
  public final Inboxes inboxes;
  public final LocalLevel local;
  public final Breakers breakers;
  public final Fallbacks fallbacks;
  public final MissRun misses;
  public final Tokens tokens;
  public final LateFills lateFills;
  public final Refreshes refreshes;
  public final PlainGets plainGets;
  public final Writes writes;

  /** What ends each read that is under way, if the guard closes. */
  public final Set<Runnable> readers = ConcurrentHashMap.newKeySet();

  private final AtomicBoolean closing = new AtomicBoolean();
  private volatile boolean closed;

  /** Connects now, so that the first read does not pay for it. Redis may be down. */
  public Engine(Settings settings, Backend backend) {
    this.settings = settings;
    background = new Background(settings);
    counters = new Counters(settings.observer, background::report);
    router = new Router(backend, loop, settings.waitConnections);
    replicas = new Replicas(router, settings.readFromReplicas);
    local = new LocalLevel(settings);
    inboxes = new Inboxes(router, loop, background, settings.maxLoad, local);
    breakers = new Breakers(router, loop, background, settings.fallbackLoads > 0);
    fallbacks = new Fallbacks(loop, settings);
    misses = new MissRun(inboxes::hasSeveralRequests);
    tokens = new Tokens(this);
    lateFills = new LateFills(this);
    refreshes = new Refreshes(this);
    plainGets = new PlainGets(this);
    writes = new Writes(this);

    await(
        router
            .sendToAll(Command.PING, CONNECT_WAIT, Set.of())
            .thenCompose(connected -> replicas.tick()),
        CONNECT_WAIT);
    loop.every(Router.TICK, router::tick);
    loop.every(TICK, replicas::tick);
    loop.every(TICK, () -> breakers.tick(writes.retries, settings.breakerTimeout));
    loop.every(TICK, writes.retries::run);
    loop.every(TICK, () -> local.tick(background.ownWorkers));
  }

  /** Returns a key's name in Redis. */
  public byte[] key(String key) {
    return settings.keyPrefix.concat(requireNonNull(key, "key")).getBytes(UTF_8);
  }

  /** While the guard drains, the loaders that it waits for may still use it. */
  public void checkOpen() {
    if (closed) {
      throw Failures.closed();
    }
  }

  /** Checks that the primaries can serve reads, and have a module that is new enough. */
  public CompletableFuture<Void> ping(Duration timeout) {
    byte[] key = key("cacheguard:ping");
    // This names the newest command that the guard needs, and does not run it.
    Command newest =
        new Command("COMMAND", null).add("GETKEYS").add("CG.CANCEL").add(key).add("inbox").add(0);
    // A server that does not serve this key, or not to this user, has still found the command.
    Set<String> answers = Set.of("MOVED", "ASK", "NOPERM");
    return loop.limit(
        CompletableFuture.allOf(
            router.sendToAll(new Command("CG.READ", key), timeout, answers),
            router.sendToAll(newest, timeout, answers)),
        timeout);
  }

  public void close() {
    if (closing.getAndSet(true)) {
      return;
    }
    await(background.drained(), settings.maxLoad);
    closed = true;
    readers.forEach(Runnable::run);
    await(writes.retries.runAfresh(), Tokens.END_WAIT);
    writes.retries.reportLeft();
    inboxes.close();
    router.close();
    refreshes.close();
    background.ownWorkers.shutdown();
    loop.close();
  }

  private static void await(CompletableFuture<?> work, Duration limit) {
    try {
      work.get(limit.toNanos(), NANOSECONDS);
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
    } catch (ExecutionException | TimeoutException unfinished) {
      Loop.LOG.log(System.Logger.Level.DEBUG, "going on without an answer from Redis", unfinished);
    }
  }
}
