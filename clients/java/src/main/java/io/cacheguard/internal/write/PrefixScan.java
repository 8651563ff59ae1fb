package io.cacheguard.internal.write;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.cacheguard.internal.Engine;
import io.cacheguard.internal.nodes.Lane;
import io.cacheguard.internal.protocol.Command;
import io.cacheguard.internal.protocol.Reply;
import io.cacheguard.spi.Address;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;

/** Finds the keys that start with a prefix, with {@code SCAN} on one primary. */
public final class PrefixScan {
  private static final int KEYS_PER_CALL = 1000;

  private final Engine engine;
  private final Address primary;
  private final String prefix;
  private String cursor;

  public PrefixScan(Engine engine, Address primary, String prefix) {
    this.engine = engine;
    this.primary = primary;
    this.prefix = new String(engine.key(prefix), UTF_8);
  }

  public boolean hasNext() {
    return !"0".equals(cursor);
  }

  /** Gives some more keys, as the application names them. */
  public CompletableFuture<List<String>> next(Duration timeout) {
    Command scan =
        new Command("SCAN", null)
            .add(cursor == null ? "0" : cursor)
            .option("MATCH", prefix.replaceAll("[\\\\*?\\[\\]]", "\\\\$0") + "*")
            .add("COUNT")
            .add(KEYS_PER_CALL);
    return engine
        .router
        .send(scan, Lane.READS, primary, timeout)
        .thenApply(reply -> take((List<?>) reply));
  }

  private List<String> take(List<?> reply) {
    cursor = Reply.text(reply.get(0));
    return ((List<?>) reply.get(1))
        .stream()
            .map(Reply::text)
            .filter(key -> key.startsWith(prefix))
            .map(key -> key.substring(engine.settings.keyPrefix().length()))
            .toList();
  }
}
