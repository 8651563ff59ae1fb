package io.cacheguard.lettuce;

import static java.util.concurrent.CompletableFuture.completedFuture;
import static java.util.concurrent.CompletableFuture.failedFuture;
import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import io.cacheguard.internal.support.Failures;
import io.cacheguard.internal.support.Loop;
import io.cacheguard.spi.Connection;
import io.lettuce.core.AbstractRedisClient;
import io.lettuce.core.ClientOptions;
import io.lettuce.core.RedisClient;
import io.lettuce.core.RedisURI;
import io.lettuce.core.TimeoutOptions;
import io.lettuce.core.api.StatefulConnection;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.codec.StringCodec;
import io.lettuce.core.event.DefaultEventPublisherOptions;
import io.lettuce.core.resource.ClientResources;
import io.lettuce.core.resource.NettyCustomizer;
import io.lettuce.core.sentinel.api.StatefulRedisSentinelConnection;
import io.netty.bootstrap.Bootstrap;
import io.netty.channel.Channel;
import io.netty.channel.group.ChannelGroup;
import io.netty.channel.group.DefaultChannelGroup;
import io.netty.handler.flush.FlushConsolidationHandler;
import io.netty.util.concurrent.ImmediateEventExecutor;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeoutException;
import java.util.function.Supplier;

/**
 * Opens connections with a copy of the application's client, because Lettuce has its options only
 * for a whole client. The copy shares the client's threads.
 */
final class Connector {
  /** Lettuce logs an error if it is shut down during a handshake. */
  private static final int OPENING_GRACE_MILLIS = 250;

  private static final int CLOSE_WAIT_SECONDS = 5;
  private static final int MAX_COMMANDS_IN_ONE_WRITE = 256;

  private final RedisClient client;
  private final Set<LettuceConnection> connections = ConcurrentHashMap.newKeySet();

  /** Once it is closed, it also closes each socket that is added later. */
  private final ChannelGroup sockets =
      new DefaultChannelGroup(ImmediateEventExecutor.INSTANCE, true);

  private final Set<CompletableFuture<Void>> openings = ConcurrentHashMap.newKeySet();
  private volatile boolean closing;

  Connector(AbstractRedisClient source) {
    ClientOptions options = source.getOptions();
    client = RedisClient.create(ownResources(source.getResources()));
    // Reconnecting would replay commands whose callers have gone, and a timeout could cut a poll.
    client.setOptions(
        (options == null ? ClientOptions.builder() : options.mutate())
            .autoReconnect(false)
            .disconnectedBehavior(ClientOptions.DisconnectedBehavior.REJECT_COMMANDS)
            .timeoutOptions(TimeoutOptions.builder().timeoutCommands(false).build())
            .build());
  }

  CompletableFuture<Connection> connect(RedisURI server) {
    return open(() -> client.connectAsync(ByteArrayCodec.INSTANCE, server).thenApply(this::adopt));
  }

  CompletableFuture<StatefulRedisSentinelConnection<String, String>> connectSentinel(
      RedisURI server) {
    return open(() -> client.connectSentinelAsync(StringCodec.UTF8, server));
  }

  Connection adopt(StatefulConnection<byte[], byte[]> opened) {
    var connection = new LettuceConnection(opened);
    connections.add(connection);
    connection.closed.thenRun(() -> connections.remove(connection));
    return connection;
  }

  void close() {
    closing = true;
    try {
      Loop.all(openings)
          .completeOnTimeout(null, OPENING_GRACE_MILLIS, MILLISECONDS)
          .thenRun(() -> connections.forEach(LettuceConnection::close))
          // The client would close them again, with a warning, if they were still closing.
          .thenCompose(now -> Loop.all(connections.stream().map(each -> each.closed).toList()))
          .thenRun(sockets::close)
          // A socket that begins to connect while its event loop shuts down would stay open.
          .thenCompose(closed -> Loop.all(openings))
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

  private <T> CompletableFuture<T> open(Supplier<CompletionStage<T>> connect) {
    var ended = new CompletableFuture<Void>();
    openings.add(ended);
    return completedFuture(null)
        .thenCompose(now -> closing ? failedFuture(Failures.closed()) : connect.get())
        .whenComplete(
            (opened, error) -> {
              openings.remove(ended);
              ended.complete(null);
            });
  }

  /**
   * Returns the same resources, but each socket joins {@link #sockets}, and commands that are sent
   * together share a write to it. Lettuce's own {@code mutate} would make new event loops, and take
   * over the shutdown of the rest.
   */
  private ClientResources ownResources(ClientResources source) {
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
                sockets.add(channel);
              }
            })
        .build();
  }
}
