package io.cacheguard.spi;

import static java.util.Objects.requireNonNull;

import java.util.List;

/** How the servers are arranged, and where to start looking for them. */
public sealed interface Deployment {
  /**
   * One primary at a fixed address.
   *
   * @param primary its address
   */
  record Standalone(Address primary) implements Deployment {}

  /**
   * One primary, whose address the Sentinels know.
   *
   * @param service the name under which they monitor it
   * @param sentinels their addresses
   */
  record Sentinel(String service, List<Address> sentinels) implements Deployment {
    /** Checks that there is a Sentinel to ask. */
    public Sentinel {
      requireNonNull(service, "service");
      sentinels = atLeastOne(sentinels, "Sentinel");
    }
  }

  /**
   * A cluster.
   *
   * @param seeds some of its nodes
   */
  record Cluster(List<Address> seeds) implements Deployment {
    /** Checks that there is a node to ask. */
    public Cluster {
      seeds = atLeastOne(seeds, "cluster node");
    }
  }

  private static List<Address> atLeastOne(List<Address> addresses, String what) {
    if (addresses.isEmpty()) {
      throw new IllegalArgumentException("give the address of at least one " + what);
    }
    return List.copyOf(addresses);
  }
}
