package io.cacheguard;

import java.util.List;

/**
 * Hears of a guard's reads and loads, for metrics and traces. It is called in the readers' threads,
 * so it must be quick. What it throws goes to {@code onError}, and changes no read.
 */
public interface Observer {
  /** How the read of one key ended. */
  enum Outcome {
    /** A value or a null from the local level. */
    LOCAL,
    /** A fresh value from Redis, after a wait too. */
    HIT,
    /** The row is known to be absent. */
    NULL,
    /** A value that was stale or due for a refresh. */
    STALE,
    /** The reader loaded it. */
    LOAD,
    /** It was loaded with no lease, because Redis was down or refused writes. */
    FALLBACK,
    /** The server rejected the key. */
    REJECTED,
    /** Another reader's load failed, or this reader was shed. */
    FAILED,
    /** The timeout passed. */
    DEADLINE
  }

  /** One call of a loader. */
  @FunctionalInterface
  interface Span {
    /**
     * Is called in the thread that began the span, when the loader has returned or thrown. Undo
     * thread-locals here, since the query of an asynchronous loader ends in another thread.
     */
    default void leaveThread() {}

    /** Is called when the query has ended, with its error or with null. */
    void finish(Throwable error);
  }

  /** Is called once for each key that is answered or refused. */
  default void read(String key, Outcome outcome) {}

  /** Is called in the loader's thread, just before the loader. */
  default Span load(List<String> keys) {
    return error -> {};
  }
}
