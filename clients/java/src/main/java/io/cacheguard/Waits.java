package io.cacheguard;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheguard.Stats.Counter;
import io.cacheguard.spi.Address;
import io.cacheguard.spi.Connection;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.Iterator;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Queue;
import java.util.Set;
import java.util.WeakHashMap;
import java.util.concurrent.CompletableFuture;

/**
 * Waits in the server for busy keys, on a bounded number of connections to each primary. The
 * readers of one key form a group, which has one {@code CG.GET ... WAIT} under way or queued. All
 * state belongs to the loop's thread.
 */
final class Waits {
  /**
   * How a wait ended.
   *
   * @param reply null if the reader must ask again, after a pause unless this is {@link #ASK_NOW}
   * @param onTokenEnd to be run when the reply's token has ended
   */
  record Outcome(Reply reply, Runnable onTokenEnd) {
    static final Outcome ASK_AGAIN = of(null);

    /** The key has just been filled here or passed, so a pause would only delay the answer. */
    static final Outcome ASK_NOW = of(null);

    static Outcome of(Reply reply) {
      return new Outcome(reply, () -> {});
    }
  }

  private record Waiter(Request<?> request, CompletableFuture<Outcome> outcome) {}

  /** One primary's permits to wait, and the groups that have one and lack a connection. */
  private record Lane(Permits permits, Queue<Group> connecting) {}

  private final Engine engine;
  private final Map<Node, Lane> lanes = new WeakHashMap<>();
  private final Map<String, Group> merged = new HashMap<>();
  private final Set<Group> groups = new LinkedHashSet<>();

  Waits(Engine engine) {
    this.engine = engine;
  }

  /** Waits for a key. Cancel the future to leave. */
  CompletableFuture<Outcome> join(Request<?> request, String key) {
    var waiter = new Waiter(request, new CompletableFuture<>());
    engine.loop.execute(
        () -> {
          // A nested reader must not wait behind one that needs the place which its outer load
          // holds.
          boolean alone = request.outer != null;
          Group known = alone ? null : merged.get(key);
          Group group = known == null ? new Group(key, alone) : known;
          group.waiters.add(waiter);
          if (known == null) {
            group.queue();
          }
          waiter
              .outcome()
              .whenComplete(
                  (outcome, cancelled) -> {
                    if (cancelled != null) {
                      engine.loop.execute(() -> group.leave(waiter));
                    }
                  });
        });
    return waiter.outcome();
  }

  /** Gives a value that was loaded here to the waiters that began before its load did. */
  void offer(String key, Reply value, long loadBegan) {
    engine.loop.execute(
        () -> {
          Group group = merged.get(key);
          if (group != null) {
            group.share(value, loadBegan);
            if (!group.hasPermit) {
              group.disband();
            }
          }
        });
  }

  /** Ends the waits on a primary that is down. */
  void abort(Address primary) {
    engine.loop.execute(
        () ->
            List.copyOf(groups).stream()
                .filter(group -> group.primary.equals(primary))
                .forEach(Group::end));
  }

  /** A wait cannot tell a frozen server from a slow load, so this pings for the breakers. */
  void tick() {
    if (engine.breakers.isEnabled()) {
      Set<Address> pinged = new HashSet<>();
      for (Group group : List.copyOf(groups)) {
        if (pinged.add(group.primary)) {
          var pong =
              engine
                  .topology
                  .node(group.primary)
                  .send(new Command("PING", null))
                  .exceptionallyCompose(error -> failedFuture(Failures.ofRedis(error)));
          engine.breakers.watch(engine.key(group.key), pong, engine.settings.breakerTimeout());
        }
      }
    }
  }

  private final class Group {
    final String key;
    final boolean alone;
    final Address primary;
    final Node node;
    final Lane lane;
    final Set<Waiter> waiters = new LinkedHashSet<>();
    CompletableFuture<Void> permit;

    /** How long it queued for its permit, or null if it did not. */
    Duration queuedFor;

    /** Completes when the last token that this group won has ended. */
    CompletableFuture<Void> tokenEnded = completedFuture(null);

    boolean hasPermit;
    Connection connection;
    boolean ended;

    Group(String key, boolean alone) {
      this.key = key;
      this.alone = alone;
      primary = engine.topology.primary(engine.key(key));
      node = engine.topology.node(primary);
      lane =
          lanes.computeIfAbsent(
              node,
              unused ->
                  new Lane(new Permits(engine.settings.waitConnections()), new ArrayDeque<>()));
      groups.add(this);
      if (!alone) {
        merged.put(key, this);
      }
    }

    void queue() {
      permit = lane.permits().acquire();
      boolean queued = !permit.isDone();
      if (queued && alone) {
        end();
        return;
      }
      long since = System.nanoTime();
      permit.thenRunAsync(
          () -> connect(queued ? Duration.ofNanos(System.nanoTime() - since) : null), engine.loop);
    }

