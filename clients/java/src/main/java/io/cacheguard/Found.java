package io.cacheguard;

/**
 * What {@link CacheGuard#getIfPresent} found in the cache.
 *
 * @param <T> the type of the value
 * @param value null if the row is known to be absent
 * @param fresh false if the value is stale or due for a refresh
 */
public record Found<T>(T value, boolean fresh) {}
