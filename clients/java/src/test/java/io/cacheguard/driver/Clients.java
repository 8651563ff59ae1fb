package io.cacheguard.driver;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.cacheguard.jedis.JedisBackend;
import io.cacheguard.lettuce.LettuceBackend;
import io.cacheguard.spi.Backend;
import io.cacheguard.timed.Message;
import io.cacheguard.timed.Subject.PlainGet;
import io.lettuce.core.ClientOptions;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.cluster.ClusterClientOptions;
import io.lettuce.core.cluster.RedisClusterClient;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.codec.RedisCodec;
import io.lettuce.core.codec.StringCodec;
import io.lettuce.core.protocol.ProtocolVersion;
import io.lettuce.core.resource.ClientResources;
import io.lettuce.core.resource.Transports;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import redis.clients.jedis.DefaultJedisClientConfig;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.Jedis;
import redis.clients.jedis.RedisProtocol;

/** Sets each client up as an application would. */
final class Clients {
  private static final String HOST = "127.0.0.1";
  private static final String SERVICE = "cache";

  /** A backend, the client's own GET on a single server, and what closes the client. */
  record Opened(Backend backend, Plain plain, Runnable close) {}

  /** Opens the client's own connections. */
  interface Plain {
    PlainGet open(boolean blocking, int workers);
  }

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

  static Opened lettuce(Message open) {
    String mode = open.text("mode").orElseThrow();
    List<Integer> ports = ports(open);
    ProtocolVersion protocol = isResp2(open) ? ProtocolVersion.RESP2 : ProtocolVersion.RESP3;
    RedisURI.Builder builder = RedisURI.builder().withDatabase(open.number("db").orElse(0));
    if (mode.equals("sentinel")) {
      ports.forEach(port -> builder.withSentinel(HOST, port));
      builder.withSentinelMasterId(SERVICE);
    } else {
      builder.withHost(HOST).withPort(open.number("port").orElseThrow());
    }
    open.text("username")
        .ifPresent(user -> builder.withAuthentication(user, open.text("password").orElseThrow()));
    RedisURI uri = builder.build();
    if (mode.equals("cluster")) {
      var client =
          RedisClusterClient.create(
              Shared.RESOURCES, ports.stream().map(port -> RedisURI.create(HOST, port)).toList());
      client.setOptions(ClusterClientOptions.builder().protocolVersion(protocol).build());
      return new Opened(LettuceBackend.of(client), null, client::shutdown);
    }
    var client = RedisClient.create(Shared.RESOURCES, uri);
    client.setOptions(ClientOptions.builder().protocolVersion(protocol).build());
    Plain plain =
        (blocking, workers) -> {
          var connection = client.connect(RedisCodec.of(StringCodec.UTF8, ByteArrayCodec.INSTANCE));
          var sync = connection.sync();
          var async = connection.async();
          Function<String, byte[]> get =
              blocking ? sync::get : key -> async.get(key).toCompletableFuture().join();
          return new PlainGet(get, connection::close);
        };
    return new Opened(LettuceBackend.of(client, uri), plain, client::shutdown);
  }

  static Opened jedis(Message open) {
    var server = new HostAndPort(HOST, open.number("port").orElseThrow());
    var seeds =
        ports(open).stream().map(port -> new HostAndPort(HOST, port)).collect(Collectors.toSet());
    var config =
        DefaultJedisClientConfig.builder()
            .protocol(isResp2(open) ? RedisProtocol.RESP2 : RedisProtocol.RESP3)
            .timeoutMillis(open.number("socket_timeout_ms").orElse(10_000))
            .database(open.number("db").orElse(0))
            .user(open.text("username").orElse(null))
            .password(open.text("password").orElse(null))
            .build();
    Backend backend =
        switch (open.text("mode").orElseThrow()) {
          case "sentinel" -> JedisBackend.sentinel(SERVICE, config, seeds, config);
          case "cluster" -> JedisBackend.cluster(seeds, config);
          default -> JedisBackend.of(server, config);
        };
    Plain plain =
        (blocking, workers) -> {
          // A connection for each thread, which is quicker than a pool.
          Queue<Jedis> all = new ConcurrentLinkedQueue<>();
          Stream.generate(() -> new Jedis(server, config)).limit(workers).forEach(all::add);
          ThreadLocal<Jedis> own =
              ThreadLocal.withInitial(new ConcurrentLinkedQueue<>(all)::remove);
          return new PlainGet(
              key -> own.get().get(key.getBytes(UTF_8)), () -> all.forEach(Jedis::close));
        };
    return new Opened(backend, plain, () -> {});
  }

  private static List<Integer> ports(Message open) {
    Stream<Integer> others = open.list("other_ports").stream().map(Integer::valueOf);
    return Stream.concat(others, open.number("port").stream()).toList();
  }

  private static boolean isResp2(Message open) {
    return open.number("protocol").orElse(3) == 2;
  }
}
