package io.cacheguard.spring;

import static java.util.concurrent.CompletableFuture.completedFuture;

import io.cacheguard.Codec;
import io.cacheguard.Found;
import io.cacheguard.ValueChanges;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.springframework.data.redis.cache.CacheStatistics;
import org.springframework.data.redis.cache.CacheStatisticsCollector;
import org.springframework.data.redis.cache.RedisCache;

/** A cache with the keys, bytes and lifetimes of Spring's own, whose calls go through the guard. */
final class GuardedCache extends RedisCache {
  /** A value and its bytes. The guard's null stands for a cached null. */
  record Entry(Object value, byte[] bytes) {}

  /**
   * What is known of the call of an annotated method that uses the cache.
   *
   * @param tags gives the tags of a value
   * @param began by {@link System#nanoTime}, or null if no put is made of the method's result
   * @param isRead whether the method is a cacheable one, whose puts are of rows that it has read
   * @param reactive null unless the method is a reactive one that puts or evicts
   */
  record Call(
      Function<Object, List<String>> tags, Long began, boolean isRead, ReactiveWriter reactive) {
    static final Call NONE = new Call(value -> List.of(), null, false, null);
  }

  /** For Spring's "never expires": the guard leaves a write with no lifetime to the policy. */
  private static final Duration TEN_YEARS = Duration.ofDays(3650);

  /** The server's default for a null. A longer one is for the policy's {@code NULLTTL} to set. */
  private static final Duration NULL_TTL = Duration.ofSeconds(30);

  final GuardedCaches shared;
  final Call call;

  private final Codec<Entry> codec = Codec.of(Entry::bytes, this::decode);
  private final CacheStatisticsCollector statistics;

  GuardedCache(
      RedisCache stock, GuardedCaches shared, CacheStatisticsCollector statistics, Call call) {
    super(stock.getName(), stock.getNativeCache(), stock.getCacheConfiguration());
    this.shared = shared;
    this.statistics = statistics;
    this.call = call;
  }

  GuardedCache forCall(Call call) {
    return new GuardedCache(this, shared, statistics, call);
  }

  @Override
  @SuppressWarnings("unchecked")
  public <T> T get(Object key, Callable<T> loader) {
    return (T) new GuardedRead(this, key).get(loader);
  }

  @Override
  @SuppressWarnings("unchecked")
  public <T> CompletableFuture<T> retrieve(Object key, Supplier<CompletableFuture<T>> loader) {
    return (CompletableFuture<T>) new GuardedRead(this, key).retrieve(loader);
  }

  @Override
  public CompletableFuture<ValueWrapper> retrieve(Object key) {
    if (mayBeHidden(redisKey(key))) {
      return completedFuture(get(key));
    }
    return shared
        .guard
        .getIfPresentAsync(redisKey(key), codec, shared.readOptions)
        .thenApply(found -> toValueWrapper(storeValue(found)));
  }

  /** A transaction sees its own puts and evictions. */
  @Override
  protected Object lookup(Object key) {
    String redisKey = redisKey(key);
    Optional<Found<Entry>> found =
        TransactionWrites.mayHaveWritten()
            ? TransactionWrites.forReading(shared.writes).find(redisKey, codec, shared.readOptions)
            : shared.guard.getIfPresent(redisKey, codec, shared.plainOptions);
    shared.misses.noteLookUp(redisKey, found.isPresent());
    return storeValue(found);
  }

  @Override
  public void put(Object key, Object value) {
    var put = new GuardedPut(this, key, value);
    if (!isDeferred(key, put::send, () -> evictNow(key))) {
      put.send();
    }
  }

  /**
   * The key's lease decides between callers: at once in a transaction too, and never without Redis.
   */
  @Override
  public ValueWrapper putIfAbsent(Object key, Object value) {
    Object present =
        storeValue(shared.guard.getIfPresent(redisKey(key), codec, shared.readOptions));
    if (present != null) {
      return toValueWrapper(present);
    }
    shared.guard.ping(shared.properties.writeTimeout());
    var read = new GuardedRead(this, key);
    Object winner = read.getOrStore(value);
    if (!read.hasLoaded()) {
      return () -> winner;
    }
    shared.writes.invalidateUnlessCommitted(redisKey(key));
    return null;
  }

  @Override
  public void evict(Object key) {
    Runnable eviction = () -> evictNow(key);
    if (!isDeferred(key, eviction, eviction)) {
      eviction.run();
    }
  }

  /** Leaves out the wait for a reactive transaction. */
  void evictNow(Object key) {
    statistics.incDeletes(getName());
    shared.misses.forget(redisKey(key));
    shared.writes.invalidate(redisKey(key));
  }

