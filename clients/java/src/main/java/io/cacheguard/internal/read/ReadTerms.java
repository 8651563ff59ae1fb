package io.cacheguard.internal.read;

import io.cacheguard.ReadOptions;
import io.cacheguard.internal.protocol.Command;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;
import java.util.stream.Stream;

/** What {@link ReadOptions} holds. */
public record ReadTerms(
    Duration timeout,
    Duration ttl,
    Duration age,
    Supplier<? extends CompletableFuture<?>> waitLimit,
    String caller,
    boolean refreshInForeground,
    BooleanSupplier obeysPlain,
    String signature,
    Map<String, String> signatures,
    List<String> tags,
    Map<String, List<String>> tagsByKey) {

  String signatureOf(String key) {
    return signatures.isEmpty() ? signature : signatures.getOrDefault(key, signature);
  }

  /** Whether the server must judge this reader itself, by its name or its signature. */
  boolean identifiesReader(String key) {
    return isGiven(caller) || isGiven(signatureOf(key));
  }

  List<ByteBuffer> tagsOf(String key) {
    List<String> own = tagsByKey.get(key);
    return Command.tags(own == null ? tags : Stream.concat(tags.stream(), own.stream()).toList());
  }

  private static boolean isGiven(String option) {
    return option != null && !option.isEmpty();
  }
}
