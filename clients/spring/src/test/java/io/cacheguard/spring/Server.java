package io.cacheguard.spring;

import static io.cacheguard.spring.Support.until;
import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.springframework.util.FileSystemUtils;
import redis.clients.jedis.Jedis;

/** A real server or Sentinel, with a password, on a free port of the loopback address. */
final class Server implements AutoCloseable {
  static final String HOST = "127.0.0.1";

  final int port = Ports.free();
  private final String password;
  private final int database;
  private final Path directory;
  private Process process;

  /** The lines are added to its configuration. */
  Server(String password, int database, String... lines) {
    this.password = password;
    this.database = database;
    try {
      directory = Files.createTempDirectory("cacheguard-spring");
      Files.writeString(
          directory.resolve("conf"),
          "bind %s\nport %d\nrequirepass %s\n%s\n"
              .formatted(HOST, port, password, String.join("\n", lines)));
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
    start();
  }

  /** The lines that load the module. */
  static String module() {
    String path =
        requireNonNull(System.getenv("CACHEGUARD_MODULE"), "set CACHEGUARD_MODULE to the module");
    return "save \"\"\nloadmodule \"" + path + "\"";
  }

  void start() {
    String program = System.getenv().getOrDefault("CACHEGUARD_SERVER", "redis-server");
    List<String> command = new ArrayList<>(List.of(program, directory.resolve("conf").toString()));
    Path log = directory.resolve("log");
    try {
      if (Files.readString(directory.resolve("conf")).contains("sentinel monitor")) {
        command.add("--sentinel");
      }
      process =
          new ProcessBuilder(command)
              .directory(directory.toFile())
              .redirectErrorStream(true)
              .redirectOutput(log.toFile())
              .start();
      until(
          () ->
              !process.isAlive() || Files.readString(log).matches("(?s).*(Ready to|\\+monitor).*"));
      assertTrue(process.isAlive(), Files.readString(log));
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  void stop() {
    process.destroyForcibly().onExit().join();
  }

  String address() {
    return HOST + ":" + port;
  }

  /** Sends a command whose words are parted by spaces, and returns its reply as text. */
  String send(String command) {
    String[] words = command.split(" ");
    try (var client = new Jedis(HOST, port, 60_000)) {
      client.auth(password);
      client.select(database);
      return text(
          client.sendCommand(
              () -> words[0].getBytes(UTF_8), Arrays.copyOfRange(words, 1, words.length)));
    }
  }

  long number(String command) {
    return Long.parseLong(send(command));
  }

  /** How often a command has run since the statistics were reset. */
  long calls(String command) {
    return info("commandstats", "cmdstat_" + command + ":calls=");
  }

  /** The readers that the module has queued. */
  long waiters() {
    return info("cacheguard", "cacheguard_waiters:");
  }

  long blockedClients() {
    return info("clients", "blocked_clients:");
  }

  private long info(String section, String label) {
    Matcher line =
        Pattern.compile("(?im)^" + Pattern.quote(label) + "(\\d+)")
            .matcher(send("INFO " + section));
    return line.find() ? Long.parseLong(line.group(1)) : 0;
  }

  @Override
  public void close() {
    stop();
    FileSystemUtils.deleteRecursively(directory.toFile());
  }

  private static String text(Object reply) {
    if (reply instanceof List<?> items) {
      return items.stream().map(Server::text).collect(Collectors.joining(" "));
    }
    return reply instanceof byte[] bytes ? new String(bytes, UTF_8) : String.valueOf(reply);
  }
}
