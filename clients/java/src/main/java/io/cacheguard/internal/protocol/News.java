package io.cacheguard.internal.protocol;

import java.util.List;
import java.util.function.Function;

/**
 * A reply to {@code CG.POLL}.
 *
 * @param epoch 0 if the inbox has none just now
 * @param changed the keys whose local copies must go
 * @param running the requests whose leases the server renews
 */
public record News(long epoch, List<Answer> answers, List<byte[]> changed, List<Long> running) {
  /** A reply that all these requests get. */
  public record Answer(List<Long> requests, Reply reply) {}

  public static News parse(Object raw) {
    List<?> parts = (List<?>) raw;
    return new News(
        (Long) parts.get(0),
        each(parts.get(1), pair -> answer((List<?>) pair)),
        each(parts.get(2), byte[].class::cast),
        each(parts.get(3), Long.class::cast));
  }

  private static Answer answer(List<?> pair) {
    return new Answer(each(pair.get(0), Long.class::cast), Reply.parse(pair.get(1)));
  }

  private static <T> List<T> each(Object array, Function<Object, T> parser) {
    List<?> items = (List<?>) array;
    return items.isEmpty() ? List.of() : items.stream().map(parser).toList();
  }
}
