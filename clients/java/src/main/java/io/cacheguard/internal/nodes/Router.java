package io.cacheguard.internal.nodes;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheguard.CacheGuardException;
import io.cacheguard.DeadlineException;
import io.cacheguard.UnavailableException;
import io.cacheguard.internal.protocol.Command;
import io.cacheguard.internal.support.Failures;
import io.cacheguard.internal.support.Loop;
import io.cacheguard.spi.Address;
import io.cacheguard.spi.Backend;
import io.cacheguard.spi.Connection;
import java.io.IOException;
import java.time.Duration;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ThreadLocalRandom;
import java.util.function.Function;

/**
 * Sends each command to the primary that the client names for its key. What a cluster redirects is
 * left to the client. Futures fail with a {@link CacheGuardException}.
 *
 * <p>The clients' own routed connections cannot carry the rest. Lettuce's sends a command again
 * after its caller has gone, and never notices a silent server. Jedis's takes a thread and a pooled
 * connection for each command, so readers could share no round trip.
 */
public final class Router {
  public static final Duration TICK = Duration.ofMillis(250);

  /** Stands for the primary of a key for which the client knows none. */
  public static final Address UNKNOWN = new Address("unknown", 0);

  /** The client's own timeouts normally end an attempt sooner. Its first one loads many classes. */
  static final Duration MAX_CONNECTING = Duration.ofSeconds(30);

  /** Stands for wherever the client sends a command that was redirected. */
  private static final Address CLUSTER = new Address("cluster", 0);

  private static final int MAX_FAILURES = 5;

  private static final Duration REFRESH_INTERVAL = Duration.ofMillis(400);

  /** To refresh, a cluster's client may connect to every node. */
  private static final Duration CLUSTER_REFRESH_INTERVAL = Duration.ofSeconds(1);

  private static final Duration REFRESH_WAIT = Duration.ofSeconds(1);

  /** Short of the minutes after which firewalls drop a quiet connection and tell neither end. */
  private static final Duration MAX_IDLE = Duration.ofSeconds(30);

  private record Route(Address server, Lane lane) {}

  private final Backend backend;
  final Loop loop;
  private final Map<Route, Link> links = new ConcurrentHashMap<>();
  private final boolean separatesWrites;
  private CompletableFuture<Void> refresh;
  private volatile long refreshed;

  /** Whether a refresh was asked for too soon after the last one. */
  private volatile boolean refreshIsDue;

  private volatile boolean closed;

  public Router(Backend backend, Loop loop, int maxConnections) {
    this.backend = backend;
    this.loop = loop;
    // The poll takes one of the connections.
    separatesWrites = maxConnections > 1;
  }

  public boolean isCluster() {
    return backend.isCluster();
  }

  /** For a null key it gives any primary. */
  public Address primary(byte[] key) {
    Address primary = backend.primary(key == null ? anyKey() : key);
    return primary == null ? UNKNOWN : primary;
  }

  public Set<Address> primaries() {
    return backend.primaries();
  }

  /** Gives the primaries, after looking for them if none is known. */
  public CompletableFuture<Set<Address>> findPrimaries() {
    return (primaries().isEmpty() ? refresh() : completedFuture(null))
        .thenApply(known -> primaries());
  }

  /** Sends until the reply has come, or the caller has completed the future. */
  public <R> CompletableFuture<R> send(Command command, Function<Object, R> parser) {
    return start(new Call<>(command, laneOf(command), null, parser), false);
  }

  /** Sends {@code CG.READ} from a thread that will wait for it, and so may do the sending. */
  public <R> CompletableFuture<R> sendFromCaller(Command read, Function<Object, R> parser) {
    return start(new Call<>(read, Lane.READS, null, parser), true);
  }

  /** Fails with {@link DeadlineException} after the timeout. */
  public CompletableFuture<Object> send(Command command, Duration timeout) {
    return send(command, laneOf(command), null, timeout);
  }

  /** The same on a given lane, and to a given server unless that is null. */
  public CompletableFuture<Object> send(
      Command command, Lane lane, Address server, Duration timeout) {
    Call<Object> call = new Call<>(command, lane, server, reply -> reply);
    loop.expire(call, timeout);
    start(call, false);
    if (!command.endsWithItsCaller()) {
      return call;
    }
    // Closing the connection drops it from the client's buffers, and from a server that holds it.
    return call.whenComplete(
        (reply, error) -> {
          if (error instanceof DeadlineException && call.link != null) {
            call.link.close();
          }
        });
  }

  public boolean hasRepliedWithin(Address server, Duration time) {
    return links.values().stream()
        .anyMatch(link -> link.server.equals(server) && link.hasRepliedWithin(time));
  }

  /** Opens a connection that the caller must close. */
  public CompletableFuture<Connection> connect(Address server) {
    CompletableFuture<Connection> opening =
        completedFuture(server)
            .thenCompose(to -> to == CLUSTER ? backend.connectToCluster() : backend.connect(to));
    CompletableFuture<Connection> inTime = loop.limit(opening, MAX_CONNECTING);
    inTime.whenComplete(
        (opened, error) -> {
          if (error != null) {
            opening.thenAccept(Connection::close);
          }
        });
    return inTime;
  }

