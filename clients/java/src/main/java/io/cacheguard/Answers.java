package io.cacheguard;

import io.cacheguard.Stats.Counter;
import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;

/**
 * What one read has found so far. It decodes each answer, counts it and passes its tags outward.
 */
final class Answers<T> {
  private final Request<T> request;
  private final Map<String, T> values = new HashMap<>();
  private final Set<String> missing;
  private Throwable error;

  Answers(Request<T> request) {
    this.request = request;
    missing = new LinkedHashSet<>(request.keys);
    if (request.outer != null) {
      // Whatever the answer: a rejected key or a value that was stored with no tags has none.
      inherit(Command.tags(request.keys.stream().flatMap(request.options::tagsOf)), false);
    }
  }

  /** The keys that have neither a value nor an error. */
  List<String> missing() {
    return List.copyOf(missing);
  }

  boolean isComplete() {
    return missing.isEmpty();
  }

  /** The first error, or null. */
  Throwable error() {
    return error;
  }

  Map<String, T> inOrder() {
    Map<String, T> page = new LinkedHashMap<>();
    request.keys.forEach(key -> page.put(key, values.get(key)));
    return page;
  }

  /**
   * Takes a reply that has a value or ends the key's read.
   *
   * @throws CodecException if the value cannot be decoded, and then nothing has changed
   */
  void take(String key, Reply reply) {
    switch (reply.status()) {
      case HIT -> take(key, reply, Counter.HITS);
      case NULL -> take(key, reply, Counter.NULLS);
      case STALE, REFRESH, ASK -> take(key, reply, Counter.STALE);
      case FAILED -> {
        request.engine.count(Counter.FAILED);
        fail(key, new LoadFailedException(key, reply.pause()));
      }
      case REJECT -> reject(key, Reply.text(reply.detail()));
      default -> throw new IllegalStateException(reply.status() + " is no answer");
    }
  }

  void take(String key, Reply reply, Counter outcome) {
    put(key, request.decode(key, reply.value()), outcome);
    inherit(reply.tags(), reply.isShortLived());
  }

  /** Takes the key from the local level, and returns whether it was there. */
  boolean takeLocal(String key) {
    Found<T> found = request.engine.local.find(key, request.codec, request.options);
    if (found != null) {
      values.put(key, found.value());
      missing.remove(key);
    }
    return found != null;
  }

  /**
   * Takes a finished load's rows. A key whose refresh failed keeps its old value, unless it was
   * passed.
   */
  void take(Load<T> load) {
    load.rows.forEach(
        (key, row) -> {
          if (missing.contains(key)) {
            put(key, row.value(), load.isFallback() ? Counter.FALLBACKS : Counter.LOADS);
            inherit(row.reply().tags(), !load.isLongLived(key));
          }
        });
    Set<Throwable> unraised = new LinkedHashSet<>();
    load.failures.forEach(
        (key, failure) -> {
          Reply old = load.oldValue(key);
          if (old == null || load.isCancelled() || load.isPassed(key)) {
            fail(key, failure);
            return;
          }
          try {
            if (missing.contains(key)) {
              take(key, old);
            }
            unraised.add(failure);
          } catch (CodecException undecodable) {
            fail(key, failure);
          }
        });
    unraised.stream().filter(failure -> failure != error).forEach(request.engine::report);
  }

  /** Takes what another reader's fallback load gave. */
  void takeFallback(String key, Reply reply) {
    if (reply.status() == Reply.Status.FAILED) {
      take(key, reply);
    } else {
      take(key, reply, Counter.FALLBACKS);
    }
  }

  private void put(String key, T value, Counter outcome) {
    values.put(key, value);
    missing.remove(key);
    request.engine.count(outcome);
  }

  private void inherit(List<ByteBuffer> tags, boolean shortLived) {
    if (request.outer != null) {
      request.outer.inherit(tags, shortLived);
    }
  }

  void fail(String key, Throwable failure) {
    missing.remove(key);
    if (error == null) {
      error = Failures.unwrap(failure);
    }
  }

  private void reject(String key, String reason) {
    if (request.isPage && (reason.equals("id") || reason.equals("filter"))) {
      put(key, null, Counter.REJECTED);
    } else {
      request.engine.count(Counter.REJECTED);
      fail(key, new RejectedException(key, reason));
    }
  }
}