  @Override
  public boolean evictIfPresent(Object key) {
    statistics.incDeletes(getName());
    shared.misses.forget(redisKey(key));
    if (call.reactive() != null) {
      call.reactive().repeatAfterCommit(this, redisKey(key), () -> evictNow(key));
    }
    return shared.writes.invalidateNow(redisKey(key));
  }

  @Override
  public void clear() {
    Runnable clearing = () -> clear("*");
    if (!isDeferred(null, clearing, clearing)) {
      clearing.run();
    }
  }

  @Override
  public void clear(String pattern) {
    shared.misses.forgetAll();
    String start = pattern.split("[*?\\[\\\\]", 2)[0];
    if (pattern.equals(start)) {
      evict(pattern);
    } else if (pattern.equals(start + "*")) {
      shared.writes.invalidatePrefix(redisKey(start), cacheTag(), false);
    } else {
      // The guard matches only prefixes. Spring's plain DEL also voids a load under way.
      shared.writes.deleteAmong(redisKey(start), cacheTag(), () -> super.clear(pattern));
    }
  }

  @Override
  public boolean invalidate() {
    shared.misses.forgetAll();
    if (call.reactive() != null) {
      call.reactive().repeatAfterCommit(this, null, () -> clear("*"));
    }
    return shared.writes.invalidatePrefix(redisKey(""), cacheTag(), true);
  }

  @Override
  public CacheStatistics getStatistics() {
    return statistics.getCacheStatistics(getName());
  }

  @Override
  public void clearStatistics() {
    statistics.reset(getName());
  }

  @Override
  protected String convertKey(Object key) {
    return CacheKeys.makeUnique(key, super.convertKey(key));
  }

  /** Returns a value's tags: those of its method, and those that the settings give this cache. */
  List<String> tags(Object value) {
    List<String> ofCache = shared.properties.tags().getOrDefault(getName(), List.of());
    return Stream.concat(call.tags().apply(value).stream(), ofCache.stream()).toList();
  }

  /** Returns the tag that clearing this cache invalidates. */
  String cacheTag() {
    return "spring-cache:" + redisKey("");
  }

  /** Whether this thread's transaction may have invalidated the key. */
  boolean mayBeHidden(String redisKey) {
    return TransactionWrites.mayHaveWritten()
        && TransactionWrites.forReading(shared.writes).reads.mayHide(redisKey);
  }

  /** Whether a hit would give the entry's value with its own types. If not, it logs why. */
  boolean comesBack(Entry entry) {
    Optional<String> change;
    try {
      change =
          entry == null
              ? Optional.empty()
              : ValueChanges.findInTypes(entry.value(), decode(entry.bytes()).value());
    } catch (RuntimeException unreadable) {
      change = Optional.of("the serializer cannot read what it wrote (" + unreadable + ")");
    }
    change.ifPresent(why -> shared.logNotCached(getName(), why));
    return change.isEmpty();
  }

  String redisKey(Object key) {
    return createCacheKey(key);
  }

  Entry decode(byte[] bytes) {
    return new Entry(fromStoreValue(deserializeCacheValue(bytes)), bytes);
  }

  Entry entry(Object value) {
    return new Entry(value, serializeCacheValue(value));
  }

  /** Returns a value's lifetime, or null for the policy's. */
  Duration ttl(Object key, Object value) {
    if (shared.properties.ttlFromPolicy()) {
      return null;
    }
    Duration ttl = getCacheConfiguration().getTtlFunction().getTimeToLive(key, value);
    if (ttl == null || ttl.isZero() || ttl.isNegative()) {
      ttl = TEN_YEARS;
    }
    return value == null && ttl.compareTo(NULL_TTL) > 0 ? null : ttl;
  }

  void countRead(boolean hit) {
    statistics.incGets(getName());
    if (hit) {
      statistics.incHits(getName());
    } else {
      statistics.incMisses(getName());
    }
  }

  void countFill() {
    statistics.incPuts(getName());
  }

  /** Whether a reactive transaction has taken over a change of a key, or with null of all keys. */
  private boolean isDeferred(Object key, Runnable write, Runnable ifUnsure) {
    return call.reactive() != null
        && call.reactive().defer(this, key == null ? null : redisKey(key), write, ifUnsure);
  }

  /** Returns null for a miss, and Spring's stand-in for a cached null. */
  private Object storeValue(Optional<Found<Entry>> lookUp) {
    // A cacheable method can load again what is due for a refresh. Other callers may not be able
    // to.
    Optional<Found<Entry>> found = lookUp.filter(hit -> hit.fresh() || !call.isRead());
    countRead(found.isPresent());
    return found
        .map(hit -> preProcessCacheValue(hit.value() == null ? null : hit.value().value()))
        .orElse(null);
  }
}
