package io.cacheguard;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import redis.clients.jedis.Jedis;

/** A real server with the module, on a free port of the loopback address. */
final class Server implements AutoCloseable {
  static final String HOST = "127.0.0.1";
  static final String PASSWORD = "test password";
  static final int DATABASE = 3;

  final int port;
  final Jedis admin;
  private final Process process;

  Server(Path directory, String... options) throws IOException {
    this(
        directory,
        "Ready to accept",
        Stream.concat(Stream.of("--save", "", "--loadmodule", module()), Stream.of(options))
            .toList());
  }

  private Server(Path directory, String readyLine, List<String> options) throws IOException {
    String program = System.getenv().getOrDefault("CACHEGUARD_SERVER", "redis-server");
    port = freePort();
    Path log = directory.resolve("log");
    List<String> command = new ArrayList<>(List.of(program));
    command.addAll(options);
    command.addAll(List.of("--bind", HOST, "--port", "" + port, "--requirepass", PASSWORD));
    process =
        new ProcessBuilder(command)
            .directory(directory.toFile())
            .redirectErrorStream(true)
            .redirectOutput(log.toFile())
            .start();
    Support.until(() -> !process.isAlive() || read(log).contains(readyLine));
    assertTrue(process.isAlive(), () -> read(log));
    admin = new Jedis(HOST, port, 30_000);
    admin.auth(PASSWORD);
  }

  /** Starts a Sentinel that knows this primary as "cache". */
  static Server sentinel(Path directory, Server primary) throws IOException {
    Path config = directory.resolve("sentinel.conf");
    Files.writeString(config, "sentinel monitor cache " + HOST + " " + primary.port + " 1\n");
    return new Server(directory, "+monitor", List.of(config.toString(), "--sentinel"));
  }

  static int freePort() throws IOException {
    try (var socket = new ServerSocket(0, 1, InetAddress.getByName(HOST))) {
      return socket.getLocalPort();
    }
  }

  /** The connections that are not the test's own. */
  long connections() {
    return admin.clientList().lines().count() - 1;
  }

  /** The readers that the module has queued. */
  long waiters() {
    Matcher line = Pattern.compile("_waiters:(\\d+)").matcher(admin.info("cacheguard"));
    assertTrue(line.find());
    return Long.parseLong(line.group(1));
  }

  /** The connections on which this command is held. */
  long blocked(String command) {
    return admin
        .clientList()
        .lines()
        .filter(client -> client.contains(" flags=b ") && client.contains(" cmd=" + command + " "))
        .count();
  }

  /** How often a command has run since the statistics were reset. */
  long calls(String command) {
    Matcher line =
        Pattern.compile("cmdstat_" + Pattern.quote(command) + ":calls=(\\d+)")
            .matcher(admin.info("commandstats"));
    return line.find() ? Long.parseLong(line.group(1)) : 0;
  }

  void policy(String... words) {
    admin.sendCommand(
        () -> "CG.POLICY".getBytes(UTF_8),
        Stream.concat(Stream.of("SET"), Stream.of(words)).toArray(String[]::new));
  }

  @Override
  public void close() {
    process.destroyForcibly().onExit().join();
  }

  private static String module() {
    return requireNonNull(
        System.getenv("CACHEGUARD_MODULE"), "set CACHEGUARD_MODULE to the built module");
  }

  private static String read(Path file) {
    try {
      return Files.readString(file);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }
}
