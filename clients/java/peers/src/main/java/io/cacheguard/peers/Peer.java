package io.cacheguard.peers;

import io.cacheguard.timed.Subject;
import java.time.Duration;

/** Another cache library, connected to one server. */
interface Peer extends Subject {
  String HOST = "127.0.0.1";
  String CACHE = "bench";

  /** That of the module's default policy. */
  Duration TTL = Duration.ofMinutes(5);

  void close();
}
