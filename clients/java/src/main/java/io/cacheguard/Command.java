package io.cacheguard;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.math.BigDecimal;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;

/** A command and the key that routes it, which is null for one that any primary takes. */
final class Command {
  /** The most tags that the server takes in one call. */
  static final int MAX_TAGS = 10_000;

  final byte[] key;
  final List<byte[]> words = new ArrayList<>();
  List<ByteBuffer> tags = List.of();

  /** The view whose age is taken when the command is sent, and the index of that word. */
  private View view = View.CURRENT;

  private int ageIndex;

  Command(String name, byte[] key) {
    this.key = key;
    add(name);
    if (key != null) {
      add(key);
    }
  }

  /** Tags are held as buffers, since inherited ones may be any bytes and must compare equal. */
  static List<ByteBuffer> tags(Stream<String> tags) {
    return tags.map(tag -> ByteBuffer.wrap(tag.getBytes(UTF_8))).toList();
  }

  Command add(byte[] word) {
    words.add(word);
    return this;
  }

  Command add(String word) {
    return add(word.getBytes(UTF_8));
  }

  Command add(long number) {
    return add(Long.toString(number));
  }

  Command flag(String name, boolean set) {
    return set ? add(name) : this;
  }

  Command option(String name, byte[] value) {
    return value == null ? this : add(name).add(value);
  }

  Command option(String name, String value) {
    return value == null || value.isEmpty() ? this : add(name).add(value);
  }

  Command option(String name, Duration value) {
    return value == null ? this : add(name).add(Arguments.millis(value));
  }

  Command withAge(Duration age) {
    return age == null ? this : option("AGE", ageWord(age));
  }

  /** Adds {@code AGE}, which grows while the command waits for a connection or is sent again. */
  Command withAgeOf(View view) {
    this.view = view;
    withAge(view.ageAt(System.nanoTime()));
    ageIndex = words.size() - 1;
    return this;
  }

  List<byte[]> wordsToSend() {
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
  Command withTags(List<ByteBuffer> tags) {
    this.tags = tags;
    flag("TAGS", !tags.isEmpty());
    tags.stream().limit(MAX_TAGS).forEach(tag -> add(tag.array()));
    return this;
  }

  /** A write with no token that is repeated long after its call could undo a later one. */
  boolean canRepeatLate() {
    return !Reply.text(words.get(0)).startsWith("CG.SET");
  }

  /** Returns something that is equal for equal commands. */
  List<ByteBuffer> identity() {
    return words.stream().map(ByteBuffer::wrap).toList();
  }
}
