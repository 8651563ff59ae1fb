/**
 * The guard's insides, which any release may change. Its classes are public only so that these
 * packages can use each other.
 */
package io.cacheguard.internal;
