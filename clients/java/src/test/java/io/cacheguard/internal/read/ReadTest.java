package io.cacheguard.internal.read;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.cacheguard.Codec;
import io.cacheguard.CodecException;
import io.cacheguard.ServerErrorException;
import io.cacheguard.UnavailableException;
import io.cacheguard.internal.protocol.Reply;
import io.cacheguard.internal.support.Counters;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;

/** The rules of a read, with no server and no clock. */
class ReadTest {
  private static final Read.Mode SINGLE = new Read.Mode(false, false, false, false, true);
  private static final Read.Mode CLUSTER = new Read.Mode(false, false, true, false, true);

  private Answers<String> answers;
  private Read<String> read;

  @Test
  void aMissIsAskedForWithAWaitAndThenLoaded() {
    miss(SINGLE, "a");
    expect("await a");
    asked("a", "load");
    expect("load [a]");
    answers.put("a", "row");
    expect("end");
  }

  @Test
  void aBusyKeyIsAskedForAgainAfterPausesThatGrowToTheServersHint() {
    miss(SINGLE, "a");
    for (int millis : new int[] {2, 5, 11, 20, 20}) {
      expect("await a");
      read.asked(new Grant("a", Reply.after(Reply.Status.BUSY, Duration.ofMillis(20)), null));
      expect("pause " + millis);
    }
  }

  @Test
  void inARunOfMissesARefusedRequestGoesBackToTheLookUp() {
    begin(new Read.Mode(true, false, false, false, true), "a");
    expect("await a");
    read.askFailed("a", new ServerErrorException("MISCONF no disk"));
    expect("lookUp [a]");
    read.lookedUp("a", reply("ask", "old", false));
    expect("await a");
    read.askFailed("a", new ServerErrorException("MISCONF no disk"));
    expect("end");
    assertEquals("old", answers.values().get("a"));
  }

  @Test
  void aDeadServerIsAnErrorUnlessThereAreFallbackLoads() {
    var down = new UnavailableException(new IOException("refused"));
    miss(SINGLE, "a");
    expect("await a");
    read.askFailed("a", down);
    expect("end");
    assertSame(down, answers.error());

    miss(new Read.Mode(false, false, false, true, true), "a");
    expect("await a");
    read.askFailed("a", down);
    expect("fallBack [a]");
  }

  @Test
  void aNestedReadTakesItsTurnBeforeAnyToken() {
    miss(new Read.Mode(false, true, false, false, true), "a");
    expect("takeTurn");
    expect("await a");
  }

  @Test
  void aPageLoadsWhatItHoldsBeforeItWaits() {
    miss(SINGLE, "a", "b", "c");
    expect("ask [a, b, c]");
    asked("a", "busy");
    asked("b", "load");
    asked("c", "busy");
    expect("load [b]");
    answers.put("b", "row");
    expect("await a");
    asked("a", "load");
    expect("ask [c] within a");
    asked("c", "load");
    expect("load [a, c]");
  }

  @Test
  void onAClusterAPageKeepsOnePlace() {
    miss(CLUSTER, "a", "b", "c", "d");
    expect("ask [a]");
    asked("a", "load");
    expect("ask [b, c, d] within a");
    read.asked(new Grant("b", reply("load", "b", true), null));
    read.asked(new Grant("c", reply("load", "c", true), null));
    asked("d", "busy");
    expect("release [c]");
    expect("ask [c, d] within b");
    asked("c", "load");
    asked("d", "load");
    expect("load [a, b, c, d]");
  }

  @Test
  void aRefreshInTheBackgroundGivesTheOldValueAtOnce() {
    miss(new Read.Mode(false, false, false, false, false), "a");
    expect("await a");
    read.asked(new Grant("a", reply("refresh", "old", false), null));
    expect("refreshInBackground [a]");
    expect("end");
    assertEquals("old", answers.values().get("a"));
  }

  @Test
  void onlyTheReaderWithATokenDeletesBadBytesAndOnlyOnce() {
    begin(SINGLE, "a");
    expect("lookUp [a]");
    read.lookedUp("a", reply("hit", "bad", false));
    assertTrue(read.isSuspect("a"));
    expect("await a");
    read.asked(new Grant("a", reply("hit", "bad", false), null));
    expect("pause 20");
    expect("await a");
    read.asked(new Grant("a", reply("refresh", "bad", false), null));
    expect("delete a");
    expect("await a");
    read.asked(new Grant("a", reply("hit", "bad", false), null));
    expect("end");
    assertInstanceOf(CodecException.class, answers.error());
  }

  @Test
  void aReadThatEndsEarlyGivesItsTokensUp() {
    miss(CLUSTER, "a", "b");
    expect("ask [a]");
    asked("a", "load");
    assertEquals(List.of("a"), read.giveUp().stream().map(Grant::key).toList());
  }

  private void begin(Read.Mode mode, String... keys) {
    Codec<String> picky =
        Codec.of(
            text -> text.getBytes(UTF_8),
            bytes ->
                Optional.of(Reply.text(bytes)).filter(text -> !text.equals("bad")).orElseThrow());
    var counters = new Counters(null, error -> {});
    answers = new Answers<>(List.of(keys), keys.length > 1, picky, counters, (tags, brief) -> {});
    read = new Read<>(answers, mode);
  }

  private void miss(Read.Mode mode, String... keys) {
    begin(mode, keys);
    expect("lookUp " + List.of(keys));
    Stream.of(keys)
        .forEach(key -> read.lookedUp(key, Reply.of(Reply.Status.ASK, null, 0, List.of())));
  }

  /** A key's token is the key itself. */
  private void asked(String key, String status) {
    read.asked(new Grant(key, reply(status, key, false), null));
  }

  private static Reply reply(String status, String text, boolean placed) {
    byte[] bytes = text.getBytes(UTF_8);
    byte[] value = status.equals("load") || status.equals("busy") ? null : bytes;
    return Reply.parse(
        Arrays.asList(status.getBytes(UTF_8), value, bytes, 0L, List.of(), 1L, placed ? 1L : 0L));
  }

  private void expect(String action) {
    var chosen = new Chosen();
    read.next(chosen);
    assertEquals(List.of(action), chosen.actions);
  }

  /** Writes each action down. */
  private static final class Chosen implements Read.Actions {
    final List<String> actions = new ArrayList<>();

    @Override
    public void lookUp(List<String> keys) {
      actions.add("lookUp " + keys);
    }

    @Override
    public void takeTurn() {
      actions.add("takeTurn");
    }

    @Override
    public void ask(List<String> keys, byte[] within) {
      actions.add("ask " + keys + (within == null ? "" : " within " + Reply.text(within)));
    }

    @Override
    public void await(String key) {
      actions.add("await " + key);
    }

    @Override
    public void release(List<Grant> grants) {
      add("release", grants);
    }

    @Override
    public void delete(Grant reply, CodecException why) {
      actions.add("delete " + reply.key());
    }

    @Override
    public void load(List<Grant> grants) {
      add("load", grants);
    }

    @Override
    public void refreshInBackground(List<Grant> grants) {
      add("refreshInBackground", grants);
    }

    @Override
    public void fallBack(List<String> keys) {
      actions.add("fallBack " + keys);
    }

    @Override
    public void pause(Duration time, boolean forOtherReaders) {
      actions.add("pause " + time.toMillis());
    }

    @Override
    public void end() {
      actions.add("end");
    }

    private void add(String action, List<Grant> grants) {
      actions.add(action + " " + grants.stream().map(Grant::key).toList());
    }
  }
}
