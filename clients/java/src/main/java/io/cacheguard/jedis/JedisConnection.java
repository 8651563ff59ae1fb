package io.cacheguard.jedis;

import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheguard.ServerErrorException;
import io.cacheguard.internal.support.Loop;
import io.cacheguard.spi.Connection;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.ThreadFactory;
import java.util.function.Supplier;
import redis.clients.jedis.exceptions.JedisConnectionException;
import redis.clients.jedis.exceptions.JedisDataException;

/**
 * A thread that sends all the commands that have come since its last pipeline as the next one.
 * Callers do not wait on the socket, so they can be interrupted and can keep a deadline.
 */
abstract class JedisConnection implements Connection {
  /** Keeps the replies that the server must buffer for one pipeline small. */
  private static final int MAX_PIPELINE = 256;

  private static final ThreadFactory THREADS = Loop.threads("jedis");

  /** A command that waits for its reply. */
  record Request(List<byte[]> command, Duration blocksFor, CompletableFuture<Object> reply) {
    byte[] name() {
      return command.get(0);
    }

    byte[][] arguments() {
      return command.subList(1, command.size()).toArray(byte[][]::new);
    }

    /** Takes what the client returns, or the error reply that it throws. */
    void answer(Supplier<Object> client) {
      try {
        reply.complete(client.get());
      } catch (JedisDataException error) {
        reply.completeExceptionally(new ServerErrorException(error.getMessage()));
      }
    }
  }

  private final BlockingQueue<Request> queue = new LinkedBlockingQueue<>();
  private final CompletableFuture<Connection> connected = new CompletableFuture<>();
  private final Thread thread = THREADS.newThread(this::run);
  private volatile boolean closed;

  /** Connects, authenticates and selects the database. */
  abstract void open();

  /** Sends the commands and answers them. It throws if the connection is lost. */
  abstract void exchange(List<Request> batch);

  final CompletableFuture<Connection> start() {
    thread.start();
    return connected;
  }

  @Override
  public final CompletableFuture<Object> send(List<byte[]> command, Duration blocksFor) {
    var request = new Request(command, blocksFor, new CompletableFuture<>());
    queue.add(request);
    return closed && queue.remove(request) ? failedFuture(closedError()) : request.reply();
  }

  @Override
  public final boolean isOpen() {
    return !closed;
  }

  @Override
  public void close() {
    closed = true;
    if (thread != Thread.currentThread()) {
      thread.interrupt();
    }
  }

  final void checkOpen() {
    if (closed) {
      throw closedError();
    }
  }

  private void run() {
    List<Request> batch = new ArrayList<>();
    RuntimeException failure = closedError();
    try {
      open();
      connected.complete(this);
      while (!closed) {
        batch.add(queue.take());
        queue.drainTo(batch, MAX_PIPELINE - 1);
        exchange(batch);
        batch.clear();
      }
    } catch (InterruptedException closing) {
      // Only close() interrupts this thread.
    } catch (RuntimeException error) {
      failure = error;
    } finally {
      close();
      connected.completeExceptionally(failure);
      queue.drainTo(batch);
      for (Request request : batch) {
        request.reply().completeExceptionally(failure);
      }
    }
  }

  private static JedisConnectionException closedError() {
    return new JedisConnectionException("the connection is closed");
  }
}
