package io.cacheguard.spring;

import io.cacheguard.Invalidation;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;
import org.springframework.util.Assert;
import org.springframework.util.ClassUtils;
import org.springframework.util.unit.DataSize;

/**
 * The settings that Spring's own cache and Redis properties do not cover.
 *
 * @param enabled Whether to guard the Redis cache. If not, it is Spring's own.
 * @param timeout How long a reader may wait for another reader's load.
 * @param waitWithConnection How long a reader that holds a database connection may wait for another
 *     reader's load, before it runs the method itself.
 * @param waitForCommit How long readers wait for the commit of a transaction that has loaded their
 *     key and may have written.
 * @param writeTimeout How long a put or an eviction waits for Redis.
 * @param fallbackLoads Loads at a time in this process while Redis is down. With 0, calls throw.
 * @param breakerTimeout How long Redis may be silent before readers fall back on the database.
 * @param maxLoad How long a load may run before another reader replaces it.
 * @param waitConnections Connections to each primary on which calls of Cache.get wait under a PLAIN
 *     policy.
 * @param backgroundRefresh Whether to refresh in another thread, which has only the reader's locale
 *     and what a TaskDecorator bean carries.
 * @param maxRefreshes Background refreshes at a time.
 * @param readFromReplicas Whether hits come from Redis replicas.
 * @param hold What is loaded this soon after an eviction is fresh only until this time ends. Set it
 *     to cover lagging database replicas.
 * @param ttlFromPolicy Whether the server's policy sets lifetimes, in place of Spring's settings.
 * @param tags Tags for all the values of a cache, by the cache's name.
 * @param backoffOn The exceptions, or causes of them, that mean that the database is failing.
 */
@ConfigurationProperties("cacheguard")
public record CacheGuardProperties(
    @DefaultValue("true") boolean enabled,
    @DefaultValue("60s") Duration timeout,
    @DefaultValue("1s") Duration waitWithConnection,
    @DefaultValue("250ms") Duration waitForCommit,
    @DefaultValue("3s") Duration writeTimeout,
    @DefaultValue("4") int fallbackLoads,
    @DefaultValue("1s") Duration breakerTimeout,
    @DefaultValue("60s") Duration maxLoad,
    @DefaultValue("16") int waitConnections,
    @DefaultValue("false") boolean backgroundRefresh,
    @DefaultValue("32") int maxRefreshes,
    @DefaultValue("false") boolean readFromReplicas,
    @DefaultValue("0s") Duration hold,
    @DefaultValue("false") boolean ttlFromPolicy,
    @DefaultValue Map<String, List<String>> tags,
    @DefaultValue({
          "java.sql.SQLException",
          "java.net.SocketException",
          "java.net.SocketTimeoutException",
          "java.net.UnknownHostException",
          "java.util.concurrent.TimeoutException",
          "org.springframework.dao.QueryTimeoutException",
          "org.springframework.dao.TransientDataAccessResourceException",
          "org.springframework.dao.DataAccessResourceFailureException",
          "org.springframework.transaction.CannotCreateTransactionException"
        })
        List<String> backoffOn,
    @DefaultValue Local local) {

  /**
   * The local level, which keeps hot values in the process.
   *
   * @param bytes The most that is kept in the process. With 0, nothing is.
   * @param ttl The longest that a value is kept in the process.
   */
  public record Local(@DefaultValue("0B") DataSize bytes, @DefaultValue("10s") Duration ttl) {}

  /** Checks what the guard's builder does not. */
  public CacheGuardProperties {
    Assert.isTrue(
        writeTimeout.compareTo(Duration.ZERO) > 0,
        "cacheguard.write-timeout must be positive, not " + writeTimeout);
    Assert.isTrue(
        !waitWithConnection.isNegative(),
        "cacheguard.wait-with-connection must be 0 or more, not " + waitWithConnection);
    Assert.isTrue(
        !waitForCommit.isNegative(),
        "cacheguard.wait-for-commit must be 0 or more, not " + waitForCommit);
    Assert.isTrue(!hold.isNegative(), "cacheguard.hold must be 0 or more, not " + hold);
    tags.forEach(CacheGuardProperties::checkTags);
  }

  private static void checkTags(String cache, List<String> tags) {
    try {
      Invalidation.builder().tags(tags);
    } catch (IllegalArgumentException error) {
      throw new IllegalArgumentException("cacheguard.tags." + cache + ": " + error.getMessage());
    }
  }

  List<Class<?>> backoffTypes() {
    List<Class<?>> types = new ArrayList<>();
    for (String name : backoffOn) {
      Assert.isTrue(
          ClassUtils.isPresent(name, null)
              && Throwable.class.isAssignableFrom(ClassUtils.resolveClassName(name, null)),
          "cacheguard.backoff-on names " + name + ", which is not an exception's class");
      types.add(ClassUtils.resolveClassName(name, null));
    }
    return types;
  }
}
