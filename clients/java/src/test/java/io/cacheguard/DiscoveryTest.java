package io.cacheguard;

import static io.cacheguard.Support.TEXT;
import static io.cacheguard.Support.until;
import static org.junit.jupiter.api.Assertions.assertEquals;

import io.cacheguard.jedis.JedisBackend;
import io.cacheguard.lettuce.LettuceBackend;
import io.cacheguard.spi.Backend;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.cluster.RedisClusterClient;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import redis.clients.jedis.DefaultJedisClientConfig;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.JedisClientConfig;

/** The servers that a guard finds by itself get the client's settings too. */
@Timeout(value = 60, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
class DiscoveryTest {
  private static final JedisClientConfig CONFIG =
      DefaultJedisClientConfig.builder().password(Server.PASSWORD).timeoutMillis(30_000).build();

  @Test
  void aClusterWithAPassword(@TempDir Path directory) throws IOException {
    try (var server =
        new Server(
            directory, "--cluster-enabled", "yes", "--cluster-port", "" + Server.freePort())) {
      server.admin.clusterAddSlotsRange(0, 16_383);
      until(() -> server.admin.clusterInfo().contains("cluster_state:ok"));
      try (var client = RedisClusterClient.create(uri(server));
          var lettuce = CacheGuard.builder(LettuceBackend.of(client)).build();
          var jedis =
              CacheGuard.builder(JedisBackend.cluster(Set.of(address(server)), CONFIG)).build()) {
        lettuce.set("key", "row", TEXT);

        assertEquals("row", jedis.getOrLoad("key", TEXT, Support::never));
      }
    }
  }

  @Test
  void aSentinelThatNeverAnswersHidesNoOther(@TempDir Path first, @TempDir Path second)
      throws IOException {
    try (var primary = new Server(first);
        var mute = new ServerSocket(0, 8, InetAddress.getByName(Server.HOST));
        var sentinel = Server.sentinel(second, primary);
        var client = RedisClient.create()) {
      RedisURI uri =
          RedisURI.Builder.sentinel(Server.HOST, mute.getLocalPort(), "cache")
              .withSentinel(Server.HOST, sentinel.port, Server.PASSWORD)
              .withPassword(Server.PASSWORD.toCharArray())
              .build();
      try (var guard = CacheGuard.builder(LettuceBackend.of(client, uri)).build()) {
        primary.admin.set("key", "row");
        assertEquals("row", guard.getOrLoad("key", TEXT, Support::never));
      }
    }
  }

  @Test
  void aSingleServersReplicaServesHitsUntilItDies(@TempDir Path first, @TempDir Path second)
      throws IOException {
    try (var primary = new Server(first, "--repl-diskless-sync-delay", "0");
        var client = RedisClient.create()) {
      List<CacheGuard> guards = new ArrayList<>();
      try (var replica =
          new Server(
              second,
              "--replicaof",
              Server.HOST,
              "" + primary.port,
              "--masterauth",
              Server.PASSWORD,
              "--replica-read-only",
              "no")) {
        until(
            () ->
                primary.admin.info("replication").contains("state=online")
                    && replica.admin.info("replication").contains("master_link_status:up"));
        primary.admin.set("key", "primary");
        until(() -> replica.admin.exists("key"));
        replica.admin.set("key", "replica");
        for (Backend backend :
            List.of(
                LettuceBackend.of(client, uri(primary)),
                JedisBackend.of(address(primary), CONFIG))) {
          CacheGuard guard = CacheGuard.builder(backend).readFromReplicas(true).build();
          guards.add(guard);

          until(() -> guard.getOrLoad("key", TEXT, Support::never).equals("replica"));
          assertEquals(
              "primary",
              guard.getOrLoad(
                  "outer" + guards.size(),
                  TEXT,
                  outer -> guard.getOrLoad("key", TEXT, Support::never)));
        }
      }

      for (CacheGuard guard : guards) {
        try (guard) {
          assertEquals("primary", guard.getOrLoad("key", TEXT, Support::never));
        }
      }
    }
  }

  private static RedisURI uri(Server server) {
    return RedisURI.Builder.redis(Server.HOST, server.port)
        .withPassword(Server.PASSWORD.toCharArray())
        .build();
  }

  private static HostAndPort address(Server server) {
    return new HostAndPort(Server.HOST, server.port);
  }
}
