package io.cacheguard.internal.nodes;

import static java.util.concurrent.CompletableFuture.completedFuture;

import io.cacheguard.internal.protocol.Command;
import io.cacheguard.internal.support.Failures;
import io.cacheguard.internal.support.Loop;
import io.cacheguard.spi.Address;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;

/** Checks that the primaries can serve reads, and have a module that is new enough. */
public final class Ping {
  /** A server that does not serve this key, or not to this user, has still found the command. */
  private static final Set<String> ANSWERS = Set.of("MOVED", "ASK", "NOPERM");

  private Ping() {}

  public static CompletableFuture<Void> everyPrimary(Router router, byte[] key, Duration timeout) {
    // This names the newest command that the guard needs, and does not run it.
    Command newest =
        new Command("COMMAND", null).add("GETKEYS").add("CG.CANCEL").add(key).add("inbox").add(0);
    return router
        .findPrimaries()
        .thenCompose(
            primaries -> {
              List<CompletableFuture<?>> replies = new ArrayList<>();
              for (Address primary : primaries) {
                for (Command command : List.of(new Command("CG.READ", key), newest)) {
                  var reply = router.send(command, Lane.READS, primary, timeout);
                  replies.add(
                      reply.exceptionallyCompose(
                          error ->
                              ANSWERS.contains(Failures.code(error))
                                  ? completedFuture(null)
                                  : reply));
                }
              }
              return Loop.all(replies);
            });
  }
}
