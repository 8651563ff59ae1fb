package io.cacheguard.jedis;

import java.io.FilterInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.net.Socket;
import java.net.SocketTimeoutException;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.stream.Stream;
import redis.clients.jedis.Protocol;
import redis.clients.jedis.exceptions.JedisConnectionException;
import redis.clients.jedis.util.RedisInputStream;
import redis.clients.jedis.util.RedisOutputStream;

/**
 * The two directions of a socket that Jedis has set up. Jedis's own connection cannot be read and
 * written by two threads, is broken by a timeout, and in some versions hides push messages.
 */
final class Wire {
  /** Stands for a reply that has not come whole. */
  static final Object NOT_YET = new Object();

  private static final int INPUT_BYTES = 32 << 10;

  private final Socket socket;
  private final RedisOutputStream out;
  private final Source source;
  private final Input in;
  private final Consumer<List<?>> onPush;

  Wire(Socket socket, Consumer<List<?>> onPush) throws IOException {
    this.socket = socket;
    this.onPush = onPush;
    out = new RedisOutputStream(socket.getOutputStream());
    source = new Source(socket.getInputStream());
    in = new Input(source);
  }

  void write(List<byte[]> command) throws IOException {
    out.write(Protocol.ASTERISK_BYTE);
    out.writeIntCrLf(command.size());
    for (byte[] word : command) {
      out.write(Protocol.DOLLAR_BYTE);
      out.writeIntCrLf(word.length);
      out.write(word);
      out.writeCrLf();
    }
  }

  void flush() throws IOException {
    out.flush();
  }

  /** Returns the next reply, with a map as a flat list. A timeout of 0 means none. */
  Object read(int timeoutMillis) throws IOException {
    socket.setSoTimeout(timeoutMillis);
    while (in.nextByte() == Protocol.GREATER_THAN_BYTE) {
      onPush.accept((List<?>) parse());
    }
    Object reply = parse();
    if (reply instanceof List<?> items && !items.isEmpty() && items.get(0) instanceof Map.Entry) {
      return items.stream()
          .map(item -> (Map.Entry<?, ?>) item)
          .<Object>flatMap(field -> Stream.of(field.getKey(), field.getValue()))
          .toList();
    }
    return reply;
  }

  /** Reads the socket once. If that does not bring a whole reply, a later read starts it again. */
  Object readOnce(int timeoutMillis) throws IOException {
    socket.setSoTimeout(timeoutMillis);
    int start = -1;
    try {
      in.nextByte();
      start = in.position();
      source.paused = true;
      return read(timeoutMillis);
    } catch (JedisConnectionException error) {
      if (!(error.getCause() instanceof SocketTimeoutException)) {
        throw error;
      }
      if (start >= 0) {
        in.rewind(start);
      }
      return NOT_YET;
    } finally {
      source.paused = false;
    }
  }

  /** The form that replaces it exists only in the newest Jedis. */
  @SuppressWarnings("deprecation")
  private Object parse() {
    return Protocol.read(in);
  }

  /** While it is paused it times out at once, so the buffer that it fills stays as it is. */
  private static final class Source extends FilterInputStream {
    boolean paused;

    Source(InputStream socket) {
      super(socket);
    }

    @Override
    public int read(byte[] buffer, int offset, int length) throws IOException {
      if (paused) {
        throw new SocketTimeoutException("the reply is incomplete");
      }
      return super.read(buffer, offset, length);
    }
  }

  private static final class Input extends RedisInputStream {
    Input(InputStream source) {
      super(source, INPUT_BYTES);
    }

    /** Waits for the next byte, and leaves it unread. */
    byte nextByte() {
      byte next = readByte();
      count--;
      return next;
    }

    int position() {
      return count;
    }

    void rewind(int position) {
      count = position;
    }
  }
}
