package io.cacheguard;

import static io.cacheguard.Support.until;

import io.cacheguard.jedis.JedisBackend;
import io.cacheguard.lettuce.LettuceBackend;
import io.cacheguard.spi.Backend;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.UnaryOperator;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.Parameter;
import org.junit.jupiter.params.ParameterizedClass;
import org.junit.jupiter.params.provider.ValueSource;
import redis.clients.jedis.DefaultJedisClientConfig;
import redis.clients.jedis.HostAndPort;

/** Runs its tests with each client, on a real server that wants a password. */
@ParameterizedClass
@ValueSource(strings = {"lettuce", "jedis"})
@Timeout(value = 60, threadMode = Timeout.ThreadMode.SEPARATE_THREAD)
abstract class WithEachClient {
  static Server server;
  private static RedisClient lettuce;

  @Parameter String client;
  private final List<CacheGuard> guards = new ArrayList<>();
  final List<Throwable> reported = new CopyOnWriteArrayList<>();

  @BeforeAll
  static void start(@TempDir Path directory) throws IOException {
    server = new Server(directory);
    server.admin.select(Server.DATABASE);
    server.policy("stale:", "STALE", "1h");
    server.policy("one:", "MAXLOADS", "1");
    server.policy("four:", "MAXLOADS", "4");
    server.policy("slow:", "BACKOFF", "1h");
    lettuce = RedisClient.create();
  }

  @AfterAll
  static void stop() {
    server.close();
    lettuce.shutdown();
  }

  /** Every test also shows that a closed guard leaves nothing behind. */
  @AfterEach
  void nothingIsLeft() {
    guards.forEach(CacheGuard::close);
    until(() -> server.connections() == 0);
    until(
        () ->
            Thread.getAllStackTraces().keySet().stream()
                .noneMatch(thread -> thread.getName().startsWith("cacheguard-")));
    server.admin.flushAll();
  }

  CacheGuard guard(UnaryOperator<CacheGuard.Builder> settings) {
    CacheGuard guard = settings.apply(CacheGuard.builder(backend()).onError(reported::add)).build();
    guards.add(guard);
    return guard;
  }

  Backend backend() {
    return client.equals("lettuce")
        ? LettuceBackend.of(
            lettuce,
            RedisURI.Builder.redis(Server.HOST, server.port)
                .withPassword(Server.PASSWORD.toCharArray())
                .withDatabase(Server.DATABASE)
                .build())
        : JedisBackend.of(
            new HostAndPort(Server.HOST, server.port),
            DefaultJedisClientConfig.builder()
                .password(Server.PASSWORD)
                .database(Server.DATABASE)
                .timeoutMillis(30_000)
                .build());
  }
}
