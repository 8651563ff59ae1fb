package io.cacheguard.jedis;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheguard.ServerErrorException;
import java.io.IOException;
import java.net.Socket;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.JedisClientConfig;
import redis.clients.jedis.exceptions.JedisConnectionException;
import redis.clients.jedis.exceptions.JedisDataException;

/**
 * A connection whose thread also reads the replies. While it is idle a caller may use the socket
 * for a moment, which saves a hit two changes of thread.
 */
final class PlainConnection extends JedisConnection {
  /** An idle socket takes this much without blocking. */
  private static final int MAX_DIRECT_BYTES = 2048;

  private final Lock turn = new ReentrantLock();
  private Wire wire;

  /** The reply that a caller stopped waiting for. It comes before any other. */
  private CompletableFuture<Object> unread;

  PlainConnection(HostAndPort server, JedisClientConfig config) {
    super(server, config);
  }

  @Override
  public CompletableFuture<Object> trySendFromCaller(List<byte[]> command, Duration patience) {
    if (size(command) > MAX_DIRECT_BYTES || isVirtualThread() || !turn.tryLock()) {
      return null;
    }
    try {
      if (unread != null || !isOpen()) {
        return null;
      }
      wire.write(command);
      wire.flush();
      Object reply = wire.readOnce((int) patience.toMillis());
      return reply == Wire.NOT_YET ? leaveToThread() : completedFuture(reply);
    } catch (JedisDataException error) {
      return failedFuture(new ServerErrorException(error.getMessage()));
    } catch (IOException | RuntimeException error) {
      close();
      return failedFuture(
          error instanceof IOException ? new JedisConnectionException(error) : error);
    } catch (Error fatal) {
      // The rest of this reply would be taken for the next one.
      close();
      throw fatal;
    } finally {
      turn.unlock();
    }
  }

  @Override
  void opened(Socket socket) throws IOException {
    wire = new Wire(socket, push -> {});
  }

  @Override
  void exchange(List<Request> batch) throws IOException {
    turn.lock();
    try {
      long timeout = config.getSocketTimeoutMillis();
      for (Request request : batch) {
        if (request.command() != null) {
          wire.write(request.command());
        }
        timeout += timeout == 0 ? 0 : request.blocksFor().toMillis();
      }
      wire.flush();
      int millis = (int) Math.min(timeout, Integer.MAX_VALUE);
      if (unread != null) {
        read(unread, millis);
        unread = null;
      }
      for (Request request : batch) {
        if (request.command() != null) {
          read(request.reply(), millis);
        }
      }
    } catch (IOException | RuntimeException | Error error) {
      // No caller may take its turn on a socket that still owes replies.
      close();
      throw error;
    } finally {
      turn.unlock();
    }
  }

  private CompletableFuture<Object> leaveToThread() {
    var reply = new CompletableFuture<Object>();
    unread = reply;
    // Wakes the thread. It has no reply of its own, and fails if the connection is lost first.
    send(null, Duration.ZERO).whenComplete((never, closed) -> reply.completeExceptionally(closed));
    return reply;
  }

  private void read(CompletableFuture<Object> reply, int timeoutMillis) throws IOException {
    try {
      reply.complete(wire.read(timeoutMillis));
    } catch (JedisDataException error) {
      reply.completeExceptionally(new ServerErrorException(error.getMessage()));
    }
  }

  private static long size(List<byte[]> command) {
    long bytes = 0;
    for (byte[] word : command) {
      bytes += word.length;
    }
    return bytes;
  }

  /** Interrupting one closes the socket that it reads. Java 17 has no {@code isVirtual}. */
  private static boolean isVirtualThread() {
    return Thread.currentThread().getClass().getName().endsWith("VirtualThread");
  }
}
