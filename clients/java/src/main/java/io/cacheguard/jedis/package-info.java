/** The adapter for Jedis. */
package io.cacheguard.jedis;