  /** Sends a command to every primary. An error reply with one of these codes is no failure. */
  public CompletableFuture<Void> sendToAll(Command command, Duration timeout, Set<String> codes) {
    Function<Address, CompletableFuture<Object>> sendTo =
        primary ->
            send(command, Lane.READS, primary, timeout)
                .exceptionallyCompose(
                    error ->
                        codes.contains(Failures.code(error))
                            ? completedFuture(null)
                            : failedFuture(error));
    return findPrimaries().thenCompose(all -> Loop.all(all.stream().map(sendTo).toList()));
  }

  /** Makes the client ask for the primaries, unless that is under way or has just been done. */
  public CompletableFuture<Void> refresh() {
    var started = new CompletableFuture<Void>();
    synchronized (this) {
      Duration interval = isCluster() ? CLUSTER_REFRESH_INTERVAL : REFRESH_INTERVAL;
      boolean recent = System.nanoTime() - refreshed < interval.toNanos();
      refreshIsDue = refresh != null && (closed || recent || !refresh.isDone());
      if (refreshIsDue) {
        return refresh;
      }
      refresh = started;
    }
    loop.limit(completedFuture(null).thenCompose(now -> backend.refresh()), MAX_CONNECTING)
        .whenComplete(
            (done, error) -> {
              refreshed = System.nanoTime();
              if (error == null) {
                started.complete(null);
              } else {
                started.completeExceptionally(new UnavailableException(Failures.unwrap(error)));
              }
            });
    return started;
  }

  /** Closes the connections that are of no more use, and notices failovers that give no error. */
  public void tick() {
    Set<Address> primaries = primaries();
    // A cluster redirects, but under Sentinel an old primary may answer for some seconds more.
    boolean inDoubt = refreshIsDue || !isCluster();
    for (var each : links.entrySet()) {
      Lane lane = each.getKey().lane();
      Link link = each.getValue();
      boolean isForPrimary = link.server != CLUSTER && lane != Lane.REPLICA;
      boolean stays = isForPrimary && (lane == Lane.READS || lane == Lane.WRITES);
      if ((isForPrimary && !primaries.contains(link.server))
          || (!stays && link.isIdleFor(MAX_IDLE))) {
        links.remove(each.getKey(), link);
        link.close();
      } else {
        inDoubt |= link.checkSilence();
      }
    }
    if (inDoubt) {
      refresh();
    }
  }

  public void close() {
    closed = true;
    links.values().forEach(Link::close);
    backend.close();
  }

  private Lane laneOf(Command command) {
    if (command.key == null && isCluster()) {
      return Lane.TAGS;
    }
    return separatesWrites && !command.onlyReads() ? Lane.WRITES : Lane.READS;
  }

  private <R> Call<R> start(Call<R> call, boolean inCaller) {
    Address server = call.server == null ? primary(call.command.key) : call.server;
    if (server != UNKNOWN) {
      sendTo(server, call, inCaller);
    } else {
      refresh().whenComplete((done, error) -> sendIfKnown(call, error));
    }
    return call;
  }

  private void sendIfKnown(Call<?> call, Throwable errorOfRefresh) {
    Address server = primary(call.command.key);
    if (server != UNKNOWN) {
      sendTo(server, call, false);
    } else {
      call.fail(
          errorOfRefresh != null ? errorOfRefresh : new IOException("no primary has the key"));
    }
  }

  private void sendTo(Address server, Call<?> call, boolean inCaller) {
    var route = new Route(server, call.lane);
    Link link = links.get(route);
    if (!closed && (link == null || link.isOver())) {
      link = replace(route, link);
    }
    if (closed) {
      call.fail(Failures.closed());
    } else {
      link.send(call, inCaller);
    }
  }

  /** Of several threads that find the same link missing or over, one opens the next. */
  private Link replace(Route route, Link old) {
    Link link =
        links.compute(
            route,
            (same, now) ->
                now == null || now == old
                    ? new Link(this, route.server(), route.lane(), now)
                    : now);
    if (old != null) {
      old.close();
    }
    if (closed) {
      link.close();
    }
    return link;
  }

  /** While its caller waits, a command may be sent twice: it then acts as if it had come later. */
  void failed(Call<?> call, Address server, Link.Cause cause, Throwable error) {
    String code = Failures.code(error);
    boolean followsKey = call.server == null;
    if (closed || call.isDone()) {
      call.fail(error);
    } else if (cause == Link.Cause.DROPPED) {
      start(call, false);
    } else if (++call.failures == MAX_FAILURES) {
      call.fail(error);
    } else if (cause == Link.Cause.LOST && call.failures == 1) {
      start(call, false);
    } else if (followsKey && isCluster() && (code.equals("MOVED") || code.equals("ASK"))) {
      refresh();
      sendTo(CLUSTER, call, false);
    } else if (followsKey && Failures.mayBeFailover(error)) {
      loop.settled(refresh(), REFRESH_WAIT)
          .thenRun(
              () -> {
                if (primary(call.command.key).equals(server)) {
                  call.fail(error);
                } else {
                  start(call, false);
                }
              });
    } else {
      call.fail(error);
    }
  }

  private static byte[] anyKey() {
    return Integer.toString(ThreadLocalRandom.current().nextInt()).getBytes(UTF_8);
  }
}
