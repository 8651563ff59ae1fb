package io.cacheguard.spring;

import java.io.IOException;
import java.net.DatagramSocket;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.ArrayList;
import java.util.List;

/** Ports that stay free while their server is down, by the rule of tests/harness/src/ports.rs. */
final class Ports {
  private static final int BLOCK = 100;
  private static final List<DatagramSocket> claims = new ArrayList<>();
  private static int next = 10_000;

  private Ports() {}

  static synchronized int free() {
    while (next < 30_000) {
      int port = next++;
      if (port % BLOCK == 0 && !claim(port)) {
        next = port + BLOCK;
      } else if (unused(port)) {
        return port;
      }
    }
    throw new IllegalStateException("other tests hold every block of ports");
  }

  private static boolean claim(int first) {
    try {
      return claims.add(new DatagramSocket(first, InetAddress.getByName(Server.HOST)));
    } catch (IOException taken) {
      return false;
    }
  }

  private static boolean unused(int port) {
    try (var probe = new ServerSocket(port, 1, InetAddress.getByName(Server.HOST))) {
      return probe.isBound();
    } catch (IOException taken) {
      return false;
    }
  }
}
