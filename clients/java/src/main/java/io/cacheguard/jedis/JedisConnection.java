package io.cacheguard.jedis;

import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheguard.ServerErrorException;
import io.cacheguard.spi.Connection;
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
import redis.clients.jedis.exceptions.JedisDataException;
import redis.clients.jedis.util.IOUtils;

/**
 * A Jedis connection and the thread that uses it. The thread sends all queued commands as one
 * pipeline. Callers never touch the socket, so they can be interrupted and can keep a deadline.
 */
final class JedisConnection implements Connection {
  /** Keeps the replies that the server must buffer for one pipeline small. */
  private static final int MAX_PIPELINE = 256;

  private record Request(
      List<byte[]> command, Duration blocksFor, CompletableFuture<Object> reply) {}

  private final HostAndPort server;
  private final JedisClientConfig config;
  private final BlockingQueue<Request> queue = new LinkedBlockingQueue<>();
  private final CompletableFuture<Connection> connected = new CompletableFuture<>();
  private volatile Thread thread;
  private volatile Socket socket;
  private volatile boolean closed;

  JedisConnection(HostAndPort server, JedisClientConfig config) {
    this.server = server;
    this.config = config;
  }

  CompletableFuture<Connection> start(Runnable onEnd) {
    thread = new Thread(null, () -> run(onEnd), "cacheguard-jedis-" + server, 0, false);
    thread.setDaemon(true);
    thread.start();
    return connected;
  }

  @Override
  public CompletableFuture<Object> send(List<byte[]> command, Duration blocksFor) {
    var request = new Request(command, blocksFor, new CompletableFuture<>());
    queue.add(request);
    if (closed && queue.remove(request)) {
      return failedFuture(closedError());
    }
    return request.reply();
  }

  @Override
  public boolean isOpen() {
    return !closed;
  }

  @Override
  public void close() {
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
      var jedis = new redis.clients.jedis.Connection(new OneSocket(), config);
      connected.complete(this);
      while (!closed) {
        batch.add(queue.take());
        queue.drainTo(batch, MAX_PIPELINE - 1);
        exchange(jedis, batch);
        batch.clear();
      }
    } catch (InterruptedException closing) {
      // Only close() interrupts this thread.
    } catch (RuntimeException error) {
      failure = error;
    } finally {
      close();
      onEnd.run();
      connected.completeExceptionally(failure);
      queue.drainTo(batch);
      for (Request request : batch) {
        request.reply().completeExceptionally(failure);
      }
    }
  }

  private void exchange(redis.clients.jedis.Connection jedis, List<Request> batch) {
    long timeout = config.getSocketTimeoutMillis();
    for (Request request : batch) {
      List<byte[]> command = request.command();
      byte[][] arguments = command.subList(1, command.size()).toArray(byte[][]::new);
      jedis.sendCommand(() -> command.get(0), arguments);
      timeout += timeout == 0 ? 0 : request.blocksFor().toMillis();
    }
    jedis.setSoTimeout((int) Math.min(timeout, Integer.MAX_VALUE));
    for (Request request : batch) {
      try {
        request.reply().complete(jedis.getOne());
      } catch (JedisDataException error) {
        request.reply().completeExceptionally(new ServerErrorException(error.getMessage()));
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
