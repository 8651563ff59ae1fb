package io.cacheguard.driver;

import io.cacheguard.jedis.JedisBackend;
import io.cacheguard.lettuce.LettuceBackend;
import io.cacheguard.spi.Backend;
import io.lettuce.core.ClientOptions;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.cluster.ClusterClientOptions;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.protocol.ProtocolVersion;
import io.lettuce.core.resource.ClientResources;
import io.lettuce.core.resource.Transports;
import java.util.Set;
import redis.clients.jedis.DefaultJedisClientConfig;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.RedisProtocol;

/** Sets each client up as an application would. */
final class Clients {
  private static final String HOST = "127.0.0.1";
  private static final String SERVICE = "cache";

  /** A backend, and what closes the application's client. */
  record Opened(Backend backend, Runnable close) {}

  private static final class Shared {
    static final ClientResources RESOURCES = ClientResources.create();
  }

  private Clients() {}

  /**
   * Does the slow part of Lettuce's start, and keeps its event loops from ending with each client.
   */
  static void startLettuce() {
    System.setProperty("io.lettuce.core.jfr", "false");
    Shared.RESOURCES.eventLoopGroupProvider().allocate(Transports.eventLoopGroupClass());
  }

  static Opened lettuce(String mode, int port, boolean resp2) {
    ProtocolVersion protocol = resp2 ? ProtocolVersion.RESP2 : ProtocolVersion.RESP3;
    RedisURI uri =
        mode.equals("sentinel")
            ? RedisURI.Builder.sentinel(HOST, port, SERVICE).build()
            : RedisURI.create(HOST, port);
    if (mode.equals("cluster")) {
      var client = RedisClusterClient.create(Shared.RESOURCES, uri);
      client.setOptions(ClusterClientOptions.builder().protocolVersion(protocol).build());
      return new Opened(LettuceBackend.of(client), client::shutdown);
    }
    var client = RedisClient.create(Shared.RESOURCES, uri);
    client.setOptions(ClientOptions.builder().protocolVersion(protocol).build());
    return new Opened(LettuceBackend.of(client, uri), client::shutdown);
  }

  static Opened jedis(String mode, int port, boolean resp2, int timeoutMillis) {
    var server = new HostAndPort(HOST, port);
    var config =
        DefaultJedisClientConfig.builder()
            .protocol(resp2 ? RedisProtocol.RESP2 : RedisProtocol.RESP3)
            .timeoutMillis(timeoutMillis)
            .build();
    Backend backend =
        switch (mode) {
          case "sentinel" -> JedisBackend.sentinel(SERVICE, config, Set.of(server), config);
          case "cluster" -> JedisBackend.cluster(Set.of(server), config);
          default -> JedisBackend.of(server, config);
        };
    return new Opened(backend, () -> {});
  }
}
