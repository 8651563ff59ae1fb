package io.cacheguard.spi;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/**
 * One socket to one server. It must never reconnect or send a command twice, because leases end
 * with the socket. Any thread may call it, and only {@link #trySendFromCaller} may block.
 */
public interface Connection {
  /**
   * Sends a command.
   *
   * @param command its name and arguments
   * @param blocksFor how long the server may hold it, which is added to any read timeout
   * @return the reply as null, a {@code byte[]}, a {@code Long} or a {@code List} of these. It
   *     fails with {@link io.cacheguard.ServerErrorException} for an error reply. Any other failure
   *     means that the connection is lost
   */
  CompletableFuture<Object> send(List<byte[]> command, Duration blocksFor);

  /**
   * Sends a quick command from a thread that would only wait for its reply. A client with blocking
   * sockets may use this thread, for at most {@code patience}. It is called only while no other
   * command is unanswered.
   *
   * @return what {@link #send} would, or null if nothing was sent
   */
  default CompletableFuture<Object> trySendFromCaller(List<byte[]> command, Duration patience) {
    return null;
  }

  /** Returns false once the connection is known to be lost. */
  boolean isOpen();

  /** Closes the socket and fails the commands that have no reply yet. */
  void close();
}
