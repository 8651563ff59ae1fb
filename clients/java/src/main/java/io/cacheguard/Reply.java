package io.cacheguard;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.Locale;

/**
 * A reply to {@code CG.READ} or {@code CG.GET}.
 *
 * @param fresh the ms for which the value stays fresh, or -1 for no end or without {@code META}
 */
record Reply(Status status, byte[] value, byte[] detail, long fresh, List<ByteBuffer> tags) {
  /** A value with no more freshness than this gives no more to what is built from it. */
  static final Duration SHORT_LIFE = Duration.ofSeconds(1);

  enum Status {
    HIT,
    STALE,
    NULL,
    ASK,
    REFRESH,
    LOAD,
    BUSY,
    FAILED,
    REJECT
  }

  static Reply parse(Object raw) {
    if (raw instanceof byte[] value) {
      return new Reply(Status.HIT, value, null, -1, List.of());
    }
    try {
      List<?> items = (List<?>) raw;
      var status = Status.valueOf(text(items.get(0)).toUpperCase(Locale.ROOT));
      boolean meta = items.size() > 3;
      List<?> tags = meta ? (List<?>) items.get(4) : List.of();
      return new Reply(
          status,
          (byte[]) items.get(1),
          (byte[]) items.get(2),
          meta ? (Long) items.get(3) : -1,
          tags.isEmpty()
              ? List.of()
              : tags.stream().map(tag -> ByteBuffer.wrap((byte[]) tag)).toList());
    } catch (RuntimeException malformed) {
      throw new CacheGuardException("the server's reply is of an unknown form", malformed);
    }
  }

  /** Returns the reply that stands for a value, or a null, that this process has just loaded. */
  static Reply loaded(byte[] value, List<ByteBuffer> tags) {
    return kept(value, true, tags);
  }

  /** The same, for a value from which longer-lived ones may be built. */
  static Reply kept(byte[] value, boolean shortLived, List<ByteBuffer> tags) {
    return new Reply(
        value == null ? Status.NULL : Status.HIT, value, null, shortLived ? 0 : -1, tags);
  }

  static Reply failed(Duration retryAfter) {
    return new Reply(
        Status.FAILED, null, Long.toString(retryAfter.toMillis()).getBytes(UTF_8), 0, List.of());
  }

  static String text(Object bulk) {
    return new String((byte[]) bulk, UTF_8);
  }

  boolean isFresh() {
    return status == Status.HIT || status == Status.NULL;
  }

  boolean hasToken() {
    return status == Status.LOAD || status == Status.REFRESH;
  }

  boolean isShortLived() {
    return fresh >= 0 && fresh <= SHORT_LIFE.toMillis();
  }

  /** The detail of {@code busy} and {@code failed}. */
  Duration pause() {
    return Duration.ofMillis(Long.parseLong(text(detail)));
  }

  /** Returns this reply for another reader, whose codec may keep or change the bytes. */
  Reply copy() {
    return new Reply(status, value == null ? null : value.clone(), detail, fresh, tags);
  }
}
