package io.cacheguard.internal.read;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheguard.Codec;
import io.cacheguard.Loader;
import io.cacheguard.internal.Engine;
import io.cacheguard.internal.inbox.Ticket;
import io.cacheguard.internal.local.Epoch;
import io.cacheguard.internal.local.LocalLevel;
import io.cacheguard.internal.outage.Breakers;
import io.cacheguard.internal.protocol.Command;
import io.cacheguard.internal.protocol.Reply;
import io.cacheguard.internal.protocol.View;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.function.Consumer;
import java.util.function.Function;

/** What one call of the guard asks for, and the commands that follow from it. */
public final class Request<T> {
  /** Takes the row of a read of one key, in place of the cache and of other readers. */
  public interface Keeper {
    /** The grant is null if the load had none. */
    void keep(Fill fill, Grant grant);

    /** Gives up the leases of earlier rows, which the reader that this one waits for may need. */
    void giveWay();

    /** Returns the token of an earlier row whose place this read can use, or null. */
    byte[] tokenWithPlace();
  }

  /** A {@code CG.GET} that has been sent. Cancel {@code sent} to stop it from being sent again. */
  public record Question(
      String key, Ticket ticket, CompletableFuture<Reply> sent, CompletableFuture<Reply> reply) {}

  public final Engine engine;
  final List<String> keys;
  final boolean isPage;
  final Codec<T> codec;
  final ReadTerms terms;
  final Loader<List<String>, ? extends CompletionStage<? extends Map<String, ? extends T>>> loader;
  final long began = System.nanoTime();

  /** The load that this read is nested in, or null. */
  final LoadScope outer = LoadScope.current();

  /** Whether replies must give tags, which the local level does not. */
  public boolean wantsTags = outer != null;

  /** Null unless the read is in a transaction that may have written. */
  public Keeper keeper;

  public volatile boolean hasWaited;

  /** The keys must differ. The loader is null for a read that never loads. */
  public Request(
      Engine engine,
      List<String> keys,
      boolean isPage,
      Codec<T> codec,
      ReadTerms terms,
      Loader<List<String>, ? extends CompletionStage<? extends Map<String, ? extends T>>> loader) {
    this.engine = engine;
    this.keys = keys;
    this.isPage = isPage;
    this.codec = requireNonNull(codec, "codec");
    this.terms = terms;
    this.loader = loader;
  }

  Duration timeLeft() {
    return Duration.ofNanos(Math.max(0, terms.timeout().toNanos() - (System.nanoTime() - began)));
  }

  /** How long its primary may be silent before this read gives it up. */
  Duration patience() {
    if (!engine.breakers.enabled) {
      return terms.timeout();
    }
    Duration half = Duration.ofMillis(terms.timeout().toMillis() / 2 + 1);
    Duration limit = engine.settings.breakerTimeout;
    return half.compareTo(limit) < 0 ? half : limit;
  }

  /** Returns the older of the caller's view and that of the load around it. */
  View view() {
    View own = View.of(terms.age(), began);
    return outer == null ? own : own.older(outer.view);
  }

  /** Returns the nearest running load of this guard around the read, or null. */
  LoadScope enclosing() {
    return outer == null ? null : outer.nearest(engine);
  }

  /** Returns the token that its loads are part of, or null. */
  byte[] enclosingToken() {
    LoadScope enclosing = enclosing();
    byte[] own = enclosing == null ? null : enclosing.token;
    byte[] kept = keeper == null ? null : keeper.tokenWithPlace();
    return kept == null || (own != null && enclosing.hasPlace) ? own : kept;
  }

  boolean sharesPlace() {
    LoadScope enclosing = enclosing();
    return (enclosing != null && enclosing.hasPlace)
        || (keeper != null && keeper.tokenWithPlace() != null);
  }

  boolean sharesSlot() {
    LoadScope enclosing = enclosing();
    return enclosing != null && enclosing.hasSlot;
  }

  /** Whether what it reads or loads for this key may be kept in the process. */
  boolean mayKeep(String key) {
    return engine.local.isOn() && !wantsTags && !terms.identifiesReader(key);
  }

  /** Whether to begin with {@code CG.GET}. A nested read might need its turn for that. */
  boolean skipsLookUp() {
    return !isPage && outer == null && engine.misses.isOn();
  }

  Answers<T> newAnswers() {
    if (outer != null) {
      // Whatever the answer: a rejected key or a value that was stored with no tags has none.
      keys.forEach(key -> outer.inherit(terms.tagsOf(key), false));
    }
    return new Answers<>(
        keys, isPage, codec, engine.counters, outer == null ? (tags, brief) -> {} : outer::inherit);
  }

  /** Returns the key's {@code CG.READ}. */
  Command read(String key) {
    Command read = command("CG.READ", key, engine.key(key));
    return mayKeep(key) ? read.option("INBOX", engine.inboxes.name) : read.flag("META", wantsTags);
  }

  /** Sends {@code CG.GET} after the read has ended, as a new request that does not wait. */
  public Question askLate(String key) {
    Question question = ask(key, engine.inboxes.reserve(1), null, get -> {});
    engine.loop.expire(question.sent(), Tokens.END_WAIT);
    return question;
  }

  /** Sends {@code CG.GET} within the given token, or else within the enclosing load's. */
  Question ask(String key, long number, byte[] within, Consumer<Command> options) {
    Ticket ticket = engine.inboxes.open(number, engine.key(key));
    if (engine.breakers.isOpen(ticket.key)) {
      CompletableFuture<Reply> down = failedFuture(Breakers.OPEN);
      return new Question(key, ticket, down, down);
    }
    Command get = command("CG.GET", key, ticket.key).option("INBOX", engine.inboxes.name);
    get.add("REQUEST").add(number).option("WITHIN", within == null ? enclosingToken() : within);
    options.accept(get);
    long now = System.nanoTime();
    var sent = engine.router.send(get, parser(key, ticket.key, ticket));
    return new Question(
        key, ticket, sent, engine.breakers.watch(ticket.key, sent, now, patience()));
  }

  /**
   * Returns what reads the primary's reply to a command that is about to be sent. It keeps the
   * reply before a codec can change it.
   *
   * @param ticket null for {@code CG.READ}
   */
  Function<Object, Reply> parser(String key, byte[] name, Ticket ticket) {
    boolean keeps = mayKeep(key);
    if (!keeps && ticket == null) {
      return Reply::parse;
    }
    long sent = LocalLevel.now();
    return raw -> {
      Reply reply = Reply.parse(raw);
      if (ticket != null && reply.hasToken()) {
        // The sooner this is, the less an AGE reaches back before its view began.
        ticket.arrived = System.nanoTime();
      }
      Epoch epoch = engine.inboxes.epochOf(reply, name);
      if (keeps) {
        engine.local.keep(key, name, reply, epoch, sent);
      }
      return reply;
    };
  }

  private Command command(String verb, String key, byte[] name) {
    return new Command(verb, name)
        .option("CALLER", terms.caller())
        .option("SIG", terms.signatureOf(key))
        .option("KEEP", mayKeep(key) ? engine.settings.localTtl : null);
  }
}
