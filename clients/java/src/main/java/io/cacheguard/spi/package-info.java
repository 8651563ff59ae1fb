/** What a Redis client must supply to carry a guard's commands. Applications need none of it. */
package io.cacheguard.spi;
