package io.cacheguard.jedis;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.cacheguard.ServerErrorException;
import io.cacheguard.spi.InvalidationListener;
import java.io.IOException;
import java.net.Socket;
import java.util.Arrays;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.JedisClientConfig;
import redis.clients.jedis.exceptions.JedisDataException;

/** A connection with a second thread that always reads, since an invalidation can come any time. */
final class TrackedConnection extends JedisConnection {
  private static final byte[] INVALIDATE = "invalidate".getBytes(UTF_8);

  private final InvalidationListener listener;
  private final Queue<Request> unanswered = new ConcurrentLinkedQueue<>();
  private Wire wire;

  TrackedConnection(HostAndPort server, JedisClientConfig config, InvalidationListener listener) {
    super(server, config);
    this.listener = listener;
  }

  @Override
  void opened(Socket socket) throws IOException {
    wire = new Wire(socket, this::pushed);
    newThread(this::readAll).start();
  }

  @Override
  void exchange(List<Request> batch) throws IOException {
    unanswered.addAll(batch);
    for (Request request : batch) {
      wire.write(request.command());
    }
    wire.flush();
  }

  @Override
  void ended(Exception failure) {
    // They stay in the queue, or a reply that is still being read would go to the wrong command.
    unanswered.forEach(request -> request.reply().completeExceptionally(failure));
  }

  private void readAll() {
    try {
      while (true) {
        try {
          // The guard's heartbeat finds a server that is silent.
          Object reply = wire.read(0);
          unanswered.remove().reply().complete(reply);
        } catch (JedisDataException error) {
          unanswered
              .remove()
              .reply()
              .completeExceptionally(new ServerErrorException(error.getMessage()));
        }
      }
    } catch (IOException | RuntimeException lost) {
      // The other thread fails the commands that are left, and the guard sends them elsewhere.
    } finally {
      listener.lost();
      close();
    }
  }

  private void pushed(List<?> message) {
    if (!Arrays.equals((byte[]) message.get(0), INVALIDATE)) {
      return;
    }
    if (message.get(1) instanceof List<?> keys) {
      keys.forEach(key -> listener.invalidated((byte[]) key));
    } else {
      listener.flushed();
    }
  }
}
