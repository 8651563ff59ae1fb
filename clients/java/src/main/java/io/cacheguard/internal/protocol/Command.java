package io.cacheguard.internal.protocol;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.cacheguard.internal.support.Arguments;
import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;

/** A command and the key that routes it, which is null for one that any primary takes. */
public final class Command {
  /** The most tags that the server takes in one call. */
  public static final int MAX_TAGS = 10_000;

  public static final Command PING = new Command("PING", null);

  public final byte[] key;
  private final String name;
  private final List<byte[]> words = new ArrayList<>();
  private List<ByteBuffer> tags = List.of();
  private Duration blocksFor = Duration.ZERO;

  /** The view whose age is taken when the command is sent, and the index of that word. */
  private View view = View.CURRENT;

  private int ageIndex;

  public Command(String name, byte[] key) {
    this.key = key;
    this.name = name;
    add(name);
    if (key != null) {
      add(key);
    }
  }

  /** Tags are held as buffers, since inherited ones may be any bytes and must compare equal. */
  public static List<ByteBuffer> tags(List<String> tags) {
    return tags.isEmpty()
        ? List.of()
        : tags.stream().map(tag -> ByteBuffer.wrap(tag.getBytes(UTF_8))).toList();
  }

  public Command add(byte[] word) {
    words.add(word);
    return this;
  }

  public Command add(String word) {
    return add(word.getBytes(UTF_8));
  }

  public Command add(long number) {
    return add(Long.toString(number));
  }

  public Command flag(String name, boolean set) {
    return set ? add(name) : this;
  }

  public Command option(String name, byte[] value) {
    return value == null ? this : add(name).add(value);
  }

  public Command option(String name, String value) {
    return value == null || value.isEmpty() ? this : add(name).add(value);
  }

  public Command option(String name, Duration value) {
    return value == null ? this : add(name).add(Arguments.millis(value));
  }

  public Command withAge(Duration age) {
    return age == null ? this : option("AGE", ageWord(age));
  }

  /** Adds {@code AGE}, which grows while the command waits for a connection or is sent again. */
  public Command withAgeOf(View view) {
    this.view = view;
    withAge(view.ageAt(System.nanoTime()));
    ageIndex = words.size() - 1;
    return this;
  }

  /** Says how long the server may hold it. */
  public Command blockingFor(Duration time) {
    blocksFor = time;
    return this;
  }

  public Duration blocksFor() {
    return blocksFor;
  }

  public List<ByteBuffer> tags() {
    return tags;
  }

  /** Returns what to send now. */
  public List<byte[]> words() {
    if (view == View.CURRENT) {
      return words;
    }
    List<byte[]> now = new ArrayList<>(words);
    now.set(ageIndex, ageWord(view.ageAt(System.nanoTime())));
    return now;
  }

  /** Whole milliseconds would reach back to a change that had ended before the view began. */
  private static byte[] ageWord(Duration age) {
    BigDecimal millis = BigDecimal.valueOf(age.plusNanos(999).toNanos() / 1000, 3);
    return millis.toPlainString().getBytes(UTF_8);
  }

  /** The server stores nothing for a write with nearly this many tags, so the rest can go. */
  public Command withTags(List<ByteBuffer> tags) {
    this.tags = tags;
    flag("TAGS", !tags.isEmpty());
    tags.subList(0, Math.min(tags.size(), MAX_TAGS)).forEach(tag -> add(tag.array()));
    return this;
  }

  public boolean onlyReads() {
    return name.equals("CG.READ") || name.equals("CG.PEEK");
  }

  /** A late set could undo a later write, and a plain {@code GET} could win a lease for nobody. */
  public boolean endsWithItsCaller() {
    return name.startsWith("CG.SET") || name.equals("GET");
  }

  /** Returns something that is equal for equal commands. */
  public List<ByteBuffer> identity() {
    return words.stream().map(ByteBuffer::wrap).toList();
  }
}
