package shop;

import static java.util.Objects.requireNonNull;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.api.sync.RedisCommands;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.IntFunction;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.SingleConnectionDataSource;

/** Two processes of the shop on one Redis and one PostgreSQL, with and without the guard. */
class ShopTest {
  private static final int READERS = 200;
  private static final int UPDATES = 100;

  /** As many as one process has connections. */
  private static final int RACES_AT_ONCE = 10;

  private static final int FIRST_RACED_ID = 100;

  private final HttpClient http =
      HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
  private JdbcTemplate database;
  private RedisCommands<String, String> redis;

  private record Run(int queries, long stale) {}

  @Test
  void theGuardLeavesOneQueryAndNoStalePage(@TempDir Path directory) throws Exception {
    String module = requireNonNull(System.getenv("CACHEGUARD_MODULE"), "set CACHEGUARD_MODULE");
    String program = System.getenv().getOrDefault("CACHEGUARD_SERVER", "redis-server");
    IntFunction<List<String>> command =
        port ->
            List.of(
                program,
                "--bind",
                Program.HOST,
                "--port",
                "" + port,
                "--save",
                "",
                "--cacheguard.policies",
                "* LEASE 5m",
                "--loadmodule",
                module);
    try (var server = Program.start(directory, command);
        var postgres = new Postgres(directory);
        var connection = postgres.connect();
        var client = RedisClient.create(RedisURI.create(Program.HOST, server.port()))) {
      server.await("Ready to accept");
      redis = client.connect().sync();
      database = new JdbcTemplate(new SingleConnectionDataSource(connection, true));
      database.execute(Files.readString(Path.of("src/main/resources/schema.sql")));
      database.execute("CREATE EXTENSION pg_stat_statements");
      database.update(
          "INSERT INTO product SELECT n, 'mug', 1 FROM generate_series(?, ?) n",
          FIRST_RACED_ID,
          FIRST_RACED_ID + UPDATES - 1);

      Run stock = run(directory, server, postgres, false);
      Run guarded = run(directory, server, postgres, true);
      assertTrue(stock.queries() > 1 && stock.stale() > 0, "the races did not happen: " + stock);
      assertEquals(new Run(1, 0), guarded);
    }
  }

  private Run run(Path directory, Program server, Postgres postgres, boolean guarded)
      throws IOException {
    redis.flushall();
    database.update("UPDATE product SET price = 1");
    IntFunction<List<String>> command =
        unused ->
            List.of(
                Path.of(System.getProperty("java.home"), "bin", "java").toString(),
                "-XX:TieredStopAtLevel=1",
                "-XX:+UseSerialGC",
                "-cp",
                System.getProperty("java.class.path"),
                Shop.class.getName(),
                "--cacheguard.enabled=" + guarded,
                "--server.port=0",
                "--spring.data.redis.host=" + Program.HOST,
                "--spring.data.redis.port=" + server.port(),
                "--spring.datasource.url=" + postgres.url(),
                "--spring.datasource.username=shop",
                "--spring.datasource.password=" + postgres.password,
                // The test holds queries up, and the machine may be busy.
                "--spring.datasource.hikari.connection-timeout=300000",
                "--cacheguard.timeout=5m",
                "--cacheguard.max-load=5m",
                "--cacheguard.breaker-timeout=1m",
                "--cacheguard.write-timeout=1m");
    try (var one = Program.start(directory, command);
        var other = Program.start(directory, command)) {
      int first = port(one);
      int second = port(other);
      var run = new Run(crowd(first, second, guarded), races(first, second));
      System.out.printf(
          "cacheguard.enabled=%s: queries for %d readers: %d; stale pages after %d updates: %d%n",
          guarded, READERS, run.queries(), UPDATES, run.stale());
      if (guarded) {
        assertTrue(send(first, "GET", "/search?text=kettle").join().contains("\"price\":1}"));
        send(second, "PUT", "/products/9/price/2900").join();
        assertTrue(send(first, "GET", "/search?text=kettle").join().contains("\"price\":2900}"));
      }
      return run;
    }
  }

  /** The query is held up until every reader has missed. Returns PostgreSQL's count of it. */
  private int crowd(int first, int second, boolean guarded) {
    redis.configResetstat();
    database.execute("SELECT pg_stat_statements_reset()");
    database.execute("BEGIN; LOCK TABLE product");
    var pages =
        IntStream.range(0, READERS)
            .mapToObj(n -> send(n % 2 == 0 ? first : second, "GET", "/products/7"))
            .toList();
    // Whoever loads the page also looks for the product.
    Program.until(() -> guarded ? waiters() >= READERS - 1 : calls("get") >= 2 * READERS);
    database.execute("COMMIT");
    pages.forEach(page -> assertTrue(page.join().contains("Pours well."), page::join));
    return database.queryForObject(
        "SELECT sum(calls) FROM pg_stat_statements WHERE query LIKE 'SELECT * FROM product WHERE id%'",
        Integer.class);
  }

  /**
   * One process has read a price and waits for the reviews, while the other changes that price.
   * Returns how many pages then differ from the database.
   */
  private long races(int reader, int writer) {
    for (int from = FIRST_RACED_ID; from < FIRST_RACED_ID + UPDATES; from += RACES_AT_ONCE) {
      List<String> paths =
          IntStream.range(from, from + RACES_AT_ONCE).mapToObj(id -> "/products/" + id).toList();
      database.execute("BEGIN; LOCK TABLE review");
      var pages = paths.stream().map(path -> send(reader, "GET", path)).toList();
      Program.until(
          () ->
              database.queryForObject(
                      "SELECT count(*) FROM pg_locks WHERE NOT granted", Integer.class)
                  == RACES_AT_ONCE);
      paths.forEach(path -> send(writer, "PUT", path + "/price/2").join());
      database.execute("COMMIT");
      pages.forEach(CompletableFuture::join);
    }
    return database
        .query(
            "SELECT id, price FROM product WHERE id >= " + FIRST_RACED_ID,
            (row, n) -> {
              assertEquals(2, row.getInt("price"));
              return send(writer, "GET", "/products/" + row.getInt("id")).join();
            })
        .stream()
        .filter(page -> !page.contains("\"price\":2}"))
        .count();
  }

  /** A shop takes too long to start for a port that was free to be sure to stay so. */
  private static int port(Program shop) throws IOException {
    shop.await("Started Shop");
    Matcher line = Pattern.compile("started on port (\\d+)").matcher(Files.readString(shop.log()));
    assertTrue(line.find());
    return Integer.parseInt(line.group(1));
  }

  private int calls(String command) {
    return info("commandstats", "cmdstat_" + command + ":calls=");
  }

  private int waiters() {
    return info("cacheguard", "cacheguard_waiters:");
  }

  private int info(String section, String label) {
    Matcher line =
        Pattern.compile("(?i)" + Pattern.quote(label) + "(\\d+)").matcher(redis.info(section));
    return line.find() ? Integer.parseInt(line.group(1)) : 0;
  }

  private CompletableFuture<String> send(int port, String method, String path) {
    var request =
        HttpRequest.newBuilder(URI.create("http://" + Program.HOST + ":" + port + path))
            .method(method, HttpRequest.BodyPublishers.noBody())
            .timeout(Duration.ofMinutes(5))
            .build();
    return http.sendAsync(request, HttpResponse.BodyHandlers.ofString())
        .thenApply(
            response -> {
              assertEquals(2, response.statusCode() / 100, response::body);
              return response.body();
            });
  }
}
