package io.cacheguard.internal.nodes;

/** Names one of the connections to a server, so that a slow command holds up only its own kind. */
public record Lane(int number) {
  /** For commands that change nothing, and for all quick ones if there may be no more lanes. */
  public static final Lane READS = new Lane(0);

  /** Keeps a write pause from holding up the reads. */
  public static final Lane WRITES = new Lane(1);

  /** For {@code CG.INVALIDATE}, which on a cluster waits for the other primaries. */
  public static final Lane TAGS = new Lane(2);

  public static final Lane REPLICA = new Lane(3);

  /** Returns the lane of a plain {@code GET}, which may wait in the server. */
  public static Lane plain(int index) {
    return new Lane(4 + index);
  }
}
