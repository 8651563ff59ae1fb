package io.cacheguard.spi;

import io.cacheguard.ServerErrorException;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/**
 * Sends commands in order. Once it is lost it stays lost, so that the guard decides what is sent
 * again. Any thread may call it, and only {@link #tryReadInCaller} may block.
 */
public interface Connection {
  /**
   * Sends a command.
   *
   * @param command its name and arguments
   * @param blocksFor how long the server may hold it, which is added to any read timeout
   * @return the reply as null, a {@code byte[]}, a {@code Long} or a {@code List} of these. It
   *     fails with {@link ServerErrorException} for an error reply. Any other failure means that
   *     the connection is lost
   */
  CompletableFuture<Object> send(List<byte[]> command, Duration blocksFor);

  /**
   * Sends a command that changes nothing, from a thread that would only wait for its reply. A
   * client with blocking sockets may use this thread for a moment. It is called only while no other
   * command is unanswered.
   *
   * @return what {@link #send} would, or null if nothing was sent
   */
  default CompletableFuture<Object> tryReadInCaller(List<byte[]> command) {
    return null;
  }

  /** Returns false once the connection is known to be lost. */
  boolean isOpen();

  /** Closes the socket and fails the commands that have no reply yet. */
  void close();
}
