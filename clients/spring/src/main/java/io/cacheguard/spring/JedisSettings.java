package io.cacheguard.spring;

import io.cacheguard.jedis.JedisBackend;
import io.cacheguard.spi.Backend;
import java.util.Collection;
import java.util.Set;
import java.util.stream.Collectors;
import org.springframework.data.redis.connection.RedisClusterConfiguration;
import org.springframework.data.redis.connection.RedisConfiguration.WithAuthentication;
import org.springframework.data.redis.connection.RedisNode;
import org.springframework.data.redis.connection.RedisPassword;
import org.springframework.data.redis.connection.RedisSentinelConfiguration;
import org.springframework.data.redis.connection.jedis.JedisClientConfiguration;
import org.springframework.data.redis.connection.jedis.JedisConnectionFactory;
import org.springframework.util.StringUtils;
import redis.clients.jedis.DefaultJedisClientConfig;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.JedisClientConfig;

/** Gives the guard the addresses and the configuration that a Jedis factory's settings make. */
final class JedisSettings {
  private JedisSettings() {}

  static Backend backend(JedisConnectionFactory factory) {
    RedisClusterConfiguration cluster = factory.getClusterConfiguration();
    if (cluster != null) {
      return JedisBackend.cluster(addresses(cluster.getClusterNodes()), config(factory, cluster));
    }
    RedisSentinelConfiguration sentinel = factory.getSentinelConfiguration();
    if (sentinel != null) {
      return JedisBackend.sentinel(
          sentinel.getMaster().getName(),
          config(factory, sentinel),
          addresses(sentinel.getSentinels()),
          config(factory, 0, sentinel.getSentinelUsername(), sentinel.getSentinelPassword()));
    }
    return JedisBackend.of(
        new HostAndPort(factory.getHostName(), factory.getPort()),
        config(factory, factory.getStandaloneConfiguration()));
  }

  private static JedisClientConfig config(
      JedisConnectionFactory factory, WithAuthentication account) {
    return config(factory, factory.getDatabase(), account.getUsername(), account.getPassword());
  }

  private static JedisClientConfig config(
      JedisConnectionFactory factory, int database, String user, RedisPassword password) {
    JedisClientConfiguration settings = factory.getClientConfiguration();
    var config =
        DefaultJedisClientConfig.builder()
            .connectionTimeoutMillis(Math.toIntExact(settings.getConnectTimeout().toMillis()))
            .socketTimeoutMillis(Math.toIntExact(settings.getReadTimeout().toMillis()))
            .database(database);
    settings.getClientName().ifPresent(config::clientName);
    if (StringUtils.hasLength(user)) {
      config.user(user);
    }
    password.toOptional().map(String::new).ifPresent(config::password);
    if (settings.isUseSsl()) {
      config.ssl(true);
      settings.getSslSocketFactory().ifPresent(config::sslSocketFactory);
      settings.getHostnameVerifier().ifPresent(config::hostnameVerifier);
      settings.getSslParameters().ifPresent(config::sslParameters);
    }
    settings.getCustomizer().ifPresent(customizer -> customizer.customize(config));
    return config.build();
  }

  private static Set<HostAndPort> addresses(Collection<RedisNode> nodes) {
    return nodes.stream()
        .map(node -> new HostAndPort(node.getHost(), node.getPort()))
        .collect(Collectors.toSet());
  }
}
