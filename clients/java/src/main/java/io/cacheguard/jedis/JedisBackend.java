package io.cacheguard.jedis;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.CompletableFuture.completedFuture;

import io.cacheguard.internal.support.Loop;
import io.cacheguard.spi.Address;
import io.cacheguard.spi.Backend;
import io.cacheguard.spi.Connection;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import redis.clients.jedis.HostAndPort;
import redis.clients.jedis.JedisClientConfig;
import redis.clients.jedis.JedisCluster;
import redis.clients.jedis.providers.ClusterConnectionProvider;
import redis.clients.jedis.providers.ConnectionProvider;
import redis.clients.jedis.providers.SentineledConnectionProvider;
import redis.clients.jedis.util.IOUtils;
import redis.clients.jedis.util.JedisClusterCRC16;

/**
 * Connects a guard with Jedis. Give it the addresses and the {@link JedisClientConfig} that your
 * client was built from. The guard opens connections of its own with them, each with its thread,
 * and takes none from your pool.
 */
public final class JedisBackend implements Backend {
  private static final int SLOTS = 16_384;

  /** Enough for {@code MOVED} and then {@code ASK}. The guard decides on any later try. */
  private static final int REDIRECTED_ATTEMPTS = 3;

  private static final Duration REDIRECTED_TIME = Duration.ofSeconds(1);

  private final JedisClientConfig config;
  private final boolean isCluster;

  /** Makes what knows the primaries, and throws if Redis is down. Null for a single server. */
  private final Supplier<ConnectionProvider> finder;

  private final ExecutorService searches = Executors.newSingleThreadExecutor(Loop.threads("jedis"));
  private volatile ConnectionProvider provider;
  private volatile Set<Address> primaries = Set.of();

  /** Outside a cluster. It is null until a Sentinel has named it. */
  private volatile Address primary;

  private JedisBackend(
      JedisClientConfig config, boolean isCluster, Supplier<ConnectionProvider> finder) {
    this.config = requireNonNull(config, "config");
    this.isCluster = isCluster;
    this.finder = finder;
  }

  /** Returns a backend for a single server. */
  public static JedisBackend of(HostAndPort server, JedisClientConfig config) {
    var backend = new JedisBackend(config, false, null);
    backend.use(server);
    return backend;
  }

  /** Returns a backend for the primary that the Sentinels monitor as {@code masterName}. */
  public static JedisBackend sentinel(
      String masterName,
      JedisClientConfig config,
      Set<HostAndPort> sentinels,
      JedisClientConfig sentinelConfig) {
    requireNonNull(masterName, "masterName");
    requireNonNull(sentinelConfig, "sentinelConfig");
    Set<HostAndPort> all = atLeastOne(sentinels, "Sentinel");
    return new JedisBackend(
        config,
        false,
        () -> new SentineledConnectionProvider(masterName, config, all, sentinelConfig));
  }

  /** Returns a backend for the cluster that these nodes belong to. */
  public static JedisBackend cluster(Set<HostAndPort> seeds, JedisClientConfig config) {
    Set<HostAndPort> all = atLeastOne(seeds, "cluster node");
    return new JedisBackend(config, true, () -> new ClusterConnectionProvider(all, config));
  }

  @Override
  public boolean isCluster() {
    return isCluster;
  }

  @Override
  public Address primary(byte[] key) {
    return provider instanceof ClusterConnectionProvider cluster
        ? address(cluster.getNode(JedisClusterCRC16.getSlot(key)))
        : primary;
  }

  @Override
  public Set<Address> primaries() {
    return primaries;
  }

  @Override
  public CompletableFuture<Void> refresh() {
    return finder == null
        ? completedFuture(null)
        : CompletableFuture.runAsync(this::search, searches);
  }

  @Override
  public CompletableFuture<Connection> connect(Address server) {
    return new ServerConnection(new HostAndPort(server.host(), server.port()), config).start();
  }

  /** The class that replaces {@link JedisCluster} exists only in the newest Jedis. */
  @Override
  @SuppressWarnings("deprecation")
  public CompletableFuture<Connection> connectToCluster() {
    var nodes = (ClusterConnectionProvider) provider;
    return new JedisConnection() {
      /** It is not closed, since it has nothing but the provider. */
      private JedisCluster cluster;

      @Override
      void open() {
        cluster = new JedisCluster(nodes, REDIRECTED_ATTEMPTS, REDIRECTED_TIME);
      }

      @Override
      void exchange(List<Request> batch) {
        for (Request request : batch) {
          byte[][] arguments = request.arguments();
          byte[] key = arguments.length == 0 ? new byte[0] : arguments[0];
          checkOpen();
          request.answer(() -> cluster.sendCommand(key, request::name, arguments));
        }
        // A redirection may have shown the client a new primary.
        listPrimaries(nodes);
      }
    }.start();
  }

  @Override
  public synchronized void close() {
    if (!searches.isShutdown()) {
      // After any search that is under way, which may still make the provider.
      searches.execute(() -> IOUtils.closeQuietly(provider));
      searches.shutdown();
    }
  }

  private void search() {
    if (provider == null) {
      provider = finder.get();
    } else if (provider instanceof ClusterConnectionProvider cluster) {
      cluster.renewSlotCache();
    }
    if (provider instanceof ClusterConnectionProvider cluster) {
      listPrimaries(cluster);
    } else {
      use(((SentineledConnectionProvider) provider).getCurrentMaster());
    }
  }

  /** Only the newest Jedis lists them itself. */
  private synchronized void listPrimaries(ClusterConnectionProvider cluster) {
    primaries =
        IntStream.range(0, SLOTS)
            .mapToObj(cluster::getNode)
            .filter(Objects::nonNull)
            .distinct()
            .map(JedisBackend::address)
            .collect(Collectors.toSet());
  }

  private void use(HostAndPort server) {
    primaries = Set.of(address(server));
    primary = address(server);
  }

  private static Address address(HostAndPort server) {
    return server == null ? null : new Address(server.getHost(), server.getPort());
  }

  private static Set<HostAndPort> atLeastOne(Set<HostAndPort> servers, String what) {
    if (servers.isEmpty()) {
      throw new IllegalArgumentException("give the address of at least one " + what);
    }
    return Set.copyOf(servers);
  }
}
