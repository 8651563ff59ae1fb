package io.cacheguard.internal.inbox;

import io.cacheguard.internal.protocol.Reply;
import java.util.concurrent.CompletableFuture;

/** A request that the server knows by its number, and the place for its answer. */
public final class Ticket {
  public final long number;
  public final byte[] key;

  /** Gives the answer from the inbox, or {@code busy} if the request must be sent again. */
  public final CompletableFuture<Reply> answer = new CompletableFuture<>();

  /** The epoch in which the server queued it, or 0. */
  volatile long queuedIn;

  /** When its last reply came, by {@link System#nanoTime}. */
  public volatile long arrived;

  Ticket(long number, byte[] key) {
    this.number = number;
    this.key = key;
  }
}
