package io.cacheguard;

/**
 * Queries the database. It may read other keys through the guard: see {@link LoadContext}.
 *
 * @param <K> what it is asked for: a key, a list of keys, or a cached function's argument
 * @param <V> what it gives: a value, null for no such row, a map of values, or a future of these
 */
@FunctionalInterface
public interface Loader<K, V> {
  /** Runs the query. */
  V load(K key) throws Exception;
}
