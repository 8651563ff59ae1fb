package io.cacheguard.internal.inbox;

import io.cacheguard.internal.local.Epoch;
import io.cacheguard.internal.protocol.Command;
import io.cacheguard.internal.protocol.News;
import io.cacheguard.internal.support.Failures;
import io.cacheguard.spi.Address;
import io.cacheguard.spi.Connection;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.stream.Stream;

/**
 * The loop of {@code CG.POLL} on one primary. It has no thread: each reply sends the next poll.
 *
 * <p>Closing its connection would end all the guard's leases there. So one that is silent stays
 * open until a new one has taken the inbox over.
 */
final class Poller {
  private static final Duration BLOCKS = Duration.ofMillis(500);
  private static final Duration PAUSE = Duration.ofMillis(100);
  private static final Duration PAUSE_AFTER_REFUSAL = Duration.ofSeconds(2);

  private final Inboxes inboxes;
  private final Address server;

  /** The connection that is polled, or null. A reply on any other is ignored. */
  private Connection connection;

  /** The connection that the server last knew as the inbox's, or null. */
  private Connection owner;

  /** When the poll that is unanswered was sent, or null. */
  private Long sent;

  private Epoch epoch;
  private boolean closed;

  Poller(Inboxes inboxes, Address server) {
    this.inboxes = inboxes;
    this.server = server;
  }

  void connect() {
    inboxes.router.connect(server).whenComplete(this::connected);
  }

  synchronized void checkSilence() {
    if (sent != null && System.nanoTime() - sent > Epoch.TRUST.toNanos()) {
      reconnect(Duration.ZERO);
    }
  }

  synchronized void close() {
    closed = true;
    Connection last = connection;
    connection = null;
    endEpoch();
    Stream.of(last, owner).filter(Objects::nonNull).forEach(Connection::close);
  }

  private synchronized void connected(Connection opened, Throwable error) {
    if (closed) {
      Optional.ofNullable(opened).ifPresent(Connection::close);
    } else if (error != null) {
      reconnect(BLOCKS);
    } else {
      connection = opened;
      poll(opened, List.of());
    }
  }

  private synchronized void poll(Connection on, List<Long> cancels) {
    if (on != connection) {
      return;
    }
    Command poll =
        new Command("CG.POLL", null)
            .add(inboxes.name)
            .add(BLOCKS)
            .option("RENEW", inboxes.maxLoad)
            .flag("CANCEL", !cancels.isEmpty());
    cancels.forEach(poll::add);
    sent = System.nanoTime();
    on.send(poll.words(), BLOCKS)
        .thenApply(News::parse)
        .whenComplete((news, error) -> answered(on, news, error));
  }

  private synchronized void answered(Connection on, News news, Throwable error) {
    if (on != connection) {
      return;
    }
    if (error != null) {
      failed(on, error);
      return;
    }
    if (owner != on) {
      Optional.ofNullable(owner).ifPresent(Connection::close);
      owner = on;
    }
    // First, since each reader that is woken may take this thread's core.
    news.changed().forEach(inboxes.local::drop);
    List<Long> cancels = new ArrayList<>(0);
    for (News.Answer answer : news.answers()) {
      for (long number : answer.requests()) {
        if (!inboxes.answer(number, answer.reply().copy()) && answer.reply().hasToken()) {
          cancels.add(number);
        }
      }
    }
    news.running().stream().filter(number -> !inboxes.knows(number)).forEach(cancels::add);
    if (epoch != null && epoch.number != news.epoch()) {
      endEpoch();
    }
    if (epoch != null) {
      epoch.trustFrom(sent);
    } else if (news.epoch() != 0) {
      epoch = new Epoch(news.epoch());
      epoch.trustFrom(sent);
      inboxes.begin(epoch);
    }
    poll(on, cancels);
  }

  private void failed(Connection on, Throwable error) {
    String code = Failures.code(error);
    if (code.isEmpty()) {
      reconnect(PAUSE);
      return;
    }
    sent = null;
    endEpoch();
    if (code.equals("NOPERM")) {
      inboxes.refused(Failures.unwrap(error));
    } else {
      inboxes.router.refresh();
    }
    inboxes.loop.after(
        code.equals("NOPERM") ? PAUSE_AFTER_REFUSAL : BLOCKS, () -> poll(on, List.of()));
  }

  private void reconnect(Duration pause) {
    Connection last = connection;
    connection = null;
    sent = null;
    endEpoch();
    if (last != null && last != owner) {
      last.close();
    }
    inboxes.router.refresh();
    inboxes.loop.after(pause, this::connect);
  }

  private void endEpoch() {
    if (epoch != null) {
      inboxes.end(epoch);
      epoch = null;
    }
  }
}
