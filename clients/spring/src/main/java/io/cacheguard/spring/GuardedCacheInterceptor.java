package io.cacheguard.spring;

import static java.util.Objects.requireNonNull;
import static java.util.concurrent.CompletableFuture.failedFuture;

import io.cacheguard.UncommittedReads;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.function.Consumer;
import org.springframework.aop.framework.AopProxyUtils;
import org.springframework.beans.factory.BeanFactory;
import org.springframework.cache.Cache;
import org.springframework.cache.Cache.ValueRetrievalException;
import org.springframework.cache.interceptor.CacheEvictOperation;
import org.springframework.cache.interceptor.CacheInterceptor;
import org.springframework.cache.interceptor.CacheOperation;
import org.springframework.cache.interceptor.CacheOperationInvoker;
import org.springframework.cache.interceptor.CacheOperationInvoker.ThrowableWrapper;
import org.springframework.cache.interceptor.CachePutOperation;
import org.springframework.cache.interceptor.CacheableOperation;
import org.springframework.core.KotlinDetector;
import org.springframework.core.ReactiveAdapter;
import org.springframework.core.ReactiveAdapterRegistry;
import org.springframework.util.Assert;
import org.springframework.util.CollectionUtils;
import org.springframework.util.ObjectUtils;
import org.springframework.util.StringUtils;

/**
 * Spring's interceptor, with {@code @Cacheable} on guarded caches taken over.
 *
 * <p>Spring calls {@code get}, the method and {@code put}, and tells the cache nothing of an
 * exception or a veto, so no token could be ended. Here the method is the loader of one guarded
 * read. Spring still does the evictions, the puts and the reads of other kinds of cache.
 */
@SuppressWarnings("serial")
final class GuardedCacheInterceptor extends CacheInterceptor {
  /** The call whose puts and evictions Spring is setting up, if it is reactive. */
  private static final ThreadLocal<ReactiveWriter> REACTIVE_WRITER = new ThreadLocal<>();

  private final TagExpressions<CacheTags> tagExpressions;

  /** Spring caches nothing until all the beans are made. */
  private volatile boolean ready;

  GuardedCacheInterceptor(CacheInterceptor stock, BeanFactory beans) {
    tagExpressions = new TagExpressions<>(CacheTags.class, CacheTags::value, beans);
    configure(
        () -> new ProtectiveErrorHandler(stock.getErrorHandler()),
        stock::getKeyGenerator,
        stock::getCacheResolver,
        null);
    setCacheOperationSource(stock.getCacheOperationSource());
    setBeanFactory(beans);
  }

  @Override
  public void afterSingletonsInstantiated() {
    super.afterSingletonsInstantiated();
    ready = true;
  }

  @Override
  protected Object execute(
      CacheOperationInvoker invoker, Object target, Method method, Object[] args) {
    Class<?> type = AopProxyUtils.ultimateTargetClass(target);
    Collection<CacheOperation> operations =
        getCacheOperationSource().getCacheOperations(method, type);
    if (!ready || CollectionUtils.isEmpty(operations)) {
      return super.execute(invoker, target, method, args);
    }
    boolean writes = false;
    boolean hasOtherCaches = false;
    List<Context> reads = new ArrayList<>(1);
    for (CacheOperation operation : operations) {
      if (operation instanceof CacheableOperation) {
        Context context = getOperationContext(operation, method, args, target, type);
        hasOtherCaches |= !context.getCaches().isEmpty();
        if (!context.takenOver.isEmpty()) {
          reads.add(context);
        }
      } else {
        writes = true;
      }
    }
    CacheOperationInvoker call = invoker;
    if (writes) {
      Consumer<TransactionWrites> hideItsKeys =
          transaction ->
              operations.stream()
                  .filter(operation -> !(operation instanceof CacheableOperation))
                  .map(operation -> getOperationContext(operation, method, args, target, type))
                  .forEach(context -> context.hideKeys(transaction));
      call = () -> TransactionWrites.runWriter(hideItsKeys, invoker::invoke);
    }
    CacheOperationInvoker loader = call;
    CacheOperationInvoker guarded =
        reads.isEmpty() ? call : () -> read(reads, method.getReturnType(), loader);
    if (writes) {
      return executeWriter(guarded, target, method, args);
    }
    return reads.isEmpty() || hasOtherCaches
        ? super.execute(guarded, target, method, args)
        : guarded.invoke();
  }

