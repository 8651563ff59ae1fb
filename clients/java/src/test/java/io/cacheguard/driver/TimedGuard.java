package io.cacheguard.driver;

import io.cacheguard.CacheGuard;
import io.cacheguard.Codec;
import io.cacheguard.Invalidation;
import io.cacheguard.timed.Subject;

/** A guard as the subject of timed work. With futures, each worker waits for its own. */
record TimedGuard(CacheGuard guard, Clients.Opened client, boolean blocking) implements Subject {
  private static final Codec<byte[]> BYTES = Codec.bytes();

  @Override
  public byte[] read(String key, Query query) {
    return blocking
        ? guard.getOrLoad(key, BYTES, same -> query.run())
        : guard.getOrLoadAsync(key, BYTES, same -> query.start()).join();
  }

  @Override
  public void invalidate(String key) {
    if (blocking) {
      guard.invalidate(key);
    } else {
      guard.invalidateAsync(Invalidation.builder().keys(key).build()).join();
    }
  }

  @Override
  public PlainGet openPlain(int workers) {
    return client.plain().open(blocking, workers);
  }
}
