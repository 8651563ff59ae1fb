package io.cacheguard;

import java.nio.channels.ClosedByInterruptException;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletionException;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** Sorts failures by what the guard can do about them. */
final class Failures {
  private static final Set<String> CANNOT_SERVE =
      Set.of("LOADING", "CLUSTERDOWN", "MASTERDOWN", "BUSY");
  private static final Set<String> NO_WRITES = Set.of("READONLY", "MISCONF", "NOREPLICAS");
  private static final Set<String> TRY_LATER = Set.of("TRYAGAIN", "MOVED", "ASK", "UNBLOCKED");

  /** What a server says of a command, or of an option, that its module lacks. */
  private static final Pattern TOO_OLD =
      Pattern.compile("^ERR (unknown command|Invalid command specified|unknown option .AGE)");

  /** Ends the walk along a chain of causes that has a loop. */
  private static final int MAX_CAUSES = 16;

  private Failures() {}

  /** Removes the wrappers that futures add. */
  static Throwable unwrap(Throwable error) {
    while (error instanceof CompletionException && error.getCause() != null) {
      error = error.getCause();
    }
    return error;
  }

  /** Returns what callers see of a connection's failure or an error reply. */
  static CacheGuardException ofRedis(Throwable failure) {
    Throwable error = unwrap(failure);
    if (CANNOT_SERVE.contains(code(error))) {
      return new UnavailableException(error);
    }
    if (error instanceof ServerErrorException && TOO_OLD.matcher(error.getMessage()).find()) {
      return new UnsupportedServerException(error);
    }
    return error instanceof CacheGuardException known ? known : new UnavailableException(error);
  }

  /** Returns what a reader sees of its own loader's failure. */
  static Throwable ofLoader(Throwable failure) {
    Throwable error = unwrap(failure);
    return error instanceof RuntimeException || error instanceof Error
        ? error
        : new LoaderException(error);
  }

  /** Returns the first word of an error reply, or "" for any other failure. */
  static String code(Throwable error) {
    return unwrap(error) instanceof ServerErrorException reply ? reply.code() : "";
  }

  static boolean isDown(Throwable error) {
    return unwrap(error) instanceof UnavailableException;
  }

  static boolean refusesWrites(Throwable error) {
    return NO_WRITES.contains(code(error));
  }

  /** Whether the same command may succeed later. */
  static boolean isTemporary(Throwable error) {
    return isDown(error)
        || refusesWrites(error)
        || unwrap(error) instanceof DeadlineException
        || TRY_LATER.contains(code(error));
  }

  static boolean isCancellation(Throwable error) {
    return causes(error)
        .anyMatch(
            cause ->
                cause instanceof CancellationException
                    || cause instanceof InterruptedException
                    || cause instanceof ClosedByInterruptException);
  }

  static IllegalStateException closed() {
    return new IllegalStateException("the guard is closed");
  }

  /** Returns the error for the caller to throw, or throws it if it is an {@link Error}. */
  static RuntimeException unchecked(Throwable failure) {
    Throwable error = ofLoader(failure);
    if (error instanceof Error fatal) {
      throw fatal;
    }
    return (RuntimeException) error;
  }

  private static Stream<Throwable> causes(Throwable error) {
    return Stream.iterate(error, Objects::nonNull, Throwable::getCause).limit(MAX_CAUSES);
  }
}