    void leave(Waiter waiter) {
      if (waiters.remove(waiter) && waiters.isEmpty()) {
        end();
      }
    }

    /** Closes the connection, which cancels the wait, and sends the waiters back to ask again. */
    void end() {
      if (ended) {
        return;
      }
      ended = true;
      groups.remove(this);
      lane.connecting().remove(this);
      merged.remove(key, this);
      if (connection != null) {
        node.discard(connection);
      }
      lane.permits().abandon(permit);
      waiters.forEach(waiter -> waiter.outcome().complete(Outcome.ASK_AGAIN));
      waiters.clear();
    }

    void disband() {
      waiters.forEach(waiter -> waiter.outcome().complete(Outcome.ASK_NOW));
      end();
    }

    /** A reader that began after the answer was sought may have seen a write that it misses. */
    void share(Reply reply, long sought) {
      waiters.removeIf(
          waiter -> {
            boolean mayHaveIt = waiter.request().beganBefore(sought);
            if (mayHaveIt) {
              waiter.outcome().complete(Outcome.of(reply.copy()));
            }
            return mayHaveIt;
          });
    }

    private void connect(Duration queued) {
      if (ended) {
        return;
      }
      hasPermit = true;
      queuedFor = queued;
      lane.connecting().add(this);
      node.borrow()
          .whenCompleteAsync(
              (lent, error) -> {
                // An idle connection comes sooner than a new one, so each goes to the oldest group.
                Group oldest = lane.connecting().poll();
                if (oldest == null) {
                  Optional.ofNullable(lent).ifPresent(node::giveBack);
                } else if (error != null) {
                  oldest.end();
                } else {
                  oldest.connection = lent;
                  oldest.send();
                }
              },
              engine.loop);
    }

    private void send() {
      waiters.removeIf(waiter -> waiter.outcome().isDone());
      if (waiters.isEmpty()) {
        node.giveBack(connection);
        connection = null;
        end();
        return;
      }
      Waiter sender = waiters.iterator().next();
      // One long wait, because a new one would start at the back of the server's queue.
      Duration wait =
          waiters.stream()
              .map(waiter -> waiter.request().timeLeft())
              .max(Duration::compareTo)
              .orElseThrow()
              .plusMillis(1);
      Command command =
          sender.request().get(key, null).option("WAIT", wait).option("WAITED", queuedFor);
      long sent = System.nanoTime();
      engine.count(Counter.WAITS);
      completedFuture(connection)
          .thenCompose(open -> open.send(command.words, wait))
          .thenApply(Reply::parse)
          .whenCompleteAsync((reply, error) -> answered(sender, sent, reply, error), engine.loop);
    }

    private void answered(Waiter sender, long sent, Reply reply, Throwable error) {
      if (ended) {
        // The connection is closed, and so a token in this reply has ended too.
        return;
      }
      if (error != null) {
        node.discardIdle();
        end();
      } else if (reply.hasToken()) {
        handOver(reply, sent);
      } else if (reply.status() == Reply.Status.BUSY
          && sender.request().timeLeft().toMillis() > 0) {
        // The server ended the wait early, as it does when a slot moves or its tables are full.
        node.giveBack(connection);
        connection = null;
        end();
      } else {
        if (reply.status() == Reply.Status.REJECT) {
          waiters.remove(sender);
          sender.outcome().complete(Outcome.of(reply));
        } else if (reply.status() != Reply.Status.BUSY) {
          share(reply, sent);
        }
        queuedFor = null;
        send();
      }
    }

    /** The lease is bound to this connection, so the connection goes with the token. */
    private void handOver(Reply reply, long sent) {
      Connection winner = connection;
      connection = null;
      // Two tokens at once mean that each reader can have one, and needs no connection to wait on.
      boolean sideBySide = !tokenEnded.isDone();
      var thisEnded = new CompletableFuture<Void>();
      tokenEnded = thisEnded;
      var outcome =
          new Outcome(
              reply,
              () -> {
                thisEnded.complete(null);
                node.giveBack(winner);
              });
      boolean taken = false;
      for (Iterator<Waiter> each = waiters.iterator(); !taken && each.hasNext(); ) {
        Waiter waiter = each.next();
        if (reply.value() == null || waiter.request().beganBefore(sent)) {
          each.remove();
          taken = waiter.outcome().complete(outcome);
        }
      }
      if (!taken) {
        engine.release(new Grant(key, reply, outcome.onTokenEnd()));
      }
      if (waiters.isEmpty() || sideBySide) {
        disband();
      } else {
        hasPermit = false;
        lane.permits().release();
        queue();
      }
    }
  }
}
