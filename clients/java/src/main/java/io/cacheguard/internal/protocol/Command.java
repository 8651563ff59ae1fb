package io.cacheguard.internal.protocol;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;

/** A command and the key that routes it, which is null for one that any primary takes. */
public final class Command {
  /** The most tags that the server takes in one call. */
  public static final int MAX_TAGS = 10_000;

  /** Room for a read or a fill with its usual options. */
  private static final int USUAL_WORDS = 12;

  public static final Command PING = new Command("PING", null);

  public final byte[] key;
  private final String name;

  /** They are encoded in one place, when the command is sent. */
  private final List<Object> words = new ArrayList<>(USUAL_WORDS);

  private List<ByteBuffer> tags = List.of();
  private Duration blocksFor = Duration.ZERO;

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

  /** Adds bytes, text, a number, or a duration in milliseconds. */
  public Command add(Object word) {
    words.add(word);
    return this;
  }

  public Command flag(String name, boolean set) {
    return set ? add(name) : this;
  }

  /** Adds nothing for null and for empty text. */
  public Command option(String name, Object value) {
    return value == null || "".equals(value) ? this : add(name).add(value);
  }

  public Command withAge(Duration age) {
    return age == null ? this : option("AGE", ageWord(age));
  }

  /** Adds {@code AGE}, which grows while the command waits for a connection or is sent again. */
  public Command withAgeOf(View view) {
    return view.began() == null ? this : option("AGE", view);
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
    List<byte[]> encoded = new ArrayList<>(words.size());
    for (Object word : words) {
      encoded.add(word instanceof byte[] bytes ? bytes : text(word).getBytes(UTF_8));
    }
    return encoded;
  }

  private static String text(Object word) {
    if (word instanceof View view) {
      return ageWord(view.ageAt(System.nanoTime()));
    }
    // Rounding up keeps a positive duration from becoming 0.
    return word instanceof Duration time
        ? Long.toString((time.toNanos() + 999_999) / 1_000_000)
        : word.toString();
  }

  /** Whole milliseconds would reach back to a change that had ended before the view began. */
  private static String ageWord(Duration age) {
    return BigDecimal.valueOf(age.plusNanos(999).toNanos() / 1000, 3).toPlainString();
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
    return words().stream().map(ByteBuffer::wrap).toList();
  }
}
