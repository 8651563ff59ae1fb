package io.cacheguard.internal.support;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import java.time.Duration;
import java.util.Collection;
import java.util.List;

/** Checks arguments before anything is sent. The limits are the module's. */
public final class Arguments {
  private static final int MAX_NAME_BYTES = 512;
  private static final Duration MAX_DURATION = Duration.ofDays(36_500);

  private Arguments() {}

  public static Duration positive(Duration duration, String name) {
    requireNonNull(duration, name);
    if (duration.isNegative() || duration.isZero() || duration.compareTo(MAX_DURATION) > 0) {
      throw new IllegalArgumentException(
          name + " must be positive and at most 36,500 days, not " + duration);
    }
    return duration;
  }

  public static Duration notNegative(Duration duration, String name) {
    requireNonNull(duration, name);
    if (duration.isNegative() || duration.compareTo(MAX_DURATION) > 0) {
      throw new IllegalArgumentException(name + " must be from 0 to 36,500 days, not " + duration);
    }
    return duration;
  }

  public static int atLeast(int least, int number, String name) {
    if (number < least) {
      throw new IllegalArgumentException(name + " must be at least " + least + ", not " + number);
    }
    return number;
  }

  public static long notNegative(long number, String name) {
    if (number < 0) {
      throw new IllegalArgumentException(name + " must be at least 0, not " + number);
    }
    return number;
  }

  /** Checks a tag or a caller's name. */
  public static String name(String text, String what) {
    int bytes = requireNonNull(text, what).getBytes(UTF_8).length;
    if (bytes > MAX_NAME_BYTES) {
      throw new IllegalArgumentException(
          what + " may have " + MAX_NAME_BYTES + " bytes, not " + bytes);
    }
    return text;
  }

  public static List<String> tags(Collection<String> tags) {
    return tags.stream().map(tag -> name(tag, "a tag")).distinct().toList();
  }
}
