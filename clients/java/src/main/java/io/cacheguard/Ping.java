package io.cacheguard;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;

import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;

/** Checks that the primaries can serve reads, and have a module that is new enough. */
final class Ping {
  private static final String KEY = "cacheguard:ping";

  /** A server that does not serve this key, or not to this user, has still found the command. */
  private static final Set<String> ANSWERS = Set.of("MOVED", "ASK", "NOPERM");

  private Ping() {}

  static CompletableFuture<Void> everyPrimary(Engine engine) {
    return engine
        .router
        .primary(engine.key(KEY))
        .thenCompose(
            known ->
                Loop.all(
                    engine.topology.primaries().stream()
                        .map(primary -> ping(engine.topology.node(primary), engine.key(KEY)))
                        .toList()))
        .exceptionallyCompose(error -> failedFuture(Failures.ofRedis(error)));
  }

  private static CompletableFuture<Void> ping(Node node, byte[] key) {
    // This names the newest command that the guard needs, and does not run it.
    Command newest = new Command("COMMAND", null).add("GETKEYS").add("CG.PASS").add(key).add("0");
    return Loop.all(List.of(ask(node, new Command("CG.READ", key)), ask(node, newest)));
  }

  private static CompletableFuture<Object> ask(Node node, Command command) {
    CompletableFuture<Object> reply = node.send(command);
    return reply.exceptionallyCompose(
        error -> ANSWERS.contains(Failures.code(error)) ? completedFuture(null) : reply);
  }
}
