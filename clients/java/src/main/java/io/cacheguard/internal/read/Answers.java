package io.cacheguard.internal.read;

import io.cacheguard.Codec;
import io.cacheguard.CodecException;
import io.cacheguard.LoadFailedException;
import io.cacheguard.Observer.Outcome;
import io.cacheguard.RejectedException;
import io.cacheguard.internal.protocol.Reply;
import io.cacheguard.internal.support.Counters;
import io.cacheguard.internal.support.Failures;
import io.cacheguard.internal.values.Encoded;
import java.nio.ByteBuffer;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.BiConsumer;

/**
 * What one read has found so far. It decodes each answer, counts it and passes its tags outward.
 */
final class Answers<T> {
  private final boolean isPage;
  private final Codec<T> codec;
  private final Counters counters;

  /** Takes an answer's tags, and whether what is built from it must be short-lived. */
  private final BiConsumer<List<ByteBuffer>, Boolean> outward;

  private final Map<String, T> values = new LinkedHashMap<>();
  private final Set<String> missing;
  private Throwable error;

  Answers(
      List<String> keys,
      boolean isPage,
      Codec<T> codec,
      Counters counters,
      BiConsumer<List<ByteBuffer>, Boolean> outward) {
    this.isPage = isPage;
    this.codec = codec;
    this.counters = counters;
    this.outward = outward;
    missing = new LinkedHashSet<>(keys);
    keys.forEach(key -> values.put(key, null));
  }

  /** The keys that have neither a value nor an error. */
  List<String> missing() {
    return List.copyOf(missing);
  }

  boolean lacks(String key) {
    return missing.contains(key);
  }

  boolean lacksOnly(String key) {
    return missing.size() == 1 && lacks(key);
  }

  boolean isComplete() {
    return missing.isEmpty();
  }

  /** The first error, or null. */
  Throwable error() {
    return error;
  }

  /** Returns every key's value in order, or throws the first error. */
  Map<String, T> values() {
    if (error != null) {
      throw Failures.unchecked(error);
    }
    return values;
  }

  /**
   * Takes a reply that has a value or ends the key's read.
   *
   * @throws CodecException if the value cannot be decoded, and then nothing has changed
   */
  void take(String key, Reply reply) {
    switch (reply.status()) {
      case HIT -> take(key, reply, Outcome.HIT);
      case NULL -> take(key, reply, Outcome.NULL);
      case STALE, REFRESH, ASK -> take(key, reply, Outcome.STALE);
      case FAILED -> {
        counters.count(key, Outcome.FAILED);
        fail(key, new LoadFailedException(key, reply.pause()));
      }
      case REJECT -> reject(key, Reply.text(reply.detail()));
      default -> throw new IllegalStateException(reply.status() + " is no answer");
    }
  }

  void take(String key, Reply reply, Outcome outcome) {
    T value = Encoded.decode(codec, key, reply.value());
    take(key, value, outcome, reply.tags(), reply.isShortLived());
  }

  void take(String key, T value, Outcome outcome, List<ByteBuffer> tags, boolean shortLived) {
    put(key, value);
    counters.count(key, outcome);
    outward.accept(tags, shortLived);
  }

  /** Takes a value that has been counted. */
  void put(String key, T value) {
    values.put(key, value);
    missing.remove(key);
  }

  void fail(String key, Throwable failure) {
    missing.remove(key);
    if (error == null) {
      error = Failures.unwrap(failure);
    }
  }

  private void reject(String key, String reason) {
    counters.count(key, Outcome.REJECTED);
    if (isPage && (reason.equals("id") || reason.equals("filter"))) {
      put(key, null);
    } else {
      fail(key, new RejectedException(key, reason));
    }
  }
}
