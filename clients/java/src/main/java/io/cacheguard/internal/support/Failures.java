package io.cacheguard.internal.support;

import io.cacheguard.CacheGuardException;
import io.cacheguard.CallInterruptedException;
import io.cacheguard.DeadlineException;
import io.cacheguard.LoaderException;
import io.cacheguard.ServerErrorException;
import io.cacheguard.UnavailableException;
import io.cacheguard.UnsupportedServerException;
import java.nio.channels.ClosedByInterruptException;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.CancellationException;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionException;
import java.util.concurrent.ExecutionException;
import java.util.regex.Pattern;
import java.util.stream.Stream;

/** Sorts failures by what the guard can do about them. */
public final class Failures {
  private static final Set<String> CANNOT_SERVE =
      Set.of("LOADING", "CLUSTERDOWN", "MASTERDOWN", "BUSY");
  private static final Set<String> NO_WRITES = Set.of("READONLY", "MISCONF", "NOREPLICAS");
  private static final Set<String> TRY_LATER =
      Set.of("TRYAGAIN", "MOVED", "ASK", "UNBLOCKED", "OOM");

  /** What a server says of a command, or of an option, that its module lacks. */
  private static final Pattern TOO_OLD =
      Pattern.compile(
          "^ERR (unknown command|Invalid command specified|unknown option .(AGE|INBOX|KEEP))");

  /** Ends the walk along a chain of causes that has a loop. */
  private static final int MAX_CAUSES = 16;

  private Failures() {}

  /** Removes the wrappers that futures add. */
  public static Throwable unwrap(Throwable error) {
    while (error instanceof CompletionException && error.getCause() != null) {
      error = error.getCause();
    }
    return error;
  }

  /** Returns what callers see of a connection's failure or an error reply. */
  public static CacheGuardException ofRedis(Throwable failure) {
    Throwable error = unwrap(failure);
    if (CANNOT_SERVE.contains(code(error))) {
      return new UnavailableException(error);
    }
    if (error instanceof ServerErrorException && TOO_OLD.matcher(error.getMessage()).find()) {
      return new UnsupportedServerException(error);
    }
    // A connection that could not be opened in time is no deadline of the caller's.
    return error instanceof CacheGuardException known && !(error instanceof DeadlineException)
        ? known
        : new UnavailableException(error);
  }

  /** Returns what a reader sees of its own loader's failure. */
  public static Throwable ofLoader(Throwable failure) {
    Throwable error = unwrap(failure);
    return error instanceof RuntimeException || error instanceof Error
        ? error
        : new LoaderException(error);
  }

  /** Returns the first word of an error reply, or "" for any other failure. */
  public static String code(Throwable error) {
    return unwrap(error) instanceof ServerErrorException reply ? reply.code() : "";
  }

  public static boolean isDown(Throwable error) {
    return unwrap(error) instanceof UnavailableException;
  }

  public static boolean refusesWrites(Throwable error) {
    return NO_WRITES.contains(code(error));
  }

  /** Whether another server may have become the primary. */
  public static boolean mayBeFailover(Throwable error) {
    return Set.of("", "READONLY", "CLUSTERDOWN").contains(code(error));
  }

  /** Whether the same command may succeed later. */
  public static boolean isTemporary(Throwable error) {
    return isDown(error)
        || refusesWrites(error)
        || unwrap(error) instanceof DeadlineException
        || TRY_LATER.contains(code(error))
        || (unwrap(error) instanceof ServerErrorException reply
            && reply.getMessage().startsWith("ERR max number of clients"));
  }

  public static boolean isCancellation(Throwable error) {
    return Stream.iterate(error, Objects::nonNull, Throwable::getCause)
        .limit(MAX_CAUSES)
        .anyMatch(
            cause ->
                cause instanceof CancellationException
                    || cause instanceof InterruptedException
                    || cause instanceof ClosedByInterruptException);
  }

  public static IllegalStateException closed() {
    return new IllegalStateException("the guard is closed");
  }

  /** Returns the error for the caller to throw, or throws it if it is an {@link Error}. */
  public static RuntimeException unchecked(Throwable failure) {
    Throwable error = ofLoader(failure);
    if (error instanceof Error fatal) {
      throw fatal;
    }
    return (RuntimeException) error;
  }

  /** Waits as a blocking call does, and throws what its caller is to see. */
  public static <T> T await(CompletableFuture<T> call) {
    try {
      return call.get();
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
      throw new CallInterruptedException(interrupted);
    } catch (ExecutionException error) {
      throw unchecked(error.getCause());
    }
  }
}
