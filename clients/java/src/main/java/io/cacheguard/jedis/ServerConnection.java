package io.cacheguard.jedis;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.JedisClientConfig;
import redis.clients.jedis.exceptions.JedisConnectionException;

/**
 * One of Jedis's connections to one server. While it is idle a reader may use it for a moment,
 * which saves a hit two changes of thread.
 */
final class ServerConnection extends JedisConnection {
  /**
   * The longest that a reader cannot be interrupted. A timeout breaks Jedis's connection, so the
   * guard then sends the command again on a new one.
   */
  private static final int CALLER_MILLIS = 250;

  /** An idle socket takes this much without blocking. */
  private static final int MAX_CALLER_BYTES = 2048;

  private final HostAndPort server;
  private final JedisClientConfig config;
  private final Lock turn = new ReentrantLock();
  private volatile redis.clients.jedis.Connection jedis;

  /** Whether a reader may use it: only if the last reply came well within that reader's limit. */
  private boolean isQuick;

  /** Jedis opens a closed socket again when it writes, with no AUTH or SELECT. */
  private boolean isWriting;

  ServerConnection(HostAndPort server, JedisClientConfig config) {
    this.server = server;
    this.config = config;
  }

  @Override
  public CompletableFuture<Object> tryReadInCaller(List<byte[]> command) {
    long bytes = 0;
    for (byte[] word : command) {
      bytes += word.length;
    }
    if (bytes > MAX_CALLER_BYTES || !turn.tryLock()) {
      return null;
    }
    var request = new Request(command, Duration.ZERO, new CompletableFuture<>());
    try {
      if (!isQuick) {
        return null;
      }
      pipeline(List.of(request), CALLER_MILLIS);
    } catch (RuntimeException lost) {
      request.reply().completeExceptionally(lost);
    } finally {
      turn.unlock();
    }
    return request.reply();
  }

  @Override
  public void close() {
    super.close();
    synchronized (this) {
      try {
        if (jedis != null && !isWriting) {
          jedis.disconnect();
        }
      } catch (JedisConnectionException unflushed) {
        // Jedis has closed the socket all the same.
      }
    }
  }

  @Override
  void open() {
    jedis = new redis.clients.jedis.Connection(server, config);
  }

  @Override
  void exchange(List<Request> batch) {
    long timeout = config.getSocketTimeoutMillis();
    for (Request request : batch) {
      timeout += timeout == 0 ? 0 : request.blocksFor().toMillis();
    }
    turn.lock();
    try {
      long began = System.nanoTime();
      pipeline(batch, (int) Math.min(timeout, Integer.MAX_VALUE));
      isQuick = NANOSECONDS.toMillis(System.nanoTime() - began) < CALLER_MILLIS / 10;
    } finally {
      turn.unlock();
    }
  }

  private void pipeline(List<Request> batch, int timeoutMillis) {
    try {
      write(batch, timeoutMillis);
      for (Request request : batch) {
        request.answer(jedis::getUnflushedObject);
      }
    } catch (RuntimeException | Error error) {
      // Nobody may take a turn on a socket that still owes replies.
      close();
      throw error;
    }
  }

  private void write(List<Request> batch, int timeoutMillis) {
    synchronized (this) {
      checkOpen();
      isWriting = true;
    }
    try {
      jedis.setSoTimeout(timeoutMillis);
      batch.forEach(request -> jedis.sendCommand(request::name, request.arguments()));
      // It flushes, and reads nothing.
      jedis.getMany(0);
    } finally {
      synchronized (this) {
        isWriting = false;
      }
    }
    checkOpen();
  }
}
