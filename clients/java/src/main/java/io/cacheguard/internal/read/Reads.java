package io.cacheguard.internal.read;

import io.cacheguard.CallInterruptedException;
import io.cacheguard.Codec;
import io.cacheguard.Found;
import io.cacheguard.LoaderException;
import io.cacheguard.internal.Engine;
import io.cacheguard.internal.local.LocalLevel;
import io.cacheguard.internal.support.Failures;
import io.cacheguard.internal.support.Loop;
import java.util.Map;

/** The reads that end in their caller's thread. A quick hit needs no {@link Reader}. */
public final class Reads {
  private Reads() {}

  /** Decodes and counts a local hit. Returns null if the server must be asked. */
  public static <T> Found<T> local(Engine engine, String key, Codec<T> codec, ReadTerms terms) {
    LocalLevel.Entry entry = engine.local.isOn() ? engine.local.get(key) : null;
    // A value that another process has just invalidated must not be built into a new fill.
    if (entry == null || terms.identifiesReader(key) || LoadScope.current() != null) {
      return null;
    }
    T value;
    try {
      value = entry.value == null ? null : codec.decode(entry.value.clone());
    } catch (Exception | LinkageError undecodable) {
      // The read meets the same bytes in Redis, and deals with them there.
      engine.local.drop(engine.key(key));
      return null;
    }
    engine.counters.countLocal(key, entry.value == null);
    return new Found<>(value, true);
  }

  public static <T> T one(Request<T> request) {
    String key = request.keys.get(0);
    LookUp lookUp = null;
    if (request.outer == null
        && !request.skipsLookUp()
        && !Thread.currentThread().isInterrupted()) {
      request.engine.checkOpen();
      lookUp = new LookUp(request, key, true);
      lookUp.awaitBriefly();
      Found<T> hit = lookUp.hit(request.codec);
      if (hit != null) {
        return hit.value();
      }
    }
    return run(request, lookUp).get(key);
  }

  public static <T> Map<String, T> page(Request<T> request) {
    return run(request, null);
  }

  /** Runs the loader of one key at once, with no token. */
  public static <T> T loadAlone(Request<T> request) {
    Load<T> load = Load.alone(request, request.keys, false);
    load.start();
    load.finish();
    Answers<T> answers = request.newAnswers();
    load.giveRowsTo(answers);
    return answers.values().get(request.keys.get(0));
  }

  private static <T> Map<String, T> run(Request<T> request, LookUp sent) {
    var reader = new Reader<>(request, null);
    try {
      reader.begin(sent);
      while (!reader.result.isDone()) {
        if (!reader.mailbox.runNext(reader.patience().toNanos())) {
          reader.runOutOfPatience();
        }
      }
    } catch (InterruptedException interrupted) {
      reader.markCancelled();
      reader.stop(new CallInterruptedException(interrupted));
      Thread.currentThread().interrupt();
    } finally {
      reader.mailbox.leave();
    }
    Map<String, T> values = Loop.valueOf(reader.result);
    if (values != null) {
      return values;
    }
    Throwable error = reader.result.handle((page, failure) -> failure).join();
    if (error instanceof LoaderException && error.getCause() instanceof InterruptedException) {
      Thread.currentThread().interrupt();
      throw new CallInterruptedException(error.getCause());
    }
    throw Failures.unchecked(error);
  }
}
