package io.cacheguard.lettuce;

import static java.util.concurrent.TimeUnit.SECONDS;

import io.cacheguard.internal.support.Loop;
import io.cacheguard.spi.Connection;
import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.ClientOptions;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.TimeoutOptions;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.event.DefaultEventPublisherOptions;
import io.lettuce.core.resource.ClientResources;
import io.lettuce.core.resource.NettyCustomizer;
import io.netty.bootstrap.Bootstrap;
import io.netty.channel.Channel;
import io.netty.handler.flush.FlushConsolidationHandler;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeoutException;

/**
 * Opens connections with a copy of the application's client, because Lettuce has its options only
 * for a whole client. The copy shares the client's threads.
 */
final class Connector {
  private static final int CLOSE_WAIT_SECONDS = 5;
  private static final int MAX_COMMANDS_IN_ONE_WRITE = 256;

  final RedisClient client;
  private final Set<LettuceConnection> connections = ConcurrentHashMap.newKeySet();

  Connector(AbstractRedisClient source) {
    ClientOptions options = source.getOptions();
    client = RedisClient.create(sharingWrites(source.getResources()));
    // Reconnecting would replay commands whose callers have gone, and a timeout could cut a poll.
    client.setOptions(
        (options == null ? ClientOptions.builder() : options.mutate())
            .autoReconnect(false)
            .disconnectedBehavior(ClientOptions.DisconnectedBehavior.REJECT_COMMANDS)
            .timeoutOptions(TimeoutOptions.builder().timeoutCommands(false).build())
            .build());
  }

  CompletableFuture<Connection> connect(RedisURI server) {
    return client
        .connectAsync(ByteArrayCodec.INSTANCE, server)
        .toCompletableFuture()
        .thenApply(this::adopt);
  }

  Connection adopt(StatefulConnection<byte[], byte[]> opened) {
    var connection = new LettuceConnection(opened);
    connections.add(connection);
    connection.closed.thenRun(() -> connections.remove(connection));
    return connection;
  }

  void close() {
    connections.forEach(LettuceConnection::close);
    try {
      // The client would close them again, with a warning, if they were still closing.
      Loop.all(connections.stream().map(connection -> connection.closed).toList())
          .thenCompose(closed -> client.shutdownAsync())
          .get(CLOSE_WAIT_SECONDS, SECONDS);
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
    } catch (ExecutionException | TimeoutException unfinished) {
      // The application has shut the event loops down, and the sockets with them.
    } finally {
      client.getResources().shutdown();
    }
  }

  /**
   * Returns the same resources, but commands that are sent together share a write to the socket.
   * Lettuce's own {@code mutate} would make new event loops, and take over the shutdown of the
   * rest.
   */
  private static ClientResources sharingWrites(ClientResources source) {
    NettyCustomizer own = source.nettyCustomizer();
    return ClientResources.builder()
        .eventLoopGroupProvider(source.eventLoopGroupProvider())
        .eventExecutorGroup(source.eventExecutorGroup())
        .timer(source.timer())
        .eventBus(source.eventBus())
        .tracing(source.tracing())
        .addressResolverGroup(source.addressResolverGroup())
        .socketAddressResolver(source.socketAddressResolver())
        .commandLatencyRecorder(source.commandLatencyRecorder())
        .commandLatencyPublisherOptions(DefaultEventPublisherOptions.disabled())
        .nettyCustomizer(
            new NettyCustomizer() {
              @Override
              public void afterBootstrapInitialized(Bootstrap bootstrap) {
                own.afterBootstrapInitialized(bootstrap);
              }

              @Override
              public void afterChannelInitialized(Channel channel) {
                channel
                    .pipeline()
                    .addFirst(new FlushConsolidationHandler(MAX_COMMANDS_IN_ONE_WRITE, true));
                own.afterChannelInitialized(channel);
              }
            })
        .build();
  }
}