  private Object executeWriter(
      CacheOperationInvoker invoker, Object target, Method method, Object[] args) {
    ReactiveAdapter type =
        isFuture(method.getReturnType())
            ? null
            : ReactiveAdapterRegistry.getSharedInstance().getAdapter(method.getReturnType());
    ReactiveWriter writer = type == null ? null : new ReactiveWriter();
    ReactiveWriter outer = REACTIVE_WRITER.get();
    REACTIVE_WRITER.set(writer);
    try {
      Object result = super.execute(invoker, target, method, args);
      return writer == null || result == null ? result : writer.watch(type, result);
    } finally {
      REACTIVE_WRITER.set(outer);
    }
  }

  @Override
  protected Context getOperationContext(
      CacheOperation operation, Method method, Object[] args, Object target, Class<?> type) {
    return new Context(getCacheOperationMetadata(operation, method, type), args, target, type);
  }

  /** Each cache's loader is the read of the next, and the last one's is the method. */
  private Object read(List<Context> contexts, Class<?> returnType, CacheOperationInvoker method) {
    List<GuardedRead> reads = new ArrayList<>(1);
    contexts.forEach(context -> context.addReads(reads));
    if (reads.isEmpty()) {
      return method.invoke();
    }
    if (isFuture(returnType)) {
      return retrieve(reads, 0, method);
    }
    ReactiveAdapter reactive = ReactiveAdapterRegistry.getSharedInstance().getAdapter(returnType);
    if (reactive != null) {
      return ReactiveRead.of(reads, reactive, method);
    }
    Object value = get(reads, 0, method);
    return returnType == Optional.class && !(value instanceof Optional)
        ? Optional.ofNullable(value)
        : value;
  }

  private static Object get(List<GuardedRead> reads, int index, CacheOperationInvoker method) {
    if (index == reads.size()) {
      return ObjectUtils.unwrapOptional(method.invoke());
    }
    try {
      return reads.get(index).get(() -> get(reads, index + 1, method));
    } catch (ValueRetrievalException failure) {
      throw (RuntimeException) failure.getCause();
    }
  }

  private static CompletionStage<?> retrieve(
      List<GuardedRead> reads, int index, CacheOperationInvoker method) {
    if (index < reads.size()) {
      return reads.get(index).retrieve(() -> retrieve(reads, index + 1, method));
    }
    try {
      return requireNonNull((CompletionStage<?>) method.invoke(), "the method returned no future");
    } catch (ThrowableWrapper thrown) {
      return failedFuture(thrown.getOriginal());
    }
  }

  static boolean isFuture(Class<?> returnType) {
    return returnType == CompletableFuture.class || returnType == CompletionStage.class;
  }

  /** Whether its result comes later, and not by a plain future. */
  static boolean isReactive(Method method) {
    Class<?> returnType = method.getReturnType();
    return !isFuture(returnType)
        && (ReactiveAdapterRegistry.getSharedInstance().getAdapter(returnType) != null
            || KotlinDetector.isSuspendingFunction(method));
  }

  /** One operation of one call. It shows Spring only the caches that are left to Spring. */
  private final class Context extends CacheOperationContext {
    private final List<GuardedCache> takenOver = new ArrayList<>(1);
    private final List<Cache> leftToSpring = new ArrayList<>(1);

