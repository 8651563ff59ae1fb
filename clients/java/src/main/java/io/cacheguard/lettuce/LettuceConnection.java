package io.cacheguard.lettuce;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheguard.ServerErrorException;
import io.cacheguard.spi.Connection;
import io.lettuce.core.RedisCommandExecutionException;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.cluster.api.StatefulRedisClusterConnection;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.output.CommandOutput;
import io.lettuce.core.protocol.AsyncCommand;
import io.lettuce.core.protocol.Command;
import io.lettuce.core.protocol.CommandArgs;
import io.lettuce.core.protocol.ProtocolKeyword;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;

/** Sends any command over a Lettuce connection, and reads any reply. */
final class LettuceConnection implements Connection {
  private final StatefulConnection<byte[], byte[]> connection;
  private final AtomicBoolean closing = new AtomicBoolean();
  final CompletableFuture<Void> closed = new CompletableFuture<>();

  LettuceConnection(StatefulConnection<byte[], byte[]> connection) {
    this.connection = connection;
  }

  @Override
  public CompletableFuture<Object> send(List<byte[]> command, Duration blocksFor) {
    var arguments = new CommandArgs<>(ByteArrayCodec.INSTANCE);
    for (int i = 1; i < command.size(); i++) {
      if (i == 1 && connection instanceof StatefulRedisClusterConnection) {
        arguments.addKey(command.get(i));
      } else {
        arguments.add(command.get(i));
      }
    }
    var reply =
        new AsyncCommand<>(new Command<>(new Name(command.get(0)), new AnyReply(), arguments));
    try {
      connection.dispatch(reply);
    } catch (RuntimeException refused) {
      return failed(refused);
    }
    return reply.exceptionallyCompose(this::failed);
  }

  @Override
  public boolean isOpen() {
    return !closing.get() && connection.isOpen();
  }

  @Override
  public void close() {
    // Lettuce logs a warning for a second close.
    if (!closing.getAndSet(true)) {
      connection.closeAsync().whenComplete((done, error) -> closed.complete(null));
    }
  }

  private CompletableFuture<Object> failed(Throwable error) {
    if (error instanceof RedisCommandExecutionException) {
      return failedFuture(new ServerErrorException(error.getMessage()));
    }
    // Lettuce fails commands before it calls the connection closed, so a retry would use it again.
    boolean lost = error instanceof IOException || error.toString().contains("not connected");
    if (lost && !(connection instanceof StatefulRedisClusterConnection)) {
      close();
    }
    return failedFuture(error);
  }

  private record Name(byte[] getBytes) implements ProtocolKeyword {
    /** Lettuce before 6.5 needs this in place of {@link #toString}. */
    @Override
    @SuppressWarnings("deprecation")
    public String name() {
      return toString();
    }

    @Override
    public String toString() {
      return new String(getBytes, UTF_8);
    }
  }

  /** Keeps a reply's shape. Lettuce's own outputs each expect either an array or a string. */
  private static final class AnyReply extends CommandOutput<byte[], byte[], Object> {
    private record OpenArray(List<Object> items, int size) {}

    private final Deque<OpenArray> open = new ArrayDeque<>(2);

    AnyReply() {
      super(ByteArrayCodec.INSTANCE, null);
    }

    @Override
    public void set(ByteBuffer bytes) {
      add(bytes == null ? null : codec.decodeValue(bytes));
    }

    @Override
    public void set(long integer) {
      add(integer);
    }

    @Override
    public void multi(int count) {
      List<Object> items = new ArrayList<>();
      add(count < 0 ? null : items);
      if (count > 0) {
        open.push(new OpenArray(items, count));
      }
    }

    private void add(Object item) {
      OpenArray array = open.peek();
      if (array == null) {
        output = item;
        return;
      }
      array.items().add(item);
      if (array.items().size() == array.size()) {
        open.pop();
      }
    }
  }
}
