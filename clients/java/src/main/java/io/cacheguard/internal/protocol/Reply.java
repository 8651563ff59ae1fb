package io.cacheguard.internal.protocol;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import io.cacheguard.CacheGuardException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * A reply to {@code CG.READ} or {@code CG.GET}.
 *
 * @param fresh the ms for which the value stays fresh, or -1 for no end or without {@code META}
 * @param epoch that of the guard's inbox on the server, or 0
 * @param placed whether its token took a place of its own under a ceiling
 */
public record Reply(
    Status status,
    byte[] value,
    byte[] detail,
    long fresh,
    List<ByteBuffer> tags,
    long epoch,
    boolean placed) {
  /** A value with no more freshness than this gives no more to what is built from it. */
  public static final Duration SHORT_LIFE = Duration.ofSeconds(1);

  /** Stands for an answer that may never reach the inbox. */
  public static final Reply ASK_AGAIN = after(Status.BUSY, Duration.ofMillis(50));

  /** The first item of a reply. */
  public enum Status {
    HIT,
    STALE,
    NULL,
    ASK,
    REFRESH,
    LOAD,
    BUSY,
    QUEUED,
    FAILED,
    REJECT
  }

  private static final Map<String, Status> STATUSES =
      Stream.of(Status.values())
          .collect(Collectors.toMap(each -> each.name().toLowerCase(Locale.ROOT), each -> each));

  public static Reply parse(Object raw) {
    if (raw instanceof byte[] value) {
      return of(Status.HIT, value, -1, List.of());
    }
    try {
      List<?> items = (List<?>) raw;
      boolean meta = items.size() > 3;
      boolean inbox = items.size() > 5;
      List<?> tags = meta ? (List<?>) items.get(4) : List.of();
      return new Reply(
          requireNonNull(STATUSES.get(text(items.get(0)))),
          (byte[]) items.get(1),
          (byte[]) items.get(2),
          meta ? (Long) items.get(3) : -1,
          tags.isEmpty()
              ? List.of()
              : tags.stream().map(tag -> ByteBuffer.wrap((byte[]) tag)).toList(),
          inbox && items.get(5) instanceof Long epoch ? epoch : 0,
          inbox && (Long) items.get(6) == 1);
    } catch (RuntimeException malformed) {
      throw new CacheGuardException("the server's reply is of an unknown form", malformed);
    }
  }

  public static Reply of(Status status, byte[] value, long fresh, List<ByteBuffer> tags) {
    return new Reply(status, value, null, fresh, tags, 0, false);
  }

  /** Returns the reply that stands for a value, or a null, that this process has loaded. */
  public static Reply loaded(byte[] value, long fresh, List<ByteBuffer> tags) {
    return of(value == null ? Status.NULL : Status.HIT, value, fresh, tags);
  }

  /** Returns {@code busy} or {@code failed}, with the time after which to ask again. */
  public static Reply after(Status status, Duration pause) {
    byte[] detail = Long.toString(pause.toMillis()).getBytes(UTF_8);
    return new Reply(status, null, detail, 0, List.of(), 0, false);
  }

  public static String text(Object bulk) {
    return new String((byte[]) bulk, UTF_8);
  }

  public boolean isFresh() {
    return status == Status.HIT || status == Status.NULL;
  }

  public boolean hasToken() {
    return status == Status.LOAD || status == Status.REFRESH;
  }

  public boolean isShortLived() {
    return fresh >= 0 && fresh <= SHORT_LIFE.toMillis();
  }

  /** The detail of {@code busy} and {@code failed}. */
  public Duration pause() {
    return Duration.ofMillis(Long.parseLong(text(detail)));
  }

  /** Returns this reply for another reader, whose codec may keep or change the bytes. */
  public Reply copy() {
    return value == null
        ? this
        : new Reply(status, value.clone(), detail, fresh, tags, epoch, placed);
  }
}
