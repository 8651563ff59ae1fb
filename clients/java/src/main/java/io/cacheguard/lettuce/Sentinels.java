package io.cacheguard.lettuce;

import static java.util.concurrent.TimeUnit.SECONDS;

import io.cacheguard.CacheGuardException;
import io.cacheguard.internal.support.Text;
import io.cacheguard.spi.Address;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.codec.StringCodec;
import io.lettuce.core.sentinel.api.StatefulRedisSentinelConnection;
import java.net.InetSocketAddress;
import java.util.concurrent.CompletableFuture;

/**
 * Asks the Sentinels for the primary. Lettuce does so only when it connects, and does not tell what
 * it found, so it would go on with an old primary that is frozen or not yet demoted.
 */
final class Sentinels {
  private static final int TIMEOUT_SECONDS = 2;

  private final RedisClient client;
  private final RedisURI uri;

  /** Null if the last question failed. The client closes it at its shutdown. */
  private volatile StatefulRedisSentinelConnection<String, String> connection;

  Sentinels(RedisClient client, RedisURI uri) {
    this.client = client;
    this.uri = uri;
  }

  /** Call it again only when the result has completed. */
  CompletableFuture<Address> primary() {
    var open = connection;
    connection = null;
    return open != null
        ? ask(open)
        : client.connectSentinelAsync(StringCodec.UTF8, uri).thenCompose(this::ask);
  }

  private CompletableFuture<Address> ask(StatefulRedisSentinelConnection<String, String> open) {
    String service = uri.getSentinelMasterId();
    return open.async()
        .getMasterAddrByName(service)
        .toCompletableFuture()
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
              if (error == null) {
                connection = open;
              } else {
                open.closeAsync();
              }
            });
  }
}
