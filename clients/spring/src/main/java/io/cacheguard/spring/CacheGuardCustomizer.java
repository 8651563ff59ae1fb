package io.cacheguard.spring;

import io.cacheguard.CacheGuard;

/** A bean that changes the guard's builder after the properties have been applied. */
@FunctionalInterface
public interface CacheGuardCustomizer {
  /** Changes the builder. */
  void customize(CacheGuard.Builder builder);
}
