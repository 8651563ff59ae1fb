/** Guards a Spring Boot application's Redis cache. Having it on the classpath is enough. */
package io.cacheguard.spring;
