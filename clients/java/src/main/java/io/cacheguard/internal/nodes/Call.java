package io.cacheguard.internal.nodes;

import io.cacheguard.internal.protocol.Command;
import io.cacheguard.internal.support.Failures;
import io.cacheguard.spi.Address;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;

/** A command from its first sending to its reply. Once it is complete it is never sent again. */
final class Call<R> extends CompletableFuture<R> {
  final Command command;
  final Lane lane;

  /** The server that it must go to, or null for its key's primary. */
  final Address server;

  private final Function<Object, R> parser;

  /** Where it was last sent, or null. */
  volatile Link link;

  volatile int failures;

  Call(Command command, Lane lane, Address server, Function<Object, R> parser) {
    this.command = command;
    this.lane = lane;
    this.server = server;
    this.parser = parser;
  }

  void answer(Object reply) {
    try {
      complete(parser.apply(reply));
    } catch (RuntimeException malformed) {
      completeExceptionally(malformed);
    }
  }

  void fail(Throwable error) {
    completeExceptionally(Failures.ofRedis(error));
  }
}