    Context(CacheOperationMetadata metadata, Object[] args, Object target, Class<?> type) {
      super(metadata, args, target);
      var tags = tagExpressions.of(getMethod(), type);
      boolean takesOver = canTakeOver(args, target, type);
      GuardedCache.Call call = GuardedCache.Call.NONE;
      if (tags.isPresent() || !takesOver) {
        call =
            new GuardedCache.Call(
                value -> tags.map(each -> each.evaluate(target, args, value)).orElse(List.of()),
                takesOver ? null : DatabaseUse.viewBeganOrNow(),
                operations(type).stream().anyMatch(CacheableOperation.class::isInstance),
                takesOver ? null : REACTIVE_WRITER.get());
      }
      for (Cache cache : super.getCaches()) {
        if (cache instanceof GuardedCache plain) {
          GuardedCache guarded = call == GuardedCache.Call.NONE ? plain : plain.forCall(call);
          if (takesOver) {
            takenOver.add(guarded);
          } else {
            leftToSpring.add(guarded);
          }
        } else {
          leftToSpring.add(cache);
        }
      }
    }

    @Override
    protected Collection<? extends Cache> getCaches() {
      return leftToSpring;
    }

    /** Hides what this put or eviction will change, unless only the method's result can tell. */
    void hideKeys(TransactionWrites transaction) {
      boolean all = getOperation() instanceof CacheEvictOperation evict && evict.isCacheWide();
      Object key = all ? null : keyBeforeTheCall();
      for (Cache cache : leftToSpring) {
        if (cache instanceof GuardedCache guarded) {
          UncommittedReads reads = transaction.keysOf(guarded.shared.writes).reads;
          if (all) {
            reads.hidePrefix(guarded.redisKey(""));
          } else if (key != null) {
            reads.hideKey(guarded.redisKey(key));
          }
        }
      }
    }

    void addReads(List<GuardedRead> reads) {
      // As for Spring, #result is null in a condition or a key that comes before the call.
      if (!isConditionPassing(null)) {
        return;
      }
      Object key = generateKey(null);
      Assert.notNull(
          key,
          () ->
              "The key of "
                  + getOperation()
                  + " is null. Parameter names need the compiler's -parameters flag");
      for (GuardedCache cache : takenOver) {
        reads.add(
            new GuardedRead(
                cache,
                key,
                this::canPutToCache,
                (error, loaded) -> handle(error, cache, key, loaded)));
      }
    }

    private Object keyBeforeTheCall() {
      try {
        return getOperation().getKey().contains("#result") ? null : generateKey(null);
      } catch (RuntimeException notKnownYet) {
        // The method may still set a field that the key needs.
        return null;
      }
    }

    /** For Spring, only a read with sync includes the storing of its result. */
    private void handle(
        RuntimeException error, Cache cache, Object key, GuardedCache.Entry loaded) {
      if (loaded == null || ((CacheableOperation) getOperation()).isSync()) {
        getErrorHandler().handleCacheGetError(error, cache, key);
      } else {
        getErrorHandler().handleCachePutError(error, cache, key, loaded.value());
      }
    }

    private Collection<CacheOperation> operations(Class<?> type) {
      return getCacheOperationSource().getCacheOperations(getMethod(), type);
    }

    /** Whether this put can follow, as far as is known before the method has run. */
    private boolean mayPut() {
      return getOperation().getCondition().contains("#result") || isConditionPassing(null);
    }

    private boolean canTakeOver(Object[] args, Object target, Class<?> type) {
      if (!(getOperation() instanceof CacheableOperation cacheable)
          || KotlinDetector.isSuspendingFunction(getMethod())) {
        return false;
      }
      Collection<CacheOperation> all = operations(type);
      for (CacheOperation other : all) {
        // Beside a put the method always runs. Spring reports a wrong use of sync.
        if ((other instanceof CachePutOperation
                && getOperationContext(other, getMethod(), args, target, type).mayPut())
            || (all.size() > 1 && other instanceof CacheableOperation read && read.isSync())) {
          return false;
        }
      }
      return !cacheable.isSync()
          || (super.getCaches().size() == 1 && !StringUtils.hasText(cacheable.getUnless()));
    }
  }
}
