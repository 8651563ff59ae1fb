package io.cacheguard.spi;

/**
 * Where a server listens.
 *
 * @param host a name or an IP address
 * @param port the TCP port
 */
public record Address(String host, int port) {
  @Override
  public String toString() {
    return host + ":" + port;
  }
}
