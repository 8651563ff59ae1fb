package shop;

import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.function.IntFunction;
import org.awaitility.Awaitility;

/** A server that a test has started, with a port of the loopback address. */
record Program(Process process, int port, Path log) implements AutoCloseable {
  static final String HOST = "127.0.0.1";

  /** Starts the command that the function makes for a free port. */
  static Program start(Path directory, IntFunction<List<String>> command) throws IOException {
    int port;
    try (var socket = new ServerSocket(0, 1, InetAddress.getByName(HOST))) {
      port = socket.getLocalPort();
    }
    Path log = directory.resolve(port + ".log");
    var builder = new ProcessBuilder(command.apply(port)).directory(directory.toFile());
    return new Program(
        builder.redirectErrorStream(true).redirectOutput(log.toFile()).start(), port, log);
  }

  static void until(Callable<Boolean> condition) {
    Awaitility.await().pollInSameThread().atMost(Duration.ofMinutes(5)).until(condition);
  }

  /** Waits until it has printed the text. */
  void await(String text) throws IOException {
    until(() -> !process.isAlive() || Files.readString(log).contains(text));
    assertTrue(Files.readString(log).contains(text), Files.readString(log));
  }

  @Override
  public void close() {
    process.destroy();
    process.onExit().join();
  }
}
