package io.cacheguard.peers;

import static io.cacheguard.timed.Message.write;

import io.cacheguard.timed.Message;
import io.cacheguard.timed.TimedWork;
import java.io.IOException;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executors;

/**
 * Lets the shared suite time a peer.
 *
 * <p>Argument: {@code jetcache}, {@code redisson}, {@code stock} or {@code stock-locking}.
 */
public final class PeerDriver {
  private final String library;
  private final Map<String, Peer> peers = new ConcurrentHashMap<>();

  private PeerDriver(String library) {
    this.library = library;
  }

  /** Serves requests until its input ends. */
  public static void main(String[] args) throws IOException {
    System.setProperty("io.lettuce.core.jfr", "false");
    var driver = new PeerDriver(args[0]);
    var threads = Executors.newCachedThreadPool();
    write("event", "ready", "blocking", true);
    Message.readAll(request -> threads.execute(() -> driver.answer(request)));
    System.exit(0);
  }

  private void answer(Message request) {
    int id = request.number("id").orElseThrow();
    try {
      write("id", id, "ok", run(request), "at", Message.now());
    } catch (RuntimeException | LinkageError error) {
      write("id", id, "error", "other", "message", error.toString(), "at", Message.now());
    }
  }

  private Object run(Message request) {
    String name = request.text("guard").orElseThrow();
    switch (request.op()) {
      case "open" -> peers.put(name, open(request));
      case "close" -> peers.remove(name).close();
      default -> {
        return TimedWork.run(peers.get(name), request);
      }
    }
    return null;
  }

  private Peer open(Message request) {
    int port = request.number("port").orElseThrow();
    return switch (library) {
      case "jetcache" -> new JetCachePeer(port, request.number("local_bytes").orElse(0));
      case "redisson" -> SpringCachePeer.redisson(port);
      case "stock" -> SpringCachePeer.stock(port, false);
      case "stock-locking" -> SpringCachePeer.stock(port, true);
      default -> throw new IllegalArgumentException("unknown peer: " + library);
    };
  }
}
