/** The adapter for Lettuce. */
package io.cacheguard.lettuce;
