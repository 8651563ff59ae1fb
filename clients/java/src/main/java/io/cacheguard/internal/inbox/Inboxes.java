package io.cacheguard.internal.inbox;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.cacheguard.CacheGuardException;
import io.cacheguard.internal.local.Epoch;
import io.cacheguard.internal.local.LocalLevel;
import io.cacheguard.internal.nodes.Router;
import io.cacheguard.internal.protocol.Command;
import io.cacheguard.internal.protocol.Reply;
import io.cacheguard.internal.support.Background;
import io.cacheguard.internal.support.Loop;
import io.cacheguard.spi.Address;
import java.time.Duration;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicLong;

/** The guard's requests, and a poll loop for each primary that collects their answers. */
public final class Inboxes {
  private static final Duration CANCEL_TIMEOUT = Duration.ofSeconds(5);

  /** The guard has this one name on every primary. */
  public final byte[] name = UUID.randomUUID().toString().getBytes(UTF_8);

  final Router router;
  final Loop loop;
  final Duration maxLoad;
  final LocalLevel local;

  private final Background background;
  private final AtomicLong numbers = new AtomicLong(1);
  private final Map<Long, Ticket> tickets = new ConcurrentHashMap<>();
  private final Map<Long, Epoch> epochs = new ConcurrentHashMap<>();
  private final Map<Address, Poller> pollers = new ConcurrentHashMap<>();
  private final AtomicBoolean refusalReported = new AtomicBoolean();
  private volatile boolean closed;

  public Inboxes(
      Router router, Loop loop, Background background, Duration maxLoad, LocalLevel local) {
    this.router = router;
    this.loop = loop;
    this.background = background;
    this.maxLoad = maxLoad;
    this.local = local;
    loop.every(Router.TICK, this::tick);
  }

  /** Returns the first of that many new numbers. */
  public long reserve(int count) {
    return numbers.getAndAdd(count);
  }

  /** Makes a request known, before it is sent or sent again. */
  public Ticket open(long number, byte[] key) {
    var ticket = new Ticket(number, key);
    tickets.put(number, ticket);
    return ticket;
  }

  /** Whether more than one key is being asked for, loaded or filled. */
  public boolean hasSeveralRequests() {
    return tickets.size() > 1;
  }

  /** If the server still has a lease for it, the next list of running loads ends that. */
  public void forget(Ticket ticket) {
    tickets.remove(ticket.number);
  }

  /** Takes a request out of the server's queue, or passes its lease on. */
  public CompletableFuture<Object> cancel(Ticket ticket) {
    forget(ticket);
    Command cancel = new Command("CG.CANCEL", ticket.key).add(name).add(ticket.number);
    return background.track(router.send(cancel, CANCEL_TIMEOUT));
  }

  /** Returns the epoch with this number, or null if it is not known or has ended. */
  public Epoch epoch(long number) {
    return epochs.get(number);
  }

  /**
   * Returns the epoch of a reply for this key. If it is not known, the result is null, and the loop
   * of the key's primary starts.
   */
  public Epoch epochOf(Reply reply, byte[] key) {
    Epoch epoch = epoch(reply.epoch());
    if (epoch == null) {
      need(key);
      // After a redirection the client learns only in a moment which primary has answered.
      if (router.isCluster() && reply.hasToken()) {
        loop.after(Duration.ofMillis(300), () -> need(key));
      }
    }
    return epoch;
  }

  /** Notes a {@code queued} reply, so that its reader asks again if the answer may be lost. */
  public void queued(Ticket ticket, Reply reply) {
    ticket.queuedIn = reply.epoch();
    if (!epochs.containsKey(reply.epoch())) {
      ticket.answer.complete(Reply.ASK_AGAIN);
    }
  }

  public void close() {
    closed = true;
    pollers.values().forEach(Poller::close);
  }

  /** Hands an answer to its reader. Returns false if that has gone. */
  boolean answer(long number, Reply reply) {
    Ticket ticket = tickets.get(number);
    if (ticket != null && !ticket.answer.isDone()) {
      ticket.arrived = System.nanoTime();
      ticket.answer.complete(reply);
    }
    return ticket != null;
  }

  boolean knows(long number) {
    return tickets.containsKey(number);
  }

  void begin(Epoch epoch) {
    epochs.put(epoch.number, epoch);
  }

  void end(Epoch epoch) {
    epochs.remove(epoch.number, epoch);
    local.end(epoch);
    for (Ticket ticket : tickets.values()) {
      if (ticket.queuedIn == epoch.number) {
        ticket.answer.complete(Reply.ASK_AGAIN);
      }
    }
  }

  void refused(Throwable error) {
    if (!refusalReported.getAndSet(true)) {
      background.reportLater(
          new CacheGuardException(
              "CG.POLL was refused, so leases are not renewed and there is no local level. Allow"
                  + " this user +cg.poll +cg.cancel: "
                  + error.getMessage(),
              error));
    }
  }

  private void need(byte[] key) {
    Address primary = router.primary(key);
    if (primary != Router.UNKNOWN && !pollers.containsKey(primary)) {
      var poller = new Poller(this, primary);
      if (pollers.putIfAbsent(primary, poller) == null && !closed) {
        poller.connect();
      }
    }
  }

  private void tick() {
    Set<Address> primaries = pollers.isEmpty() ? Set.of() : router.primaries();
    pollers.forEach(
        (server, poller) -> {
          if (primaries.contains(server)) {
            poller.checkSilence();
          } else {
            pollers.remove(server);
            poller.close();
          }
        });
  }
}
