package io.cacheguard.spring;

import io.cacheguard.lettuce.LettuceBackend;
import io.cacheguard.spi.Backend;
import io.cacheguard.spring.Backends.UnknownFactoryException;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.cluster.RedisClusterClient;
import org.springframework.data.redis.connection.RedisConfiguration;
import org.springframework.data.redis.connection.RedisSentinelConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceClientConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.connection.lettuce.LettuceConverters;
import org.springframework.util.StringUtils;

/** Gives the guard a Lettuce factory's client, and the URI that the factory's settings make. */
final class LettuceSettings {
  private LettuceSettings() {}

  static Backend backend(LettuceConnectionFactory factory) {
    if (factory.getRequiredNativeClient() instanceof RedisClusterClient) {
      return new RestartableBackend(
          factory, client -> LettuceBackend.of((RedisClusterClient) client));
    }
    // In both cases the factory's getters may name a server that it does not use.
    if (SpringInternals.hasFixedReplicas(factory)) {
      throw new UnknownFactoryException("it does not connect to a fixed list of replicas");
    }
    if (SpringInternals.clientMakerOf(factory) != LettuceConnectionFactory.class) {
      throw new UnknownFactoryException(
          factory.getClass().getName() + " makes its own client, whose address it cannot know");
    }
    return new RestartableBackend(
        factory, client -> LettuceBackend.of((RedisClient) client, uri(factory)));
  }

  private static RedisURI uri(LettuceConnectionFactory factory) {
    LettuceClientConfiguration settings = factory.getClientConfiguration();
    RedisSentinelConfiguration sentinel = factory.getSentinelConfiguration();
    RedisConfiguration server;
    RedisURI uri;
    if (sentinel != null) {
      server = sentinel;
      uri = LettuceConverters.sentinelConfigurationToRedisURI(sentinel);
      for (RedisURI each : uri.getSentinels()) {
        apply(settings, each);
        settings
            .getRedisCredentialsProviderFactory()
            .ifPresent(
                own ->
                    each.setCredentialsProvider(own.createSentinelCredentialsProvider(sentinel)));
      }
    } else if (factory.getSocketConfiguration() != null) {
      server = factory.getSocketConfiguration();
      uri = signIn(RedisURI.Builder.socket(factory.getSocketConfiguration().getSocket()), server);
    } else {
      server = factory.getStandaloneConfiguration();
      uri = signIn(RedisURI.Builder.redis(factory.getHostName(), factory.getPort()), server);
    }
    apply(settings, uri);
    uri.setDatabase(factory.getDatabase());
    settings
        .getRedisCredentialsProviderFactory()
        .ifPresent(own -> uri.setCredentialsProvider(own.createCredentialsProvider(server)));
    return uri;
  }

  private static RedisURI signIn(RedisURI.Builder uri, RedisConfiguration server) {
    var account = (RedisConfiguration.WithAuthentication) server;
    if (StringUtils.hasText(account.getUsername())) {
      uri.withAuthentication(
          account.getUsername(), account.getPassword().toOptional().orElse(new char[0]));
    } else {
      account.getPassword().toOptional().ifPresent(uri::withPassword);
    }
    return uri.build();
  }

  private static void apply(LettuceClientConfiguration settings, RedisURI uri) {
    settings.getClientName().ifPresent(uri::setClientName);
    uri.setSsl(settings.isUseSsl() && uri.getSocket() == null);
    uri.setVerifyPeer(settings.getVerifyMode());
    uri.setStartTls(settings.isStartTls());
    uri.setTimeout(settings.getCommandTimeout());
  }
}
