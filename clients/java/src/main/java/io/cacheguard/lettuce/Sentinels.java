package io.cacheguard.lettuce;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import io.cacheguard.CacheGuardException;
import io.cacheguard.internal.support.Text;
import io.cacheguard.spi.Address;
import io.lettuce.core.RedisURI;
import io.lettuce.core.sentinel.api.StatefulRedisSentinelConnection;
import java.net.InetSocketAddress;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.BiConsumer;

/**
 * Asks the Sentinels for the primary. Lettuce does so only when it connects, and does not tell what
 * it found, so it would go on with an old primary that is frozen or not yet demoted.
 */
final class Sentinels {
  /** A Sentinel often shares its machine, and so its fate, with the primary. */
  private static final int ASK_NEXT_MILLIS = 300;

  private static final int TIMEOUT_SECONDS = 10;

  private final Connector connector;
  private final RedisURI uri;

  /** By index. The connector closes them at its end. */
  private final Map<Integer, CompletableFuture<StatefulRedisSentinelConnection<String, String>>>
      connections = new ConcurrentHashMap<>();

  private volatile int lastAnswered;

  Sentinels(Connector connector, RedisURI uri) {
    this.connector = connector;
    this.uri = uri;
  }

  /** Gives the first answer. It asks one Sentinel, and the next whenever one fails or is slow. */
  CompletableFuture<Address> primary() {
    var answer = new CompletableFuture<Address>();
    int count = uri.getSentinels().size();
    var failures = new AtomicInteger();
    CompletableFuture<?> turn = completedFuture(null);
    for (int first = lastAnswered, next = first; next < first + count; next++) {
      int index = next % count;
      BiConsumer<Address, Throwable> take =
          (address, error) -> {
            if (error == null && answer.complete(address)) {
              lastAnswered = index;
            } else if (error != null && failures.incrementAndGet() == count) {
              answer.completeExceptionally(error);
            }
          };
      turn =
          turn.thenCompose(
              now ->
                  answer.isDone()
                      ? answer
                      : ask(index)
                          .whenComplete(take)
                          .exceptionally(error -> null)
                          .completeOnTimeout(null, ASK_NEXT_MILLIS, MILLISECONDS));
    }
    return answer;
  }

  private CompletableFuture<Address> ask(int index) {
    String service = uri.getSentinelMasterId();
    var connection =
        connections.computeIfAbsent(
            index, same -> connector.connectSentinel(uri.getSentinels().get(index)));
    return connection
        .thenCompose(open -> open.async().getMasterAddrByName(service))
        .thenApply(
            found -> {
              if (found instanceof InetSocketAddress address) {
                return new Address(address.getHostString(), address.getPort());
              }
              throw new CacheGuardException("the Sentinel knows no " + Text.quote(service));
            })
        .orTimeout(TIMEOUT_SECONDS, SECONDS)
        .whenComplete(
            (address, error) -> {
              if (error != null && connections.remove(index, connection)) {
                connection.thenAccept(StatefulRedisSentinelConnection::closeAsync);
              }
            });
  }
}
