/**
 * Reads through the cacheguard Redis module. Start at {@link io.cacheguard.CacheGuard}.
 *
 * <p>A value of {@code null} means that the row does not exist. No other argument may be null.
 */
package io.cacheguard;
