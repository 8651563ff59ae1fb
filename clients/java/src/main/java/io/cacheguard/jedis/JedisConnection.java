package io.cacheguard.jedis;

import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheguard.spi.Connection;
import java.io.IOException;
import java.net.Socket;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import redis.clients.jedis.DefaultJedisSocketFactory;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.JedisClientConfig;
import redis.clients.jedis.exceptions.JedisConnectionException;
import redis.clients.jedis.util.IOUtils;

/**
 * A socket that Jedis sets up, and the thread that sends all queued commands on it as one pipeline.
 * Callers never wait on the socket for long, so they can be interrupted and can keep a deadline.
 */
abstract class JedisConnection implements Connection {
  /** Keeps the replies that the server must buffer for one pipeline small. */
  private static final int MAX_PIPELINE = 256;

  /**
   * A command that waits for its reply.
   *
   * @param command null if it is already sent
   */
  record Request(List<byte[]> command, Duration blocksFor, CompletableFuture<Object> reply) {}

  final JedisClientConfig config;
  private final HostAndPort server;
  private final BlockingQueue<Request> queue = new LinkedBlockingQueue<>();
  private final CompletableFuture<Connection> connected = new CompletableFuture<>();
  private volatile Thread thread;
  private volatile Socket socket;
  private volatile boolean closed;

  JedisConnection(HostAndPort server, JedisClientConfig config) {
    this.server = server;
    this.config = config;
  }

  /** Takes the socket, once it is authenticated. */
  abstract void opened(Socket socket) throws IOException;

  /** Sends the commands, and sees that their replies are read. */
  abstract void exchange(List<Request> batch) throws IOException;

  /** Fails the commands that an earlier {@link #exchange} left unanswered. */
  void ended(Exception failure) {}

  final CompletableFuture<Connection> start(Runnable onEnd) {
    thread = newThread(() -> run(onEnd));
    thread.start();
    return connected;
  }

  final Thread newThread(Runnable task) {
    var made = new Thread(null, task, "cacheguard-jedis-" + server, 0, false);
    made.setDaemon(true);
    return made;
  }

  @Override
  public final CompletableFuture<Object> send(List<byte[]> command, Duration blocksFor) {
    var request = new Request(command, blocksFor, new CompletableFuture<>());
    queue.add(request);
    if (closed && queue.remove(request)) {
      return failedFuture(closedError());
    }
    return request.reply();
  }

  @Override
  public final boolean isOpen() {
    return !closed;
  }

  @Override
  public final void close() {
    closed = true;
    IOUtils.closeQuietly(socket);
    if (thread != null && thread != Thread.currentThread()) {
      thread.interrupt();
    }
  }

  private void run(Runnable onEnd) {
    List<Request> batch = new ArrayList<>();
    Exception failure = closedError();
    try {
      // It connects, authenticates and selects the database.
      new redis.clients.jedis.Connection(new OneSocket(), config);
      opened(socket);
      connected.complete(this);
      while (!closed) {
        batch.add(queue.take());
        queue.drainTo(batch, MAX_PIPELINE - 1);
        exchange(batch);
        batch.clear();
      }
    } catch (InterruptedException closing) {
      // Only close() interrupts this thread.
    } catch (IOException error) {
      failure = new JedisConnectionException(error);
    } catch (RuntimeException error) {
      failure = error;
    } finally {
      close();
      onEnd.run();
      connected.completeExceptionally(failure);
      ended(failure);
      queue.drainTo(batch);
      for (Request request : batch) {
        request.reply().completeExceptionally(failure);
      }
    }
  }

  private JedisConnectionException closedError() {
    return new JedisConnectionException("the connection to " + server + " is closed");
  }

  /** Jedis reopens a closed socket by itself, with no AUTH or SELECT. This refuses to. */
  private final class OneSocket extends DefaultJedisSocketFactory {
    OneSocket() {
      super(server, config);
    }

    @Override
    public Socket createSocket() {
      if (socket == null) {
        socket = super.createSocket();
        if (!closed) {
          return socket;
        }
      }
      throw closedError();
    }
  }
}
